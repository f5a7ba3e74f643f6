"""The certificate of both of the gateway's ports."""

import ssl
from pathlib import Path
from typing import Any, NamedTuple

import grpc

from nemotron_client.protocol.errors import InvalidArgumentError
from nemotron_client.sdk.credentials import Tls


class ServerTls(NamedTuple):
    http: ssl.SSLContext | None = None
    grpc: Any = None


def read_tls(certificate: Path | None, key: Path | None) -> ServerTls:
    if not certificate:
        if key:
            raise InvalidArgumentError("--listen-key needs --listen-cert")
        return ServerTls()
    _, private, chain = Tls(certificate=certificate, key=key).read()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)
    # OpenAI's blocking Realtime client hangs in its handshake if TLS 1.3's session tickets come just as it writes.
    context.num_tickets = 0
    return ServerTls(context, grpc.ssl_server_credentials([(private, chain)]))
