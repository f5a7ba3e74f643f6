"""NVIDIA's client of NIM's Realtime API, as its realtime_asr_client.py runs it, against the SDK on the same server."""

import asyncio
import json
import time
from argparse import ArgumentParser

import pytest
import requests
import websockets
from riva.client import AudioChunkFileIterator, argparse_utils
from riva.client.realtime import RealtimeClientASR
from websockets.sync.client import connect

from nemotron_client.gateway.access import Access
from nemotron_client.gateway.errors import UnauthenticatedError
from support.boosting_cases import near_misses
from support.client_cases import samples_of
from support.gateway_cases import CLIP, FIRST, SECOND, SPEECH, pieces, streamed_segments, streamed_text, wav
from support.gateway_fixtures import KEY


def run_client(gateway, chunks, *flags, mic=False, force_eou=None):
    """Return the events after the session's update."""
    parser = argparse_utils.add_connection_argparse_parameters(ArgumentParser())
    argparse_utils.add_asr_config_argparse_parameters(
        parser, max_alternatives=True, profanity_filter=True, word_time_offsets=True
    )
    argparse_utils.add_realtime_config_argparse_parameters(parser)
    parser.add_argument("--prompt")
    parser.set_defaults(mic=mic, sample_rate_hz=16_000, num_channels=1)
    client = RealtimeClientASR(parser.parse_args([f"--server={gateway.http_url.removeprefix('http://')}", *flags]))
    events = []

    async def run():
        try:
            await client.connect()
            receive = client.websocket.recv

            async def keep():
                events.append(json.loads(message := await receive()))
                return message

            client.websocket.recv = keep
            await asyncio.gather(client.send_audio_chunks(chunks, force_eou), client.receive_responses())
        finally:
            await client.disconnect()

    asyncio.run(asyncio.wait_for(run(), 60))
    return events


def completed(events):
    items = [event for event in events if event["type"].endswith(".completed")]
    assert [item["is_last_result"] for item in items] == [False] * (len(items) - 1) + [True]
    return items


def text_of(events):
    return "".join(item["transcript"] for item in completed(events)).strip()


def test_a_file_gives_the_sdks_segments_with_their_words(gateway, sdk, tmp_path):
    (file := tmp_path / "talk.wav").write_bytes(wav(SPEECH))
    flags = ["--language-code=de-DE", "--word-time-offsets", "--stop-history=160"]
    events = run_client(gateway, AudioChunkFileIterator(file, 1600), *flags, "--custom-configuration=latency_ms:2080")
    expected = streamed_segments(sdk, SPEECH, language="de", endpoint_ms=160, latency_ms=2080)
    assert [item["transcript"] for item in completed(events)] == [f"{segment.text} " for segment in expected]
    words = [word for item in completed(events) for word in item["words_info"]["words"]]
    assert [(word["word"], word["start_time"], word["end_time"]) for word in words] == [
        (word.word, round(1000 * word.start), round(1000 * word.end)) for segment in expected for word in segment.words
    ]
    assert any(event["type"].endswith(".delta") and event["delta"] for event in events)


def test_a_commit_cuts_no_word_and_force_eou_ends_the_utterance(gateway, sdk):
    first, second = pieces(FIRST, 3200), pieces(SECOND, 3200)
    events = run_client(gateway, first + second, mic=True, force_eou=[False] * (len(first) - 1) + [True])
    assert text_of(events) == f"{streamed_text(sdk, FIRST)} {streamed_text(sdk, SECOND)}"


def test_boosted_words_and_a_prompt_are_boosted(gateway, sdk):
    audio, phrases = samples_of("en-dashwood").tobytes(), near_misses("unified")
    boosted = streamed_text(sdk, audio, boost=phrases, boost_weight=3)
    assert boosted != streamed_text(sdk, audio)
    for flags in ([f"--boosted-lm-words={phrase}" for phrase in phrases], [f"--prompt={', '.join(phrases)}"]):
        events = run_client(gateway, [audio], "--custom-configuration=boost_weight:3", *flags, mic=True)
        assert text_of(events) == boosted


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"speaker_diarization": {"enable_speaker_diarization": True}}, "diarization"),
        ({"input_audio_transcription": {"language": "Klingon"}}, "use one of"),
        ({"input_audio_params": {"sample_rate_hz": 2**40}}, "range"),
        ({"input_audio_params": {"num_channels": 2}}, "mono"),
        ({"endpointing_config": {"start_history": 100}}, "stop_history"),
        ({"recognition_config": {"custom_configuration": "a"}}, "pair"),
        ({"endpointing_config": {"colour": 0}}, "start_threshold"),
        ({"colour": "red"}, "not supported"),
    ],
)
def test_a_client_without_a_ticket_is_known_by_its_settings_and_outlives_wrong_ones(gateway, settings, cause):
    def answer(event):
        socket.send(json.dumps(event))
        return json.loads(socket.recv(60))

    with connect(f"{gateway.http_url.replace('http', 'ws')}/v1/realtime?intent=transcription") as socket:
        socket.recv(60)
        update = {"type": "transcription_session.update", "session": {"input_audio_params": {}}}
        assert cause in answer(update | {"session": update["session"] | settings})["error"]["message"]
        assert answer(update)["session"]["input_audio_params"] == {"sample_rate_hz": 16_000, "num_channels": 1}
        assert answer({"type": "input_audio_buffer.done"})["is_last_result"]


def test_the_key_buys_a_ticket_that_opens_only_the_realtime_socket(strict_gateway, sdk):
    events = run_client(strict_gateway, AudioChunkFileIterator(CLIP, 1600), f"--mint-api-key={KEY}")
    assert text_of(events) == streamed_text(sdk, FIRST)
    with pytest.raises(Exception, match="HTTP 401"):
        run_client(strict_gateway, [], "--mint-api-key=wrong")

    sessions = f"{strict_gateway.http_url}/v1/realtime/transcription_sessions"
    ticket = requests.post(sessions, headers={"Authorization": f"Bearer {KEY}"}).json()["client_secret"]["value"]
    assert requests.post(sessions, headers={"Sec-WebSocket-Protocol": f"realtime-token.{ticket}"}).status_code == 401
    for path, offered in (("/captions", ticket), ("/v1/realtime", f"9{ticket}")):
        with pytest.raises(websockets.InvalidStatus, match="401"):
            connect(strict_gateway.http_url.replace("http", "ws") + path, subprotocols=[f"realtime-token.{offered}"])


def test_a_ticket_is_good_at_any_gateway_with_the_key_until_it_expires(monkeypatch):
    ticket, expires_at = Access(KEY, (), loopback=False).ticket()
    Access(KEY, (), loopback=False).check_ticket(ticket)
    assert 0 < expires_at - time.time() <= 60
    with pytest.raises(UnauthenticatedError):
        Access("another", (), loopback=False).check_ticket(ticket)
    monkeypatch.setattr(time, "time", lambda: expires_at)
    with pytest.raises(UnauthenticatedError):
        Access(KEY, (), loopback=False).check_ticket(ticket)
