"""The server under load, and each way of reaching it with the same credentials."""

import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc

from nemotron_client import AsyncClient, Client
from nemotron_client.sdk import wire
from nemotron_client.sdk.credentials import Metadata, Tls, as_metadata


@dataclass(frozen=True)
class Target:
    url: str  # of its gRPC port
    prefix: str = ""
    tls: Tls | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    def client(self, timeout: float | None = None) -> Client:
        return Client(self.url, prefix=self.prefix, tls=self.tls or False, headers=self.headers, timeout=timeout)

    def async_client(self) -> AsyncClient:
        return AsyncClient(self.url, prefix=self.prefix, tls=self.tls or False, headers=self.headers)

    @contextmanager
    def channel(self) -> Iterator[Any]:
        """A blocking channel, for load that the SDK would cost too much to send."""
        options: list[tuple[str, object]] = [("grpc.max_receive_message_length", -1)]
        if self.tls:
            options += [("grpc.ssl_target_name_override", self.tls.server_name)] if self.tls.server_name else []
            channel = grpc.secure_channel(self.url, grpc.ssl_channel_credentials(*self.tls.read()), options)
        else:
            channel = grpc.insecure_channel(self.url, options)
        with channel:
            try:
                yield grpc.intercept_channel(channel, _Sender(as_metadata(self.headers))) if self.headers else channel
            except grpc.RpcError as error:
                raise wire.error_from_rpc(error, self.url) from None

    def http_address(self, given: str | None) -> str:
        """Complete --http-url. Unless it says otherwise, HTTP is encrypted if gRPC is: both carry the headers."""
        address = given or f"{self.url.rpartition(':')[0]}:8000"
        return address if "://" in address else f"{'https' if self.tls else 'http'}://{address}"

    def https_context(self) -> ssl.SSLContext:
        tls = self.tls or Tls()
        context = ssl.create_default_context(cafile=tls.ca)
        if tls.certificate:
            context.load_cert_chain(tls.certificate, tls.key)
        return context

    def flags(self, scratch: Path) -> list[str]:
        """For another of our commands. The headers go in a file, which keeps them out of the list of processes."""
        (headers := scratch / "headers.txt").write_text("".join(f"{k}: {v}\n" for k, v in self.headers.items()))
        flags = [f"--url={self.url}", f"--prefix={self.prefix}", f"--header=@{headers}"]
        if tls := self.tls:
            given = {"ca-cert": tls.ca, "client-cert": tls.certificate, "client-key": tls.key}
            given["server-name"] = tls.server_name
            flags += ["--tls", *(f"--{name}={value}" for name, value in given.items() if value)]
        return flags


class _Sender(grpc.UnaryUnaryClientInterceptor, grpc.StreamStreamClientInterceptor):  # type: ignore[misc]
    """Adds the headers to every call."""

    def __init__(self, metadata: Metadata) -> None:
        self._metadata = metadata

    def intercept_unary_unary(self, continuation: Any, details: Any, request: Any) -> Any:
        return continuation(details._replace(metadata=self._metadata), request)

    intercept_stream_stream = intercept_unary_unary
