"""Health checks, at NIM's addresses, and metrics. They are answered even when the gateway is full."""

import asyncio
from contextlib import suppress

from aiohttp import hdrs, web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Gauge, disable_created_metrics, generate_latest

from nemotron_client.gateway.http import BACKEND, check_access
from nemotron_client.protocol.errors import AsrError

_LABELS = ("prefix", "checkpoint", "sha256", "revision", "backend", "precision")
_CHECKPOINT = Gauge("nemotron_gateway_checkpoint_info", "1 for each checkpoint on the server", _LABELS)
_LISTING_SECONDS = 2  # a scrape must not fail because the server is down
disable_created_metrics()


async def live(request: web.Request) -> web.Response:
    return web.json_response({"status": "live"})


async def ready(request: web.Request) -> web.Response:
    """It needs no key, so it does not say what is wrong."""
    is_ready = await request.app[BACKEND].catalog.ready()
    return web.json_response({"status": "ready" if is_ready else "not ready"}, status=200 if is_ready else 503)


async def metrics(request: web.Request) -> web.Response:
    check_access(request)
    models = []
    with suppress(AsrError, TimeoutError):
        async with asyncio.timeout(_LISTING_SECONDS):
            models = await request.app[BACKEND].catalog.models()
    _CHECKPOINT.clear()
    for model in models:
        if found := model.checkpoint:
            hashes = found.sha256 or "", found.revision or ""
            _CHECKPOINT.labels(model.prefix, found.name, *hashes, found.backend, found.precision).set(1)
    return web.Response(body=generate_latest(), headers={hdrs.CONTENT_TYPE: CONTENT_TYPE_PLAIN_0_0_4})
