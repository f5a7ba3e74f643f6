"""Asks a model which checkpoint it serves, so that one model's trouble does not keep calls from the others."""

import asyncio
from contextlib import suppress

from nemotron_client.protocol.checkpoint import Checkpoint
from nemotron_client.protocol.errors import AsrError, DeadlineError, InvalidArgumentError
from nemotron_client.protocol.options import Mode
from nemotron_client.sdk.async_client import AsyncClient

ANSWER_SECONDS = 5.0
_BRIEF_SECONDS = 0.25  # calls to every model wait for the slowest


async def describe(client: AsyncClient, mode: Mode) -> Checkpoint | None:
    with suppress(TimeoutError):
        async with asyncio.timeout(ANSWER_SECONDS):
            return await client.checkpoint(mode)
    raise DeadlineError(f"{client.prefix}asr_{mode} has not said which checkpoint it serves; try again")


class Description:
    """The last answer for the client's prefix. Until there has been one, `problem` says why not."""

    def __init__(self, client: AsyncClient) -> None:
        self.checkpoint: Checkpoint | None = None
        self.problem: AsrError | None = None
        self._client, self._answered = client, False
        self._asking: asyncio.Task[None] | None = None

    async def refresh(self, mode: Mode) -> None:
        """A model that has answered before, or has stalled, gets only a moment. A later answer is still kept."""
        brief = self._answered or isinstance(self.problem, DeadlineError)
        if not self._asking or self._asking.done():
            self._asking = asyncio.create_task(self._ask(mode))
        await asyncio.wait([self._asking], timeout=_BRIEF_SECONDS if brief else None)

    async def _ask(self, mode: Mode) -> None:
        try:
            self.checkpoint = await describe(self._client, mode)
        except InvalidArgumentError:  # it has just been unloaded, or it only has a name like ours
            self.checkpoint = None
        except AsrError as error:
            self.problem = None if self._answered else error
            return
        self._answered, self.problem = True, None
