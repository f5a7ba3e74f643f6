"""What load tools need of a server: audio in its wire format, and its streaming operating points."""

from typing import NamedTuple

import numpy as np
from tritonclient.grpc import service_pb2_grpc

from nemotron_client.audio import Samples
from nemotron_client.protocol.options import SAMPLE_RATE, Parameter
from nemotron_client.sdk import wire
from nemotron_client.sdk.sequence import random_sequence_id
from nemotron_perf.load.target import Target

BYTES_PER_SECOND = 2 * SAMPLE_RATE
SERVICE = "/inference.GRPCInferenceService"

_PROBE_TIMEOUT_SECONDS = 60


class OperatingPoint(NamedTuple):
    latency_ms: int
    step_ms: int


def pcm16(clip: Samples) -> bytes:
    return np.clip(np.rint(clip * 32768), -32768, 32767).astype("<i2").tobytes()


def packets(audio: bytes, step_ms: int) -> list[bytes]:
    size = BYTES_PER_SECOND * step_ms // 1000
    return [audio[start : start + size] for start in range(0, len(audio), size)]


def operating_point(target: Target, latency_ms: int | None = None) -> OperatingPoint:
    """Ask with an empty stream. None stands for the server's default latency."""
    parameters: dict[str, Parameter] = {"sequence_start": True, "sequence_end": True}
    parameters["sequence_id"] = random_sequence_id()
    if latency_ms is not None:
        parameters["latency_ms"] = latency_ms
    request = wire.build_request(f"{target.prefix}asr_streaming", b"", parameters)
    with target.channel() as channel:
        response = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request, _PROBE_TIMEOUT_SECONDS)
    result = wire.read_result(response)
    return OperatingPoint(result["latency_ms"], result["step_ms"])


def operating_points(target: Target) -> list[OperatingPoint]:
    """Every latency that the server accepts, longest first."""
    with target.client(_PROBE_TIMEOUT_SECONDS) as client, client.stream() as stream:
        latencies_ms = stream.terms.latencies_ms
    return [operating_point(target, latency_ms) for latency_ms in latencies_ms]
