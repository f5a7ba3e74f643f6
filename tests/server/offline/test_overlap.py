"""Two batches at once, as on a GPU, give what one at a time does."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from nemotron_client.protocol.options import Options
from nemotron_server.launcher import Server
from nemotron_server.offline.one_pass import OnePass
from nemotron_server.offline.overlap import Overlap
from nemotron_server.units import HISTORY_SAMPLES
from support.long_recordings import pieces_heard, speech, wait_for_pieces, wav
from support.nemo_cases import source
from support.stock_client import StockClient, at_once, offline_copy

AS_ON_A_GPU = """
from nemotron_server.models.loading import Loaded

Loaded.asynchronous = property(lambda _: True, lambda *_: None)
"""


def test_the_next_batch_is_asked_for_only_when_a_thread_is_free():
    gates = [threading.Event() for _ in range(2)]
    with closing(Overlap()) as overlap, ThreadPoolExecutor(1) as triton:
        first = overlap.start(lambda: gates[0].wait(30))
        second = triton.submit(overlap.start, lambda: gates[1].wait(30))
        assert not wait([second], 0.1).done
        gates[1].set()
        assert second.result().result()
        assert not first.done()
        with pytest.raises(ZeroDivisionError):
            overlap.start(lambda: 1 / 0).result()
        assert overlap.start(lambda: "goes on").result() == "goes on"
        gates[0].set()


@pytest.mark.parametrize("name", ["tdt", "cached"])
def test_padded_pieces_on_two_threads_give_their_own_tokens(name):
    recognizer = source(name).plain_recognizer()
    batches = [[speech(9)[start * 8000 :][: seconds * 16_000] for seconds in (1, 3)] for start in range(4)]
    expected = [OnePass(recognizer).recognize([(clip, Options()) for clip in batch]) for batch in batches]
    assert len({tuple(tokens.ids) for batch in expected for tokens in batch}) > 4
    padded = [[(np.pad(clip, (HISTORY_SAMPLES, 0)), Options()) for clip in batch] for batch in batches]
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(OnePass(recognizer, padded=True).recognize, padded)) == expected


def test_answers_sent_after_execute_reach_their_own_callers_through_a_drain(repository, tmp_path):
    copy = offline_copy(repository("unified"), tmp_path)
    with (copy / "offline_recognizer/1/model.py").open("a") as model:
        model.write(AS_ON_A_GPU)
    files, log = [wav(speech(9)[start * 4000 :][:40_000]) for start in range(12)], io.StringIO()
    with ThreadPoolExecutor() as pool, Server.on_free_ports(copy, log=log) as server:
        client = StockClient(server)
        alone = [client.transcribe(file)["text"] for file in files]
        assert len(set(alone)) > 6
        piece = client.api.InferInput("PIECE", [1, 1], "BYTES").set_data_from_numpy(np.array([[b"none"]], object))
        refused = pool.submit(client.triton.infer, "offline_recognizer", [piece])
        assert [result["text"] for result in at_once(client.transcribe, files * 3)] == alone * 3
        with pytest.raises(InferenceServerException, match="only audio_frontend"):
            refused.result()

        heard, long = pieces_heard(client), pool.submit(client.transcribe, wav(speech(200)))
        wait_for_pieces(client, heard + 1)
    assert long.result()["duration"] == 200
    assert "time is up" not in log.getvalue()
