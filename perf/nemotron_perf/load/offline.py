"""Closed-loop offline load: a fixed number of requests in flight, each followed at once by the next."""

import itertools
import math
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from nemotron_client.audio import Samples
from nemotron_client.sdk import wire
from nemotron_perf.load.endpoint import BYTES_PER_SECOND, SERVICE, pcm16
from nemotron_perf.load.percentiles import Percentiles, percentiles
from nemotron_perf.load.target import Target
from nemotron_perf.load.workers import Job, Ready, run_together

_REQUESTS_PER_PROCESS = 32  # in flight
_TIMEOUT_SECONDS = 600


class Answered(NamedTuple):
    """Times are seconds from the common start."""

    sent: float
    received: float
    audio_seconds: float


@dataclass(frozen=True)
class Throughput:
    concurrency: int
    requests: int
    rtfx: float
    request_ms: Percentiles | None


def offline_throughput(
    target: Target, clips: Sequence[Samples], *, concurrency: int = 256, seconds: float = 10
) -> Throughput:
    """Send 16 kHz clips as pcm_s16le for `seconds`. The time to answer the last of them counts."""
    jobs = offline_jobs(target, [pcm16(clip) for clip in clips], concurrency, 0, seconds)
    return throughput(concurrency, run_together(jobs))


def offline_jobs(target: Target, audio: Sequence[bytes], concurrency: int, begin: float, end: float) -> list[Job]:
    processes = min(math.ceil(concurrency / _REQUESTS_PER_PROCESS), max(1, len(os.sched_getaffinity(0)) // 4))
    shares = [range(index, concurrency, processes) for index in range(processes)]
    return [partial(_keep_busy, target, audio, len(s), s[0] / processes, begin, end) for s in shares]


def throughput(concurrency: int, logs: Sequence[Sequence[Answered]]) -> Throughput:
    answers = [answer for log in logs for answer in log]
    elapsed = max(answer.received for answer in answers) - min(answer.sent for answer in answers)
    rtfx = sum(answer.audio_seconds for answer in answers) / elapsed
    return Throughput(concurrency, len(answers), rtfx, percentiles([a.received - a.sent for a in answers]))


def _keep_busy(
    target: Target,
    audio: Sequence[bytes],
    threads: int,
    first_share: float,
    begin: float,
    end: float,
    ready: Ready,
) -> list[Answered]:
    """`first_share` says how far into the clips to begin, so that processes send different ones."""
    model, parameters = f"{target.prefix}asr_offline", {"encoding": "pcm_s16le"}
    requests = [wire.build_request(model, clip, parameters).SerializeToString() for clip in audio]
    turns = itertools.count(int(first_share * len(audio)))
    log: list[Answered] = []
    with target.channel() as channel, ThreadPoolExecutor(threads) as pool:
        infer = channel.unary_unary(f"{SERVICE}/ModelInfer")
        infer(min(requests, key=len), _TIMEOUT_SECONDS)  # connects, and finds a wrong prefix before the start
        start = ready()

        def send_until_end(_: int) -> None:
            received = -math.inf
            while received < end:
                clip, sent = next(turns) % len(audio), time.monotonic() - start
                infer(requests[clip], _TIMEOUT_SECONDS)
                received = time.monotonic() - start
                log.append(Answered(sent, received, len(audio[clip]) / BYTES_PER_SECOND))

        time.sleep(max(0, start + begin - time.monotonic()))
        list(pool.map(send_until_end, range(threads)))
    return log
