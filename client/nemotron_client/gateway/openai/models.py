"""/v1/models."""

from dataclasses import asdict

from aiohttp import web

from nemotron_client.gateway.catalog import Model
from nemotron_client.gateway.http import BACKEND
from nemotron_client.protocol.errors import Reason, UnavailableError
from nemotron_client.text_files import Json


async def list_all(request: web.Request) -> web.Response:
    backend = request.app[BACKEND]
    listed = [_entry(model, backend.client.prefix) for model in await backend.catalog.models()]
    return web.json_response({"object": "list", "data": listed})


async def retrieve(request: web.Request) -> web.Response:
    """The model that a request with this name would get."""
    backend, name = request.app[BACKEND], request.match_info["name"]
    prefix = await backend.catalog.prefix_for(name, "offline")
    for model in await backend.catalog.models():
        if model.prefix == prefix:
            return web.json_response(_entry(model, backend.client.prefix) | {"id": name})
    raise UnavailableError(f"the server has no model with the prefix {prefix!r}; see --prefix", Reason.UNKNOWN_MODEL)


def _entry(model: Model, default_prefix: str) -> Json:
    return {"id": model.id, "object": "model", "created": 0, "owned_by": "system"} | {
        "default": model.prefix == default_prefix,
        "prefix": model.prefix,
        "modes": model.modes,
        "checkpoint": model.checkpoint and asdict(model.checkpoint),
    }
