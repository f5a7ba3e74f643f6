"""The calls of RivaSpeechRecognition."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from typing import Any, TypeVar
from urllib.parse import unquote

import grpc
from riva.client.proto import riva_asr_pb2 as messages

from nemotron_client.gateway.backend import Backend, left_out_header
from nemotron_client.gateway.errors import FieldError
from nemotron_client.gateway.limits import QUIET_SECONDS
from nemotron_client.gateway.operations.calls import Call, current_call, recorded
from nemotron_client.gateway.patience import Patience
from nemotron_client.gateway.pausing_stream import PausingStream
from nemotron_client.gateway.riva.config import audio_options, text_options
from nemotron_client.gateway.riva.container import push_decoded
from nemotron_client.gateway.riva.results import StreamResults, offline_results
from nemotron_client.gateway.tasks import all_of
from nemotron_client.protocol.errors import AsrError, InvalidArgumentError
from nemotron_client.sdk.credentials import REQUEST_ID
from nemotron_client.text_files import Json

T = TypeVar("T")
Requests = AsyncIterator[Any]
Send = Callable[[Any], Awaitable[None]]
Method = Callable[[Backend, Requests, Send], Awaitable[None]]

_KINDS = {
    "streaming": {"type": "online", "streaming": "True"},
    "offline": {"type": "offline", "streaming": "False"},
}
_FILE_PATIENCE = 20  # times the usual: a file is one message, and gRPC does not tell how much of one has come


def make_server(backend: Backend, host: str, port: int, credentials: Any) -> tuple[Any, int]:
    """Return a server to start, and its port."""
    options = {
        "grpc.max_receive_message_length": backend.limits.max_upload_bytes,
        "grpc.so_reuseport": 0,  # or a second gateway would silently take half of the calls
        "grpc.server_handshake_timeout_ms": round(1000 * backend.limits.idle_seconds),
        "grpc.keepalive_time_ms": 1000 * QUIET_SECONDS,
        "grpc.http2.ping_timeout_ms": 500 * QUIET_SECONDS,
        "grpc.http2.max_pings_without_data": 0,
    }
    server = grpc.aio.server(options=list(options.items()))
    service = messages.DESCRIPTOR.services_by_name["RivaSpeechRecognition"]
    handlers = {
        name: _handler(backend, name, method, getattr(messages, service.methods_by_name[name].input_type.name))
        for name, method in _METHODS.items()
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service.full_name, handlers)])
    address = f"{host}:{port}"
    try:
        bound = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
    except RuntimeError:
        raise AsrError(f"cannot listen on {address}; is it in use? Choose another --riva-port") from None
    return server, bound


def _handler(backend: Backend, name: str, method: Method, request_type: Any) -> Any:
    """On the wire any call is a stream. Served as one, it is let in or refused before its audio is read."""

    async def handle(requests: Requests, context: Any) -> None:
        headers = dict(context.invocation_metadata())
        peer = unquote(context.peer()).partition(":")[2].rpartition(":")[0].strip("[]")  # from ipv6:[::1]:PORT
        try:
            with recorded(name, headers, peer) as call:
                context.set_trailing_metadata(_metadata(call))
                backend.access.check_key(headers.get("authorization", ""))
                with backend.limits.call():
                    await method(backend, requests, _sender(context, call))
                context.set_trailing_metadata(_metadata(call))
        except AsrError as error:
            await context.abort(grpc.StatusCode[error.code], str(error))

    return grpc.stream_stream_rpc_method_handler(
        handle, request_type.FromString, lambda reply: reply.SerializeToString()
    )


def _metadata(call: Call) -> list[tuple[str, str]]:
    return [(REQUEST_ID, call.id), *left_out_header(call.left_out).items()]


def _sender(context: Any, call: Call) -> Send:
    """The metadata also goes ahead of the first response: a voice agent cancels its stream, and gets no trailers."""
    is_first = True

    async def send(response: Any) -> None:
        nonlocal is_first
        if is_first:
            is_first = False
            await context.send_initial_metadata(_metadata(call))
        await context.write(response)

    return send


async def _recognize(backend: Backend, requests: Requests, send: Send) -> None:
    request = await _first(requests, _FILE_PATIENCE * backend.limits.idle_seconds)
    config, audio = request.config, request.audio
    options = text_options(config, streaming=False) | audio_options(config, audio)
    with backend.limits.upload() as hold:
        hold(len(audio))
        chosen = await backend.serving(config.model, "offline")
        transcript = await chosen.client.transcribe(audio, **options)
    current_call().leave_out(transcript.boost_left_out)
    results = offline_results(transcript, config.enable_word_time_offsets)
    await send(messages.RecognizeResponse(results=results, id=request.id))


async def recognize_stream(backend: Backend, requests: Requests, send: Send, extras: Json | None = None) -> None:
    """`extras` are options of the SDK's, besides those in the config."""
    start = await _first(requests, backend.limits.idle_seconds)
    if not start.HasField("streaming_config"):
        raise InvalidArgumentError("the first message of a stream must be its streaming_config")
    config = start.streaming_config.config
    options = (extras or {}) | text_options(config, streaming=True)
    backend = await backend.serving(config.model, "streaming")
    # Whether the audio is a file or raw samples shows only in its first bytes.
    async for first in requests:
        _forces_end(first)
        if first.audio_content:
            break
    else:
        return
    audio = audio_options(config, first.audio_content)
    is_file = audio["encoding"] == "file"
    results = StreamResults(config.enable_word_time_offsets, start.streaming_config.interim_results)

    async def receive(stream: PausingStream) -> None:
        if is_file:
            await push_decoded(_file_chunks(prepended(first, requests)), stream)
        else:
            await _push_samples(prepended(first, requests), stream)
        await stream.end()

    async def report(stream: PausingStream) -> None:
        async for update in stream.updates():
            for result in results.advance(update):  # one a response, as many clients read only the first
                await send(messages.StreamingRecognizeResponse(results=[result], id=start.id))

    async with PausingStream(backend, options | ({"encoding": "pcm_f32le"} if is_file else audio)) as stream:
        await all_of(receive(stream), report(stream))


