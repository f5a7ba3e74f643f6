"""A phrase that the model cannot write fails no call, and each interface says that it was left out."""

import json

import grpc
import pytest
from riva.client import AudioEncoding
from riva.client.proto import riva_asr_pb2 as riva
from riva.client.proto.riva_asr_pb2_grpc import RivaSpeechRecognitionStub

from nemotron_client.cli import main
from nemotron_client.gateway.backend import left_out_header
from support.client_cases import offline_text
from support.gateway_cases import CLIP, FIRST, append, configure, openai_client, streamed_text

LEFT_OUT = ["AT&T", "東京"]
PHRASES = ["qqq", *LEFT_OUT]


@pytest.mark.parametrize("command", ["transcribe", "stream", "evaluate"])
def test_a_command_says_it_once(server, tmp_path, capsys, command):
    (phrases := tmp_path / "phrases.txt").write_text("\n".join(PHRASES), encoding="utf-8")
    row = {"audio_filepath": str(CLIP), "text": "hello", "lang": "en"}
    (manifest := tmp_path / "set.jsonl").write_text(f"{json.dumps(row)}\n" * 2)
    source = CLIP if command == "stream" else manifest
    assert main([command, str(source), f"--url={server('unified').grpc_url}", f"--boost-file={phrases}"]) == 0
    out, err = capsys.readouterr()
    assert out.strip() and err == "nemotron-asr: not boosted, as the model cannot write them: 'AT&T', '東京'\n"


def test_a_phrase_that_is_not_valid_unicode_is_left_out_like_any_other(sdk):
    """A failure to write a stream's answer would fail every stream in its batch."""
    phrases = ("Zo\udcc3\udcab",)
    assert sdk.transcribe(CLIP, boost=phrases).boost_left_out == phrases
    with sdk.stream(boost=phrases) as stream:
        assert stream.terms.boost_left_out == phrases


def test_openai_gets_a_field_and_a_header(gateway, sdk):
    with openai_client(gateway) as client:
        create = client.audio.transcriptions.with_raw_response.create
        for form in ("json", "verbose_json", "text"):
            answer = create(model="whisper-1", file=CLIP, keywords=PHRASES, response_format=form)
            assert json.loads(answer.headers["x-boost-left-out"]) == LEFT_OUT
            assert form == "text" or answer.parse().boost_left_out == LEFT_OUT
        assert answer.text == f"{offline_text(CLIP.stem)}\n"
        assert "x-boost-left-out" not in create(model="whisper-1", file=CLIP, prompt="AT&T").headers

        with client.realtime.connect(extra_query={"intent": "transcription"}) as connection:
            audio = {"type": "audio/pcm", "rate": 16_000}
            configure(connection, format=audio, transcription={"keywords": PHRASES}, turn_detection=None)
            assert next(e for e in connection if e.type == "session.updated").session.boost_left_out == LEFT_OUT
            append(connection, FIRST)
            connection.input_audio_buffer.commit()
            assert next(e for e in connection if e.type.endswith(".completed")).transcript == streamed_text(sdk, FIRST)


def test_riva_gets_metadata_before_the_first_response_and_after_the_last(gateway):
    config = {"encoding": AudioEncoding.LINEAR_PCM, "speech_contexts": [{"phrases": PHRASES}]}
    with grpc.insecure_channel(gateway.riva_url) as channel:
        stub = RivaSpeechRecognitionStub(channel)
        answer, file_call = stub.Recognize.with_call(riva.RecognizeRequest(config=config, audio=FIRST))
        assert answer.results[0].alternatives[0].transcript == offline_text(CLIP.stem)
        messages = [{"streaming_config": {"config": config}}, {"audio_content": FIRST}]
        stream = stub.StreamingRecognize(riva.StreamingRecognizeRequest(**message) for message in messages)
        assert list(stream)
        for call in (file_call, stream):
            for metadata in (call.initial_metadata(), call.trailing_metadata()):
                assert json.loads(dict(metadata)["x-boost-left-out"]) == LEFT_OUT


def test_the_header_of_the_longest_list_passes_a_proxy():
    phrases = [f"{number}\x7f\r\n{'東' * 90}" for number in range(1000)]
    (value,) = left_out_header(phrases).values()
    assert len(value) <= 2000 and value.isascii() and value.isprintable() and json.loads(value) == phrases[:3]
