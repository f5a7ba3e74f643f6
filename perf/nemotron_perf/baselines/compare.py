"""Times CPU repositories against onnx-asr and NeMo, in turn, on the same clips and with the same number of threads.

Offline, ours runs through gRPC and decodes a WAV file; the peers are handed samples. For a cache-aware model, one
stream's step is also timed: ours in process from PCM bytes to the result, NeMo's `conformer_stream_step` alone.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice
from pathlib import Path
from statistics import median

import numpy as np
import torch

from nemotron_client import Client
from nemotron_client.protocol.errors import AsrError, InvalidArgumentError
from nemotron_client.protocol.options import SAMPLE_RATE, Options
from nemotron_export.repository.plan import find_bundles
from nemotron_export.speech import all_speech
from nemotron_perf.baselines.nemo_process import NemoProcess, nemo_process
from nemotron_perf.baselines.turns import family_cpu_seconds, take_turns
from nemotron_perf.bench.audio import read_clips, wav_file
from nemotron_perf.load.endpoint import pcm16
from nemotron_server.bundle.bundle import Bundle
from nemotron_server.launcher import Server
from nemotron_server.streaming.latencies import choose_context
from nemotron_server.streaming.pool import Chunk, StreamPool
from nemotron_server.units import FRAME_SAMPLES, Samples, ceil_div

_NEMO = "NeMo fp32"
_STEP_LATENCIES_MS = (80, 1120)
_TURNS, _STEPS_A_TURN = 3, 12


def offline_rtfx(
    repositories: Sequence[Path],
    clips: Sequence[Samples],
    onnx_asr_folder: Path | None,
    nemo: NemoProcess | None,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Seconds of audio per second, one clip at a time, by repository and by peer."""
    rivals: dict[str, Callable[[Samples], object]] = {}
    with ExitStack() as running:
        for repository in repositories:
            client = running.enter_context(Client(running.enter_context(Server.on_free_ports(repository)).grpc_url))
            rivals[str(repository)] = partial(_transcribe, client)
        if onnx_asr_folder:
            rivals |= _onnx_asr_rivals(onnx_asr_folder)
        timed = {name: partial(_seconds, clock, rival) for name, rival in rivals.items()}
        if nemo:  # it times itself, which leaves out the pipe to its process
            own = clock is time.perf_counter
            timed[_NEMO] = (
                partial(nemo.transcribe_seconds) if own else partial(_seconds, clock, nemo.transcribe_seconds)
            )
        take_turns(timed, clips[:1])  # to warm up
        times = take_turns(timed, clips)
    audio_seconds = sum(len(clip) for clip in clips) / SAMPLE_RATE
    return {name: audio_seconds / sum(seconds) for name, seconds in times.items()}


def step_seconds(repositories: Sequence[Path], nemo: NemoProcess, latency_ms: int) -> dict[str, float]:
    """The median step of one cache-aware stream with its left context full, by repository and for NeMo."""
    bundles = {str(repository): find_bundles(repository)[0] for repository in repositories}
    config = next(iter(bundles.values())).config
    context = choose_context(config, Options(latency_ms=latency_ms))
    filling = ceil_div(context.left, context.chunk) + 1
    steps = filling + _TURNS * _STEPS_A_TURN + 1  # the last, which has a shape of its own in NeMo, is not run
    chunks = np.resize(all_speech(), (steps, context.chunk * FRAME_SAMPLES))

    rivals: dict[str, Callable[[int], list[float]]] = {
        name: partial(_take, _our_steps(bundle, chunks, latency_ms)) for name, bundle in bundles.items()
    }
    nemo.open_stream(chunks.ravel(), config.look_aheads[config.cached_masks.index(context)])
    rivals[_NEMO] = nemo.step_seconds
    take_turns(rivals, [filling])
    return {name: median(chain(*turns)) for name, turns in take_turns(rivals, [_STEPS_A_TURN] * _TURNS).items()}


def _seconds(clock: Callable[[], float], work: Callable[[Samples], object], clip: Samples) -> float:
    started = clock()
    work(clip)
    return clock() - started


