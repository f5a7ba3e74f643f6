"""perf_analyzer sweeps. Each yields a row for each level, and ends at the first that fails."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from nemotron_client.audio import Samples
from nemotron_client.protocol.options import SAMPLE_RATE
from nemotron_perf.bench.analyzer import Analyzer
from nemotron_perf.bench.audio import wav_file
from nemotron_perf.bench.results import Row
from nemotron_perf.load.endpoint import OperatingPoint, packets, pcm16
from nemotron_perf.load.target import Target

_KEPT_UP = 0.95  # of the rate asked for
_EDGE_REQUESTS = 2  # that the ends of a measurement can leave uncounted


def offline_sweep(
    target: Target,
    urls: Mapping[str, str],
    clips: Sequence[Samples],
    levels: Sequence[int],
    seconds: float,
    scratch: Path,
) -> Iterator[Row]:
    """`urls` has an address for each protocol."""
    # Files, because perf_analyzer cannot send the parameter that raw samples need over HTTP.
    analyzer = Analyzer(target, "asr_offline", [wav_file(clip) for clip in clips], seconds, scratch)
    mean_seconds = sum(map(len, clips)) / len(clips) / SAMPLE_RATE
    for protocol, url in urls.items():
        for concurrency in levels:
            level = {"protocol": protocol, "concurrency": concurrency}
            figures = analyzer.measure(protocol, url, f"--concurrency-range={concurrency}")
            if "error" in figures:
                yield level | figures
                break
            yield level | {"rtfx": figures["requests_per_second"] * mean_seconds} | figures


def streaming_sweep(
    target: Target,
    clips: Sequence[Samples],
    point: OperatingPoint,
    levels: Sequence[int],
    seconds: float,
    scratch: Path,
) -> Iterator[Row]:
    seconds = max(seconds, 4 * point.step_ms / 1000)  # each of its three windows must hold a lone stream's chunk
    utterances = [packets(pcm16(clip), point.step_ms) for clip in clips]
    analyzer = Analyzer(target, "asr_streaming", utterances, seconds, scratch)
    for streams in levels:
        rate = 1000 * streams / point.step_ms
        level = point._asdict() | {"streams": streams, "asked_per_second": rate}
        figures = analyzer.measure(
            *("grpc", target.url, "--streaming"),
            "--serial-sequences",  # without it, the gaps within one sequence are random
            f"--num-of-sequences={streams}",
            f"--max-threads={min(streams, 8)}",
            f"--request-rate-range={rate}",
            f"--request-parameter=latency_ms:{point.latency_ms}:int",
            # From 1, it could take over other clients' streams. It reads 32-bit numbers, and needs the end.
            f"--sequence-id-range={1 + secrets.randbelow(2**30)}:{2**31 - 1}",
        )
        if "error" in figures:
            yield level | figures
            return
        # Under overload it sends less than it was asked to, and its latencies alone can still look good.
        least_rate = _KEPT_UP * rate - _EDGE_REQUESTS / seconds
        kept_up = figures["requests_per_second"] >= least_rate and figures["p99_ms"] <= point.step_ms
        yield level | figures | {"kept_up": kept_up}
        if not kept_up:
            return
