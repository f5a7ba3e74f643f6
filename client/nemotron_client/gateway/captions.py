"""The server side of the captions page.

Its WebSocket takes a `_Request`, and answers `ready` if the settings are good. Then it takes binary audio, and an empty
message as its end. It sends `speech` and `translation` events, and last `done` or `error`. Each line of speech comes
with its subtitle cues, so that the page can save them after it has lost the gateway.
"""

import io
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import asdict

from aiohttp import web
from pydantic import TypeAdapter

from nemotron_client.gateway.backend import Backend
from nemotron_client.gateway.http import BACKEND, Fields, error_object, parse, parse_json
from nemotron_client.gateway.pausing_stream import PausingStream
from nemotron_client.gateway.sockets import Messages, serve_socket
from nemotron_client.gateway.tasks import all_of
from nemotron_client.protocol.errors import InvalidArgumentError
from nemotron_client.protocol.languages import language_menu
from nemotron_client.protocol.results import Segment, Terms, Transcript, Translation, Update
from nemotron_client.subtitles.formats import cues
from nemotron_client.subtitles.open_line import OpenLine
from nemotron_client.text_files import Json
from nemotron_client.translation.prompts import RIVA_LANGUAGES


class _Request(Fields):
    model: str | None = None
    sample_rate: int | None = None  # of a microphone's pcm_s16le; without it, the audio is a file
    language: str | None = None
    latency_ms: int | None = None
    translate_to: str | None = None


_REQUEST = TypeAdapter(_Request)
_FILES_ONLY = Terms(0, 0, 0, (), ())


async def choices(request: web.Request) -> web.Response:
    """What the pickers offer for the model that is named. If the server has none of that name, the first is meant."""
    backend = request.app[BACKEND]
    models = [model.id for model in await backend.catalog.models()]
    model = asked if (asked := request.query.get("model")) in models else next(iter(models), None)
    terms = _FILES_ONLY
    with suppress(InvalidArgumentError):
        terms = await (await backend.serving(model, "streaming")).terms()
    return web.json_response(
        {
            "models": models,
            "model": model,
            "languages": language_menu(terms.languages),
            "detects": not terms.languages or "auto" in terms.languages,
            "translations": language_menu(("en", *RIVA_LANGUAGES)) if backend.translator else (),
            "latencies_ms": terms.latencies_ms,
            "latency_ms": terms.latency_ms,
            "max_upload_bytes": backend.limits.max_upload_bytes,
        }
    )


async def connect(request: web.Request) -> web.WebSocketResponse:
    return await serve_socket(
        request,
        lambda messages, socket: _caption(messages, socket, request.app[BACKEND]),
        lambda error: {"type": "error", "error": error_object(error) | {"reason": error.reason}},
    )


async def _caption(messages: Messages, socket: web.WebSocketResponse, backend: Backend) -> None:
    asked = parse(_REQUEST, parse_json(await backend.limits.patience().wait_for(anext(messages))))
    backend = await backend.serving(asked.model, "offline" if asked.sample_rate is None else "streaming")

    async def report(updates: AsyncGenerator[Update, None]) -> None:
        async with aclosing(updates), aclosing(_translated(backend, updates, asked)) as events:
            await socket.send_json({"type": "ready"})
            await _send_events(socket, events)

    async def receive(stream: PausingStream) -> None:
        async for chunk in _audio(messages):
            await stream.push(chunk)
        await stream.end()

    if asked.sample_rate is None:
        await report(_transcribe_file(backend, _audio(messages), asked.language))
        return
    options = asked.model_dump(exclude={"model", "translate_to"})
    await backend.terms(**options)  # a wrong choice is told before anyone speaks
    async with PausingStream(backend, options) as stream:
        await all_of(receive(stream), report(stream.updates()))


async def _audio(messages: Messages) -> AsyncIterator[bytes]:
    while message := await anext(messages):
        if isinstance(message, str):
            raise InvalidArgumentError("audio must come in binary messages")
        yield message


async def _transcribe_file(
    backend: Backend, chunks: AsyncIterator[bytes], language: str | None
) -> AsyncGenerator[Update, None]:
    """A file is recognised offline, and then told as a stream would be."""
    with backend.limits.upload() as hold:
        file, patience = io.BytesIO(), backend.limits.patience()
        while chunk := await patience.wait_for(anext(chunks, b"")):
            hold(len(chunk))
            patience.received(len(chunk))
            file.write(chunk)
        transcript = await backend.client.transcribe(file.getvalue(), encoding="file", language=language)
        file.close()
    for segment in transcript.segments:
        yield Update(f" {segment.text}", "", transcript.language, segment.end, (segment,), final=False)


def _translated(
    backend: Backend, updates: AsyncGenerator[Update, None], asked: _Request
) -> AsyncGenerator[Update | Translation, None]:
    if not asked.translate_to:
        return updates
    if not backend.translator:
        raise InvalidArgumentError("translation is off; start the gateway with --translate-url")
    return backend.translator.translate(updates, source=asked.language, target=asked.translate_to)


async def _send_events(socket: web.WebSocketResponse, events: AsyncIterable[Update | Translation]) -> None:
    open_line = OpenLine()
    async for event in events:
        if isinstance(event, Update):
            unfinished = open_line.advance(event)
            fields = {
                "type": "speech",
                "segments": list(map(_line, event.segments)),
                "open": open_line.settled,
                "open_line": unfinished and _line(unfinished),
                "audio_end": event.audio_end,
                "final": event.final,
            }
        else:
            segments, problem = list(map(asdict, event.segments)), str(event.error or "")
            fields = {"type": "translation", "segments": segments, "delta": event.delta, "problem": problem}
        await socket.send_json(fields | {"tentative": event.tentative})
    await socket.send_json({"type": "done"})


def _line(segment: Segment) -> Json:
    return {"text": segment.text, "start": segment.start, "cues": cues(Transcript("", None, 0, (segment,)))}
