"""What stock clients do by mistake leaves the server running, and no larger.

TIMEOUTS=5000 UPLOADS=200 makes a long run of it.
"""

import asyncio
import json
import math
import os
import random
import shutil
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
import psutil
import pytest
import tritonclient.grpc.aio as triton
from tritonclient.utils import InferenceServerException

from nemotron_client import AsyncClient, Client, InvalidArgumentError
from nemotron_client.protocol.uploads import BLOCK_BYTES, CANCEL, SIZE, TOKEN
from nemotron_client.sdk.connection import Connection
from nemotron_client.sdk.request_stream import RequestStream
from nemotron_client.sdk.sequence import Sequence
from nemotron_server.launcher import Server, drain
from nemotron_server.launcher.executable import crashes_on_cancels
from support.client_cases import CLIPS, offline_text
from support.deploy_tools import wait_for
from support.stock_client import StockClient, edit_config, new_id

TIMEOUTS, UPLOADS = int(os.environ.get("TIMEOUTS", "300")), int(os.environ.get("UPLOADS", "40"))
CLIP = CLIPS / "en-young-man.wav"
NOT_AUDIO = b"not audio " * 400_000
UNKNOWN = {"language": "xx"}


@pytest.fixture(scope="module")
def server(repository, tmp_path_factory):
    copy = shutil.copytree(repository("unified"), tmp_path_factory.mktemp("careless") / "repository")
    edit_config(copy, "audio_frontend", "count: 2", "count: 1")
    edit_config(copy, "audio_frontend", "max_queue_size: 4096", "max_queue_size: 1")
    with Server.on_free_ports(copy) as running:
        yield running
        running.kill()


def megabytes(process):
    """Triton maps a region of /dev/shm once more each time it grows, which would count several times."""
    memory = psutil.Process(process.pid).memory_info()
    return (memory.rss - memory.shared) / 1e6


def still_transcribes(server):
    with Client(server.grpc_url, retries=6) as client:  # the queue of one may still be full
        return client.transcribe(CLIP).text == offline_text(CLIP.stem)


def offline(**parameters):
    return lambda: {"model_name": "asr_offline", "parameters": parameters}


def whole_stream():
    place = {"sequence_id": new_id(), "sequence_start": True, "sequence_end": True}
    return {"model_name": "asr_streaming", "parameters": UNKNOWN, **place}


async def time_out_around_refusals(url, calls, timeouts):
    """Each caller moves its timeout to where half of its calls are refused in time."""
    audio = triton.InferInput("AUDIO", [1, len(NOT_AUDIO)], "UINT8")
    audio.set_data_from_numpy(np.frombuffer(NOT_AUDIO, np.uint8)[None])
    outcomes, give_up = Counter(), time.monotonic() + 60 + timeouts / 5

    async def caller(call):
        seconds = 0.4
        async with triton.InferenceServerClient(url) as client:
            while outcomes["timeout"] < timeouts or outcomes.total() - outcomes["timeout"] < timeouts / 4:
                assert time.monotonic() < give_up
                early = random.random() < 1 / 3  # at about when the request arrives, since refusals are held
                timeout = seconds * (random.uniform(0.02, 0.25) if early else random.uniform(0.7, 1.3))
                with pytest.raises(InferenceServerException) as raised:
                    await client.infer(inputs=[audio], client_timeout=timeout, **call())
                refused = raised.value.message().startswith("in ensemble")
                assert refused or raised.value.status() != "StatusCode.UNAVAILABLE", outcomes
                outcomes[raised.value.message()[-50:] if refused else "timeout"] += 1
                seconds *= 1 if early else 0.9 if refused else 1.1

    await asyncio.gather(*map(caller, calls * 2))
    return outcomes


