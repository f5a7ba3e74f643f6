"""Recordings past one pass, and separate channels, on the real server."""

import asyncio
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from nemotron_client import AsyncClient, UnavailableError
from nemotron_client.protocol.results import Transcript
from nemotron_export.speech import read_clip
from nemotron_server.launcher import Server
from nemotron_server.offline.cutting import cut
from support.long_recordings import pieces_heard, speech, wait_for_pieces, wav
from support.nemo_cases import pcm
from support.stock_client import StockClient, at_once, edit_config, offline_copy, timed_words, words

RAW = {"encoding": "pcm_s16le"}
SHORT = pcm(read_clip("en-young-man"))


@pytest.mark.parametrize(("name", "pass_seconds"), [("unified", 40), ("cached", 15)])
def test_a_long_recording_is_its_pieces_with_absolute_times(server, name, pass_seconds):
    client = StockClient(server(name))
    samples = np.tile(np.concatenate([read_clip("en-young-man"), np.zeros(8000, np.float32)]), 30)
    pieces = list(cut([samples], pass_seconds * 16_000))
    expected = [
        (word["word"], round(word["start"] + piece.start / 16_000, 3))
        for piece in pieces
        for word in words([client.transcribe(pcm(piece.samples), **RAW)])
    ]
    whole = client.transcribe(wav(samples))
    assert len(pieces) > 3
    assert whole["duration"] == len(samples) / 16_000
    assert "".join(word for word, _ in expected) == whole["text"].replace(" ", "")
    starts = [word["start"] for word in words([whole])]
    assert set(starts) <= {start for _, start in expected}
    assert len(starts) > len(expected) - len(pieces)  # punctuation that opens a piece joins the word before it
    assert StockClient(server(name), "http").transcribe(wav(samples)) == whole


@pytest.mark.parametrize("seconds", [9, 50])
def test_separate_channels_equal_each_channel_alone(server, seconds):
    client, left, right = StockClient(server("unified")), speech(seconds), speech(seconds + 7)[7 * 16_000 :]
    both = client.transcribe(wav(left, right), channels="separate")
    starts = [segment["start"] for segment in both["segments"]]
    assert starts == sorted(starts)
    assert both["text"] == " ".join(segment["text"] for segment in both["segments"])
    for channel, samples in enumerate([left, right]):
        own = [segment for segment in both["segments"] if segment["channel"] == channel]
        assert timed_words([{"segments": own}]) == timed_words([client.transcribe(wav(samples))]) != []


def test_short_requests_pass_a_long_one_which_stops_costing_when_cancelled(server):
    stock = StockClient(server("unified"))
    expected, before = stock.transcribe(SHORT, **RAW), pieces_heard(stock)

    async def cancel_midway():
        async with AsyncClient(server("unified").grpc_url) as client:
            hour = asyncio.create_task(client.transcribe(np.random.default_rng(0).bytes(3600 * 8000), encoding="mulaw"))
            await asyncio.to_thread(wait_for_pieces, stock, before + 2)
            for _ in range(4):  # some go to the instance that holds the long one
                assert await asyncio.to_thread(stock.transcribe, SHORT, **RAW) == expected
            assert hour.cancel()

    asyncio.run(cancel_midway())
    while (heard := pieces_heard(stock)) != (time.sleep(1) or pieces_heard(stock)):
        pass
    assert heard - before < 60, "the hour has at least 120 pieces"


def test_limits_are_named_and_harm_no_other_request(repository, tmp_path):
    copy = offline_copy(repository("unified", "torch"), tmp_path)
    edit_config(copy, "audio_frontend", '"86400"', '"400"')
    edit_config(copy, "audio_frontend", '"4096"', '"10"')
    edit_config(copy, "audio_frontend", "count: 2", "count: 1")
    edit_config(copy, "offline_recognizer", "max_queue_size: 4096", "max_queue_size: 1")
    with Server.on_free_ports(copy) as started, ThreadPoolExecutor() as pool:
        client = StockClient(started)
        for data, options in [(wav(speech(401)), {}), (pcm(speech(401)), RAW)]:
            with pytest.raises(InferenceServerException, match=r"INVALID_ARGUMENT: .*max_audio_seconds"):
                client.transcribe(data, **options)
        assert pieces_heard(client) == 0

        data = wav(speech(300))
        first = pool.submit(client.transcribe, data)
        wait_for_pieces(client, 1)
        with pytest.raises(InferenceServerException, match=r"UNAVAILABLE: .*max_waiting_megabytes"):
            client.transcribe(data)
        expected = first.result()

        async def crowd_a_long_one():
            async with AsyncClient(started.grpc_url, retries=0) as sdk:
                long, outcomes = asyncio.create_task(sdk.transcribe(data)), []
                for _ in range(5):
                    burst = (sdk.transcribe(SHORT, **RAW) for _ in range(40))
                    outcomes += await asyncio.gather(*burst, return_exceptions=True)
                return await long, outcomes

        long, outcomes = asyncio.run(crowd_a_long_one())
        assert long == Transcript.from_wire(expected)
        assert {type(outcome) for outcome in outcomes} == {Transcript, UnavailableError}
        assert all("queue size" in str(outcome) for outcome in outcomes if isinstance(outcome, Exception))

        spoilt = speech(100).copy()
        spoilt[-5] = np.nan
        with pytest.raises(InferenceServerException, match=r"INVALID_ARGUMENT: .*NaN"):
            client.transcribe(spoilt.tobytes(), encoding="pcm_f32le")


def test_no_finished_recording_is_lost_to_a_full_queue(repository, tmp_path):
    copy = offline_copy(repository("unified"), tmp_path)
    edit_config(copy, "offline_recognizer", "max_queue_size: 4096", "max_queue_size: 1")
    edit_config(copy, "audio_frontend", "count: 2", "count: 1")
    edit_config(copy, "offline_recognizer", "max_batch_size: 8", "max_batch_size: 1")
    edit_config(copy, "audio_frontend", 'flight" value { string_value: "1"', 'flight" value { string_value: "12"')
    with Server.on_free_ports(copy) as started, ThreadPoolExecutor() as pool:
        client, data = StockClient(started), wav(speech(50))
        long = pool.submit(at_once, client.transcribe, [data] * 15)
        with pytest.raises(InferenceServerException, match="queue_full"):  # a short one has nothing to lose
            while not long.done():
                client.transcribe(SHORT, **RAW)
        assert long.result() == [client.transcribe(data)] * 15


def test_a_client_cannot_have_the_recognizer_read_a_file(server, tmp_path):
    client = StockClient(server("unified"))
    with (tmp_path / "private").open("w+b") as private:
        private.write(speech(2).tobytes() + b"{}")
        private.flush()
        place = ["", 0, 32_000, 2]
        for piece in ([os.getpid(), private.fileno(), *place], [str(tmp_path), "private", *place], "no list"):
            named = client.api.InferInput("PIECE", [1, 1], "BYTES")
            named.set_data_from_numpy(np.array([[json.dumps(piece)]], object))
            with pytest.raises(InferenceServerException, match="INVALID_ARGUMENT: only audio_frontend"):
                client.triton.infer("offline_recognizer", [named])
