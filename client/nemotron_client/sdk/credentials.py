"""How a client and a server prove who they are: TLS files and headers."""

import re
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from nemotron_client.protocol.errors import InvalidArgumentError

# A function is asked before each call, for tokens that expire.
Headers = Mapping[str, str] | Callable[[], Mapping[str, str]]
Metadata = tuple[tuple[str, str], ...]

REQUEST_ID = "x-request-id"  # this header also becomes the id of the call's requests, in Triton's logs and traces


@dataclass(frozen=True)
class Tls:
    """PEM files. With no `ca`, the public authorities are trusted. `key` may be left out if `certificate` holds it.

    `server_name` is the name on the server's certificate, where that is not the url's host.
    """

    ca: str | PathLike[str] | None = None
    certificate: str | PathLike[str] | None = None
    key: str | PathLike[str] | None = None
    server_name: str | None = None

    def read(self) -> tuple[bytes | None, bytes | None, bytes | None]:
        """Return the CA, key and certificate. They are checked here, as gRPC would only fail to connect."""
        if self.key and not self.certificate:
            raise InvalidArgumentError("a client key needs its certificate, too")
        ca, key, certificate = map(_read, (self.ca, self.key or self.certificate, self.certificate))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            if self.ca:
                context.load_verify_locations(self.ca)
        except ssl.SSLError:
            raise InvalidArgumentError(f"{self.ca} holds no PEM certificate") from None
        try:
            if self.certificate:
                context.load_cert_chain(self.certificate, self.key, password="")
        except ssl.SSLError:
            raise InvalidArgumentError(
                f"{self.certificate} must be a PEM certificate, and {self.key or 'hold'} its key, with no password"
            ) from None
        return ca, key, certificate


def _read(path: str | PathLike[str] | None) -> bytes | None:
    return Path(path).read_text(encoding="utf-8-sig", errors="replace").encode() if path else None


def request_id(metadata: Metadata) -> str:
    return dict(metadata).get(REQUEST_ID, "")


def as_metadata(headers: Headers | None) -> Metadata:
    """The errors quote no value, nor a bad name, since either may be a secret."""
    pairs = (headers() if callable(headers) else headers or {}).items()
    for name, value in pairs:
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", name):
            raise InvalidArgumentError("a header's name must be letters, digits, '_', '.' and '-'")
        if not (value.isascii() and value.isprintable()):
            raise InvalidArgumentError(f"the header {name} must be one line of ASCII")
    return tuple((name.lower(), value) for name, value in pairs)
