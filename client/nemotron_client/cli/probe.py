"""`nemotron-asr probe`: whether a server still transcribes. Triton's own health checks run no model.

It runs every few seconds beside the server, so it imports nothing that decodes audio.
"""

import asyncio
import time
import wave
from argparse import Namespace
from pathlib import Path

from tritonclient.grpc import service_pb2

from nemotron_client.cli.connection_arguments import client_arguments
from nemotron_client.protocol.errors import AsrError, DeadlineError, Reason, UnavailableError
from nemotron_client.protocol.options import SAMPLE_RATE, Parameter
from nemotron_client.sdk import wire
from nemotron_client.sdk.connection import Connection
from nemotron_client.sdk.sequence import whole_sequence

_SPEECH = Path(__file__).with_name("probe.wav")  # a second of the sample clip en-young-man
# Each mode's Python models, its recognizer last.
_MODELS = {"offline": ("audio_frontend", "offline_recognizer"), "streaming": ("streaming_recognizer",)}


def run(args: Namespace) -> None:
    options = client_arguments(args)
    prefix = options.pop("prefix")

    async def probe_all() -> list[str]:
        connection = Connection(**options)
        try:
            return await asyncio.gather(*(_probe(connection, prefix, mode) for mode in args.modes))
        finally:
            await connection.close()

    for mode, outcome in zip(args.modes, asyncio.run(probe_all()), strict=True):
        print(f"{mode}: {outcome}")


async def _probe(connection: Connection, prefix: str, mode: str) -> str:
    """Say how `mode` is doing, or raise if it is dead. Restarting one that is only full would do harm."""
    models = [prefix + model for model in _MODELS[mode]]
    answered = await _answered(connection, models[-1])
    # A request meets one instance of each model. Newer servers check here that the processes of all are alive.
    for model in models:
        if not (await connection.call("ModelReady", service_pb2.ModelReadyRequest(name=model))).ready:
            raise UnavailableError(f"{model} is not ready", Reason.NOT_READY)

    parameters: dict[str, Parameter] = {"encoding": "pcm_s16le", "sample_rate": SAMPLE_RATE}
    if mode == "streaming":
        parameters |= whole_sequence()
    with wave.open(str(_SPEECH)) as speech:
        request = wire.build_request(f"{prefix}asr_{mode}", speech.readframes(speech.getnframes()), parameters)
    deadline = time.monotonic() + (connection.timeout or 0)
    try:
        result = await connection.infer(request)
    except AsrError as error:
        if error.reason is Reason.STREAMS_FULL:  # only a live model says this
            return "full"
        if isinstance(error, DeadlineError) or error.reason is Reason.QUEUE_FULL:
            await asyncio.sleep(deadline - time.monotonic())
            if await _answered(connection, models[-1]) > answered:
                return "busy, and answering others"
        raise error.with_message(f"{mode}: {error}") from None
    return f"heard {result.get('text') or result.get('delta', '')!r}"


async def _answered(connection: Connection, model: str) -> int:
    statistics = await connection.call("ModelStatistics", service_pb2.ModelStatisticsRequest(name=model))
    return sum(version.inference_stats.success.count for version in statistics.model_stats)
