"""One Triton sequence on a gRPC stream of its own, one request at a time."""

import secrets
from contextlib import suppress
from typing import Any

from nemotron_client.protocol.errors import AsrError
from nemotron_client.protocol.options import Parameter
from nemotron_client.sdk.connection import Connection
from nemotron_client.sdk.request_stream import RequestStream


def random_sequence_id() -> int:
    """Triton lets a second START join a live sequence, so ids must not collide. There is room to count up from it."""
    return 1 + secrets.randbelow(2**62)


def whole_sequence() -> dict[str, Parameter]:
    """The parameters of one request that is a whole stream, and so leaves nothing behind."""
    return {"sequence_id": random_sequence_id(), "sequence_start": True, "sequence_end": True}


class Sequence(RequestStream):
    def __init__(self, connection: Connection, model: str) -> None:
        super().__init__(connection, model)
        self._id, self._ended = random_sequence_id(), False

    @property
    def open(self) -> bool:
        """Whether the server holds it, and it can take another request."""
        return not self._ended and 0 < self.sent == self.answered

    async def exchange(self, audio: bytes = b"", *, end: bool = False, **parameters: Parameter) -> Any:
        """Send a request, START if it is the first, and return its result."""
        self.send(audio, parameters | {"sequence_id": self._id, "sequence_start": not self.open, "sequence_end": end})
        self._ended = end
        return await self.receive(self._connection.timeout)

    async def close(self) -> None:
        # Even a rejected START holds one of Triton's sequence slots until END.
        if self.open:
            with suppress(AsrError):
                await self.exchange(end=True)
        self.hang_up()
