"""One process's share of the live callers: each speaks one clip after another, in real time.

Chunks leave on the clock whether or not earlier ones were answered, and are timed from when they were due. All callers
share one gRPC stream, and a request is a prebuilt message with a few bytes appended, which protobuf reads as one.
"""

import itertools
import math
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tritonclient.grpc import service_pb2

from nemotron_client.protocol.errors import Reason
from nemotron_client.protocol.options import SAMPLE_RATE
from nemotron_client.protocol.results import WireUpdate
from nemotron_client.protocol.triton_errors import error_from_text
from nemotron_client.sdk import wire
from nemotron_client.sdk.sequence import random_sequence_id
from nemotron_perf.load.endpoint import SERVICE, OperatingPoint, packets
from nemotron_perf.load.target import Target
from nemotron_perf.load.workers import Ready

_RAMP_SECONDS = 3  # over which callers join, and later leave; at most a quarter of the run
_HOPELESS_SECONDS = 10  # a backlog this long ends any run, which bounds the server's queue
_DRAIN_SECONDS = 300


@dataclass(frozen=True)
class Plan:
    target: Target
    point: OperatingPoint
    audio: Sequence[bytes]
    streams: int
    seconds: float
    late_limit: float  # the run stops at more late or failed chunks than this


@dataclass
class Log:
    """Times are in seconds, and `due` counts from the common start."""

    due: list[float] = field(default_factory=list)
    chunk: list[float] = field(default_factory=list)
    first_word: list[float] = field(default_factory=list)
    final: list[float] = field(default_factory=list)
    transcripts: list[tuple[int, str]] = field(default_factory=list)  # of the clips that were spoken to their end
    overslept: list[float] = field(default_factory=list)
    refused: int = 0
    errors: list[str] = field(default_factory=list)
    busy: float = 0.0  # the share of one core that this process used
    stopped_early: bool = False


@dataclass(slots=True)
class _Utterance:
    clip: int
    sequence: bytes  # the serialized sequence id
    began: float
    chunks_sent: int = 0
    text: str = ""
    first_text_at: float | None = None
    first_word_at: float | None = None


class Callers:
    def __init__(self, plan: Plan, callers: range) -> None:
        self._plan, self._callers, self._step = plan, callers, plan.point.step_ms / 1000
        self._log = Log()
        self._late = 0
        self._waiting: dict[str, tuple[_Utterance, float, bool, bool]] = {}  # by request id: due, last, whole

    def __call__(self, ready: Ready) -> Log:
        plan = self._plan
        chunks = [[self._message(packet) for packet in packets(clip, plan.point.step_ms)] for clip in plan.audio]
        with plan.target.channel() as channel:
            channel.unary_unary(f"{SERVICE}/ServerLive")(b"", _DRAIN_SECONDS)  # connects before the clock starts
            exchange = channel.stream_stream(
                f"{SERVICE}/ModelStreamInfer", response_deserializer=service_pb2.ModelStreamInferResponse.FromString
            )
            start, cpu = ready(), time.process_time()
            for reply in exchange(self._requests(chunks, start), plan.seconds + _DRAIN_SECONDS):
                self._record(reply, time.monotonic() - start)
            self._log.busy = (time.process_time() - cpu) / (time.monotonic() - start)
        return self._log

    def _message(self, audio: bytes) -> bytes:
        return wire.build_request(f"{self._plan.target.prefix}asr_streaming", audio, {}).SerializeToString()

    def _requests(self, chunks: Sequence[Sequence[bytes]], start: float) -> Iterator[bytes]:
        opening = _parameters(
            sequence_start={"bool_param": True},
            latency_ms={"int64_param": self._plan.point.latency_ms},
            encoding={"string_param": "pcm_s16le"},
            sample_rate={"int64_param": SAMPLE_RATE},
        )
        closing = _parameters(sequence_end={"bool_param": True})
        sequence_ids, draw = itertools.count(random_sequence_id()), random.Random(self._callers.start)
        speaking: dict[int, _Utterance] = {}
        for number, (caller, due, leaves) in enumerate(schedule(self._plan, self._callers)):
            if (wait := start + due - time.monotonic()) > 0:
                time.sleep(wait)
                self._log.overslept.append(time.monotonic() - start - due)
            if self._log.stopped_early:
                break
            flags = b""
            if (utterance := speaking.get(caller)) is None:
                sequence = _parameters(sequence_id={"int64_param": next(sequence_ids)})
                # A chunk is due once all of it has been spoken.
                utterance = speaking[caller] = _Utterance(draw.randrange(len(chunks)), sequence, due - self._step)
                flags = opening
            message = chunks[utterance.clip][utterance.chunks_sent]
            utterance.chunks_sent += 1
            whole = utterance.chunks_sent == len(chunks[utterance.clip])
            if last := whole or leaves:
                flags += closing
                del speaking[caller]
            self._waiting[str(number)] = utterance, due, last, whole
            request_id = service_pb2.ModelInferRequest(id=str(number)).SerializeToString()
            yield b"".join((message, utterance.sequence, flags, request_id))
        for utterance in speaking.values():  # or they would hold their slots through the next run
            yield self._message(b"") + utterance.sequence + closing

    def _record(self, reply: Any, now: float) -> None:
        log = self._log
        if reply.error_message and error_from_text(reply.error_message).reason is Reason.STREAMS_FULL:
            log.refused += 1
        elif reply.error_message:
            log.errors.append(reply.error_message)
        elif request := self._waiting.pop(reply.infer_response.id, None):
            utterance, due, last, whole = request
            log.due.append(due)
            log.chunk.append(now - due)
            self._late += now - due > self._step
            log.stopped_early |= now - due > _HOPELESS_SECONDS
            self._follow(utterance, wire.read_result(reply.infer_response), now)
            if last:
                log.final.append(now - due)
                if utterance.first_text_at is not None and utterance.first_word_at is not None:
                    log.first_word.append(utterance.first_text_at - utterance.first_word_at)
            if whole:
                log.transcripts.append((utterance.clip, utterance.text))
        log.stopped_early |= self._late + log.refused + len(log.errors) > self._plan.late_limit

    @staticmethod
    def _follow(utterance: _Utterance, result: WireUpdate, now: float) -> None:
        utterance.text += result.get("delta", "")
        if utterance.first_text_at is None and utterance.text:
            utterance.first_text_at = now
        if utterance.first_word_at is None and result.get("segments"):
            utterance.first_word_at = utterance.began + result["segments"][0]["start"]


def schedule(plan: Plan, callers: range) -> Iterator[tuple[int, float, bool]]:
    """Yield, in order of time, a caller, when its chunk is due, and whether that is its last."""
    step = plan.point.step_ms / 1000
    ticks = math.ceil(plan.seconds / step)
    ramp = math.ceil(min(_RAMP_SECONDS, plan.seconds / 4) / step)
    for tick in range(ticks + ramp):
        for caller in callers:
            if 0 <= (spoken := tick - caller % ramp) < ticks:
                yield caller, (tick + caller / plan.streams) * step, spoken == ticks - 1


def _parameters(**parameters: dict[str, object]) -> bytes:
    return service_pb2.ModelInferRequest(parameters=parameters).SerializeToString()
