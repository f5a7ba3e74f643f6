"""Files of any size reach the one offline service, in small requests, and give the text that a stock client gets."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from nemotron_client import AsyncClient, Client, DeadlineError, InvalidArgumentError, UnavailableError
from nemotron_client.protocol.results import Transcript, segment_of
from nemotron_client.protocol.uploads import BLOCK_BYTES
from nemotron_server.launcher import Server
from nemotron_server.offline.switchboard import Switchboard
from nemotron_server.offline.upload import Upload
from support.audio_files import Format, encoded
from support.client_cases import request_counts
from support.long_recordings import pieces_heard, speech, wav
from support.stock_client import StockClient, at_once, edit_config, offline_copy


@pytest.fixture(scope="module")
def offline_repository(repository, tmp_path_factory):
    copy = offline_copy(repository("tdt"), tmp_path_factory.mktemp("uploads"))
    defaults = {"endpoint_ms": 240, "max_segment_ms": 3000, "channels": "separate", "collapse_repeats": "true"}
    lines = "".join(f'parameters {{ key: "{k}" value {{ string_value: "{v}" }} }}\n' for k, v in defaults.items())
    edit_config(copy, "audio_frontend", "# Defaults for", f"{lines}# Defaults for")
    return copy


def test_a_wav_of_over_32_mb_and_its_flac_give_the_same_segments_under_the_servers_defaults(
    offline_repository, tmp_path
):
    left = np.repeat(speech(180), 3)
    channels = np.stack([left, np.roll(left, 7 * 48_000)], axis=1)
    large, small = tmp_path / "talk.wav", tmp_path / "talk.flac"
    large.write_bytes(wav(*channels.T, rate=48_000))
    small.write_bytes(encoded(channels, Format("flac", "flac", 48_000), rate=48_000))
    assert small.stat().st_size < 2**25 < large.stat().st_size

    with Server.on_free_ports(offline_repository) as server, Client(server.grpc_url) as client:
        expected, told = Transcript.from_wire(StockClient(server).transcribe(small.read_bytes())), []
        assert client.transcribe(large, progress=lambda *seconds: told.append(seconds)) == expected
        before = request_counts(server, "asr_offline")[0]
        assert client.transcribe(small.read_bytes()) == expected
        assert request_counts(server, "asr_offline")[0] - before > small.stat().st_size / BLOCK_BYTES
        with pytest.raises(InvalidArgumentError, match="language"):
            client.transcribe(large, language="Klingonese")
    assert expected.duration == 180 and expected.segments[-1].end > 170
    assert {segment.channel for segment in expected.segments} == {0, 1}
    assert max(segment.end - segment.start for segment in expected.segments if len(segment.words) > 1) <= 3.001
    assert len(told) > 3 and told[-1] == (180, 180)
    assert all(total == pytest.approx(180, abs=0.1) for _, total in told)
    assert [heard for heard, _ in told] == sorted(heard for heard, _ in told)


@contextmanager
def with_dockers_shm(repository):
    script = "mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "
    namespace = ["unshare", "--mount", *["--map-root-user"] * bool(os.geteuid()), "sh", "-c"]
    if subprocess.run([*namespace, script + "true"], check=False).returncode:
        pytest.skip("this machine allows no mount namespace")
    command = [sys.executable, "-c", SERVE, repository]
    with subprocess.Popen(
        [*namespace, script + '"$@"', "sh", *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        yield SimpleNamespace(grpc_url=process.stdout.readline().strip())


SERVE = """
import sys
from nemotron_server.launcher import Server
with Server.on_free_ports(sys.argv[1]) as server:
    print(server.grpc_url, flush=True)
    sys.stdin.read()
