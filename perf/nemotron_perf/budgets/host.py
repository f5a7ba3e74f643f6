"""Times the host against the simulated device: CPU time by process through Triton, and the device's idle time."""

import gc
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple, cast

from tritonclient.grpc import service_pb2, service_pb2_grpc

from nemotron_client.protocol.errors import AsrError
from nemotron_client.protocol.options import SAMPLE_RATE, Options, Parameter
from nemotron_client.sdk import wire
from nemotron_export.speech import all_speech
from nemotron_export.speed.timing import speech_clips
from nemotron_perf.bench.audio import wav_file
from nemotron_perf.budgets.device import SimulatedEncoder, simulated_recognizer
from nemotron_perf.budgets.served import cpu_seconds, write_repository
from nemotron_perf.load.endpoint import operating_point, packets, pcm16
from nemotron_perf.load.target import Target
from nemotron_perf.seeded import full_size_config
from nemotron_server.bundle import pbtxt
from nemotron_server.launcher import Server, model_threads
from nemotron_server.offline.one_pass import OnePass
from nemotron_server.offline.overlap import Overlap

BATCH = 256  # recordings, or chunks
# Two front ends then have a whole batch at the recognizer, however Triton shares it between them.
FLAGS = [model_threads.flag(BATCH)]
_LATENCY_MS = 1120
_FILLING_STEPS = 7  # of a stream, until its left context is full
_CHUNK_ROUNDS = 7  # times as many, so that streams last the 30 s in which they close a segment and move their audio
_GATHER_MICROSECONDS = 5_000_000
_TIMEOUT_SECONDS = 300


class Costs(NamedTuple):
    us: dict[str, float]  # of CPU time for each unit of work, named as by `cpu_seconds`
    batch: float  # the mean size of the recognizer's batches


def host_budgets(rounds: int = 8) -> dict[str, float]:
    """`rounds` is the batches that each figure is taken over."""
    figures = {"simulated_device_busy_share": busy_share(3 * rounds)}
    for family, cache_aware in (("", False), ("cache_aware_", True)):
        with gathering_server(cache_aware) as server:
            files = offline_costs(server.grpc_url, server.pid, rounds)
            chunks = chunk_costs(server.grpc_url, server.pid, _CHUNK_ROUNDS * rounds)
        figures |= {
            f"{family}recognizer_us_per_audio_second": files.us["offline_recognizer"],
            f"{family}front_end_us_per_audio_second": files.us["audio_frontend"],
            f"{family}triton_us_per_audio_second": files.us["triton"],
            f"{family}recordings_per_batch": files.batch,
            f"{family}recognizer_us_per_chunk": chunks.us["streaming_recognizer"],
            f"{family}triton_us_per_chunk": chunks.us["triton"],
            f"{family}chunks_per_batch": chunks.batch,
        }
    return figures


def busy_share(batches: int) -> float:
    """From the first batch's samples in host memory to the last one's tokens, as offline_recognizer runs them."""
    recognizer = simulated_recognizer(full_size_config(0))
    encoder = cast(SimulatedEncoder, recognizer.executor.encoder)
    batch = partial(OnePass(recognizer).recognize, [(clip, Options()) for clip in speech_clips(BATCH)])
    batch()
    gc.freeze()  # as a model does once it has loaded
    overlap, busy_before, started = Overlap(), encoder.busy_seconds, time.monotonic()
    for future in [overlap.start(batch) for _ in range(batches)]:
        future.result()
    share = (encoder.busy_seconds - busy_before) / (time.monotonic() - started)
    overlap.close()
    gc.unfreeze()
    return share


