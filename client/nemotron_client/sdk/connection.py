"""A gRPC channel to one address, with its credentials, deadline and retries."""

import asyncio
import random
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, TypedDict, TypeVar

import grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc

from nemotron_client.protocol.errors import AsrError, DeadlineError, InvalidArgumentError, UnavailableError
from nemotron_client.protocol.options import RETRIES
from nemotron_client.sdk import wire
from nemotron_client.sdk.credentials import Headers, Metadata, Tls, as_metadata, request_id
from nemotron_client.sdk.patience import Patience

T = TypeVar("T")

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.2, 5.0
_ASKING_SECONDS = 2.0
_LINGER_SECONDS = 1.0  # closing cancels what is left, and a refusal comes sooner than this
_LOOPBACK = re.compile(r"(localhost|127\.[\d.]+|\[::1\]):\d+")
_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),  # calls fail at once until the next attempt, so retries need it soon
    ("grpc.min_reconnect_backoff_ms", 5_000),  # despite its name, the time allowed to connect
    ("grpc.max_reconnect_backoff_ms", 5_000),
    ("grpc.use_local_subchannel_pool", 1),  # or a new client inherits an old one's wait to reconnect
    # With these, a connection whose packets are lost is replaced. Triton allows a ping every 5 minutes.
    ("grpc.keepalive_time_ms", 360_000),
    ("grpc.keepalive_timeout_ms", 30_000),  # also the limit for TCP to have any write acknowledged
]


class ConnectionOptions(TypedDict, total=False):
    timeout: float | None
    retries: int
    tls: Tls | bool
    headers: Headers | None


class Connection:
    def __init__(
        self,
        url: str,
        timeout: float | None = None,
        retries: int = RETRIES,
        tls: Tls | bool = False,
        headers: Headers | None = None,
    ) -> None:
        if url.startswith(("http://", "https://", "grpc://", "grpcs://")):
            raise InvalidArgumentError("the url must be HOST:PORT, with no scheme; TLS is an option of its own")
        if timeout is not None and not 0 < timeout < 1e9:
            raise InvalidArgumentError(f"timeout must be a positive number of seconds, not {timeout}")
        if retries < 0:
            raise InvalidArgumentError(f"retries must be 0 or more, not {retries}")
        self.url, self.timeout, self._retries, self._headers = url, timeout, retries, headers
        self._tls = Tls() if tls is True else tls
        self._credentials = grpc.ssl_channel_credentials(*self._tls.read()) if self._tls else None
        if not callable(headers):
            as_metadata(headers)  # a wrong one is told now, and not with every call
        self._closed = False
        self._abandoned: set[asyncio.Task[None]] = set()
        self.patience = Patience(url, self._ask_if_live)

    async def close(self) -> None:
        self._closed = True
        if self._abandoned:
            await asyncio.wait(self._abandoned, timeout=_LINGER_SECONDS)
        await self._channel.close()
        await asyncio.gather(*self._abandoned, self.patience.close(), return_exceptions=True)

    async def infer(self, request: Any) -> Any:
        return wire.read_result(await self.call("ModelInfer", request))

    async def call(self, method: str, request: Any) -> Any:
        """Answer a request that leaves no state on the server. One deadline covers all its tries."""
        deadline = self.timeout and asyncio.get_running_loop().time() + self.timeout

        async def attempt() -> Any:
            metadata = self.metadata()
            if method == "ModelInfer":
                request.id = request_id(metadata)
            call = getattr(self._stub, method)(request, metadata=metadata)
            try:
                await self.patience.wait(call.code, self.timeout, deadline)  # unlike the call, safe to stop waiting for
                return await call
            except grpc.aio.AioRpcError as error:
                raise wire.error_from_rpc(error, self.url) from None
            except asyncio.CancelledError:
                self.raise_if_cancelled_by_close()
                raise
            finally:
                if not call.done():
                    self._abandon(call)

        return await self.retrying(attempt, deadline)

    def _abandon(self, call: Any) -> None:
        """Let a call run out, unheard. A cancel, or a deadline of gRPC's, would not stop a step of an ensemble, and it
        crashes a Triton before 2.57 if it comes just as the call is answered."""

        async def run_out() -> None:
            try:
                await self.patience.wait(call.code, None)
            except DeadlineError:
                call.cancel()

        self._abandoned.add(task := asyncio.create_task(run_out()))
        task.add_done_callback(self._abandoned.discard)

    async def _ask_if_live(self) -> None:
        with suppress(Exception):  # a refusal, or a fault in `headers`, is no sign of a frozen server
            await self._stub.ServerLive(service_pb2.ServerLiveRequest(), metadata=self.metadata())

    def metadata(self) -> Metadata:
        return as_metadata(self._headers)

    def open_stream(self, requests: Any, metadata: Metadata) -> Any:
        return self._stub.ModelStreamInfer(requests, metadata=metadata)

    async def start_error(self, error: grpc.aio.AioRpcError, metadata: Metadata) -> AsrError:
        """On a stream, gRPC often loses the status of a proxy's quick refusal. A unary call keeps it."""
        if (error.details() or "").startswith(wire.STATUS_LOST):
            try:
                await self._stub.ModelInfer(service_pb2.ModelInferRequest(), timeout=_ASKING_SECONDS, metadata=metadata)
            except grpc.aio.AioRpcError as plain:
                if plain.code().name in wire.ACCESS_REFUSED:
                    error = plain
        return wire.error_from_rpc(error, self.url)

    async def retrying(self, attempt: Callable[[], Awaitable[T]], deadline: float | None = None) -> T:
        """Try again while the server is full, stopping or out of reach. Behind a balancer, that asks another one."""
        for pause in _pauses(self._retries):
            try:
                return await attempt()
            except DeadlineError:
                raise  # the server may still be at work on it, and a copy would add to the load
            except UnavailableError:
                if deadline and asyncio.get_running_loop().time() + pause >= deadline:
                    raise
            await asyncio.sleep(pause)
        return await attempt()

    def raise_if_cancelled_by_close(self) -> None:
        """gRPC ends the calls on a channel that is closed as if their tasks had been cancelled."""
        if (task := asyncio.current_task()) and not task.cancelling():
            self._check_open()

    def _check_open(self) -> None:
        if self._closed:
            raise AsrError("the client is closed; make a new one, or use it inside its `with` block")

    @property
    def _stub(self) -> Any:
        self._check_open()
        return self._open_stub

    @cached_property
    def _open_stub(self) -> Any:
        return service_pb2_grpc.GRPCInferenceServiceStub(self._channel)

    @cached_property
    def _channel(self) -> grpc.aio.Channel:
        """Made on first use, because a channel belongs to the event loop that is running then."""
        # gRPC would send even a call to this machine, such as a probe, to the https_proxy that downloads need.
        options = [*_CHANNEL_OPTIONS, ("grpc.enable_http_proxy", int(not _LOOPBACK.fullmatch(self.url)))]
        if not self._tls:
            return grpc.aio.insecure_channel(self.url, options)
        name = [("grpc.ssl_target_name_override", self._tls.server_name)] if self._tls.server_name else []
        return grpc.aio.secure_channel(self.url, self._credentials, [*options, *name])


def _pauses(count: int) -> Iterator[float]:
    """They double, and are random so that clients that were refused together do not come back together."""
    pause = _FIRST_PAUSE_SECONDS
    for _ in range(count):
        yield pause * random.uniform(0.5, 1)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
