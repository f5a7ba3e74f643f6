"""Backlogs on the real server, through stock clients."""

import json
import queue
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
import torch
import tritonclient.grpc

from nemotron_export.speech import all_speech
from nemotron_server.engine.sharing import LiveSignals
from nemotron_server.launcher import Server
from support.deploy_tools import metrics, wait_for
from support.nemo_cases import pcm
from support.stock_client import StockClient, edit_config, new_id, text, timed_words

SPEECH = pcm(all_speech()[: 28 * 16_000])
IDLE_SECONDS = 2
COSTLY = "140,1,1"  # so that a backlog far outlasts the looks at it, which are 50 ms apart


@pytest.fixture(scope="module")
def impatient(repository, tmp_path_factory):
    folder = shutil.copytree(repository("unified"), tmp_path_factory.mktemp("backlogs") / "repository")
    edit_config(folder, "streaming_recognizer", "120000000", f"{IDLE_SECONDS}000000")
    with Server.on_free_ports(folder) as running:
        yield running
        running.kill()


def pile_up(server, chunks, **options):
    """Send every chunk without waiting for an answer. Returns the answers in the order in which they came."""
    answers, stream_id = queue.Queue(), new_id()
    with tritonclient.grpc.InferenceServerClient(server.grpc_url) as client:
        client.start_stream(lambda result, error: answers.put(error or json.loads(result.as_numpy("RESULT").item())))
        for index, chunk in enumerate(chunks):
            audio = tritonclient.grpc.InferInput("AUDIO", [1, len(chunk)], "UINT8")
            audio.set_data_from_numpy(np.frombuffer(chunk, np.uint8)[None])
            place = {"sequence_id": stream_id, "sequence_start": index == 0, "sequence_end": index == len(chunks) - 1}
            client.async_stream_infer("asr_streaming", [audio], parameters=options, **place)
        return [answers.get(timeout=120) for _ in chunks]


@pytest.fixture(scope="module")
def words_of_small_packets(server):
    return timed_words(StockClient(server("unified")).stream(SPEECH, 5120, context=COSTLY))


@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_live_chunks_pass_a_backlog_whose_text_is_that_of_small_packets(server, protocol, words_of_small_packets):
    running = server("unified")
    client, live = StockClient(running), new_id()
    client.send(live, start=True)
    with ThreadPoolExecutor(1) as threads:
        backlog = threads.submit(lambda: StockClient(running, protocol).stream(SPEECH, len(SPEECH), context=COSTLY))
        wait_for(lambda: metrics(running.metrics_url)["backlogged_streams"] or backlog.done())
        client.send(live, SPEECH[:17_920], end=True)
        assert metrics(running.metrics_url)["backlogged_streams"] == 1
    assert timed_words(backlog.result()) == words_of_small_packets != []


def test_chunks_sent_without_waiting_are_answered_in_order(server):
    ends = [0, 200_000, 200_100, 200_100, 203_000, 400_000, 402_000]
    answers = pile_up(server("unified"), [SPEECH[first:end] for first, end in pairwise(ends)], latency_ms=1120)
    assert [answer["audio_end"] for answer in answers] == [end / 32_000 for end in ends[1:]]
    assert text(answers) == text(StockClient(server("unified")).stream(SPEECH[: ends[-1]], 17_920))


def test_a_client_that_piles_up_too_much_is_refused_and_leaves_nothing_waiting(server):
    answers = pile_up(server("unified"), [SPEECH * 3] * 56, context="255,1,0", sample_rate=48_000)
    assert "[queue_full]" in str(answers[-1])
    wait_for(lambda: metrics(server("unified").metrics_url)["backlogged_streams"] == 0, seconds=5)


def test_a_server_signals_its_live_streams_to_offline_work_on_its_own_device(impatient):
    here, gpu = (LiveSignals(torch.device(name), impatient.pid) for name in ("cpu", "cuda:0"))
    client, stream_id = StockClient(impatient), new_id()
    client.send(stream_id, start=True)
    assert here.present.is_up_elsewhere() and not gpu.present.is_up_elsewhere()
    client.send(stream_id, end=True)
    assert not here.present.is_up_elsewhere()


def test_a_sequence_outlives_tritons_idle_limit_while_its_answer_is_pending(impatient):
    client, stream_id = StockClient(impatient), f"call-{new_id()}"
    client.send(stream_id, start=True, context="255,1,0")
    # Other backlogs take turns with this one, and there are as many as it takes on this machine.
    for others in (0, 1, 3, 7, 15):
        with ThreadPoolExecutor(16) as threads:
            for _ in range(others):
                threads.submit(pile_up, impatient, [SPEECH], context="255,1,0")
            started = time.monotonic()
            client.send(stream_id, SPEECH)
            waited = time.monotonic() - started
            assert client.send(stream_id, end=waited > 1.5 * IDLE_SECONDS)["audio_end"] >= 28
            if waited > 1.5 * IDLE_SECONDS:
                return
    pytest.fail("no answer was pending for longer than the limit")
