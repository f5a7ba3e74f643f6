"""What the HTTP and WebSocket handlers share: the guard in front of them, errors in OpenAI's shape, and parsing."""

import json
from contextlib import suppress
from typing import TypeVar
from urllib.parse import unquote

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from nemotron_client.gateway.backend import Backend
from nemotron_client.gateway.errors import FieldError
from nemotron_client.gateway.operations.calls import recorded
from nemotron_client.protocol.errors import AsrError, InvalidArgumentError
from nemotron_client.text_files import Json

T = TypeVar("T")

BACKEND = web.AppKey("backend", Backend)
CALL_ID = web.RequestKey("call_id", str)
MAX_MESSAGE_BYTES = 21 * 2**20  # OpenAI allows 15 MiB of audio in an event, in base64

# A browser cannot set a WebSocket's headers, so OpenAI's clients offer the key as a subprotocol, and NIM's a ticket.
_KEY_PROTOCOL, _TICKET_PROTOCOL = "openai-insecure-api-key.", "realtime-token."
_UNRECORDED = ("/health", "/v1/health/", "/metrics", "/page/")
_STATUSES = {
    "INVALID_ARGUMENT": (400, "invalid_value"),
    "UNAUTHENTICATED": (401, "invalid_api_key"),
    "PERMISSION_DENIED": (403, "origin_not_allowed"),
    "NOT_FOUND": (404, "model_not_found"),
    "RESOURCE_EXHAUSTED": (413, "file_too_large"),
    "INTERNAL": (500, "internal_error"),
    "UNAVAILABLE": (503, "service_unavailable"),
}


class Fields(BaseModel):
    model_config = ConfigDict(extra="forbid")


def parse(shape: TypeAdapter[T], value: object, within: str = "") -> T:
    try:
        return shape.validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(filter(None, [within, *map(str, first["loc"])])) or "the message"
        if first["type"] in ("extra_forbidden", "none_required"):
            raise FieldError(field, "not supported by this server", "unknown_parameter") from None
        name = "missing_required_parameter" if first["type"] == "missing" else "invalid_value"
        raise FieldError(field, first["msg"], name) from None


def parse_json(text: str | bytes) -> Json:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict):
            return value
    raise FieldError("the message", "must be a JSON object", "invalid_json")


def error_object(error: AsrError) -> Json:
    status, name = _STATUSES[error.code]
    field = None
    if isinstance(error, FieldError):
        field, name = error.field, error.name
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"message": str(error), "type": kind, "param": field, "code": name}


@web.middleware
async def answer_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except AsrError as error:
        return web.json_response({"error": error_object(error)}, status=_STATUSES[error.code][0])
    except web.HTTPClientError as error:
        problem = InvalidArgumentError(f"{request.method} {request.path!r:.100}: {error.text}")
        return web.json_response({"error": error_object(problem) | {"code": None}}, status=error.status)


@web.middleware
async def record_calls(request: web.Request, handler: Handler) -> web.StreamResponse:
    route = resource.canonical if (resource := request.match_info.route.resource) else "other"
    if route.startswith(_UNRECORDED):
        return await handler(request)
    with recorded(route, request.headers, request.remote) as call:
        request[CALL_ID] = call.id
        try:
            return await handler(request)
        except web.HTTPClientError as error:
            call.status = "NOT_FOUND" if error.status == 404 else InvalidArgumentError.code
            raise


def guarded(handler: Handler, *, takes_tickets: bool = False) -> Handler:
    """Let in only a permitted call, and only while there is room, before its body is read."""

    async def checked(request: web.Request) -> web.StreamResponse:
        check_access(request, takes_tickets)
        with request.app[BACKEND].limits.call():
            return await handler(request)

    return checked


def check_access(request: web.Request, takes_tickets: bool = False) -> None:
    access = request.app[BACKEND].access
    access.check_origin(request.headers.get(hdrs.ORIGIN), request.host)
    if takes_tickets and (ticket := offered_ticket(request)):
        access.check_ticket(ticket)
    elif key := _offered(request, _KEY_PROTOCOL):
        access.check_key(f"Bearer {unquote(key)}")
    else:
        access.check_key(request.headers.get(hdrs.AUTHORIZATION, ""))


def offered_ticket(request: web.Request) -> str | None:
    return _offered(request, _TICKET_PROTOCOL)


def _offered(request: web.Request, start: str) -> str | None:
    protocols = map(str.strip, request.headers.get(hdrs.SEC_WEBSOCKET_PROTOCOL, "").split(","))
    return next((protocol.removeprefix(start) for protocol in protocols if protocol.startswith(start)), None)
