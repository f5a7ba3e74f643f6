"""A call's live transcription, which holds one of the server's streams only while audio comes."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from nemotron_client.gateway.backend import Backend
from nemotron_client.gateway.operations.calls import current_call
from nemotron_client.gateway.patience import Patience
from nemotron_client.protocol.errors import AsrError
from nemotron_client.protocol.options import SAMPLE_BYTES
from nemotron_client.protocol.results import Segment, Update, Word
from nemotron_client.sdk.stream import AsyncStream
from nemotron_client.text_files import Json

_NOTHING = Update("", "", None, 0.0, (), final=True)


@dataclass
class _Stretch:
    """The audio between two pauses, and its stream."""

    stream: AsyncStream
    patience: Patience
    finals: int = 0  # that the caller has asked for, and has not had


class PausingStream:
    """Works as the SDK's stream does. A long pause acts as a `finalize` that nobody is told of, and times go on."""

    def __init__(self, backend: Backend, options: Json) -> None:
        self._backend, self._options = backend, options
        self._stretch: _Stretch | None = None
        self._unread: asyncio.Queue[_Stretch | Update | None] = asyncio.Queue()
        self._streams: set[AsyncStream] = set()
        self._watcher: asyncio.Task[None] | None = None
        self._pushing = asyncio.Lock()
        self._sample_bytes = SAMPLE_BYTES[options.get("encoding") or "pcm_s16le"]
        self._part_of_sample = b""  # the next stream must not begin inside one

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def push(self, audio: bytes) -> None:
        audio = self._part_of_sample + audio
        whole = len(audio) - len(audio) % self._sample_bytes
        self._part_of_sample = audio[whole:]
        if whole:
            async with self._pushing:
                stretch = self._stretch or await self._begin()
                await stretch.stream.push(audio[:whole])
                stretch.patience.received(whole)

    async def finalize(self) -> None:
        self._part_of_sample = b""
        if self._stretch:
            self._stretch.finals += 1
            await self._stretch.stream.finalize()
        else:
            self._unread.put_nowait(_NOTHING)

    async def end(self) -> None:
        if stretch := self._leave():
            stretch.finals += 1
            await stretch.stream.end()
        else:
            self._unread.put_nowait(_NOTHING)
        self._unread.put_nowait(None)

    async def close(self) -> None:
        self._leave()
        await asyncio.gather(*(stream.close() for stream in self._streams))

    async def updates(self) -> AsyncGenerator[Update, None]:
        heard, has_text, has_segment = 0.0, False, False
        while stretch := await self._unread.get():
            if isinstance(stretch, Update):
                yield replace(stretch, audio_end=heard)
                continue
            origin, text_space, segment_space = heard, " " * has_text, " " * has_segment
            async for update in stretch.stream:
                told = update
                if update.final:
                    told, stretch.finals = replace(update, final=stretch.finals > 0), stretch.finals - 1
                if origin:
                    told = _continued(told, origin, text_space, segment_space)
                if update.delta:
                    has_text, text_space = True, ""
                if update.delta_in_segments:
                    has_segment, segment_space = True, ""
                heard = told.audio_end
                yield told
            await stretch.stream.close()
            self._streams.remove(stretch.stream)

    async def _begin(self) -> _Stretch:
        stream = await self._backend.client.stream(**self._options).__aenter__()
        self._streams.add(stream)
        current_call().leave_out(stream.terms.boost_left_out)
        self._stretch = stretch = _Stretch(stream, self._backend.limits.patience())
        self._unread.put_nowait(stretch)
        self._watcher = asyncio.create_task(self._end_at_pause(stretch))
        return stretch

    async def _end_at_pause(self, stretch: _Stretch) -> None:
        while True:
            await asyncio.sleep(stretch.patience.seconds_left)
            async with self._pushing:  # a wait for the server is no pause
                if stretch.patience.seconds_left <= 0:
                    self._stretch = None
                    with suppress(AsrError):  # the reader gets it
                        await stretch.stream.end()
                    return

    def _leave(self) -> _Stretch | None:
        if self._watcher:
            self._watcher.cancel()
        stretch, self._stretch = self._stretch, None
        return stretch


def _continued(update: Update, origin: float, text_space: str, segment_space: str) -> Update:
    """Put a later stream's update after those of the earlier ones."""

    def later(seconds: float) -> float:
        return round(origin + seconds, 3)

    def moved(segment: Segment) -> Segment:
        words = tuple(Word(word.word, later(word.start), later(word.end), word.confidence) for word in segment.words)
        return replace(segment, start=later(segment.start), end=later(segment.end), words=words)

    delta = update.delta and text_space + update.delta
    in_segments = update.delta_in_segments and segment_space + update.delta_in_segments
    return replace(
        update,
        delta=delta,
        segment_delta=None if in_segments == delta else in_segments,
        tentative=update.tentative if delta else update.tentative and text_space + update.tentative,
        audio_end=origin + update.audio_end,
        segments=tuple(map(moved, update.segments)),
        endpoint=update.endpoint and later(update.endpoint),
    )
