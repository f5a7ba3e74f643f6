"""Clients that stall, connect early or pause."""

import base64
import json
import select
import socket
import time
from contextlib import ExitStack, suppress
from threading import Event
from urllib.parse import urlsplit

import grpc
import pytest
from riva.client import AudioEncoding, RecognitionConfig, StreamingRecognitionConfig
from websockets.sync.client import connect

from nemotron_client import Client, UnavailableError
from nemotron_perf.bench.gateway import running_gateway
from support.gateway_cases import FIRST, SECOND, riva_client, streamed_segments, streamed_text

PATIENCE = 30  # the test's own
FORM = b"POST /v1/audio/transcriptions HTTP/1.1\r\nHost: x\r\nContent-Type: multipart/form-data; boundary=x\r\n"
LONG = b"Content-Length: 100000\r\n\r\n"
FILE = FORM + LONG + b'--x\r\nContent-Disposition: form-data; name="file"\r\n\r\n' + bytes(100)


@pytest.fixture(scope="module")
def hasty(server):
    with running_gateway(f"--url={server('unified').grpc_url}", "--idle-seconds=1") as gateway:
        yield gateway
        gateway.process.terminate()
        assert gateway.process.communicate(timeout=60)[1] == ""


@pytest.fixture
def last_stream(server):
    """Takes all of the server's streams but one. Returns a function that waits until that one is free."""
    with Client(server("unified").grpc_url, retries=0) as client, ExitStack() as held:
        with suppress(UnavailableError):
            while True:
                last = held.enter_context(client.stream())
        last.close()

        def wait_until_free(seconds=PATIENCE):
            deadline = time.monotonic() + seconds
            while True:
                with suppress(UnavailableError), client.stream():
                    return
                assert time.monotonic() < deadline, "the stream is still held"
                time.sleep(0.1)

        yield wait_until_free


def open_socket(gateway, path):
    return connect(gateway.http_url.replace("http", "ws") + path, max_queue=None)


def until(connection, kind):
    events = []
    while not events or not events[-1]["type"].endswith(kind):
        events.append(json.loads(connection.recv(PATIENCE)))
        assert kind == "error" or events[-1]["type"] != "error", events[-1]
    return events


def test_half_sent_requests_are_dropped(hasty):
    http, riva = urlsplit(hasty.http_url), urlsplit(f"//{hasty.riva_url}")
    cases = [(http, b""), (http, FORM), (http, FORM + LONG), (http, FILE), (riva, b"PRI * HTTP/2.0")]
    with ExitStack() as held:
        calls = [held.enter_context(socket.create_connection((url.hostname, url.port), PATIENCE)) for url, _ in cases]
        for call, (_, sent) in zip(calls, cases, strict=True):
            call.sendall(sent)
        for call, (_, sent) in zip(calls, cases, strict=True):
            if LONG in sent:
                assert call.recv(12) == b"HTTP/1.1 400"
            else:
                while call.recv(1000):
                    pass


def test_a_trickle_is_a_stall(hasty):
    url = urlsplit(hasty.http_url)
    with socket.create_connection((url.hostname, url.port), PATIENCE) as call:
        call.sendall(FILE)
        for _ in range(5 * PATIENCE):
            if select.select([call], [], [], 0.2)[0]:
                break
            call.sendall(bytes(10))
        else:
            pytest.fail("the upload is still open")
        assert call.recv(12) == b"HTTP/1.1 400"


def test_a_call_without_its_request_or_the_rest_of_its_file_ends(hasty):
    with open_socket(hasty, "/captions") as silent, open_socket(hasty, "/captions") as unfinished:
        unfinished.send("{}")
        unfinished.send(b"RIFF")
        nothing = Event()
        with pytest.raises(grpc.RpcError, match="stalled"):
            next(riva_client(hasty).stub.StreamingRecognize(iter(nothing.wait, True), timeout=PATIENCE))
        nothing.set()
        assert all("stalled" in until(page, "error")[-1]["error"]["message"] for page in (silent, unfinished))


def test_a_sessions_settings_are_bounded(hasty):
    with open_socket(hasty, "/v1/realtime") as connection:
        settings = {"audio": {"input": {"transcription": {"model": "x" * 2**18}}}}
        connection.send(json.dumps({"type": "session.update", "session": settings}))
        assert "at most" in until(connection, "error")[-1]["error"]["message"]


def test_callers_that_connect_early_or_pause_hold_no_stream_and_lose_no_word(hasty, sdk, request):
    expected = [streamed_segments(sdk, audio) for audio in (FIRST, SECOND)]
    whole = " ".join(streamed_text(sdk, audio) for audio in (FIRST, SECOND))
    starts = [segment.start + len(FIRST) / 32_000 * index for index, part in enumerate(expected) for segment in part]
    before, after = FIRST + SECOND[:1], SECOND[1:]  # the pause falls inside a sample
    wait_until_free = request.getfixturevalue("last_stream")

    def pause(connection, sign_of_life):
        events = until(connection, sign_of_life)
        wait_until_free()
        return events

    with open_socket(hasty, "/v1/realtime") as realtime, open_socket(hasty, "/captions") as page:
        page.send('{"sample_rate": 16000}')
        wait_until_free()
        time.sleep(1.5)  # longer than the gateway's patience
        settings = {"format": {"type": "audio/pcm", "rate": 16_000}, "turn_detection": None}
        realtime.send(json.dumps({"type": "session.update", "session": {"audio": {"input": settings}}}))
        until(realtime, "session.updated")
        wait_until_free(seconds=0)

        for audio in (before, after):
            realtime.send(json.dumps({"type": "input_audio_buffer.append", "audio": base64.b64encode(audio).decode()}))
            realtime.send("an error, once the audio has been taken")
            pause(realtime, "error")
        realtime.send('{"type": "input_audio_buffer.commit"}')
        completed = until(realtime, "completed")[-1]
        assert completed["transcript"] == whole
        assert completed["usage"]["seconds"] == pytest.approx(len(FIRST + SECOND) / 32_000, abs=0.001)

        page.send(before)
        events = pause(page, "speech")
        page.send(after)
        page.send(b"")
        segments = [segment for event in events + until(page, "done") for segment in event.get("segments", ())]
        assert " ".join(segment["text"] for segment in segments) == whole
        assert [segment["start"] for segment in segments] == pytest.approx(starts)

    resumed = Event()

    def chunks():
        yield before
        resumed.wait(PATIENCE)
        yield after

    wait_until_free()
    config = StreamingRecognitionConfig(config=RecognitionConfig(encoding=AudioEncoding.LINEAR_PCM))
    heard = ""
    for response in riva_client(hasty).streaming_response_generator(chunks(), config):
        if not heard:
            wait_until_free()
            resumed.set()
        heard += response.results[0].alternatives[0].transcript
    assert heard == whole + " "
