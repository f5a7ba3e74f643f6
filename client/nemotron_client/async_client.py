"""The asyncio client. The blocking one wraps it."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

import grpc
import numpy as np
from tritonclient.grpc import service_pb2_grpc

from nemotron_client import wire
from nemotron_client.errors import InvalidArgumentError
from nemotron_client.options import SAMPLE_BYTES, Channels, Encoding, Options, default_sample_rate
from nemotron_client.results import Transcript, Update
from nemotron_client.sequence import Sequence
from nemotron_client.stream import AsyncStream
from nemotron_client.wire import Audio

Recording = str | PathLike[str] | Audio

_MAX_AUDIO_BYTES = 2_000_000_000  # a protobuf message must stay under 2 GiB
_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.min_reconnect_backoff_ms", 5_000),  # despite its name, the time allowed to connect
    ("grpc.max_reconnect_backoff_ms", 5_000),
    ("grpc.use_local_subchannel_pool", 1),  # or a new client inherits an old one's wait to reconnect
]


class _SharedOptions(TypedDict, total=False):
    encoding: Encoding | None
    sample_rate: int | None
    language: str | None
    endpoint_ms: int | None
    max_segment_ms: int | None
    boost: list[str] | tuple[str, ...] | None
    itn: bool | None
    collapse_repeats: bool | None


class OfflineOptions(_SharedOptions, total=False):
    channels: Channels | None


class StreamOptions(_SharedOptions, total=False):
    latency_ms: int | None
    context: tuple[int, int, int] | str | None


class AsyncClient:
    """A connection to a server's gRPC port, for any number of calls at once.

    `prefix` goes before the ensembles' names. `timeout` is the most seconds to wait for any one answer.
    """

    def __init__(self, url: str = "localhost:8001", *, prefix: str = "", timeout: float | None = None) -> None:
        self._url, self._prefix, self._timeout = url, prefix, timeout
        self._streams: set[AsyncStream] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.gather(*(stream.close() for stream in self._streams))
        await self._channel.close()

    async def transcribe(self, audio: Recording, **options: Unpack[OfflineOptions]) -> Transcript:
        """Transcribe a file, its bytes, or mono samples (int16, or floats within [-1, 1])."""
        chosen = _parse(options)
        if isinstance(audio, str | PathLike):
            audio = await asyncio.to_thread(Path(audio).read_bytes)
        elif isinstance(audio, np.ndarray) and not chosen.encoding:
            chosen = replace(chosen, encoding=wire.encoding_of(audio))
        data = wire.as_bytes(audio, chosen.encoding)
        if len(data) > _MAX_AUDIO_BYTES:
            raise InvalidArgumentError("the audio is over 2 GB; compress it, or stream it")
        request = wire.build_request(f"{self._prefix}asr_offline", data, chosen.to_parameters())
        try:
            response = await self._stub.ModelInfer(request, timeout=self._timeout)
        except grpc.aio.AioRpcError as error:
            raise wire.error_from_rpc(error, self._url) from None
        return Transcript.from_wire(wire.read_result(response))

    def stream(self, **options: Unpack[StreamOptions]) -> AsyncStream:
        """Return a stream to enter with `async with`. Its audio is pcm_s16le at 16 kHz unless the options differ."""
        chosen = _parse(options)
        # Both are always sent: requests are sized in time, so the format cannot be left to the server's defaults.
        encoding = chosen.encoding or "pcm_s16le"
        if encoding not in SAMPLE_BYTES:
            raise InvalidArgumentError(f"a stream's encoding must be one of {', '.join(SAMPLE_BYTES)}")
        sample_rate = chosen.sample_rate or default_sample_rate(encoding)
        return AsyncStream(
            lambda: Sequence(self._stub, self._url, f"{self._prefix}asr_streaming", self._timeout),
            replace(chosen, encoding=encoding, sample_rate=sample_rate),
            self._streams,
        )

    async def transcribe_stream(
        self, chunks: AsyncIterable[Audio], **options: Unpack[StreamOptions]
    ) -> AsyncGenerator[Update, None]:
        """Stream `chunks` to their end, yielding updates as they come."""
        async with self.stream(**options) as stream:
            feeder = asyncio.create_task(_feed(stream, chunks))
            try:
                async for update in stream:
                    yield update
            finally:
                feeder.cancel()

    @cached_property
    def _channel(self) -> grpc.aio.Channel:
        """Made on first use, because a channel belongs to the event loop that is running then."""
        return grpc.aio.insecure_channel(self._url, options=_CHANNEL_OPTIONS)

    @cached_property
    def _stub(self) -> Any:
        return service_pb2_grpc.GRPCInferenceServiceStub(self._channel)


def _parse(options: Any) -> Options:
    """Check the options with the server's own parser, before any audio is sent."""
    return Options.from_parameters(Options(**options).to_parameters())


async def _feed(stream: AsyncStream, chunks: AsyncIterable[Audio]) -> None:
    try:
        async for chunk in chunks:
            await stream.push(chunk)
        await stream.end()
    except Exception as error:
        await stream.close(error)
