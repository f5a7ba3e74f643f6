"""Serves a WebSocket, for Realtime and for the page."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from aiohttp import WSCloseCode, WSMsgType, web

from nemotron_client.gateway.http import BACKEND, MAX_MESSAGE_BYTES
from nemotron_client.gateway.limits import MB, QUIET_SECONDS
from nemotron_client.gateway.operations.calls import current_call
from nemotron_client.gateway.tasks import Work, first_of
from nemotron_client.protocol.errors import AsrError
from nemotron_client.text_files import Json

Messages = AsyncIterator[str | bytes]

_OWN_BYTES = MB  # of backlog that is no upload, so that others' uploads cannot end a live stream
_CLOSE_CODES = {"INTERNAL": 1011, "UNAVAILABLE": 1013}
_CLIENTS_FAULT = 1008


async def serve_socket(
    request: web.Request,
    talk: Callable[[Messages, web.WebSocketResponse], Work],
    failure: Callable[[AsrError], Json],
) -> web.WebSocketResponse:
    """Run `talk` until it ends or the client leaves. If it fails, send `failure` and close."""
    # Audio hardly compresses, and trying would cost more than everything else that is done to a packet.
    socket = web.WebSocketResponse(
        protocols=["realtime"], heartbeat=QUIET_SECONDS, compress=False, max_msg_size=MAX_MESSAGE_BYTES
    )
    await socket.prepare(request)
    with suppress(ConnectionResetError):  # the client has gone
        try:
            with request.app[BACKEND].limits.upload() as hold:
                backlog = _Backlog(hold)
                await first_of(backlog.fill(socket), talk(backlog, socket))
        except AsrError as error:
            current_call().failed(error)
            await socket.send_json(failure(error))
            await socket.close(code=_CLOSE_CODES.get(error.code, _CLIENTS_FAULT))
    return socket


class _Backlog:
    """Messages read ahead of the server. Left in the socket, they would hold up the pings and the close behind them."""

    def __init__(self, hold: Callable[[int], None]) -> None:
        self._hold, self._bytes = hold, 0
        self._messages: asyncio.Queue[str | bytes] = asyncio.Queue()

    def __aiter__(self) -> Messages:
        return self

    async def __anext__(self) -> str | bytes:
        message = await self._messages.get()
        self._count(-sys.getsizeof(message))
        return message

    async def fill(self, socket: web.WebSocketResponse) -> None:
        async for message in socket:
            if message.type == WSMsgType.ERROR:
                return
            self._count(sys.getsizeof(message.data))
            self._messages.put_nowait(message.data)
        if socket.close_code != WSCloseCode.ABNORMAL_CLOSURE:  # a proper close, even if the clean-up is then cancelled
            current_call().status = current_call().status or "OK"

    def _count(self, change: int) -> None:
        self._hold(max(self._bytes + change, _OWN_BYTES) - max(self._bytes, _OWN_BYTES))
        self._bytes += change