def offline_costs(url: str, triton_pid: int, rounds: int) -> Costs:
    """For a second of 16 kHz WAV, in recordings of 2 to 30 s."""
    clips = speech_clips(BATCH)
    requests = [wire.build_request("asr_offline", wav_file(clip), {}) for clip in clips]
    with Target(url).channel() as channel:
        triton = service_pb2_grpc.GRPCInferenceServiceStub(channel)

        def send_batch() -> None:
            for call in [triton.ModelInfer.future(request, _TIMEOUT_SECONDS) for request in requests]:
                call.result()

        for _ in range(2):  # the first use of memory costs more than the work
            send_batch()
        seconds = sum(map(len, clips)) / SAMPLE_RATE
        return _costs(triton, triton_pid, "offline_recognizer", send_batch, rounds, seconds)


def chunk_costs(url: str, triton_pid: int, rounds: int) -> Costs:
    """For a chunk of streams that run in step, no faster than real time."""
    step_ms = operating_point(Target(url), _LATENCY_MS).step_ms
    audio, steps = packets(pcm16(all_speech()), step_ms)[:-1], count()
    outbox: SimpleQueue[Any] = SimpleQueue()
    with Target(url).channel() as channel:
        triton = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        answers, started = triton.ModelStreamInfer(iter(outbox.get, None), _TIMEOUT_SECONDS), time.monotonic()

        def send_step(last: bool = False) -> None:
            step = next(steps)
            time.sleep(max(0, started + step * step_ms / 1000 - time.monotonic()))
            flags: dict[str, Parameter] = {} if step else {"sequence_start": True, "latency_ms": _LATENCY_MS}
            for stream in range(1, BATCH + 1):
                parameters = flags | {"sequence_id": stream, "sequence_end": last}
                outbox.put(wire.build_request("asr_streaming", audio[(stream + step) % len(audio)], parameters))
            for _ in range(BATCH):
                if error := next(answers).error_message:
                    raise AsrError(f"a simulated stream failed: {error}")

        try:
            for _ in range(_FILLING_STEPS):
                send_step()
            costs = _costs(triton, triton_pid, "streaming_recognizer", send_step, rounds, BATCH)
            send_step(last=True)
        finally:
            outbox.put(None)
        next(answers, None)  # to cancel a gRPC stream is a risk to Triton
    return costs


def _costs(triton: Any, pid: int, model: str, send: Callable[[], None], rounds: int, units: float) -> Costs:
    """Each call of `send` is `units` of work."""

    def statistics() -> Any:
        return triton.ModelStatistics(service_pb2.ModelStatisticsRequest(name=model), _TIMEOUT_SECONDS).model_stats[0]

    first, before = statistics(), cpu_seconds(pid)
    for _ in range(rounds):
        send()
    after, last = cpu_seconds(pid), statistics()
    return Costs(
        {name: 1e6 * (after[name] - before[name]) / (rounds * units) for name in before},
        (last.inference_count - first.inference_count) / (last.execution_count - first.execution_count),
    )


@contextmanager
def gathering_server(cache_aware: bool) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        config = full_size_config(0, cache_aware=cache_aware)
        repository = write_repository(Path(folder), config, ["offline", "streaming"])
        gather_batches(repository)
        with Server(repository, http_port=0, grpc_port=0, metrics_port=0, flags=FLAGS) as server:
            yield server


def gather_batches(repository: Path) -> None:
    """Have Triton wait for full batches, which a machine with few cores could not otherwise supply."""
    with _edited(repository / "audio_frontend") as config:
        config.instance_group[0].count = 2
    with _edited(repository / "offline_recognizer") as config:
        config.max_batch_size = BATCH
        config.dynamic_batching.max_queue_delay_microseconds = _GATHER_MICROSECONDS
    with _edited(repository / "streaming_recognizer") as config:
        config.max_batch_size = BATCH
        config.sequence_batching.oldest.max_queue_delay_microseconds = _GATHER_MICROSECONDS


@contextmanager
def _edited(model: Path) -> Iterator[Any]:
    path = model / "config.pbtxt"
    config = pbtxt.parse(path.read_text(encoding="utf-8"))
    yield config
    path.write_text(pbtxt.rewritten("", config), encoding="utf-8")
