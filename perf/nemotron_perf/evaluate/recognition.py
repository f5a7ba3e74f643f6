"""Sends clips to the server, offline or one model step at a time."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nemotron_client.audio import Samples
from nemotron_client.batch.runner import NotTriedError, failing_alone
from nemotron_client.manifest import Entry
from nemotron_client.protocol.errors import AsrError, InvalidArgumentError
from nemotron_client.protocol.options import SAMPLE_RATE
from nemotron_client.protocol.results import Update
from nemotron_client.sdk.async_client import AsyncClient
from nemotron_perf.evaluate.clips import Clip
from nemotron_perf.evaluate.live import emission_delays, partial_words


@dataclass(frozen=True)
class Mode:
    name: str
    latency_ms: int | None = None  # None: offline
    context: str | None = None


@dataclass
class Heard:
    text: str = ""
    duration: float = 0.0
    error: str | None = None
    shown_words: int = 0
    kept_words: int = 0
    delays: list[float] = field(default_factory=list)
    updates: list[Update] = field(default_factory=list)  # kept only to be translated


def unheard(clip: Clip, error: AsrError) -> Heard:
    """A clip that fails has an error and no text."""
    return Heard(error=f"{_name(clip.parts[0])}: {error}" if isinstance(error, NotTriedError) else str(error))


def _name(entry: Entry) -> str:
    return f"{entry.location}: {entry.path}"


class Recognition:
    def __init__(self, client: AsyncClient, options: dict[str, Any], translating: bool) -> None:
        self._client, self._options, self._translating = client, options, translating
        self.boost_left_out: tuple[str, ...] = ()  # known once the modes are

    async def modes(self, latencies: Sequence[int | str], contexts: Sequence[str]) -> list[Mode]:
        """Try each on the server, so that a wrong one fails now and not after the runs before it."""
        modes = []
        for latency in latencies:
            modes += await self._every_mode() if latency == "all" else [await self._probe(latency)]
        modes += [await self._probe(None, context) for context in contexts]
        return list(dict.fromkeys(modes))

    async def hear(self, clip: Clip, mode: Mode) -> Heard:
        heard = Heard()
        for entry in clip.parts:
            with failing_alone(_name(entry)):
                heard.text = f"{heard.text} {await self._hear(entry, mode, heard)}".strip()
        return heard

    async def _hear(self, entry: Entry, mode: Mode, heard: Heard) -> str:
        options: dict[str, Any] = self._options | {"language": self._options["language"] or entry.language}
        if mode.latency_ms is None:
            transcript = await self._client.transcribe(await asyncio.to_thread(entry.audio), **options)
            heard.duration += transcript.duration
            return transcript.text
        options |= {"context": mode.context} if mode.context else {"latency_ms": mode.latency_ms}
        samples = await asyncio.to_thread(entry.samples)
        updates = await self._stream(samples, options)
        shown, kept = partial_words(updates)
        heard.duration += len(samples) / SAMPLE_RATE
        heard.shown_words += shown
        heard.kept_words += kept
        heard.delays += emission_delays(updates)
        heard.updates += updates if self._translating else []
        return "".join(update.delta for update in updates)

    async def _stream(self, samples: Samples, options: dict[str, Any]) -> list[Update]:
        """Wait for each step's answer, to see the updates that a live caller would, whatever the server's speed."""
        updates, sent = [], 0
        async with self._client.stream(encoding="pcm_f32le", **options) as stream:
            step, latency = (ms * SAMPLE_RATE // 1000 for ms in (stream.terms.step_ms, stream.terms.latency_ms))
            for due in range(latency % step + step, len(samples) + 1, step):
                await stream.push(samples[sent:due])
                updates.append(await anext(stream))
                sent = due
            await stream.push(samples[sent:])
            await stream.end()
            return updates + [update async for update in stream]

    async def _every_mode(self) -> list[Mode]:
        """A server may have only one of the two ensembles."""
        modes = []
        if not self._translating:
            with suppress(InvalidArgumentError):
                modes.append(await self._probe("offline"))
        try:
            async with self._client.stream(**self._options) as stream:
                self.boost_left_out = stream.terms.boost_left_out
                return modes + [Mode(f"{latency}ms", latency) for latency in stream.terms.latencies_ms]
        except InvalidArgumentError:
            if not modes:
                raise
        return modes

    async def _probe(self, latency: int | str | None, context: str | None = None) -> Mode:
        if isinstance(latency, str):
            transcript = await self._client.transcribe(np.zeros(SAMPLE_RATE // 10, np.int16), **self._options)
            self.boost_left_out = transcript.boost_left_out
            return Mode("offline")
        async with self._client.stream(latency_ms=latency, context=context, **self._options) as stream:
            self.boost_left_out = stream.terms.boost_left_out
            name = "-".join(map(str.strip, context.split(","))) if context else f"{latency}ms"
            return Mode(name, stream.terms.latency_ms, context)
