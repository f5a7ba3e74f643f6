"""NIM's Realtime API: Riva's stream as events over a WebSocket. It has the address of OpenAI's, and other rules."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from aiohttp import web
from riva.client.proto import riva_asr_pb2

from nemotron_client.gateway.backend import STREAM_EXTRAS, Backend, extra_options, left_out_field
from nemotron_client.gateway.errors import FieldError
from nemotron_client.gateway.http import BACKEND, offered_ticket, parse_json
from nemotron_client.gateway.openai import realtime as openai
from nemotron_client.gateway.openai.turns import new_id
from nemotron_client.gateway.riva.config import audio_options, text_options
from nemotron_client.gateway.riva.service import prepended, recognize_stream
from nemotron_client.gateway.riva.session import OWN_SECTIONS, Session
from nemotron_client.gateway.sockets import Messages, serve_socket
from nemotron_client.protocol.errors import InvalidArgumentError
from nemotron_client.text_files import Json

_TRANSCRIPTION = "conversation.item.input_audio_transcription"


async def create_session(request: web.Request) -> web.Response:
    """The default settings, and a ticket for the socket. Nothing is kept, so any gateway with the key takes it."""
    backend = request.app[BACKEND]
    if parse_json(await backend.limits.patience().wait_for(request.read()) or "{}"):
        raise FieldError("the message", "must be empty; send settings over the socket, in transcription_session.update")
    ticket, expires_at = backend.access.ticket()
    secret = {"client_secret": {"value": ticket, "expires_at": expires_at}}
    return web.json_response(_described(new_id("sess"), Session()) | secret)


async def connect(request: web.Request) -> web.WebSocketResponse:
    """A client is NIM's if it shows a ticket, or if its first event has NIM's settings. Any other is OpenAI's."""
    query = {name: value for name, value in request.query.items() if name not in ("model", "intent")}
    backend, extras, model = request.app[BACKEND], extra_options(query, STREAM_EXTRAS), request.query.get("model", "")

    async def choose(messages: Messages, socket: web.WebSocketResponse) -> tuple[Any, Messages]:
        nims = _Connection(socket, backend, extras, model)
        if offered_ticket(request):
            await nims.greet()
            return nims, messages
        beta = "realtime=v1" in request.headers.get("OpenAI-Beta", "")
        await (openais := openai.Connection(socket, backend, extras, beta, model)).greet()
        first = await anext(messages)
        return nims if _has_nims_settings(first) else openais, prepended(first, messages)

    async def talk(messages: Messages, socket: web.WebSocketResponse) -> None:
        connection, messages = await choose(messages, socket)
        await connection.run(messages)

    return await serve_socket(request, talk, openai.error_event)


def _has_nims_settings(message: str | bytes) -> bool:
    with suppress(FieldError):
        return bool(OWN_SECTIONS & openai.settings_of(parse_json(message), len(message)).keys())
    return False


def _described(session_id: str, session: Session) -> Json:
    return {"id": session_id, "object": "realtime.transcription_session"} | session.model_dump()


class _Connection:
    def __init__(self, socket: web.WebSocketResponse, backend: Backend, extras: Json, model: str) -> None:
        self._socket, self._backend, self._extras = socket, backend, extras
        self._model = model  # the URL's, for as long as the session names none
        self._id, self._item, self._session = new_id("sess"), new_id("item"), Session()
        self._streaming = self._done = False
        self._held: Any = None  # a final result after `done`, until it is known whether it is the last

    async def greet(self) -> None:
        await self._send("conversation.created", conversation={"id": new_id("conv"), "object": "realtime.conversation"})

    async def run(self, messages: Messages) -> None:
        """One stream after another, each up to its `done`."""
        while True:
            self._streaming = self._done = False
            audio = self._until_done(messages)
            if (first := await anext(audio, None)) is not None:
                self._streaming, config = True, {"config": self._session.as_riva(self._model), "interim_results": True}
                requests = prepended(
                    riva_asr_pb2.StreamingRecognizeRequest(streaming_config=config), prepended(first, audio)
                )
                await recognize_stream(self._backend, requests, self._report, self._extras | self._session.hints())
                async for _ in audio:  # what follows the samples in a file
                    pass
            await self._complete(self._held or riva_asr_pb2.SpeechRecognitionAlternative(), last=True)

    async def _until_done(self, messages: Messages) -> AsyncIterator[Any]:
        while not self._done:
            message, event = await anext(messages), {}
            try:
                request = await self._handle(event := parse_json(message), len(message))
            except FieldError as error:  # the event changed nothing, and the session goes on
                await self._socket.send_json(openai.error_event(error, event.get("event_id")))
            else:
                if request is not None:
                    yield request

    async def _handle(self, event: Json, size: int) -> Any:
        """Return Riva's request, if the event holds audio."""
        match event.get("type"):
            case "input_audio_buffer.append":
                return _audio_request(event)
            case "input_audio_buffer.commit":  # clients send one after every packet, so it ends nothing
                await self._send("input_audio_buffer.committed", item_id=self._item)
            case "input_audio_buffer.done":
                self._done = True
            case "transcription_session.update":
                await self._update(self._session.updated(openai.settings_of(event, size)))
            case other:
                raise openai.unsupported(other)
        return None

    async def _update(self, session: Session) -> None:
        if self._streaming:
            raise FieldError("session", "cannot change amid audio; send input_audio_buffer.done first")
        config = session.as_riva(self._model)
        options = self._extras | session.hints() | text_options(config, streaming=True)
        audio = audio_options(config, b"") if session.input_audio_format == "pcm16" else {}
        try:
            terms = await (await self._backend.serving(config.model, "streaming")).terms(**options | audio)
        except InvalidArgumentError as error:
            raise FieldError("session", str(error)) from None
        self._session = session
        described = _described(self._id, session) | left_out_field(terms.boost_left_out)
        await self._send("transcription_session.updated", session=described)

    async def _report(self, response: Any) -> None:
        (result,) = response.results
        if self._held:
            await self._complete(self._held, last=False)
        if not result.is_final:
            await self._send(
                f"{_TRANSCRIPTION}.delta", item_id=self._item, content_index=0, delta=result.alternatives[0].transcript
            )
        elif self._done:
            self._held = result.alternatives[0]
        else:
            await self._complete(result.alternatives[0], last=False)

    async def _complete(self, heard: Any, last: bool) -> None:
        item, self._item, self._held = self._item, new_id("item"), None
        words = [
            {name: getattr(word, name) for name in ("word", "start_time", "end_time", "confidence", "speaker_tag")}
            for word in heard.words
        ]
        fields = {"transcript": heard.transcript, "words_info": {"words": words}, "is_last_result": last}
        await self._send(f"{_TRANSCRIPTION}.completed", item_id=item, content_index=0, **fields)

    async def _send(self, kind: str, **fields: object) -> None:
        await self._socket.send_json({"type": kind, "event_id": new_id("event"), **fields})


def _audio_request(event: Json) -> Any:
    audio = openai.audio_of(event)
    try:
        return riva_asr_pb2.StreamingRecognizeRequest(audio_content=audio, runtime_config=event.get("runtime_config"))
    except (ValueError, TypeError, AttributeError):
        raise FieldError("runtime_config", 'must be like {"force_eou": "true"}') from None
