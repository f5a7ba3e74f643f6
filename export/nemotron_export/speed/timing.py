"""Times a recognizer in process, from samples in host memory to finished results."""

import time
from collections.abc import Callable, Iterator, Sequence
from statistics import median

import numpy as np

from nemotron_client.protocol.options import SAMPLE_RATE, Context, Options
from nemotron_export.speech import all_speech
from nemotron_server.config import ModelConfig
from nemotron_server.engine.jobs import Job
from nemotron_server.engine.recognizer import Recognizer
from nemotron_server.engine.timeline import Timeline
from nemotron_server.executors.batch import FIRST_SLOT, START, whole_window
from nemotron_server.streaming.latencies import choose_context
from nemotron_server.streaming.utterance import open_utterance
from nemotron_server.units import FRAME_SAMPLES, Samples, ceil_div

_TIMED_STEPS = 8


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
    config = recognizer.config
    return [Job([whole_window(config, clip, config.prompts.get("auto", 0))]) for clip in clips]


def streamed_speech(context: Context, streams: int) -> Samples:
    """Real speech [streams, samples] for `mean_step_seconds`, and a last step more, which NeMo shapes differently."""
    samples = ((_untimed_steps(context) + _TIMED_STEPS + 1) * context.chunk + context.right) * FRAME_SAMPLES
    speech = all_speech()
    starts = np.random.default_rng(0).integers(len(speech), size=streams)
    return np.stack([np.resize(np.roll(speech, -start), samples) for start in starts])


def stream_jobs(config: ModelConfig, context: Context, audio: Samples) -> list[list[Job]]:
    """For each step of the streams in `audio` [streams, samples], to their end, the jobs that a server would run."""
    chunk, right = context.chunk * FRAME_SAMPLES, context.right * FRAME_SAMPLES
    ends = range(chunk + right, audio.shape[1] + 1, chunk)
    steps: list[list[Job]] = [[] for _ in range(len(ends) + 1)]
    for slot, samples in enumerate(audio, FIRST_SLOT):
        utterance, resume = open_utterance(config, context, config.prompts.get("auto", 0), slot, Timeline()), START
        for jobs, packet in zip(steps, np.split(samples, ends), strict=True):
            if due := utterance.push(packet, last=jobs is steps[-1]):
                jobs.append(Job(due, resume, slot, peek=0 if due[-1].keep.stop is None else context.right))
                resume = slot
    return steps


def mean_step_seconds(context: Context, steps: Iterator[object]) -> float:
    """Run `steps` from the streams' start, and time those after the left context has filled."""
    for _ in range(_untimed_steps(context)):
        next(steps)
    started = time.perf_counter()
    for _ in range(_TIMED_STEPS):
        next(steps)
    return (time.perf_counter() - started) / _TIMED_STEPS


def step_seconds(recognizer: Recognizer, latency_ms: int, streams: int) -> float:
    """Time consecutive steps of this many streams of real speech. The recognizer needs as many slots."""
    context = choose_context(recognizer.config, Options(latency_ms=latency_ms))
    steps = stream_jobs(recognizer.config, context, streamed_speech(context, streams))
    return mean_step_seconds(context, map(recognizer.recognize, steps))


def _untimed_steps(context: Context) -> int:
    """Those that fill the left context, and the first at full size."""
    return ceil_div(context.left, context.chunk) + 1
