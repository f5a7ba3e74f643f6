"""The asyncio client. The blocking one wraps it."""

import asyncio
import copy
import io
from collections.abc import AsyncGenerator, AsyncIterable
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self, Unpack, get_args

import numpy as np
from tritonclient.grpc import service_pb2

from nemotron_client.headerless import with_encoding_of
from nemotron_client.protocol.checkpoint import DESCRIBE, Checkpoint
from nemotron_client.protocol.errors import InvalidArgumentError
from nemotron_client.protocol.options import SAMPLE_BYTES, Mode, Options, Parameter, default_sample_rate
from nemotron_client.protocol.results import Transcript, Update
from nemotron_client.protocol.uploads import BLOCK_BYTES
from nemotron_client.sdk import wire
from nemotron_client.sdk.connection import Connection, ConnectionOptions
from nemotron_client.sdk.keywords import OfflineOptions, StreamOptions
from nemotron_client.sdk.sequence import whole_sequence
from nemotron_client.sdk.stream import AsyncStream
from nemotron_client.sdk.upload import Progress, transcribe_upload
from nemotron_client.sdk.wire import Audio

AudioInput = str | PathLike[str] | Audio


class AsyncClient:
    """A connection to a server's gRPC port, for any number of calls at once.

    `prefix` goes before the ensembles' names. `timeout` is the most seconds to wait for any one answer. `retries` is
    how often to try a recording, or a stream's start, again. `tls` is True or a `Tls`. `headers` go with every call.
    """

    def __init__(self, url: str = "localhost:8001", *, prefix: str = "", **options: Unpack[ConnectionOptions]) -> None:
        self._connection, self.prefix = Connection(url, **options), prefix
        self._streams: set[AsyncStream] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.gather(*(stream.abandon() for stream in self._streams))
        await self._connection.close()

    def with_prefix(self, prefix: str) -> Self:
        """A client of another checkpoint, on the same connection. Closing either closes both."""
        other = copy.copy(self)
        other.prefix = prefix
        return other

    async def prefixes(self) -> dict[str, tuple[Mode, ...]]:
        """The prefix of each checkpoint that the server has loaded, with its modes."""
        # Unlike the repository's index, statistics are not among the calls that a proxy should keep from clients.
        statistics = await self._connection.call("ModelStatistics", service_pb2.ModelStatisticsRequest())
        names = {model.name for model in statistics.model_stats}
        found: dict[str, tuple[Mode, ...]] = {}
        for mode in get_args(Mode):
            for prefix in (name.removesuffix(f"asr_{mode}") for name in names if name.endswith(f"asr_{mode}")):
                found[prefix] = (*found.get(prefix, ()), mode)
        return found

    async def checkpoint(self, mode: Mode = "offline") -> Checkpoint | None:
        """Ask the model of this mode what it serves; one of version 0.1.0 cannot say. A full server answers too."""
        parameters: dict[str, Parameter] = {DESCRIBE: True} | (whole_sequence() if mode == "streaming" else {})
        request = wire.build_request(f"{self.prefix}asr_{mode}", b"", parameters)
        try:
            return Checkpoint.from_wire(await self._connection.infer(request))
        except InvalidArgumentError as error:
            if DESCRIBE not in str(error):
                raise
            return None

    async def transcribe(
        self, audio: AudioInput, *, progress: Progress | None = None, **options: Unpack[OfflineOptions]
    ) -> Transcript:
        """Transcribe a file, its bytes, or mono samples (int16, or floats within [-1, 1]).

        While a long recording of over 1 MB is heard, `progress` is called with the seconds done and about their total.
        """
        chosen, model = _parse(options), f"{self.prefix}asr_offline"
        if isinstance(audio, np.ndarray) and not chosen.encoding:
            chosen = replace(chosen, encoding=wire.encoding_of(audio))
        elif isinstance(audio, str | PathLike):
            chosen = with_encoding_of(Path(audio), chosen)
        upload = partial(transcribe_upload, self._connection, model, chosen, progress)
        if isinstance(audio, str | PathLike):
            path = Path(audio)
            if path.stat().st_size > BLOCK_BYTES:
                with path.open("rb") as file:
                    return Transcript.from_wire(await upload(file))
            audio = await asyncio.to_thread(path.read_bytes)
        data = wire.as_bytes(audio, chosen.encoding)
        if len(data) > BLOCK_BYTES:
            return Transcript.from_wire(await upload(io.BytesIO(data)))
        request = wire.build_request(model, data, chosen.to_parameters())
        return Transcript.from_wire(await self._connection.infer(request))

    def stream(self, **options: Unpack[StreamOptions]) -> AsyncStream:
        """Return a stream to enter with `async with`. Its audio is pcm_s16le at 16 kHz unless the options differ."""
        chosen = _parse(options)
        # Both are always sent: requests are sized in time, so the format cannot be left to the server's defaults.
        encoding = chosen.encoding or "pcm_s16le"
        if encoding not in SAMPLE_BYTES:
            raise InvalidArgumentError(f"a stream's encoding must be one of {', '.join(SAMPLE_BYTES)}")
        sample_rate = chosen.sample_rate or default_sample_rate(encoding)
        return AsyncStream(
            self._connection,
            f"{self.prefix}asr_streaming",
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


def _parse(options: Any) -> Options:
    return Options(**options).checked()


async def _feed(stream: AsyncStream, chunks: AsyncIterable[Audio]) -> None:
    try:
        async for chunk in chunks:
            await stream.push(chunk)
        await stream.end()
    except Exception as error:
        await stream.close(error)
