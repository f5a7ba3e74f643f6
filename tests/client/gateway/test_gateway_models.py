"""One gateway before a server with two checkpoints, both from repositories that an earlier release exported."""

import base64
import hashlib
import json
import re
import shutil
import threading
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.request import urlopen

import grpc
import openai
import pytest
import requests
from riva.client import AudioEncoding, RecognitionConfig, StreamingRecognitionConfig
from riva.client.proto import riva_asr_pb2
from websockets.sync.client import connect

from nemotron_client import Checkpoint, Client
from nemotron_perf.bench.gateway import running_gateway
from nemotron_server.launcher import Server, drain
from support.deploy_tools import free_port, nginx_proxy, wait_for
from support.gateway_cases import (
    CLIP,
    FIRST,
    append,
    configure,
    openai_client,
    riva_client,
    streamed_text,
    two_checkpoint_repository,
)
from support.nemo_cases import FIXTURES


def checkpoint(name, backend):
    return Checkpoint(name, hashlib.sha256((FIXTURES / f"{name}.nemo").read_bytes()).hexdigest(), None, backend, "fp32")


CHECKPOINTS = {"": checkpoint("unified", "onnx"), "hr_": checkpoint("cached-prompt", "torch")}
NO_STATISTICS = """
server {
  listen 127.0.0.1:%d;
  http2 on;
  location ~ ModelStatistics { return 403; }
  location / { grpc_pass %s; }
}
"""


