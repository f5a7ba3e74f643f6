"""The HTTP routes."""

from pathlib import Path

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from nemotron_client.gateway import captions
from nemotron_client.gateway.backend import LEFT_OUT_HEADER, Backend
from nemotron_client.gateway.http import BACKEND, CALL_ID, MAX_MESSAGE_BYTES, answer_errors, guarded, record_calls
from nemotron_client.gateway.openai import files, models
from nemotron_client.gateway.operations import status
from nemotron_client.gateway.riva import realtime
from nemotron_client.sdk.credentials import REQUEST_ID

_PAGE = Path(__file__).with_name("page")
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",  # the page must match the gateway after an upgrade
}
_FOR_OTHER_SITES = (
    "/v1/audio/transcriptions",
    "/v1/realtime/transcription_sessions",
    "/v1/models",
    "/v1/models/{name:.+}",
)


def make_app(backend: Backend) -> web.Application:
    app = web.Application(middlewares=[answer_errors, record_calls], client_max_size=MAX_MESSAGE_BYTES)
    app[BACKEND] = backend
    app.on_response_prepare.extend([_allow_listed_origins, _tell_request_id])
    app.add_routes(
        [
            web.post("/v1/audio/transcriptions", guarded(files.transcribe)),
            web.get("/v1/realtime", guarded(realtime.connect, takes_tickets=True)),
            web.post("/v1/realtime/transcription_sessions", guarded(realtime.create_session)),
            web.get("/v1/models", guarded(models.list_all)),
            web.get("/v1/models/{name:.+}", guarded(models.retrieve)),
            web.get("/captions", guarded(captions.connect)),
            web.post("/captions/choices", guarded(captions.choices)),
            web.get("/health", _empty),
            web.get("/v1/health/live", status.live),
            web.get("/v1/health/ready", status.ready),
            web.get("/metrics", status.metrics),
            web.get("/", _page_file(_PAGE / "index.html")),
            *(web.get(f"/page/{file.name}", _page_file(file)) for file in _PAGE.iterdir()),
            *(web.options(path, _empty) for path in _FOR_OTHER_SITES),
        ]
    )
    return app


def _page_file(path: Path) -> Handler:
    async def send(request: web.Request) -> web.StreamResponse:
        return web.FileResponse(path, headers=_PAGE_HEADERS)

    return send


async def _empty(request: web.Request) -> web.Response:
    return web.Response()


async def _tell_request_id(request: web.Request, response: web.StreamResponse) -> None:
    if CALL_ID in request:
        response.headers[REQUEST_ID] = request[CALL_ID]


async def _allow_listed_origins(request: web.Request, response: web.StreamResponse) -> None:
    if (origin := request.headers.get(hdrs.ORIGIN)) and origin in request.app[BACKEND].access.origins:
        response.headers[hdrs.ACCESS_CONTROL_ALLOW_ORIGIN] = origin
        response.headers[hdrs.ACCESS_CONTROL_ALLOW_HEADERS] = "Authorization, *"
        response.headers[hdrs.ACCESS_CONTROL_EXPOSE_HEADERS] = f"{REQUEST_ID}, {LEFT_OUT_HEADER}"
        response.headers[hdrs.VARY] = hdrs.ORIGIN
