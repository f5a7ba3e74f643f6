"""Measures how many streams a GPU keeps on time, for a server to admit no more."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np
import torch

from nemotron_client.protocol.errors import AsrError
from nemotron_client.protocol.options import Context, Options
from nemotron_export.backends import free_memory
from nemotron_export.progress import say, step
from nemotron_export.speed.timing import mean_step_seconds, streamed_speech
from nemotron_server.bundle.bundle import Bundle
from nemotron_server.engine.recognizer import Recognizer
from nemotron_server.streaming.capacity import DEFAULT_GPU_SLOTS, Capacity
from nemotron_server.streaming.latencies import latencies_of
from nemotron_server.streaming.pace import step_frames
from nemotron_server.streaming.pool import Chunk, StreamPool
from nemotron_server.units import FRAME_MS, FRAME_SAMPLES

_TIMED_FRAMES = 4096  # in a timed batch, as far as there are slots: enough to fill a GPU
_TRITON_SECONDS = 70e-6  # for which an instance stands still for each request, outside the model
_MOST_BUSY = 0.8  # the rest is for bursts, backlogs and offline work


def record_capacity(bundle: Bundle, device: torch.device) -> None:
    with step("Measuring the streams that this GPU keeps on time"):
        capacity = measure_capacity(bundle.recognizer(device, torch.get_num_threads(), DEFAULT_GPU_SLOTS))
        capacity.write(bundle.capacity_path(device))
        say("  " + ", ".join(f"{count:,} at {latency} ms" for latency, count in capacity.streams.items()))
    free_memory()


def measure_capacity(recognizer: Recognizer) -> Capacity:
    config = recognizer.config
    listed = latencies_of(config).items()
    return Capacity(
        config,
        {ms: _measured_streams(recognizer, context) for ms, context in listed},
        {} if config.cache_aware else {ms: _measured_streams(recognizer, each._replace(left=0)) for ms, each in listed},
    )


def _measured_streams(recognizer: Recognizer, context: Context) -> int:
    batch = min(recognizer.executor.slots, _TIMED_FRAMES // step_frames(recognizer.config, context))
    alone, together = (_batch_seconds(recognizer, context, count) for count in (1, batch))
    return streams_on_time(context.chunk * FRAME_MS / 1000, alone, together / batch + _TRITON_SECONDS)


def streams_on_time(step_seconds: float, fixed_seconds: float, chunk_seconds: float) -> int:
    """A batch takes `fixed_seconds`, and `chunk_seconds` for each chunk. A chunk is on time if answered within a step.

    With chunks taking a share u of the time, batches grow to last fixed / (1 - u). A chunk waits for the batch
    before it and for its own, and the time of a third allows for chunks that come in a bunch.
    """
    busy = min(_MOST_BUSY, 1 - 3 * fixed_seconds / step_seconds)
    return max(1, int(busy * step_seconds / chunk_seconds))


def _batch_seconds(recognizer: Recognizer, context: Context, streams: int) -> float:
    """From PCM to results, for consecutive steps of real speech."""
    pcm = (streamed_speech(context, streams) * 32767).astype("<i2")
    ends = range((context.chunk + context.right) * FRAME_SAMPLES, pcm.shape[1], context.chunk * FRAME_SAMPLES)
    options = (
        Options(latency_ms=context.chunk * FRAME_MS) if recognizer.config.cache_aware else Options(context=context)
    )
    pool = StreamPool(recognizer, options, streams, idle_seconds=3600)

    def steps() -> Iterator[None]:
        for index, packets in enumerate(np.split(pcm, ends, axis=1)):
            for result in pool.step([Chunk(row, packets[row].tobytes(), start=index == 0) for row in range(streams)]):
                if isinstance(result, AsrError):
                    raise result
            yield

    with closing(pool):
        return mean_step_seconds(context, steps())
