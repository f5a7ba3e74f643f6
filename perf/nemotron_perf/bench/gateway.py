"""What the gateway adds to a chunk's latency: the same live streams, sent directly and through each of its APIs."""

import asyncio
import base64
import json
import math
import re
import subprocess
import sys
import time
from bisect import bisect_left
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import aiohttp
import grpc
import psutil
from riva.client.proto import riva_asr_pb2, riva_asr_pb2_grpc, riva_audio_pb2

from nemotron_client.audio import Samples
from nemotron_client.protocol.errors import AsrError, InvalidArgumentError
from nemotron_client.protocol.options import SAMPLE_RATE
from nemotron_client.sdk.open_segment import without_late_marks
from nemotron_perf.bench.results import Row, flatten
from nemotron_perf.load.endpoint import BYTES_PER_SECOND, OperatingPoint, packets, pcm16
from nemotron_perf.load.percentiles import percentiles
from nemotron_perf.load.target import Target
from nemotron_perf.load.workers import Ready, run_together

_OPENING_SECONDS = 2  # for every stream to connect before the first one speaks


class Gateway(NamedTuple):
    http_url: str
    riva_url: str
    process: subprocess.Popen[str]


@contextmanager
def running_gateway(*arguments: str, log: IO[str] | int = subprocess.DEVNULL) -> Iterator[Gateway]:
    """`nemotron-asr gateway`, on free ports. `log` takes its access log."""
    main = "import sys, nemotron_client.cli; sys.exit(nemotron_client.cli.main())"
    command = [sys.executable, "-c", main, "gateway", "--port=0", "--riva-port=0", *arguments]
    with subprocess.Popen(command, stdout=log, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        try:
            said = ""
            while not (ready := re.search(r"^ready: (\S+), Riva (\S+)$", said, re.MULTILINE)):
                if not (line := process.stderr.readline()):
                    raise AsrError(f"the gateway did not start: {said.strip()}")
                said += line
            yield Gateway(ready[1], ready[2], process)
        finally:
            process.kill()


@dataclass
class _Call:
    """One stream. Each answer is logged as the time, and how far the stream had got by then."""

    packets: list[bytes]
    packet_ms: int
    start: float
    sent: list[float] = field(default_factory=list)
    answered: list[float] = field(default_factory=list)
    packets_done: list[int] = field(default_factory=list)  # Realtime does not say
    letters_done: list[int] = field(default_factory=list)  # Riva's interim text mixes in tentative words
    text: str = ""  # as a Realtime item has it
    segments: str = ""  # as Riva's final results have it

    async def paced(self) -> AsyncIterator[bytes]:
        for index, packet in enumerate(self.packets):
            await asyncio.sleep(self.start + index * self.packet_ms / 1000 - time.monotonic())
            self.sent.append(time.monotonic())
            yield packet

    def log(self, delta: str, audio_end: float = 0) -> None:
        self.answered.append(time.monotonic())
        self.text += "".join(delta.split())
        self.letters_done.append(len(self.text))
        self.packets_done.append(round(1000 * audio_end / self.packet_ms))


def gateway_overhead(
    target: Target,
    clips: Sequence[Samples],
    point: OperatingPoint,
    packet_ms: int,
    streams: int,
    seconds: float,
    rounds: int,
    scratch: Path,
) -> list[Row]:
    """The routes take turns, so that a change in the machine's speed falls on all of them."""
    if point.step_ms % packet_ms or point.latency_ms % packet_ms:  # a step must fall due with a packet
        raise InvalidArgumentError(f"--packet-ms must divide {point.step_ms} and {point.latency_ms}")
    speech = packets(b"".join(map(pcm16, clips)), packet_ms)[:-1]
    count = math.ceil(1000 * seconds / packet_ms)
    audio = [list(islice(cycle(speech), first := 37 * index, first + count)) for index in range(streams)]
    latencies: dict[str, list[float]] = {route: [] for route in _ROUTES}
    busy = dict.fromkeys(_ROUTES, 0.0)
    with running_gateway(*target.flags(scratch), f"--max-connections={streams}") as gateway:
        addresses = {"sdk": target, "riva": Target(gateway.riva_url), "realtime": Target(gateway.http_url)}
        process = psutil.Process(gateway.process.pid)
        for _ in range(rounds):
            calls = {}
            for route, address in addresses.items():
                before = sum(process.cpu_times()[:2])
                (calls[route],) = run_together([partial(_run, route, address, point, audio)])
                busy[route] += (sum(process.cpu_times()[:2]) - before) / (rounds * seconds)
                for call, direct in zip(calls[route], calls["sdk"], strict=True):
                    latencies[route] += _latencies(route, call, direct)
    if not (direct_ms := percentiles(latencies["sdk"])):
        raise AsrError("no chunk was answered with text; use more --seconds, or clips with speech")
    rows = []
    for route, measured in latencies.items():
        chunk_ms = percentiles(measured)
        assert chunk_ms
        added = {"added_p95_ms": chunk_ms.p95 - direct_ms.p95, "gateway_busy": busy[route]} if route != "sdk" else {}
        row = {"route": route, "streams": streams, "latency_ms": point.latency_ms, "chunks": len(measured)}
        rows.append(flatten(row | {"chunk_ms": asdict(chunk_ms)} | added))
    return rows


def _latencies(route: str, call: _Call, direct: _Call) -> Iterator[float]:
    """From the packet that completes a step to its answer. Only steps with text count: Realtime tells no others."""
    if call.text != (direct.segments if route == "riva" else direct.text):
        raise AsrError(f"the text through {route} differs from the SDK's")
    for packet, letters in zip(direct.packets_done, direct.letters_done, strict=True):
        if packet < len(call.packets):  # the last answer is to END
            done, needed = (call.letters_done, letters) if route == "realtime" else (call.packets_done, packet)
            yield call.answered[bisect_left(done, needed)] - call.sent[packet - 1]


def _run(route: str, address: Target, point: OperatingPoint, audio: list[list[bytes]], ready: Ready) -> Any:
    start = ready() + _OPENING_SECONDS
    calls = [
        _Call(own, 1000 * len(own[0]) // BYTES_PER_SECOND, start + index / len(audio) * point.step_ms / 1000)
        for index, own in enumerate(audio)
    ]
    asyncio.run(_ROUTES[route](address, point.latency_ms, calls))
    return calls


async def _sdk(server: Target, latency_ms: int, calls: list[_Call]) -> None:
    async def run(call: _Call) -> None:
        async for update in client.transcribe_stream(call.paced(), latency_ms=latency_ms):
            call.segments += "".join(update.delta_in_segments.split())
            if delta := update.delta if call.text else without_late_marks(update.delta):
                call.log(delta, update.audio_end)

    async with server.async_client() as client:
        await asyncio.gather(*map(run, calls))


async def _riva(gateway: Target, latency_ms: int, calls: list[_Call]) -> None:
    config = {"encoding": riva_audio_pb2.LINEAR_PCM, "custom_configuration": {"latency_ms": str(latency_ms)}}

    async def requests(call: _Call) -> AsyncIterator[Any]:
        yield riva_asr_pb2.StreamingRecognizeRequest(streaming_config={"config": config, "interim_results": True})
        async for packet in call.paced():
            yield riva_asr_pb2.StreamingRecognizeRequest(audio_content=packet)

    async def run(call: _Call) -> None:
        try:
            async for response in stub.StreamingRecognize(requests(call)):
                result = response.results[0]
                call.log(result.alternatives[0].transcript if result.is_final else "", result.audio_processed)
        except grpc.aio.AioRpcError as error:
            raise AsrError(f"a Riva stream failed: {error.details()}") from None

    async with grpc.aio.insecure_channel(gateway.url) as channel:
        stub = riva_asr_pb2_grpc.RivaSpeechRecognitionStub(channel)
        await asyncio.gather(*map(run, calls))


async def _realtime(gateway: Target, latency_ms: int, calls: list[_Call]) -> None:
    settings = {"format": {"type": "audio/pcm", "rate": SAMPLE_RATE}, "turn_detection": None}

    async def send(socket: aiohttp.ClientWebSocketResponse, call: _Call) -> None:
        await socket.send_json({"type": "session.update", "session": {"audio": {"input": settings}}})
        async for packet in call.paced():
            await socket.send_json({"type": "input_audio_buffer.append", "audio": base64.b64encode(packet).decode()})
        await socket.send_json({"type": "input_audio_buffer.commit"})

    async def receive(socket: aiohttp.ClientWebSocketResponse, call: _Call) -> None:
        async for message in socket:
            event = json.loads(message.data)
            if event["type"] == "error":
                raise AsrError(f"a Realtime stream failed: {event['error']['message']}")
            if "delta" in event:
                call.log(event["delta"])
            elif "transcript" in event:
                return

    async def run(call: _Call) -> None:
        async with session.ws_connect(f"{gateway.url}/v1/realtime?latency_ms={latency_ms}") as socket:
            await asyncio.gather(send(socket, call), receive(socket, call))

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*map(run, calls))


_ROUTES = {"sdk": _sdk, "riva": _riva, "realtime": _realtime}