def _transcribe(client: Client, clip: Samples) -> None:
    client.transcribe(wav_file(clip))


def _onnx_asr_rivals(folder: Path) -> dict[str, Callable[[Samples], object]]:
    import onnx_asr
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()  # its default counts the host's cores, not a container's
    kind = json.loads((folder / "config.json").read_bytes())["model_type"]

    def rival(quantization: str | None) -> Callable[[Samples], object]:
        model = onnx_asr.load_model(
            kind, folder, quantization=quantization, sess_options=options, providers=["CPUExecutionProvider"]
        )
        return model.recognize

    quantizations = [None, "int8"] if any(folder.glob("*int8.onnx")) else [None]
    return {f"onnx-asr {quantization or 'fp32'}": rival(quantization) for quantization in quantizations}


def _our_steps(bundle: Bundle, chunks: Samples, latency_ms: int) -> Iterator[float]:
    threads, options = torch.get_num_threads(), json.dumps({"latency_ms": latency_ms})
    pool = StreamPool(bundle.recognizer(torch.device("cpu"), threads, slots=1), Options(), 1, idle_seconds=3600)
    for step, pcm in enumerate(map(pcm16, chunks)):
        torch.set_num_threads(threads if bundle.backend == "torch" else 1)  # as the server does
        started = time.perf_counter()
        (result,) = pool.step([Chunk(1, pcm, options, start=step == 0)])
        seconds = time.perf_counter() - started
        torch.set_num_threads(threads)
        if isinstance(result, AsrError):
            raise result
        yield seconds


def _take(steps: Iterator[float], count: int) -> list[float]:
    return list(islice(steps, count))


def _print_speeds(speeds: Mapping[str, float], ours: Sequence[Path], figure: Callable[[float], str]) -> None:
    """Each repository is set against the peers of its own precision."""
    precisions = {str(repository): find_bundles(repository)[0].precision for repository in ours}
    for name, speed in speeds.items():
        peers = [peer for peer in speeds.keys() - precisions if peer.split()[-1] == precisions.get(name)]
        ratios = [f"{speed / speeds[peer]:.2f}x {peer}" for peer in sorted(peers)]
        print(f"  {name:<{max(map(len, speeds))}}  {figure(speed):>8}  {', '.join(ratios)}".rstrip(), flush=True)


def run(args: argparse.Namespace) -> None:
    if bool(args.nemo_python) != bool(args.checkpoint):
        raise InvalidArgumentError("--nemo-python and --checkpoint go together")
    if args.every < 1:
        raise InvalidArgumentError("--every must be at least 1")
    cache_aware = {find_bundles(repository)[0].config.cache_aware for repository in args.repositories} == {True}
    if not args.manifest and (args.onnx_asr or not (cache_aware and args.nemo_python)):
        raise InvalidArgumentError("give --manifest; only a cache-aware model's step against NeMo is timed without one")
    clips = read_clips(args.manifest, sys.maxsize)[:: args.every] if args.manifest else []
    threads = torch.get_num_threads()
    for repository in args.repositories:
        print(f"{repository}: {find_bundles(repository)[0].checkpoint}")
    with ExitStack() as running:
        nemo = args.nemo_python and running.enter_context(nemo_process(args.nemo_python, args.checkpoint, threads))
        if clips:
            audio_seconds = sum(len(clip) for clip in clips) / SAMPLE_RATE
            print(f"Offline RTFx ({len(clips)} clips, {audio_seconds:.0f} s, threads: {threads})", flush=True)
            clock = family_cpu_seconds if args.cpu_time else time.perf_counter
            speeds = offline_rtfx(args.repositories, clips, args.onnx_asr, nemo, clock)
            _print_speeds(speeds, args.repositories, "{:.2f}".format)
        for latency_ms in _STEP_LATENCIES_MS if nemo and cache_aware else ():
            print(f"One stream's step at {latency_ms} ms (threads: {threads})", flush=True)
            speeds = {name: 1 / step for name, step in step_seconds(args.repositories, nemo, latency_ms).items()}
            _print_speeds(speeds, args.repositories, lambda speed: f"{1000 / speed:.1f} ms")
