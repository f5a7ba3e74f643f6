"""Many open streams on both model families in one server, with disconnects, bad chunks, backlogs, and recordings of
which some time out. `make soak` runs it long."""

import asyncio
import os
import random
import shutil
import sys
import time
from collections import Counter
from itertools import cycle, islice

import numpy as np
import psutil
import pytest
import tritonclient.grpc.aio as triton
from tritonclient.utils import InferenceServerException

from nemotron_client import AsyncClient, Client, DeadlineError, InvalidArgumentError
from nemotron_client.protocol.uploads import BLOCK_BYTES
from nemotron_client.sdk.connection import Connection
from nemotron_client.sdk.sequence import Sequence
from nemotron_export.export import export
from nemotron_export.repository.plan import Plan
from nemotron_server.launcher import Server
from support.client_cases import offline_text, samples_of
from support.nemo_cases import FIXTURES, audio, cases, pcm, spaced, window_option
from support.stock_client import StockClient, edit_config, new_id, text

STREAMS, SECONDS = int(os.environ.get("SOAK_STREAMS", "60")), int(os.environ.get("SOAK_SECONDS", "10"))
IDLE_SECONDS = 5 + STREAMS // 25  # above the time that a chunk waits behind all the others
MAX_STREAMS = 3 * STREAMS  # abandoned streams are kept for a while
OFFLINE_CALLERS = 3 + STREAMS // 100
# The most in any chunk. A rarer, larger kind would go on swelling Triton's pooled buffers, one by one, to the end.
CHUNK_BYTES = 32_000
MODELS = {"": "unified", "hr_": "cached-prompt"}


@pytest.fixture(scope="module")
def server(repository, tmp_path_factory):
    folder = shutil.copytree(repository("unified"), tmp_path_factory.mktemp("soak") / "repository")
    export(str(FIXTURES / "cached-prompt.nemo"), folder, "torch", plan=Plan(["streaming"], prefix="hr_"))
    for prefix in MODELS:
        edit_config(folder, f"{prefix}streaming_recognizer", '"60"', f'"{IDLE_SECONDS}"')
        edit_config(folder, f"{prefix}streaming_recognizer", 'string_value: "64"', f'string_value: "{MAX_STREAMS}"')
    with Server.on_free_ports(folder, log=sys.stderr) as running:
        yield running
        running.kill()


async def call(sequence, data, options, chance, counts, oversized):
    """Returns the stream's text, or None if it hung up."""
    hang_up_at = chance.randrange(len(data)) if chance.random() < 0.2 else len(data)
    results, sent = [await sequence.exchange(**options)], 0
    while sent < len(data):
        packet = data[sent : sent + chance.randrange(CHUNK_BYTES)]
        sent += len(packet)
        counts["requests"] += 1
        if chance.random() < 0.03:
            bad = {"audio": bytes(970_000)} if chance.random() < oversized else {"audio": packet, "finalize": "perhaps"}
            with pytest.raises(InvalidArgumentError):
                await sequence.exchange(**bad)
            counts["bad chunks"] += 1
        request = asyncio.ensure_future(sequence.exchange(packet, end=sent == len(data)))
        if sent > hang_up_at:
            await asyncio.wait([request], timeout=chance.choice([0, 0.01, 60]))  # with or without a request in flight
            request.cancel()
            return None
        asked = time.monotonic()
        results.append(await request)
        counts["longest wait, s"] = max(counts["longest wait, s"], round(time.monotonic() - asked))
    return text(results)


async def backlog(sequence, data, options):
    """Sends all of a stream without waiting for an answer."""
    place, offsets = {"sequence_id": new_id()}, range(0, len(data), CHUNK_BYTES)
    for at in offsets:
        ends = {"sequence_start": at == 0, "sequence_end": at == offsets[-1]}
        sequence.send(data[at : at + CHUNK_BYTES], options | place | ends)
    return text([await sequence.receive(None) for _ in offsets])


async def time_out(url, samples, solo, chance, counts):
    """The SDK's timeout leaves a call to run out, or cancels an upload. A stock client's cancels the call."""
    seconds = 10 ** chance.uniform(-3, -1)
    async with AsyncClient(url, timeout=seconds) as client:
        try:
            assert (await client.transcribe(samples)).text == solo
        except DeadlineError:
            counts["timeouts"] += 1
    not_audio = triton.InferInput("AUDIO", [1, 100_000], "UINT8").set_data_from_numpy(np.ones((1, 100_000), np.uint8))
    async with triton.InferenceServerClient(url) as stock:
        # The models refuse both. A timeout on a refusal by Triton itself crashes 2.51: see test_careless_callers.py.
        whole = {"sequence_id": new_id(), "sequence_start": True, "sequence_end": True}
        for model, request in {"asr_offline": {}, "asr_streaming": whole | {"parameters": {"language": "?"}}}.items():
            with pytest.raises(InferenceServerException) as raised:
                await stock.infer(model, [not_audio], client_timeout=seconds, **request)
            counts["timeouts"] += "DEADLINE" in raised.value.status()