def test_uploads_do_not_swell_the_buffers_of_live_streams(server):
    """Triton passes its buffers around among all gRPC streams, and each would keep the largest AUDIO that it held."""
    silence = np.zeros(4 * BLOCK_BYTES // 2, np.int16)  # which the model need not hear

    async def growth():
        connection, sizes = Connection(server.grpc_url), []
        streams = [Sequence(connection, "asr_streaming") for _ in range(60)]
        async with AsyncClient(server.grpc_url, retries=6) as client:
            for _ in range(20):
                upload = asyncio.ensure_future(client.transcribe(silence))
                while not upload.done():
                    await asyncio.gather(*(stream.exchange() for stream in streams))
                assert upload.result().duration == len(silence) / 16_000
                sizes.append(megabytes(server))
        await asyncio.gather(*(stream.close() for stream in streams))
        await connection.close()
        return sizes[-1] - sizes[1]

    assert asyncio.run(growth()) < 20  # of the 75 MB that were sent


def test_the_memory_of_many_uploads_at_once_is_given_back(repository):
    silence = np.zeros(2_000_000, np.int16)

    async def upload(count):
        async with AsyncClient(own.grpc_url) as client:
            transcripts = await asyncio.gather(*(client.transcribe(silence) for _ in range(count)))
        assert {transcript.duration for transcript in transcripts} == {len(silence) / 16_000}

    flags = ["--model-control-mode=explicit", "--load-model=asr_offline", "--load-model=offline_recognizer"]
    with Server(repository("unified"), http_port=0, grpc_port=0, metrics_port=0, flags=flags) as own:
        models = psutil.Process(own.pid).children()
        asyncio.run(upload(2))
        triton_before, models_before = megabytes(own), sum(map(megabytes, models))
        asyncio.run(upload(UPLOADS))
        # Each of Triton's pooled requests keeps its last block until it is used again.
        wait_for(lambda: megabytes(own) < triton_before + 4 * UPLOADS)  # glibc alone would keep 8 MB each
        wait_for(lambda: sum(map(megabytes, models)) < models_before + 100)
        own.kill()


def test_tritons_pool_keeps_no_more_blocks_than_were_open_at_once(server):
    """Each gRPC stream keeps the state of its first request until it ends, and the state then keeps its buffer."""

    async def send_blocks():
        connection = Connection(server.grpc_url)
        streams = [RequestStream(connection, "asr_offline") for _ in range(20)]
        for stream in streams:
            stream.send(bytes(BLOCK_BYTES), {TOKEN: "none"})
            with pytest.raises(InvalidArgumentError):
                await stream.receive(60)
        for stream in streams:
            stream.hang_up()
        await connection.close()

    before = megabytes(server)
    for _ in range(10):
        asyncio.run(send_blocks())
    wait_for(lambda: megabytes(server) < before + 100, seconds=10)


@contextmanager
def draining(server):
    drain.refuse_work(folder := Path(psutil.Process(server.pid).environ()[drain.VARIABLE]))
    yield
    (folder / "draining").unlink()


@contextmanager
def full_queue(server):
    """An upload that sends nothing takes the one place. When it expires, another does."""

    def upload(**parameters):
        nothing = triton.InferInput("AUDIO", [1, 0], "UINT8").set_data_from_numpy(np.zeros((1, 0), np.uint8))
        with suppress(InferenceServerException):
            result = client.infer("asr_offline", [nothing], parameters=parameters)
            tokens.append(json.loads(result.as_numpy("RESULT").item()).get(TOKEN))

    def occupy():
        while not done.wait(0.5):
            upload(**{SIZE: BLOCK_BYTES})

    client, tokens, done = StockClient(server).triton, [], threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(occupy)
        try:
            wait_for(lambda: tokens)
            yield
        finally:
            done.set()
    upload(**{TOKEN: tokens[-1], CANCEL: True})


@pytest.mark.parametrize(
    ("state", "calls", "words"),
    [
        (nullcontext, [offline(), offline(), offline(**UNKNOWN), whole_stream, whole_stream], "sk, sl, sv, uk"),
        (full_queue, [offline()] * 5, "raise max_queue_size"),
        (draining, [offline()] * 3 + [whole_stream] * 2, "try another replica"),
        pytest.param(
            nullcontext,
            [lambda: {"model_name": "asr_streaming", "sequence_id": new_id()}] * 5,
            "first request of the sequence",
            marks=pytest.mark.skipif(crashes_on_cancels(), reason="before 2.57, Triton's own refusal crashes it"),
        ),
    ],
    ids=["bad input", "full queue", "drain", "no START"],
)
def test_timeouts_that_fall_as_requests_are_refused(server, state, calls, words):
    before, timeouts = megabytes(server), math.ceil(TIMEOUTS / 3)
    with state(server):
        outcomes = asyncio.run(time_out_around_refusals(server.grpc_url, calls, timeouts))
    print(f"{dict(outcomes)}; Triton went from {before:.0f} to {megabytes(server):.0f} MB")
    assert any(words in outcome for outcome in outcomes) and outcomes.total() > 1.2 * timeouts
    assert not any("Exceeds maximum queue size" in outcome for outcome in outcomes)  # Triton's own refusal
    assert still_transcribes(server)
    assert megabytes(server) < before + 400  # well under the 4 MB of each call


@pytest.mark.parametrize(("version", "held"), [("", True), ("2.56.0", True), ("2.57.0", False), ("2.100.0dev", False)])
def test_answers_are_held_unless_triton_is_known_to_have_the_fix(monkeypatch, version, held):
    monkeypatch.setenv("TRITON_SERVER_VERSION", version)
    assert crashes_on_cancels() == held


@pytest.mark.parametrize("port", ["http", "metrics"])
def test_a_large_body_sent_as_a_form(server, port):
    with pytest.raises(HTTPError) as refusal:  # urllib, like curl, calls any body a form
        urlopen(f"http://{getattr(server, f'{port}_url')}/v2/models/asr_offline/infer", b"RIFF" * 2_500_000, 60)
    assert 400 <= refusal.value.code < 600 and (port == "metrics" or json.load(refusal.value)["error"])
    assert still_transcribes(server)


def test_the_models_do_not_keep_tritons_limit_on_stacks(server):
    limits = {model.rlimit(psutil.RLIMIT_STACK) for model in psutil.Process(server.pid).children()}
    assert limits == {psutil.Process().rlimit(psutil.RLIMIT_STACK)}
