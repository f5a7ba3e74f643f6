"""A gateway as a team runs it: with TLS and a key, an access log and metrics."""

import json
import ssl
from types import SimpleNamespace

import grpc
import openai
import pytest
import requests
import riva.client
from prometheus_client.parser import text_string_to_metric_families
from riva.client.proto import riva_asr_pb2

from nemotron_client.cli import main
from nemotron_perf.bench.gateway import running_gateway
from support.client_cases import offline_text
from support.deploy_tools import make_certificate, wait_for
from support.gateway_cases import CLIP, FIRST, append, configure, streamed_text
from support.gateway_fixtures import KEY

TRACE_ID = "0af7651916cd43dd8448eb211c80319c"


@pytest.fixture(scope="module")
def secure(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("secure")
    make_certificate(folder, "tls", "IP:127.0.0.1")
    certificate, log = folder / "tls.pem", folder / "access.log"
    flags = [f"--api-key={KEY}", f"--listen-cert={certificate}", f"--listen-key={folder / 'tls.key'}"]
    with log.open("w") as file, running_gateway(f"--url={server('unified').grpc_url}", *flags, log=file) as gateway:
        trust = ssl.create_default_context(cafile=certificate)
        http = openai.DefaultHttpxClient(verify=trust)
        metadata = [["authorization", f"Bearer {KEY}"]]
        auth = riva.client.Auth(uri=gateway.riva_url, use_ssl=True, ssl_root_cert=certificate, metadata_args=metadata)

        def line(request_id):
            lines = lambda: [each for each in log.read_text().splitlines() if f'"{request_id}"' in each]  # noqa: E731
            (found,) = wait_for(lines, 10)
            return json.loads(found)

        with openai.OpenAI(base_url=f"{gateway.http_url}/v1", api_key=KEY, http_client=http, max_retries=0) as client:
            yield SimpleNamespace(
                gateway=gateway,
                openai=client,
                riva=riva.client.ASRService(auth),
                trust=trust,
                get=lambda path, **headers: requests.get(gateway.http_url + path, headers=headers, verify=certificate),
                log=log,
                line=line,
            )


def transcribe(secure, **fields):
    return secure.openai.audio.transcriptions.create(model="whisper-1", file=CLIP, **fields)


def realtime(secure, request_id, **query):
    options = {"extra_headers": {"X-Request-Id": request_id}, "websocket_connection_options": {"ssl": secure.trust}}
    return secure.openai.realtime.connect(extra_query=query, **options)


def recognize(secure, request_id, **fields):
    request = riva_asr_pb2.RecognizeRequest(config=fields, audio=CLIP.read_bytes())
    metadata = [*secure.riva.auth.get_auth_metadata(), ("x-request-id", request_id)]
    return secure.riva.stub.Recognize.with_call(request, metadata=metadata)


def test_every_api_works_over_tls_and_is_logged_under_its_id(secure, sdk):
    answer = transcribe(secure, extra_headers={"traceparent": f"00-{TRACE_ID}-b7ad6b7169203331-01"})
    assert secure.gateway.http_url.startswith("https://") and answer.text == offline_text(CLIP.stem)
    line = secure.line(answer._request_id)
    assert line.pop("time") and line.pop("seconds") > 0
    assert line == {
        "id": answer._request_id,
        "trace_id": TRACE_ID,
        "peer": "127.0.0.1",
        "route": "/v1/audio/transcriptions",
        "prefix": "",
        "status": "OK",
        "reason": None,
        "phrases_left_out": 0,
    }

    with realtime(secure, "call-1") as connection:
        configure(connection, format={"type": "audio/pcm", "rate": 16_000}, turn_detection=None)
        append(connection, FIRST)
        connection.input_audio_buffer.commit()
        assert next(e for e in connection if e.type.endswith("completed")).transcript == streamed_text(sdk, FIRST)
    assert (secure.line("call-1")["route"], secure.line("call-1")["status"]) == ("/v1/realtime", "OK")

    response, call = recognize(secure, "call-2")
    assert response.results[0].alternatives[0].transcript == answer.text
    assert dict(call.trailing_metadata())["x-request-id"] == "call-2"
    assert [secure.line("call-2")[name] for name in ("route", "peer", "status")] == ["Recognize", "127.0.0.1", "OK"]


def test_phrases_left_out_are_counted_though_rivas_stock_client_cannot_show_them(secure):
    def counted():
        page = secure.get("/metrics", Authorization=f"Bearer {KEY}").text
        families = (each for each in text_string_to_metric_families(page) if each.name.endswith("phrases_left_out"))
        return sum(sample.value for family in families for sample in family.samples)

    before, contexts = counted(), [{"phrases": ["qqq", "AT&T", "R&D"]}]
    config = {"encoding": "LINEAR_PCM", "speech_contexts": contexts}
    assert list(
        secure.riva.streaming_response_generator([FIRST], riva.client.StreamingRecognitionConfig(config=config))
    )
    assert counted() == before + 2
    recognize(secure, "boosted", speech_contexts=contexts)
    answer = transcribe(secure, keywords=["AT&T"])
    assert [secure.line(each)["phrases_left_out"] for each in ("boosted", answer._request_id)] == [2, 1]
    assert counted() == before + 5 and "AT&T" not in secure.log.read_text()


def test_openais_blocking_client_never_hangs_in_the_handshake(secure):
    for _ in range(50):
        with realtime(secure, "again") as connection:
            assert connection.recv().type == "session.created"


def test_the_log_tells_a_failure_and_holds_nothing_that_was_said_or_written(secure):
    text = transcribe(secure, prompt="Secret", extra_headers={"X-Request-Id": 'no "Secret" id'}).text
    with pytest.raises(openai.BadRequestError, match="Secret") as refused:
        transcribe(secure, language="Secret")
    with pytest.raises(grpc.RpcError, match="Secret") as caught:
        recognize(secure, "call-3", language_code="Secret", model="Secret")
    assert dict(caught.value.trailing_metadata())["x-request-id"] == "call-3"
    with realtime(secure, "call-4", context="Secret") as connection:
        append(connection, FIRST[:100])
        assert "Secret" in next(event for event in connection if event.type == "error").error.message
    failed = {refused.value.request_id: "INVALID_ARGUMENT", "call-3": "INVALID_ARGUMENT", "call-4": "INVALID_ARGUMENT"}
    failed[secure.get("/Secret?key=Secret").headers["X-Request-Id"]] = "NOT_FOUND"
    failed[secure.get("/v1/models/Secret", Authorization="Secret").headers["X-Request-Id"]] = "UNAUTHENTICATED"
    assert {request_id: secure.line(request_id)["status"] for request_id in failed} == failed
    assert not any(private in secure.log.read_text() for private in ("Secret", KEY, text))


def test_metrics_need_the_key_and_count_calls(secure, sdk):
    def scrape(name, **labels):
        page = secure.get("/metrics", Authorization=f"Bearer {KEY}").text
        samples = (sample for family in text_string_to_metric_families(page) for sample in family.samples)
        wanted = (s for s in samples if s.name == f"nemotron_gateway_{name}" and labels.items() <= s.labels.items())
        return sum(sample.value for sample in wanted)

    assert secure.get("/metrics").status_code == 401
    files = {"route": "/v1/audio/transcriptions"}
    before = scrape("calls_total", status="OK", **files), scrape("call_seconds_count", **files)
    transcribe(secure)
    assert (scrape("calls_total", status="OK", **files) - 1, scrape("call_seconds_count", **files) - 1) == before
    wait_for(lambda: scrape("open_calls") == 0)  # a socket's call ends a moment after its client has left
    with realtime(secure, "call-5"):
        assert scrape("open_calls") == 1
    wait_for(lambda: scrape("open_calls") == 0, 10)
    served = sdk.checkpoint()
    assert scrape("checkpoint_info", checkpoint="unified", sha256=served.sha256, backend="onnx", precision="fp32") == 1


def test_health_needs_no_key_and_is_not_logged(secure):
    assert [secure.get(f"/v1/health/{name}").json()["status"] for name in ("live", "ready")] == ["live", "ready"]
    assert "health" not in secure.log.read_text()


@pytest.mark.parametrize(
    ("flag", "cause"), [(f"--listen-cert={CLIP}", "PEM certificate"), ("--listen-key=tls.key", "--listen-cert")]
)
def test_a_wrong_certificate_stops_the_start(flag, cause, capsys):
    assert main(["gateway", "--port=0", "--riva-port=0", flag]) == 1
    assert cause in capsys.readouterr().err