"""


def test_the_sdk_works_with_64_mb_of_shared_memory_even_once_stock_clients_have_filled_it(offline_repository):
    large, clip = wav(np.repeat(speech(80), 12), rate=192_000), wav(speech(30))
    with with_dockers_shm(offline_repository) as server, Client(server.grpc_url, retries=0) as client:
        stock = StockClient(server)
        assert len(large) > 30e6
        assert len(set(at_once(client.transcribe, [large] * 3))) == 1

        with pytest.raises(InferenceServerException, match="--shm-size"):
            stock.transcribe(bytes(70 * 2**20))
        for megabytes in range(28, 0, -1):  # no audio, but Triton grows its regions for them, and never shrinks one
            with pytest.raises(InferenceServerException):
                stock.transcribe(bytes(megabytes * 2**20))
        assert len(set(at_once(client.transcribe, [clip] * 24))) == 1
        assert client.transcribe(large).duration == 80


def test_a_burst_that_fills_tritons_queue_does_not_undo_an_upload(offline_repository, tmp_path):
    copy = shutil.copytree(offline_repository, tmp_path / "repository")
    edit_config(copy, "audio_frontend", "max_queue_size: 4096", "max_queue_size: 2")
    edit_config(copy, "audio_frontend", "max_queue_size: 8192", "max_queue_size: 2")

    async def crowd(url):
        async with AsyncClient(url, retries=0) as client:
            begun, refusals = asyncio.Event(), set()
            upload = asyncio.create_task(client.transcribe(wav(speech(200)), progress=lambda *_: begun.set()))
            await asyncio.wait([upload, asyncio.create_task(begun.wait())], return_when=asyncio.FIRST_COMPLETED)
            for _ in range(5):
                burst = (client.transcribe(b"no audio") for _ in range(100))
                refusals |= set(map(str, await asyncio.gather(*burst, return_exceptions=True)))
            return await upload, refusals

    with Server.on_free_ports(copy) as server:
        transcript, refusals = asyncio.run(crowd(server.grpc_url))
    assert transcript.duration == 200
    assert any("Exceeds maximum queue size" in refusal for refusal in refusals)


def test_progress_never_goes_back():
    upload = Upload(10)
    upload.report(29, 100)
    upload.report(16, 100)  # another channel's piece
    assert upload.exchange(b"", cancel=False) == ({"heard": 29, "duration": 100}, True)


def test_a_timeout_and_a_failing_callback_stop_the_work(server):
    stock, hour = StockClient(server("unified")), np.random.default_rng(0).bytes(3600 * 8000)
    before = pieces_heard(stock)

    def give_up(heard, _):
        if heard:
            raise KeyError

    with Client(server("unified").grpc_url, timeout=0.5) as client, pytest.raises(DeadlineError):
        client.transcribe(hour, encoding="mulaw")
    with Client(server("unified").grpc_url) as client, pytest.raises(KeyError):
        client.transcribe(hour, encoding="mulaw", progress=give_up)
    assert pieces_heard(stock) - before < 100, "each hour has at least 120 pieces"


@pytest.mark.parametrize(
    ("data", "parameters", "error"),
    [
        (b"", {"upload_size": -1}, "INVALID_ARGUMENT: .*upload_size"),
        (b"", {"upload_size": "many"}, "INVALID_ARGUMENT: .*upload_size"),
        (b"RIFF", {"upload_size": 10}, "INVALID_ARGUMENT: .*empty AUDIO"),
        (b"", {"upload_size": 0}, "INVALID_ARGUMENT: .*empty"),
        (b"", {"upload": "mine", "upload_block": "A"}, "INVALID_ARGUMENT: .*base64"),
        (b"", {"upload": "mine", "upload_block": 5}, "INVALID_ARGUMENT: .*base64"),
        (b"", {"upload": "mine"}, "INVALID_ARGUMENT: .*last answer"),
        (b"", {"upload": f"{'0' * 16}.{'0' * 32}"}, "UNAVAILABLE: the upload is gone"),
    ],
)
def test_a_wrong_step_names_its_cause(server, data, parameters, error):
    with pytest.raises(InferenceServerException, match=error):
        StockClient(server("unified")).infer("asr_offline", data, parameters)


def test_a_stock_client_can_upload_as_the_protocol_says(server):
    client, data = StockClient(server("unified"), "http"), wav(speech(70))

    def ask(block, **parameters):
        return json.loads(client.infer("asr_offline", block, parameters).as_numpy("RESULT").item())

    answer = ask(b"", upload_size=len(data))
    with pytest.raises(InferenceServerException, match=f"asked for {answer['send'][1]} bytes, and got 5"):
        ask(data[:5], upload=answer["upload"])

    answer, sent = ask(b"", upload_size=len(data), language="de"), 0
    while "upload" in answer:
        offset, count = answer.get("send", (0, 0))
        answer, sent = ask(data[offset : offset + count], upload=answer["upload"]), sent + count
    assert answer["segments"] == client.transcribe(data, language="de")["segments"] != []
    assert sent == len(data)


def test_any_instance_reaches_an_upload_and_a_long_result_comes_in_pages():
    word = {"word": "a", "start": 0.0, "end": 1.0, "confidence": 1.0}
    segments = [segment_of([word] * 1000) | {"start": float(index)} for index in range(12)]
    held, owner, other = Upload(3), Switchboard(), Switchboard()

    def transcribe():
        held.deliver({"text": "", "language": held.file().read().decode(), "duration": 1.0, "segments": segments})

    with owner.listing(held) as token:
        (worker := threading.Thread(target=transcribe)).start()
        assert other.exchange(token) == {"send": [0, 3], "upload": token}
        pages = [other.exchange(token, b"deu")]
        while "upload" in pages[-1]:
            pages.append(other.exchange(token))
        worker.join()
    for switchboard in (owner, other):
        switchboard.close(UnavailableError("closed"))
    assert [len(page["segments"]) for page in pages] == [5, 5, 2]
    assert [segment for page in pages for segment in page["segments"]] == segments
    assert pages[-1]["language"] == "deu"


def test_an_upload_whose_client_has_gone_expires():
    abandoned = Upload(10, idle_seconds=0.05)
    with pytest.raises(UnavailableError, match="start it again") as failure:
        abandoned.file().read()
    abandoned.deliver(failure.value)
