"""Requests to one model over a gRPC stream of their own, which keeps them on one server. Answers come in order."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from typing import Any

import grpc

from nemotron_client.protocol.errors import UnavailableError
from nemotron_client.protocol.options import Parameter
from nemotron_client.protocol.triton_errors import error_from_text
from nemotron_client.sdk import wire
from nemotron_client.sdk.connection import Connection
from nemotron_client.sdk.credentials import request_id


class RequestStream:
    def __init__(self, connection: Connection, model: str) -> None:
        self._connection, self._model, self._metadata = connection, model, connection.metadata()
        self._request_id = request_id(self._metadata)
        self._requests: asyncio.Queue[Any] = asyncio.Queue()
        self._call = connection.open_stream(self._outgoing(), self._metadata)
        self.sent = self.answered = 0  # an error from the model is an answer, and a lost connection is none

    def send(self, audio: bytes, parameters: Mapping[str, Parameter]) -> None:
        self._requests.put_nowait(wire.build_request(self._model, audio, parameters, self._request_id))
        self.sent += 1

    async def receive(self, timeout: float | None) -> Any:
        """Return the next result. A timeout or a cancellation here ends the whole stream."""
        url = self._connection.url
        try:
            reply = await self._connection.patience.wait(self._call.read, timeout)
        except grpc.aio.AioRpcError as error:
            if not self.answered:
                raise await self._connection.start_error(error, self._metadata) from None
            raise wire.error_from_rpc(error, url) from None
        except asyncio.CancelledError:
            self._connection.raise_if_cancelled_by_close()
            raise
        if reply is grpc.aio.EOF:
            raise UnavailableError(f"{url} closed the stream")
        self.answered += 1
        if reply.error_message:
            raise error_from_text(reply.error_message)
        return wire.read_result(reply.infer_response)

    def hang_up(self) -> None:
        self._requests.put_nowait(None)
        self._call.cancel()

    async def _outgoing(self) -> AsyncIterator[Any]:
        while (request := await self._requests.get()) is not None:
            yield request
