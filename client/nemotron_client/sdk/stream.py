"""A live transcription under asyncio: audio is pushed in, a task talks to the server, and updates come out."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

from nemotron_client.protocol.errors import AsrError, InvalidArgumentError, Reason, UnavailableError
from nemotron_client.protocol.options import Options
from nemotron_client.protocol.results import Terms, Update, WireStart
from nemotron_client.sdk.connection import Connection
from nemotron_client.sdk.send_buffer import Chunk, SendBuffer
from nemotron_client.sdk.sequence import Sequence
from nemotron_client.sdk.wire import Audio, as_bytes

_KEEP_ALIVE = Chunk()
_LONGEST_PAUSE_SECONDS = 15.0  # between requests, since only a request finds out that the server has frozen
_CLOSING_SECONDS = 3.0


class AsyncStream:
    """Made by `AsyncClient.stream`. Entering it starts the stream; leaving it drops what has not been sent."""

    terms: Terms  # known once it is entered
    _buffer: SendBuffer
    _sender: asyncio.Task[None]

    def __init__(self, connection: Connection, model: str, options: Options, running: set["AsyncStream"]) -> None:
        self._connection, self._model, self._options, self._running = connection, model, options, running
        self._updates: asyncio.Queue[Update | None] = asyncio.Queue()
        self._started = asyncio.Event()
        self._has_work = asyncio.Event()
        self._has_room = asyncio.Event()
        self._stopped = False
        self._closed_by: float | None = None
        self._error: Exception | None = None

    async def __aenter__(self) -> Self:
        self._running.add(self)
        self._sender = asyncio.create_task(self._run())
        self._sender.add_done_callback(lambda _: self._running.discard(self))
        try:
            await self._started.wait()
            self._check_open()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Update:
        if update := await self._updates.get():
            return update
        self._updates.put_nowait(None)  # for the next reader
        raise self._error or StopAsyncIteration

    async def push(self, audio: Audio) -> None:
        """Add audio of any length, then wait for as long as 10 s of it are unsent."""
        self._check_open()
        self._buffer.push(as_bytes(audio, self._options.encoding))
        if self._buffer.step_due:  # most packets complete no step, and waking the sender costs more than the rest
            self._has_work.set()
        while self._buffer.full and not self._stopped:
            self._has_room.clear()
            await self._has_room.wait()
        if self._error:
            raise self._error

    async def finalize(self) -> None:
        """Ask for every word of the audio so far, in an update marked `final`. The stream goes on."""
        self._check_open()
        self._buffer.finalize()
        self._has_work.set()

    async def end(self) -> None:
        """Say that no audio follows. Iteration stops after the last words."""
        self._check_open()
        self._buffer.ended = True
        self._has_work.set()

    async def close(self, error: Exception | None = None) -> None:
        """Free the stream on the server now. Its readers stop, with `error` if one is given.

        If the server takes over 3 s, or the caller is cancelled, END is still sent for as long as the client is open.
        """
        self._stop(error)
        self._closed_by = self._closed_by or time.monotonic() + _CLOSING_SECONDS
        await asyncio.wait([self._sender], timeout=self._closed_by - time.monotonic())

    async def abandon(self) -> None:
        """Close it, and give up on a server that is slow to take the END."""
        await self.close()
        self._sender.cancel()
        await asyncio.wait([self._sender])

    def _check_open(self) -> None:
        if self._error:
            raise self._error
        if self._stopped or not self._started.is_set() or self._buffer.ended:
            raise InvalidArgumentError("the stream is not open; use it inside its `with` block, before `end`")

    def _stop(self, error: Exception | None = None) -> None:
        if not self._stopped:
            self._stopped, self._error = True, error
            self._updates.put_nowait(None)
            for event in (self._started, self._has_work, self._has_room):
                event.set()

    async def _run(self) -> None:
        try:
            # Only START is tried again: after it, the stream's state is on one server.
            sequence, answer = await self._connection.retrying(self._start)
            try:
                await self._send_all(sequence, Terms.from_wire(answer))
            finally:
                await sequence.close()
        except Exception as error:
            self._stop(error)
        finally:
            self._stop()

    async def _start(self) -> tuple[Sequence, WireStart]:
        if self._stopped:
            raise AsrError("the stream was closed before it started")
        sequence = Sequence(self._connection, self._model)
        try:
            return sequence, await sequence.exchange(b"", end=False, **self._options.to_parameters())
        except BaseException:
            await sequence.close()
            raise

    async def _send_all(self, sequence: Sequence, terms: Terms) -> None:
        self.terms = terms
        self._buffer = SendBuffer(self._options, terms.step_ms, terms.latency_ms, terms.idle_timeout_ms)
        self._started.set()
        idle_seconds, sent_at = terms.idle_timeout_ms / 1000, time.perf_counter()
        left_out = terms.boost_left_out
        while sequence.open:
            chunk = await self._next_chunk(min(idle_seconds / 4, _LONGEST_PAUSE_SECONDS))
            if self._stopped:
                return
            self._has_room.set()
            expires_at, sent_at = sent_at + idle_seconds, time.perf_counter()
            result = await _send(sequence, chunk, expires_at)
            self._buffer.record_response(chunk, time.perf_counter() - sent_at)
            if chunk != _KEEP_ALIVE and not self._stopped:
                update = Update.from_wire(result, final=chunk.finalize or chunk.end)
                self._updates.put_nowait(replace(update, boost_left_out=left_out) if left_out else update)
                left_out = ()

    async def _next_chunk(self, keep_alive_seconds: float) -> Chunk:
        with suppress(TimeoutError):
            async with asyncio.timeout(keep_alive_seconds):
                while not self._stopped:
                    if chunk := self._buffer.take():
                        return chunk
                    self._has_work.clear()
                    await self._has_work.wait()
        return _KEEP_ALIVE


async def _send(sequence: Sequence, chunk: Chunk, expires_at: float) -> Any:
    try:
        return await sequence.exchange(chunk.audio, end=chunk.end, **{"finalize": True} if chunk.finalize else {})
    except AsrError as error:
        # A model that has just been loaded cannot tell its predecessor's streams from ones that expired.
        too_soon = error.reason is Reason.STREAM_EXPIRED and time.perf_counter() < expires_at
        if too_soon or error.reason is Reason.UNKNOWN_MODEL:
            raise UnavailableError(
                "the stream was cut off because its model was reloaded or unloaded; open a new one", Reason.RELOADED
            ) from None
        raise
