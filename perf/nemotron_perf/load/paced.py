"""One run of live callers against a server, with or without an offline burst, and its verdict."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nemotron_client.audio import Samples
from nemotron_perf.load.callers import Callers, Log, Plan
from nemotron_perf.load.endpoint import operating_point, packets, pcm16
from nemotron_perf.load.offline import Answered, Throughput, offline_jobs, throughput
from nemotron_perf.load.percentiles import Percentiles, percentiles
from nemotron_perf.load.target import Target
from nemotron_perf.load.workers import run_together

Verdict = Literal["kept up", "too slow", "server full", "load generator", "errors"]

MAX_LATE_SHARE = 0.001
MAX_FINAL_P95_MS = 1000

_CHUNKS_PER_PROCESS = 2000  # a second; about half of what one core can send and receive
_SATURATED = 0.85  # of a core, beyond which a Python process has no headroom


@dataclass(frozen=True)
class Burst:
    """The offline load, and the live chunks that were due while it ran and before it."""

    offline: Throughput
    late_share: float
    chunk_ms: Percentiles | None
    chunk_ms_before: Percentiles | None


@dataclass(frozen=True)
class Trial:
    streams: int
    latency_ms: int
    step_ms: int
    verdict: Verdict
    stopped_early: bool
    chunks: int
    late_share: float
    chunk_ms: Percentiles | None
    first_word_ms: Percentiles | None
    final_ms: Percentiles | None
    transcripts: int
    differing_share: float | None  # of those transcripts, from the idle server's
    refused_chunks: int
    first_error: str | None
    processes: int
    generator_busy: float
    burst: Burst | None


class PacedLoad:
    """Runs trials of 16 kHz clips at one latency; None is the server's default."""

    def __init__(
        self, target: Target, clips: Sequence[Samples], latency_ms: int | None, processes: int | None = None
    ) -> None:
        self._target, self._processes = target, processes
        self._audio = [pcm16(clip) for clip in clips]
        self._unloaded: dict[int, str] = {}
        self.point = operating_point(target, latency_ms)

    def run(self, streams: int, seconds: float, *, burst: int = 0, stop_on_failure: bool = False) -> Trial:
        """`burst` offline requests are kept in flight through the middle third of the run."""
        rate = 1000 * streams / self.point.step_ms
        most = max(1, len(os.sched_getaffinity(0)) * 5 // 8)  # the server's threads need the other cores
        processes = min(streams, self._processes or min(most, math.ceil(rate / _CHUNKS_PER_PROCESS)))
        late_limit = MAX_LATE_SHARE * rate * seconds if stop_on_failure else math.inf
        plan = Plan(self._target, self.point, self._audio, streams, seconds, late_limit)
        live = [Callers(plan, range(index, streams, processes)) for index in range(processes)]
        files = offline_jobs(self._target, self._audio, burst, seconds / 3, seconds * 2 / 3)
        logs = run_together([*live, *files])
        step = self.point.step_ms / 1000
        return self._trial(streams, logs[:processes], _burst(burst, logs[processes:], logs[:processes], step))

    def _trial(self, streams: int, logs: Sequence[Log], burst: Burst | None) -> Trial:
        chunk = [seconds for log in logs for seconds in log.chunk]
        differing = [text != self._unloaded_text(clip) for log in logs for clip, text in log.transcripts]
        return Trial(
            streams=streams,
            latency_ms=self.point.latency_ms,
            step_ms=self.point.step_ms,
            verdict=judge(logs, self.point.step_ms / 1000),
            stopped_early=any(log.stopped_early for log in logs),
            chunks=len(chunk),
            late_share=_late_share(chunk, self.point.step_ms / 1000),
            chunk_ms=percentiles(chunk),
            first_word_ms=percentiles([seconds for log in logs for seconds in log.first_word]),
            final_ms=percentiles([seconds for log in logs for seconds in log.final]),
            transcripts=len(differing),
            differing_share=sum(differing) / len(differing) if differing else None,
            refused_chunks=sum(log.refused for log in logs),
            first_error=next((error for log in logs for error in log.errors), None),
            processes=len(logs),
            generator_busy=max(log.busy for log in logs),
            burst=burst,
        )

    def _unloaded_text(self, clip: int) -> str:
        if clip not in self._unloaded:
            with self._target.client() as client:
                chunks = packets(self._audio[clip], self.point.step_ms)
                updates = client.transcribe_stream(chunks, latency_ms=self.point.latency_ms)
                self._unloaded[clip] = "".join(update.delta for update in updates)
        return self._unloaded[clip]


def paced_run(
    target: Target,
    clips: Sequence[Samples],
    latency_ms: int | None,
    streams: int,
    *,
    seconds: float = 120,
    burst: int = 0,
) -> Trial:
    return PacedLoad(target, clips, latency_ms).run(streams, seconds, burst=burst)


def judge(logs: Sequence[Log], step: float) -> Verdict:
    if any(log.errors for log in logs):
        return "errors"
    if any(log.refused for log in logs):  # refusals take the server's time too, so lateness then says nothing
        return "server full"
    final = percentiles([seconds for log in logs for seconds in log.final])
    late_share = _late_share([seconds for log in logs for seconds in log.chunk], step)
    if late_share > MAX_LATE_SHARE or (final and final.p95 >= MAX_FINAL_P95_MS):
        return "load generator" if any(_struggled(log, step) for log in logs) else "too slow"
    return "too slow" if any(log.stopped_early for log in logs) else "kept up"


def _struggled(log: Log, step: float) -> bool:
    """A late send proves nothing, as a slow server holds sends back too; a full core or a late wake-up does."""
    return log.busy > _SATURATED or _late_share(log.overslept, step / 2) > MAX_LATE_SHARE


def _late_share(seconds: Sequence[float], allowed: float) -> float:
    return float(np.mean(np.array(seconds) > allowed)) if seconds else 0.0


def _burst(concurrency: int, files: Sequence[Sequence[Answered]], live: Sequence[Log], step: float) -> Burst | None:
    if not files:
        return None
    began = min(answer.sent for log in files for answer in log)
    ended = max(answer.received for log in files for answer in log)
    chunks = [pair for log in live for pair in zip(log.due, log.chunk, strict=True)]
    during = [seconds for due, seconds in chunks if began <= due <= ended]
    before = [seconds for due, seconds in chunks if due < began]
    return Burst(throughput(concurrency, files), _late_share(during, step), percentiles(during), percentiles(before))