async def _describe(backend: Backend, requests: Requests, send: Send) -> None:
    name = (await _first(requests, backend.limits.idle_seconds)).model_name
    asked, configs = await backend.catalog.prefix_for(name, "streaming"), []
    for model in await backend.catalog.models():
        if name and model.prefix != asked:
            continue
        its_own = replace(backend, client=backend.client.with_prefix(model.prefix))
        languages = (await its_own.terms()).languages if "streaming" in model.modes else ()
        shared = {"language_code": ",".join(languages) or "auto"}
        configs += [
            {"model_name": name or model.id, "parameters": kind | shared}
            for mode, kind in _KINDS.items()
            if mode in model.modes
        ]
    await send(messages.RivaSpeechRecognitionConfigResponse(model_config=configs))


async def _first(requests: Requests, seconds: float) -> Any:
    if (request := await Patience(seconds).wait_for(anext(requests, None))) is None:
        raise InvalidArgumentError("the call holds no message")
    return request


async def prepended(first: T, rest: AsyncIterator[T]) -> AsyncIterator[T]:
    yield first
    async for first in rest:  # under the same name, so that a large first message is not kept
        yield first


async def _push_samples(requests: Requests, stream: PausingStream) -> None:
    async for request in requests:
        forced = _forces_end(request)
        await stream.push(request.audio_content)
        if forced:
            await stream.finalize()


async def _file_chunks(requests: Requests) -> AsyncIterator[bytes]:
    async for request in requests:
        if _forces_end(request):
            raise FieldError("runtime_config.force_eou", "needs raw samples, as a file has no exact place to cut")
        yield request.audio_content


def _forces_end(request: Any) -> bool:
    """Check a message that follows the first, and return whether it ends the utterance."""
    if request.HasField("streaming_config"):
        raise InvalidArgumentError("only the first message of a stream may be a streaming_config")
    for name in request.runtime_config:
        if name != "force_eou":
            raise FieldError(f"runtime_config.{name}", "not supported by this server")
    return request.runtime_config.get("force_eou", "").lower() == "true"


_METHODS: dict[str, Method] = {
    "Recognize": _recognize,
    "StreamingRecognize": recognize_stream,
    "GetRivaSpeechRecognitionConfig": _describe,
}