@pytest.fixture(scope="module")
def collector():
    """Keeps the OpenTelemetry traces that Triton exports."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.traces += self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response_only(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.traces = b""
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def both(tmp_path_factory, collector):
    repository = two_checkpoint_repository(tmp_path_factory.mktemp("both"))
    tracing = ["mode=opentelemetry", "level=TIMESTAMPS", "rate=0", "opentelemetry,bsp_schedule_delay=50"]
    tracing.append(f"opentelemetry,url=http://127.0.0.1:{collector.server_port}/v1/traces")
    flags = ["--model-control-mode=explicit", "--load-model=*", *(f"--trace-config={setting}" for setting in tracing)]
    server = Server(repository, http_port=0, grpc_port=0, metrics_port=0, flags=flags).__enter__()
    yield server
    server.kill()


@pytest.fixture(scope="module")
def front(both):
    with running_gateway(f"--url={both.grpc_url}") as gateway:
        yield gateway


@pytest.fixture(scope="module")
def texts(both):
    """What the SDK hears with each prefix: in the file, and in a stream of it."""
    heard = {}
    for prefix in CHECKPOINTS:
        with Client(both.grpc_url, prefix=prefix) as client:
            heard[prefix] = client.transcribe(CLIP).text, streamed_text(client, FIRST)
    assert all(one != other for one, other in zip(*heard.values(), strict=True))
    return heard


def commit(connection):
    append(connection, FIRST)
    connection.input_audio_buffer.commit()
    return next(event for event in connection if event.type.endswith(("completed", "error"))).transcript


@pytest.mark.parametrize(
    ("name", "prefix"), [("cached-prompt", "hr_"), ("HR_asr", "hr_"), ("unified", ""), ("whisper-1", "")]
)
def test_every_api_gives_the_text_of_the_checkpoint_that_it_names(front, texts, name, prefix):
    with openai_client(front) as client, client.realtime.connect(model=name) as connection:
        configure(connection, format={"type": "audio/pcm", "rate": 16_000}, turn_detection=None)
        assert (client.audio.transcriptions.create(model=name, file=CLIP).text, commit(connection)) == texts[prefix]
        assert client.models.retrieve(name).checkpoint == asdict(CHECKPOINTS[prefix])

    riva, config = riva_client(front), RecognitionConfig(model=name, encoding=AudioEncoding.LINEAR_PCM)
    whole = riva.offline_recognize(FIRST, config).results[0].alternatives[0].transcript
    responses = riva.streaming_response_generator([FIRST], StreamingRecognitionConfig(config=config))
    live = "".join(response.results[0].alternatives[0].transcript for response in responses).strip()
    assert (whole, live) == texts[prefix]


@pytest.mark.parametrize(
    "name",
    [
        *("nvidia/parakeet-tdt-0.6b-v3", "Parakeet-Unified-En-0.6b", "nemotron-3.5-asr-streaming-0.6b"),
        *("team/nemotron-speech-streaming-hr-0.6b", "tuned.nemo", "de_", "de_asr", "de_asr_streaming"),
    ],
)
def test_a_checkpoint_that_is_not_loaded_is_an_error_and_never_the_defaults_text(front, name):
    told = f"'{name}' is not loaded; the server has unified, cached-prompt"
    with openai_client(front) as client:
        for call in (
            lambda: client.audio.transcriptions.create(model=name, file=CLIP),
            lambda: client.models.retrieve(name),
        ):
            with pytest.raises(openai.NotFoundError, match=told) as refused:
                call()
            assert (refused.value.code, refused.value.param) == ("model_not_found", "model")
        with client.realtime.connect(model=name) as connection:
            append(connection, FIRST[:640])
            assert told in next(event for event in connection if event.type == "error").error.message

    riva, config = riva_client(front), RecognitionConfig(model=name, encoding=AudioEncoding.LINEAR_PCM)
    for call in (
        lambda: riva.offline_recognize(FIRST, config),
        lambda: list(riva.streaming_response_generator([FIRST], StreamingRecognitionConfig(config=config))),
    ):
        with pytest.raises(grpc.RpcError) as refused:
            call()
        assert refused.value.code() == grpc.StatusCode.NOT_FOUND and told in refused.value.details()


def test_other_services_names_mean_the_default_and_a_file_may_be_named_as_on_the_hub(front):
    foreign = ("nemotron-asr", "nemotron-asr-streaming", "nvidia/parakeet-ctc-1.1b-asr", "openai/whisper-large-v3")
    foreign += ("parakeet-1.1b-en-US-asr-streaming-silero-vad-sortformer",)  # LiveKit's default
    expected = dict.fromkeys(foreign, "") | dict.fromkeys(("cached-prompt.nemo", "team/cached-prompt"), "hr_")
    with openai_client(front) as client:
        assert {name: client.models.retrieve(name).prefix for name in expected} == expected


def test_a_realtime_session_changes_its_checkpoint(front, texts):
    with openai_client(front) as client, client.realtime.connect() as connection:
        configure(connection, format={"type": "audio/pcm", "rate": 16_000}, turn_detection=None)
        for name, prefix in (("cached-prompt", "hr_"), ("gpt-4o-transcribe", "")):
            configure(connection, transcription={"model": name})
            assert commit(connection) == texts[prefix][1]


@pytest.mark.parametrize(("in_session", "prefix"), [("", "hr_"), ("unified", "")])
def test_a_nim_session_that_names_no_checkpoint_gets_the_one_in_its_url(front, texts, in_session, prefix):
    settings = {"input_audio_params": {}, "input_audio_transcription": {"model": in_session}}
    with connect(f"{front.http_url.replace('http', 'ws')}/v1/realtime?model=cached-prompt") as socket:
        socket.send(json.dumps({"type": "transcription_session.update", "session": settings}))
        socket.send(json.dumps({"type": "input_audio_buffer.append", "audio": base64.b64encode(FIRST).decode()}))
        socket.send(json.dumps({"type": "input_audio_buffer.done"}))
        events = [json.loads(socket.recv(60))]
        while not events[-1].get("is_last_result"):
            events.append(json.loads(socket.recv(60)))
    assert "".join(event.get("transcript", "") for event in events).strip() == texts[prefix][1]


def test_the_prefix_flag_chooses_the_default(both, texts):
    with running_gateway(f"--url={both.grpc_url}", "--prefix=hr_") as gateway, openai_client(gateway) as client:
        assert [(model.id, model.default) for model in client.models.list()] == [
            ("cached-prompt", True),
            ("unified", False),
        ]
        for name, prefix in (("whisper-1", "hr_"), ("unified", "")):
            assert client.audio.transcriptions.create(model=name, file=CLIP).text == texts[prefix][0]


def test_each_checkpoint_is_listed_with_its_hash_backend_and_precision(front, both):
    with urlopen(f"{front.http_url}/v1/models") as answer:
        listed = json.load(answer)["data"]
    assert [(model["id"], model["prefix"], model["modes"], model["checkpoint"]) for model in listed] == [
        (found.name, prefix, ["offline", "streaming"], asdict(found)) for prefix, found in CHECKPOINTS.items()
    ]
    configs = riva_client(front).stub.GetRivaSpeechRecognitionConfig(riva_asr_pb2.RivaSpeechRecognitionConfigRequest())
    assert [model.model_name for model in configs.model_config] == 2 * ["unified"] + 2 * ["cached-prompt"]


def test_the_server_names_its_checkpoints_in_its_metrics_and_to_the_sdk(both):
    with urlopen(f"http://{both.metrics_url}/metrics") as page:
        lines = re.findall(r"(?m)^nemotron_asr_checkpoint_info{(.*)} 1$", page.read().decode())
    labels = {each["model"]: each for each in (dict(re.findall(r'(\w+)="(.*?)"', line)) for line in lines)}
    for prefix, expected in CHECKPOINTS.items():
        for mode in ("offline", "streaming"):
            told = labels[f"{prefix}{mode}_recognizer"]
            assert Checkpoint(told["checkpoint"], told["sha256"], None, told["backend"], told["precision"]) == expected
            with Client(both.grpc_url, prefix=prefix) as client:
                assert client.checkpoint(mode) == expected


def test_a_model_can_be_named_as_soon_as_it_is_loaded_even_if_its_checkpoint_is_listed_already(front, both, texts):
    shutil.copytree(both._repository / "hr_asr_offline", both._repository / "v2_asr_offline")
    model = f"http://{both.http_url}/v2/repository/models/v2_asr_offline"
    with openai_client(front) as client:
        assert len(client.models.list().data) == 2
        requests.post(f"{model}/load").raise_for_status()
        assert client.audio.transcriptions.create(model="v2_asr", file=CLIP).text == texts["hr_"][0]
        *_, last = client.models.list()
        assert (last.id, last.modes, last.checkpoint) == ("v2_asr", ["offline"], asdict(CHECKPOINTS["hr_"]))
        requests.post(f"{model}/unload").raise_for_status()
        wait_for(lambda: len(client.models.list().data) == 2, 20)


def test_the_name_of_a_checkpoint_that_has_been_unloaded_is_an_error(front, both, texts):
    models = [f"http://{both.http_url}/v2/repository/models/hr_asr_{mode}" for mode in ("offline", "streaming")]
    with openai_client(front) as client:
        assert len(client.models.list().data) == 2
        for model in models:
            requests.post(f"{model}/unload").raise_for_status()
        wait_for(lambda: len(client.models.list().data) == 1, 20)
        with pytest.raises(openai.NotFoundError, match="'cached-prompt' is not loaded; the server has unified"):
            client.audio.transcriptions.create(model="cached-prompt", file=CLIP)
        for model in models:
            requests.post(f"{model}/load").raise_for_status()
        assert client.audio.transcriptions.create(model="cached-prompt", file=CLIP).text == texts["hr_"][0]


def test_a_gateway_that_may_not_list_the_models_serves_its_default(both, texts, tmp_path):
    port = free_port()
    with (
        nginx_proxy(NO_STATISTICS % (port, both.grpc_url), tmp_path, port),
        running_gateway(f"--url=127.0.0.1:{port}", "--prefix=hr_") as gateway,
        openai_client(gateway) as client,
    ):
        assert [model.id for model in client.models.list()] == ["cached-prompt"]
        assert client.audio.transcriptions.create(model="whisper-1", file=CLIP).text == texts["hr_"][0]


def test_a_calls_id_and_trace_context_reach_tritons_traces(front, collector):
    def headers(digit):
        return {"x-request-id": f"call-{digit}", "traceparent": f"00-{32 * digit}-b7ad6b7169203331-01"}

    with openai_client(front) as client:
        client.audio.transcriptions.create(model="unified", file=CLIP, extra_headers=headers("1"))
        with client.realtime.connect(extra_headers=headers("2")) as connection:
            commit(connection)
    request = riva_asr_pb2.RecognizeRequest(audio=CLIP.read_bytes())
    riva_client(front).stub.Recognize(request, metadata=list(headers("3").items()))

    def traced(digit):
        trace_ids = (32 * digit).encode(), bytes.fromhex(32 * digit)  # in OTLP's JSON, and in its protobuf
        return f"call-{digit}".encode() in collector.traces and any(each in collector.traces for each in trace_ids)

    wait_for(lambda: all(map(traced, "123")), 20)


def test_it_is_ready_only_while_the_server_takes_calls(front, both):
    """Last, since it stops the server."""

    def status(path="/v1/health/ready"):
        return requests.get(front.http_url + path).status_code

    assert status() == 200
    drain.refuse_work(both._scratch)
    wait_for(lambda: status() == 503, 20)
    assert requests.get(f"http://{both.http_url}/v2/health/ready").ok  # Triton's own check does not know
    (both._scratch / "draining").unlink()
    wait_for(lambda: status() == 200, 20)
    both.kill()
    wait_for(lambda: status() == 503, 20)
    assert status("/v1/health/live") == status("/metrics") == 200
