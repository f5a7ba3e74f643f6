"""The checkpoints that the server has loaded, and which of them a request's model name means."""

import asyncio
import contextvars
import re
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from nemotron_client.gateway.description import ANSWER_SECONDS, Description, describe
from nemotron_client.gateway.errors import ModelNotFoundError
from nemotron_client.protocol.checkpoint import Checkpoint
from nemotron_client.protocol.errors import AsrError, Reason
from nemotron_client.protocol.options import Mode
from nemotron_client.sdk.async_client import AsyncClient

T = TypeVar("T")

_FRESH_SECONDS = 1.0  # models come and go while the server runs
_REMEMBERED_NAMES = 100
_ENDINGS = ("", "_offline", "_streaming")
# NIM's names, which voice agents send unasked, go on after the size: parakeet-1.1b-en-US-asr-streaming.
_OUR_KINDS_OF_NAME = re.compile(
    r"([\w.-]+/)?(nemotron-|parakeet-(tdt|rnnt|unified)-)([\w.-]+-)?[\d.]{1,5}b(-v\d+)?"  # as on the hub
    r"|.+\.nemo"
    r"|.+_(asr)?|.*asr_(offline|streaming)",  # a prefix, or one of its ensembles
    re.IGNORECASE,
)
_WELL_KNOWN_OTHERS = re.compile(r"([\w.-]+/)?(whisper|gpt-|nemotron-asr|parakeet-.*-asr)", re.IGNORECASE)
_LONGEST_NAME = 255


@dataclass(frozen=True)
class Model:
    id: str  # as listed
    prefix: str
    modes: tuple[Mode, ...]
    checkpoint: Checkpoint | None  # unknown if the model runs on version 0.1.0, or has never answered

    def answers_to(self, name: str) -> bool:
        own = self.checkpoint.name if self.checkpoint else self.id
        names = (own, own.rpartition("/")[2], self.prefix, *(f"{self.prefix}asr{end}" for end in _ENDINGS))
        return name.casefold().removesuffix(".nemo") in map(str.casefold, filter(None, names))

    def is_copy_of(self, name: str) -> bool:
        """A checkpoint that was exported from a file has no owner in its name."""
        return self.checkpoint is not None and self.checkpoint.name.casefold() == name.rpartition("/")[2].casefold()


class Recent(Generic[T]):
    """One answer, or one error, shared by all who ask within a moment."""

    def __init__(self, ask: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._ask, self._fresh_until = ask, 0.0
        self._task: asyncio.Task[T] | None = None

    async def __call__(self) -> T:
        if not self._task or (self._task.done() and time.monotonic() > self._fresh_until):
            # The question is no part of the call that happened to come first, nor of its trace.
            self._task = asyncio.create_task(self._ask(), context=contextvars.Context())
            self._task.add_done_callback(self._answered)
        try:
            return await asyncio.shield(self._task)
        except AsrError as error:
            raise error.with_message(str(error)) from None  # a shared traceback would keep every caller's audio

    def expire(self) -> None:
        self._fresh_until = 0

    def _answered(self, task: asyncio.Task[T]) -> None:
        failed = task.cancelled() or task.exception()
        self._fresh_until = 0 if failed else time.monotonic() + _FRESH_SECONDS


class Catalog:
    """`client` has the default's prefix."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._descriptions: dict[str, Description] = {}
        self._ever_loaded: set[Model] = set()
        self._names: set[int] = set()  # hashes of those that requests have given
        self._prefixes, self.models = Recent(self._list), Recent(self._describe_all)
        self.ready = Recent(self._is_ready)

    async def prefix_for(self, name: str | None, mode: Mode) -> str:
        """Another service's name, such as whisper-1, means the default. One of ours never means another checkpoint."""
        default = self._client.prefix
        if not name:
            return default
        if hash(name) not in self._names:  # it may be that of a model that has only just been loaded
            self._names = (self._names if len(self._names) < _REMEMBERED_NAMES else set()) | {hash(name)}
            self._prefixes.expire()
            self.models.expire()
        is_ours = self._is_ours(name)
        if not is_ours and (await self._prefixes()).keys() <= {default}:
            return default
        models = await self.models()
        named = [model for model in models if model.answers_to(name)]
        if named := named or [model for model in models if model.is_copy_of(name)]:
            return next((model for model in named if mode in model.modes), named[0]).prefix
        if (problems := self._problems()) and (is_ours or not _WELL_KNOWN_OTHERS.match(name)):
            raise problems[0]  # the name may be that model's
        # A default that runs on version 0.1.0 may be the very checkpoint that is meant.
        if is_ours and all(model.checkpoint for model in models if model.prefix == default):
            self._names.discard(hash(name))  # so that it works as soon as it is loaded
            raise ModelNotFoundError(name, (model.id for model in models))
        return default

    def _is_ours(self, name: str) -> bool:
        return len(name) <= _LONGEST_NAME and (
            bool(_OUR_KINDS_OF_NAME.fullmatch(name)) or any(model.answers_to(name) for model in self._ever_loaded)
        )

    def _problems(self) -> list[AsrError]:
        """Of the models that have never answered. They are copies, since a traceback keeps its caller's audio."""
        return [each.problem.with_message(str(each.problem)) for each in self._descriptions.values() if each.problem]

    async def _list(self) -> Mapping[str, tuple[Mode, ...]]:
        try:
            return await self._client.prefixes()
        except AsrError as error:
            if error.reason is not Reason.ACCESS_REFUSED:
                raise
        return {self._client.prefix: ("offline", "streaming")}  # the server keeps its list from this gateway

    async def _describe_all(self) -> list[Model]:
        """The default comes first. Where several prefixes hold one checkpoint, the first is listed by its name."""
        modes = await self._prefixes()
        prefixes = sorted(modes, key=lambda prefix: (prefix != self._client.prefix, prefix))
        self._descriptions = {
            prefix: self._descriptions.get(prefix) or Description(self._client.with_prefix(prefix))
            for prefix in prefixes
        }
        await asyncio.gather(*(each.refresh(modes[prefix][0]) for prefix, each in self._descriptions.items()))
        if (problems := self._problems()) and len(problems) == len(prefixes):
            raise problems[0]
        models: list[Model] = []
        for prefix in prefixes:
            found = self._descriptions[prefix].checkpoint
            is_first = found and not any(model.answers_to(found.name) for model in models)
            models.append(Model(found.name if found and is_first else f"{prefix}asr", prefix, modes[prefix], found))
        self._ever_loaded.update(models)
        return models

    async def _is_ready(self) -> bool:
        """The default's own processes must answer: Triton says that it is ready when they have hung or are draining."""
        with suppress(AsrError, TimeoutError):
            async with asyncio.timeout(ANSWER_SECONDS):
                modes = (await self._prefixes()).get(self._client.prefix, ())
                await asyncio.gather(*(describe(self._client, mode) for mode in modes))
                return bool(modes)
        return False
