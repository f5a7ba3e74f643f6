"""Who may call: the holder of the API key, from a page of the gateway's own or of a listed origin."""

import hmac
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from ipaddress import ip_address

from nemotron_client.gateway.errors import ForbiddenError, UnauthenticatedError

API_KEY_VARIABLE = "NEMOTRON_GATEWAY_API_KEY"
_TICKET_SECONDS = 60


@dataclass(frozen=True)
class Access:
    api_key: str | None = field(repr=False)
    origins: Collection[str]
    loopback: bool

    def check_key(self, authorization: str) -> None:
        scheme, _, key = authorization.partition(" ")
        if self.api_key and not (
            scheme.lower() == "bearer"
            and hmac.compare_digest(key.strip().encode(errors="replace"), self.api_key.encode())
        ):
            raise UnauthenticatedError("the API key is missing or wrong; send it as 'Authorization: Bearer KEY'")

    def ticket(self) -> tuple[str, int]:
        """Return what stands in for the key for a while, to open a Realtime socket with, and when it expires."""
        expires_at = int(time.time()) + _TICKET_SECONDS
        return self._signed(str(expires_at)), expires_at

    def check_ticket(self, ticket: str) -> None:
        expires_at = ticket.partition(".")[0]
        if self.api_key and not (
            ticket.isascii() and hmac.compare_digest(ticket, self._signed(expires_at)) and time.time() < int(expires_at)
        ):
            raise UnauthenticatedError("the client secret is wrong or has expired; create a new session")

    def _signed(self, expires_at: str) -> str:
        return f"{expires_at}.{hmac.digest((self.api_key or '').encode(), expires_at.encode(), 'sha256').hex()}"

    def check_origin(self, origin: str | None, host: str) -> None:
        """Browsers let any site post to loopback or open a WebSocket there, but they do say which site it is."""
        if origin is None or origin in self.origins:
            return
        own = origin.partition("://")[2] == host.lower()
        # A site can point its own name at 127.0.0.1. Then the name is all that tells its page from ours.
        if not own or (self.loopback and not self.api_key and not _names_this_machine(host)):
            raise ForbiddenError(f"pages from {origin!r:.100} may not call this gateway; see --allow-origin")


def _names_this_machine(host: str) -> bool:
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        return ip_address(name).is_loopback
    except ValueError:
        return name.lower() == "localhost"
