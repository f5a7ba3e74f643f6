"""Who may call the gateway, how much, and what happens when a client, the server or the gateway goes away."""

import base64
import json
import socket
import time
import urllib.error
import urllib.request
from contextlib import ExitStack, contextmanager
from threading import Event
from urllib.parse import quote

import grpc
import openai
import pytest
import websockets
from riva.client import AudioEncoding, RecognitionConfig, StreamingRecognitionConfig
from websockets.sync.client import connect

from nemotron_client import Client, Reason, UnavailableError
from nemotron_client.cli import main
from nemotron_client.gateway.access import Access
from nemotron_client.gateway.errors import ForbiddenError
from nemotron_perf.bench.gateway import running_gateway
from support.client_cases import offline_text
from support.gateway_cases import CLIP, FIRST, append, configure, openai_client, riva_client, streamed_text, wav
from support.gateway_fixtures import KEY, SITE


def open_socket(gateway, path="/v1/realtime", **options):
    return connect(gateway.http_url.replace("http", "ws") + path, **options)


def soon(attempt, *errors, seconds=10):
    """Well within the 60 s after which the server would free a stream by itself."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return attempt()
        except errors:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def transcribe(gateway, key=KEY, file=CLIP, **fields):
    with openai_client(gateway, key) as client:
        return client.audio.transcriptions.create(model="any", file=file, **fields).text


def recognize(gateway, key=KEY, audio=None):
    response = riva_client(gateway, key).offline_recognize(audio or CLIP.read_bytes(), RecognitionConfig())
    return response.results[0].alternatives[0].transcript


def test_every_api_needs_the_key(strict_gateway):
    assert transcribe(strict_gateway) == recognize(strict_gateway) == offline_text(CLIP.stem)
    with pytest.raises(openai.AuthenticationError) as caught:
        transcribe(strict_gateway, "wrong")
    assert caught.value.code == "invalid_api_key"
    with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
        recognize(strict_gateway, None)
    for path in ("/v1/realtime", "/captions"):
        with pytest.raises(websockets.InvalidStatus, match="401"):
            open_socket(strict_gateway, path)
    for path, body in (("/v1/models", None), ("/captions/choices", b"")):
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(strict_gateway.http_url + path, body)
    assert urllib.request.urlopen(f"{strict_gateway.http_url}/health").status == 200


def test_only_a_listed_site_may_call_from_a_browser(gateway, strict_gateway):
    protocols = ["realtime", f"openai-insecure-api-key.{quote(KEY, safe='')}"]
    with open_socket(strict_gateway, origin=SITE, subprotocols=protocols) as allowed:
        assert json.loads(allowed.recv())["type"] == "session.created"
    for path in ("/v1/models", "/v1/audio/transcriptions", "/v1/realtime/transcription_sessions"):
        preflight = urllib.request.Request(strict_gateway.http_url + path, headers={"Origin": SITE}, method="OPTIONS")
        headers = urllib.request.urlopen(preflight).headers
        assert headers["Access-Control-Allow-Origin"] == SITE
        assert headers["Access-Control-Expose-Headers"] == "x-request-id, x-boost-left-out"

    for path in ("/v1/realtime", "/captions"):
        with pytest.raises(websockets.InvalidStatus, match="403"):
            open_socket(gateway, path, origin=SITE)
    with pytest.raises(openai.PermissionDeniedError):
        transcribe(gateway, extra_headers={"Origin": "null"})


def test_without_a_key_a_page_must_have_loaded_from_loopback():
    for host in ("localhost:8080", "127.0.0.1:8080", "[::1]:8080"):
        Access(None, (), loopback=True).check_origin(f"http://{host}", host)
    for origin, host in (("http://localhost:3000", "localhost:8080"), (SITE, "app.example.com")):
        with pytest.raises(ForbiddenError):
            Access(None, (), loopback=True).check_origin(origin, host)
    Access(KEY, (), loopback=True).check_origin(SITE, "app.example.com")  # behind a proxy


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["--host=0.0.0.0"], "--allow-unauthenticated"), (["--api-key= "], "not empty")]
)
def test_an_unsafe_start_is_refused(arguments, cause, capsys):
    assert main(["gateway", "--port=0", "--riva-port=0", *arguments]) == 1
    assert cause in capsys.readouterr().err


def test_uploads_are_limited_singly_and_together(strict_gateway):
    with pytest.raises(openai.APIStatusError, match="over 1 MB") as caught:
        transcribe(strict_gateway, file=bytes(1_100_000))
    assert caught.value.status_code == 413
    with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
        recognize(strict_gateway, audio=bytes(1_100_000))

    with open_socket(strict_gateway, "/captions", additional_headers={"Authorization": f"Bearer {KEY}"}) as page:
        page.send("{}")
        assert json.loads(page.recv()) == {"type": "ready"}
        page.send(bytes(990_000))
        assert page.ping().wait(60)  # so the piece has been read
        with pytest.raises(openai.InternalServerError, match="too many uploads"):
            transcribe(strict_gateway)
        page.send(bytes(20_000))
        assert "over 1 MB" in json.loads(page.recv())["error"]["message"]
    assert transcribe(strict_gateway) == offline_text(CLIP.stem)


def test_connections_are_limited_over_all_protocols(strict_gateway):
    def session():
        return open_socket(strict_gateway, additional_headers={"Authorization": f"Bearer {KEY}"})

    with soon(session, websockets.InvalidStatus), soon(session, websockets.InvalidStatus):
        with pytest.raises(openai.InternalServerError, match="all 2 connections"):
            transcribe(strict_gateway)
        with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
            recognize(strict_gateway)
    assert soon(lambda: transcribe(strict_gateway), openai.InternalServerError) == offline_text(CLIP.stem)


def test_pings_are_answered_while_the_server_works_off_a_backlog(gateway):
    minutes = base64.b64encode(100 * FIRST).decode()
    with open_socket(gateway, "/v1/realtime?latency_ms=160") as connection:
        connection.send(json.dumps({"type": "input_audio_buffer.append", "audio": minutes}))
        connection.send("an error, once its turn has come")
        assert connection.ping().wait(60)
        with pytest.raises(TimeoutError):
            while True:
                assert json.loads(connection.recv(timeout=0))["type"] != "error"


@contextmanager
def socket_that_vanishes(gateway, path, *messages, answer):
    with open_socket(gateway, path) as connection:
        for message in messages:
            connection.send(message)
        assert any(answer in message for message in connection)
        yield
        connection.socket.shutdown(socket.SHUT_RDWR)  # with no closing handshake


@contextmanager
def riva_client_that_vanishes(gateway, audio):
    client, finished = riva_client(gateway), Event()

    def chunks():
        yield audio
        finished.wait()

    config = StreamingRecognitionConfig(config={"encoding": AudioEncoding.LINEAR_PCM}, interim_results=True)
    responses = client.streaming_response_generator(chunks(), config)
    try:
        next(responses)
        yield
    finally:
        client.auth.channel.close()
        finished.set()


def test_a_client_that_vanishes_frees_its_stream(gateway, server):
    update = json.dumps({"type": "session.update", "session": {}})
    speech = json.dumps({"type": "input_audio_buffer.append", "audio": base64.b64encode(FIRST).decode()})
    vanishing = [
        socket_that_vanishes(gateway, "/v1/realtime", speech, answer="transcription.delta"),
        socket_that_vanishes(gateway, "/captions", '{"sample_rate": 16000}', FIRST, answer="speech"),
        riva_client_that_vanishes(gateway, FIRST),
        riva_client_that_vanishes(gateway, wav(12 * FIRST)[:-1000]),
    ]
    with Client(server("unified").grpc_url, retries=0) as client, ExitStack() as held:
        with pytest.raises(UnavailableError, match="streams are in use") as full:
            while True:
                last = held.enter_context(client.stream())
        assert full.value.reason is Reason.STREAMS_FULL
        assert urllib.request.urlopen(f"{gateway.http_url}/v1/health/ready").status == 200  # full, and still ready
        with open_socket(gateway) as refused:
            refused.send(update)
            with pytest.raises(websockets.ConnectionClosedError, match="1013"):
                assert "streams are in use" in [refused.recv(), refused.recv()][1] and refused.recv()
        for caller in vanishing:
            last.close()
            with caller, pytest.raises(UnavailableError):
                held.enter_context(client.stream())
            last = soon(lambda: held.enter_context(client.stream()), UnavailableError)


def test_a_server_out_of_reach_is_unavailable():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with running_gateway(f"--url=127.0.0.1:{closed.getsockname()[1]}", "--retries=0") as gateway:
            with pytest.raises(openai.InternalServerError, match="no answer") as caught:
                transcribe(gateway)
            assert (caught.value.status_code, caught.value.type) == (503, "server_error")
            with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
                recognize(gateway)


def test_a_stopping_gateway_refuses_new_calls_and_lets_a_stream_finish(server, sdk):
    with running_gateway(f"--url={server('unified').grpc_url}") as gateway:
        with openai_client(gateway) as client, client.realtime.connect() as connection:
            configure(connection, format={"type": "audio/pcm", "rate": 16_000}, turn_detection=None)
            append(connection, FIRST[:40_000])
            gateway.process.terminate()

            def refused():
                with pytest.raises(grpc.RpcError, match="stopping"):
                    recognize(gateway)

            soon(refused, pytest.fail.Exception)
            append(connection, FIRST[40_000:])
            connection.input_audio_buffer.commit()
            completed = next(event for event in connection if event.type.endswith("completed"))
        assert completed.transcript == streamed_text(sdk, FIRST)
        assert (gateway.process.communicate(timeout=20)[1], gateway.process.returncode) == ("", 0)
