"""/v1/realtime: a transcription session over a WebSocket."""

import asyncio
import base64
from typing import get_args

from aiohttp import web

from nemotron_client.gateway.backend import Backend, left_out_field
from nemotron_client.gateway.errors import FieldError
from nemotron_client.gateway.http import error_object, parse_json
from nemotron_client.gateway.openai.session import Delay, Session, from_beta
from nemotron_client.gateway.openai.turns import Turns, new_id
from nemotron_client.gateway.pausing_stream import PausingStream
from nemotron_client.gateway.sockets import Messages
from nemotron_client.gateway.tasks import first_of
from nemotron_client.protocol.errors import AsrError, InvalidArgumentError
from nemotron_client.text_files import Json

_MAX_SETTINGS = 2**18  # they are kept for as long as the session lasts


class Connection:
    def __init__(self, socket: web.WebSocketResponse, backend: Backend, extras: Json, beta: bool, model: str) -> None:
        self._socket, self._backend, self._extras, self._beta = socket, backend, extras, beta
        self._model = model  # the URL's, for as long as the session names none
        self._id, self._session, self._turns = new_id("sess"), Session(), Turns()
        self._stream: PausingStream | None = None  # opened by the first settings or audio
        self._unread: asyncio.Queue[PausingStream] = asyncio.Queue()
        self._has_audio = False  # since the last commit
        self._left_out: tuple[str, ...] = ()

    async def greet(self) -> None:
        await self._send_session("created")

    async def run(self, messages: Messages) -> None:
        try:
            await first_of(self._receive(messages), self._report())
        finally:
            if self._stream:
                await self._stream.close()

    async def _receive(self, messages: Messages) -> None:
        async for message in messages:
            event: Json = {}
            try:
                await self._handle(event := parse_json(message), len(message))
            except FieldError as error:  # the event changed nothing, and the session goes on
                await self._socket.send_json(error_event(error, event.get("event_id")))

    async def _report(self) -> None:
        while True:
            async for update in (await self._unread.get()).updates():
                for event in self._turns.advance(update):
                    await self._send(event)
            self._unread.task_done()

    async def _handle(self, event: Json, size: int) -> None:
        match event.get("type"):
            case "input_audio_buffer.append":
                audio = audio_of(event)
                self._has_audio |= bool(audio)
                await (self._stream or await self._open(self._session)).push(audio)
            case "input_audio_buffer.commit":
                if not (self._stream and self._has_audio):
                    raise FieldError(
                        "input_audio_buffer", "holds no audio to commit", "input_audio_buffer_commit_empty"
                    )
                self._has_audio = False
                self._turns.expect("commit")
                await self._stream.finalize()
            case "input_audio_buffer.clear":
                self._has_audio = False
                stream = self._stream or await self._open(self._session)
                self._turns.expect("clear")
                await stream.finalize()
            case "session.update" | "transcription_session.update" as kind:
                changes = settings_of(event, size)
                self._beta = kind == "transcription_session.update"
                await self._update(self._session.updated(from_beta(changes) if self._beta else changes))
            case other:
                raise unsupported(other)

    async def _update(self, session: Session) -> None:
        same_checkpoint = (await self._serving(session)).client.prefix == self._backend.client.prefix
        if not (self._stream and same_checkpoint and session.streams_like(self._session)):
            try:
                await self._open(session)
            except InvalidArgumentError as error:
                raise FieldError("session", str(error)) from None
        self._session, self._turns.with_logprobs = session, bool(session.include)
        await self._send_session("updated")

    async def _open(self, session: Session) -> PausingStream:
        """A stream's options are fixed. The old one ends only once the server has accepted the new one's."""
        backend = await self._serving(session)
        options = await self._options(backend, session)
        terms, stream = await backend.terms(**options), PausingStream(backend, options)
        old, self._stream, self._backend = self._stream, stream, backend
        if old:
            try:
                self._turns.expect("new stream")
                await old.end()
                await self._unread.join()
            finally:
                await old.close()
        self._left_out = terms.boost_left_out
        self._turns.begin_stream(session.detects, terms.latency_ms)
        self._unread.put_nowait(stream)
        return stream

    async def _serving(self, session: Session) -> Backend:
        return await self._backend.serving(session.model or self._model, "streaming")

    async def _options(self, backend: Backend, session: Session) -> Json:
        options = self._extras | session.options()
        if session.delay and not options.keys() & {"latency_ms", "context"}:
            latencies, delays = sorted((await backend.terms()).latencies_ms), get_args(Delay)
            share = delays.index(session.delay) / (len(delays) - 1)
            options["latency_ms"] = latencies[round(share * (len(latencies) - 1))]
        return options

    async def _send_session(self, change: str) -> None:
        kind = "transcription_session" if self._beta else "session"
        settings = self._session.as_beta() if self._beta else self._session.model_dump()
        session = {"id": self._id, "object": "realtime.transcription_session"} | settings
        await self._send({"type": f"{kind}.{change}", "session": session | left_out_field(self._left_out)})

    async def _send(self, event: Json) -> None:
        await self._socket.send_json(event | {"event_id": new_id("event")})


def unsupported(kind: object) -> FieldError:
    return FieldError("type", f"{kind!r:.60} is not supported; this server only transcribes", "invalid_event")


def settings_of(event: Json, size: int) -> Json:
    if not isinstance(changes := event.get("session"), dict):
        raise FieldError("session", "must be an object")
    if size > _MAX_SETTINGS:
        raise FieldError("session", f"must be at most {_MAX_SETTINGS} characters of JSON")
    return changes


def audio_of(event: Json) -> bytes:
    try:
        return base64.b64decode(event["audio"], validate=True)
    except (KeyError, TypeError, ValueError):
        raise FieldError("audio", "must be base64 text") from None


def error_event(error: AsrError, cause: object = None) -> Json:
    return {"type": "error", "event_id": new_id("event"), "error": error_object(error) | {"event_id": cause}}
