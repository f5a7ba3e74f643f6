"""Times a recognizer in process, from samples in host memory to finished results."""

import time
from collections.abc import Callable, Sequence
from statistics import median

import numpy as np

from nemotron_client.options import SAMPLE_RATE, Context
from nemotron_export.speech import all_speech
from nemotron_server.batch import Window
from nemotron_server.recognizer import Job, Recognizer
from nemotron_server.units import FRAME_MS, FRAME_SAMPLES, Samples


def speech_clips(count: int) -> list[Samples]:
    """Cuts of real speech from 2 to 30 s long, in no order, with a mean of about 9 s."""
    random, speech = np.random.default_rng(0), np.tile(all_speech(), 3)
    lengths = (random.gamma(2.0, 3.5, count) + 2).clip(max=30) * SAMPLE_RATE
    starts = random.integers(len(speech) // 3, size=count)
    return [speech[start : start + int(length)].copy() for start, length in zip(starts, lengths, strict=True)]


def median_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """`work` must wait for its own results. Its first run is not timed."""
    work()
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return median(times)


def rtfx(clips: Sequence[Samples], transcribe: Callable[[], object]) -> float:
    """Seconds of audio per second."""
    return sum(map(len, clips)) / SAMPLE_RATE / median_seconds(transcribe)


def offline_jobs(recognizer: Recognizer, clips: Sequence[Samples]) -> list[Job]:
    return [Job([Window(clip, recognizer.config.prompts.get("auto", 0))]) for clip in clips]


def step_seconds(recognizer: Recognizer, context: Context, streams: int) -> float:
    """Time one step of this many streams, each with its left context full."""
    speech, size = all_speech(), sum(context) * FRAME_SAMPLES
    keep = slice(context.left, context.left + context.chunk)
    starts = np.random.default_rng(0).integers(len(speech) - size, size=streams)
    jobs = [Job([Window(speech[start : start + size], 0, context, keep)]) for start in starts]
    return median_seconds(lambda: recognizer.recognize(jobs), repeats=5)


def streams_in_real_time(recognizer: Recognizer, context: Context, batch: int) -> float:
    """An upper bound on capacity: the streams whose steps, `batch` at a time, would keep the device always busy."""
    return batch * context.chunk * FRAME_MS / 1000 / step_seconds(recognizer, context, batch)
