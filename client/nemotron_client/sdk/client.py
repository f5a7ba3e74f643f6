"""The blocking client: the asyncio one, run on a background thread that also keeps paused streams alive."""

import asyncio
import sys
import threading
from collections.abc import Generator, Iterable, Iterator
from typing import Self, Unpack

from nemotron_client.protocol.checkpoint import Checkpoint
from nemotron_client.protocol.options import Mode
from nemotron_client.protocol.results import Terms, Transcript, Update
from nemotron_client.sdk.async_client import AsyncClient, AudioInput
from nemotron_client.sdk.background import background_loop, wait
from nemotron_client.sdk.connection import ConnectionOptions
from nemotron_client.sdk.keywords import OfflineOptions, StreamOptions
from nemotron_client.sdk.stream import AsyncStream
from nemotron_client.sdk.upload import Progress
from nemotron_client.sdk.wire import Audio


class Stream:
    """Made by `Client.stream`; see `AsyncStream`. One thread may push while another iterates."""

    def __init__(self, stream: AsyncStream, loop: asyncio.AbstractEventLoop) -> None:
        self._stream, self._loop = stream, loop

    def __enter__(self) -> Self:
        wait(self._stream.__aenter__(), self._loop)
        return self

    def __exit__(self, *exception: object) -> None:
        # A generator that was left unfinished gets here as Python exits, when the loop's thread no longer runs.
        if not sys.is_finalizing():
            self.close()

    def __iter__(self) -> Iterator[Update]:
        return iter(lambda: wait(anext(self._stream, None), self._loop), None)

    @property
    def terms(self) -> Terms:
        return self._stream.terms

    def push(self, audio: Audio) -> None:
        wait(self._stream.push(audio), self._loop)

    def finalize(self) -> None:
        wait(self._stream.finalize(), self._loop)

    def end(self) -> None:
        wait(self._stream.end(), self._loop)

    def close(self, error: Exception | None = None) -> None:
        wait(self._stream.close(error), self._loop)


class Client:
    """A connection to a server's gRPC port, which threads may share; see `AsyncClient`."""

    def __init__(self, url: str = "localhost:8001", *, prefix: str = "", **options: Unpack[ConnectionOptions]) -> None:
        self._loop = background_loop()
        self._client = AsyncClient(url, prefix=prefix, **options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        wait(self._client.close(), self._loop)

    def checkpoint(self, mode: Mode = "offline") -> Checkpoint | None:
        return wait(self._client.checkpoint(mode), self._loop)

    def transcribe(
        self, audio: AudioInput, *, progress: Progress | None = None, **options: Unpack[OfflineOptions]
    ) -> Transcript:
        """See `AsyncClient.transcribe`. `progress` is called on the client's own thread, and must not block it."""
        return wait(self._client.transcribe(audio, progress=progress, **options), self._loop)

    def stream(self, **options: Unpack[StreamOptions]) -> Stream:
        """Return a stream to enter with `with`. Its audio is pcm_s16le at 16 kHz unless the options differ."""
        return Stream(self._client.stream(**options), self._loop)

    def transcribe_stream(
        self, chunks: Iterable[Audio], **options: Unpack[StreamOptions]
    ) -> Generator[Update, None, None]:
        """Stream `chunks` to their end, yielding updates as they come. Another thread reads `chunks`."""
        with self.stream(**options) as stream:
            # A daemon, because it may be blocked on a microphone or a pipe when the program ends.
            threading.Thread(target=_feed, args=(stream, chunks), daemon=True).start()
            yield from stream


def _feed(stream: Stream, chunks: Iterable[Audio]) -> None:
    try:
        for chunk in chunks:
            stream.push(chunk)
        stream.end()
    except Exception as error:
        stream.close(error)
