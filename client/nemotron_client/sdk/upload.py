"""Transcribes a file of any size: the server asks for its blocks, and tells how far it has got."""

import asyncio
import io
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO

from nemotron_client.protocol import uploads
from nemotron_client.protocol.errors import AsrError, InvalidArgumentError, Reason
from nemotron_client.protocol.options import Options, Parameter
from nemotron_client.protocol.results import WireSegment, WireTranscript
from nemotron_client.protocol.uploads import BLOCK_BYTES, UploadAnswer
from nemotron_client.sdk.connection import Connection
from nemotron_client.sdk.patience import timed_out
from nemotron_client.sdk.request_stream import RequestStream

Progress = Callable[[float, float], None]  # the seconds heard, and about how many the recording has

_ONE_DEADLINE_BYTES = 2**25  # a larger file may take hours, so its timeout counts from its last progress
_CANCEL_SECONDS = 1.0
_REPEATS, _REPEAT_SECONDS = 600, 0.1  # by then the upload has expired


async def transcribe_upload(
    connection: Connection, model: str, options: Options, progress: Progress | None, file: BinaryIO
) -> WireTranscript:
    size, clock = file.seek(0, io.SEEK_END), asyncio.get_running_loop().time

    def read(offset: int, count: int) -> bytes:
        file.seek(offset)
        if len(block := file.read(min(count, BLOCK_BYTES))) < count:
            raise InvalidArgumentError("the file became shorter while it was being sent")
        return block

    async def attempt() -> WireTranscript:
        stream, heard = RequestStream(connection, model), None
        segments: list[WireSegment] = []
        token, receiving = None, None
        try:
            block, parameters = b"", options.to_parameters() | {uploads.SIZE: size}
            while True:
                receiving = asyncio.create_task(_ask(stream, block, parameters, under_way=heard is not None))
                answer: UploadAnswer = await asyncio.shield(receiving)  # the stream must live to carry a cancel
                token, wanted = answer.get("upload"), answer.get("send")
                segments += answer.get("segments", ())
                moved, heard = answer.get("heard", heard) != heard, answer.get("heard", heard)
                if moved and progress:
                    progress(answer["heard"], answer["duration"])
                if not token:
                    text = " ".join(segment["text"] for segment in segments)
                    return WireTranscript(
                        text=text,
                        language=answer["language"],
                        duration=answer["duration"],
                        segments=segments,
                        boost_left_out=answer.get("boost_left_out", []),
                    )
                if size > _ONE_DEADLINE_BYTES and (moved or wanted) and connection.timeout:
                    limit.reschedule(clock() + connection.timeout)
                block, parameters = await asyncio.to_thread(read, *wanted) if wanted else b"", {uploads.TOKEN: token}
                if answer.get("base64"):
                    block, parameters[uploads.BLOCK] = b"", b64encode(block).decode()
        finally:
            await _leave(stream, token, receiving)

    try:
        async with asyncio.timeout(connection.timeout) as limit:
            return await connection.retrying(attempt, limit.when() if size <= _ONE_DEADLINE_BYTES else None)
    except TimeoutError:
        raise timed_out(connection.url, connection.timeout) from None


async def _ask(stream: RequestStream, block: bytes, parameters: dict[str, Parameter], under_way: bool) -> Any:
    """A burst of other requests must not undo hours of work, so a step that finds Triton's queue full is repeated."""
    for _ in range(_REPEATS if under_way else 0):
        stream.send(block, parameters)
        try:
            return await stream.receive(None)
        except AsrError as error:
            if error.reason is not Reason.QUEUE_FULL:
                raise
        await asyncio.sleep(_REPEAT_SECONDS)
    stream.send(block, parameters)
    return await stream.receive(None)


async def _leave(stream: RequestStream, token: str | None, receiving: asyncio.Task[UploadAnswer] | None) -> None:
    """Cancel what is unfinished. The server would otherwise hold it until it expires."""
    try:
        with suppress(AsrError, TimeoutError):
            async with asyncio.timeout(_CANCEL_SECONDS):
                if receiving and not token:
                    token = (await receiving).get("upload")
                if receiving and token:
                    stream.send(b"", {uploads.TOKEN: token, uploads.CANCEL: True})
                    await receiving
                    await stream.receive(None)
    finally:
        stream.hang_up()
