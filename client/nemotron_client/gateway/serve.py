"""`nemotron-asr gateway`: listens on both ports until it is told to stop."""

import asyncio
import gc
import logging
import resource
import signal
import socket
import sys
from argparse import Namespace
from contextlib import AsyncExitStack, suppress
from ipaddress import ip_address

from aiohttp import web

from nemotron_client.cli.connection_arguments import client_arguments
from nemotron_client.cli.translation_arguments import translation_settings
from nemotron_client.gateway.access import API_KEY_VARIABLE, Access
from nemotron_client.gateway.app import make_app
from nemotron_client.gateway.backend import Backend
from nemotron_client.gateway.catalog import Catalog
from nemotron_client.gateway.limits import MB, Limits
from nemotron_client.gateway.operations.calls import current_call, start_access_log
from nemotron_client.gateway.operations.tls import read_tls
from nemotron_client.gateway.riva.service import make_server
from nemotron_client.gateway.tasks import first_of
from nemotron_client.protocol.errors import InvalidArgumentError
from nemotron_client.sdk.async_client import AsyncClient
from nemotron_client.sdk.credentials import as_metadata
from nemotron_client.translation.translator import AsyncTranslator

_CANCEL_SECONDS = 0.1  # aiohttp takes 0 to mean no limit


def run(args: Namespace) -> None:
    # A connection is a file, and the usual soft limit is no more than --max-connections.
    resource.setrlimit(resource.RLIMIT_NOFILE, 2 * resource.getrlimit(resource.RLIMIT_NOFILE)[1:])
    logging.getLogger("aiohttp.websocket").setLevel(logging.ERROR)  # its warning on subprotocols would quote a key
    asyncio.run(_serve(args))


async def _serve(args: Namespace) -> None:
    address = _resolve(args.host)
    access = _access(args, ip_address(address).is_loopback)
    limits = Limits(args.max_connections, args.max_upload_mb * MB, args.max_buffered_mb * MB, args.idle_seconds)
    host = f"[{address}]" if ":" in address else address
    tls = read_tls(args.listen_cert, args.listen_key)
    async with AsyncExitStack() as running:
        client = await running.enter_async_context(_client(args))
        settings = translation_settings(args)
        translator = await running.enter_async_context(AsyncTranslator(settings)) if settings else None
        backend = Backend(client, Catalog(client), access, limits, translator)

        # A handler is cancelled when its client vanishes, which frees its stream.
        runner = web.AppRunner(
            make_app(backend),
            handler_cancellation=True,
            access_log=None,
            shutdown_timeout=_CANCEL_SECONDS,
            keepalive_timeout=limits.idle_seconds,  # it runs until the headers of a request are complete
        )
        await runner.setup()
        running.push_async_callback(runner.cleanup)
        await (
            site := web.TCPSite(runner, address, args.port, ssl_context=tls.http, backlog=args.max_connections)
        ).start()

        riva, riva_port = make_server(backend, host, args.riva_port, tls.grpc)
        await riva.start()
        running.push_async_callback(riva.stop, None)

        signals: asyncio.Queue[None] = asyncio.Queue()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
        if not args.no_access_log:
            start_access_log()
        gc.freeze()  # or a full collection walks every imported module while chunks wait
        scheme = "https" if tls.http else "http"
        print(f"ready: {scheme}://{host}:{runner.addresses[0][1]}, Riva {host}:{riva_port}", file=sys.stderr)

        await signals.get()
        await site.stop()
        with suppress(TimeoutError):
            async with asyncio.timeout(args.drain_seconds):
                await first_of(limits.drain(), signals.get())


def _client(args: Namespace) -> AsyncClient:
    """Each call to the server carries the id and the trace context of the call that it is made for."""
    arguments = client_arguments(args)
    fixed = dict(as_metadata(arguments.pop("headers")))
    return AsyncClient(**arguments, headers=lambda: current_call().headers | fixed)


def _resolve(host: str) -> str:
    """Both ports listen on this one address, so what is checked is what is bound."""
    try:
        return str(min(socket.getaddrinfo(host, None, type=socket.SOCK_STREAM))[4][0])  # IPv4 sorts first
    except (socket.gaierror, UnicodeError):
        raise InvalidArgumentError(f"--host must be an address or name of this machine, not {host!r}") from None


def _access(args: Namespace, loopback: bool) -> Access:
    key = args.api_key and args.api_key.strip()
    if key is not None and not (key and key.isascii() and key.isprintable()):
        raise InvalidArgumentError("the API key must be one line of ASCII text, and not empty")
    if not (loopback or key or args.allow_unauthenticated):
        raise InvalidArgumentError(
            f"anyone who can reach {args.host} could use the server; set {API_KEY_VARIABLE}, "
            "or give --allow-unauthenticated"
        )
    return Access(key, args.allow_origin, loopback)