async def soak(server, calls, recordings):
    counts, memory, deadline = Counter(), [], time.monotonic() + SECONDS
    connection = Connection(server.grpc_url, timeout=120)

    async def caller(seed):
        """It keeps to one kind of call. Otherwise callers gather on the slowest, and memory rises with that load."""
        chance, (prefix, data, options, solo) = random.Random(seed), calls[seed % len(calls)]
        while time.monotonic() < deadline:
            sequence = Sequence(connection, f"{prefix}asr_streaming")
            # Each of Triton's pooled gRPC buffers keeps the size of its largest request. That growth has a bound, but
            # would hide a leak, so only the calls of the first eighth send megabyte chunks.
            oversized = 0.2 * (deadline - time.monotonic() > SECONDS * 7 / 8)
            if chance.random() < 0.1:
                heard = await backlog(sequence, data, options)
                counts["backlogs"] += 1
            else:
                heard = await call(sequence, data, options, chance, counts, oversized)
            sequence.hang_up()
            assert heard in (None, solo)
            counts["hung up" if heard is None else "finished"] += 1

    async def offline_caller(seed):
        chance = random.Random(seed)
        async with AsyncClient(server.grpc_url) as client:
            for samples, solo in islice(cycle(recordings), seed, None):
                if time.monotonic() > deadline:
                    break
                await time_out(server.grpc_url, samples, solo, chance, counts)
                assert (await client.transcribe(samples)).text == solo
                counts["uploads" if samples.nbytes > BLOCK_BYTES else "recordings"] += 1

    async def watch_memory():
        processes = [root := psutil.Process(server.pid), *root.children()]
        while time.monotonic() < deadline:
            memory.append([process.memory_info().rss / 1e6 for process in processes])
            await asyncio.sleep(SECONDS / 40)

    try:
        await asyncio.gather(watch_memory(), *map(caller, range(STREAMS)), *map(offline_caller, range(OFFLINE_CALLERS)))
    finally:
        await connection.close()
    return counts, memory


def test_soak(server):
    calls = []
    for prefix, name in MODELS.items():
        for case in cases(name, "streaming"):
            data, options = pcm(audio(case)), {"language": case["language"], **window_option(case)}
            client = StockClient(server, prefix=prefix)
            assert text(client.stream(data, len(data), recover=False, **options)) == spaced(case["text"])
            calls.append((prefix, data, options, text(client.stream(data, len(data), **options))))

    clip = samples_of("en-young-man")
    long = np.resize(clip, 45 * 16_000)  # an upload, of two pieces
    with Client(server.grpc_url) as client:
        recordings = [(clip, offline_text("en-young-man")), (long, client.transcribe(long).text)]

    counts, memory = asyncio.run(soak(server, calls, recordings))
    by_process = np.array([part.max(axis=0) for part in np.array_split(np.array(memory), 4)]).round()
    quarters = by_process.sum(axis=1)
    print(f"{STREAMS} streams for {SECONDS} s: {dict(counts)}; peak MB by quarter: {quarters}, of\n{by_process}")
    kinds = ("finished", "hung up", "bad chunks", "backlogs", "recordings", "uploads", "timeouts")
    assert min(counts[kind] for kind in kinds) > 0
    if SECONDS >= 300:  # allocators need the first minutes to reach their size
        assert quarters[3] < 1.03 * quarters[1]

    # No slot has leaked: once the abandoned streams have expired, exactly max_streams can be opened.
    client, late = StockClient(server), new_id()
    client.send(late, start=True)
    time.sleep(IDLE_SECONDS + 1)
    with pytest.raises(InferenceServerException, match=f"the stream expired after {IDLE_SECONDS} s without a chunk"):
        client.send(late, b"\0\0")
    for prefix in MODELS:
        client = StockClient(server, prefix=prefix)
        for _ in range(MAX_STREAMS):
            client.send(new_id(), start=True)
        with pytest.raises(InferenceServerException, match=f"UNAVAILABLE: all {MAX_STREAMS} streams"):
            client.send(new_id(), start=True)
