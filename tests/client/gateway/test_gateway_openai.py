"""The official `openai` package, through the gateway, against the SDK on the same server."""

import json
import math
import urllib.error
import urllib.request

import openai
import pytest
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter

from nemotron_client.gateway.openai.fields import Hints
from nemotron_client.gateway.openai.turns import Turns
from nemotron_client.protocol.results import Segment, Update
from nemotron_client.subtitles.formats import to_srt, to_vtt
from support.boosting_cases import near_misses
from support.client_cases import CLIPS, offline_text
from support.gateway_cases import (
    CLIP,
    FIRST,
    SECOND,
    SPEECH,
    append,
    configure,
    openai_client,
    streamed_segments,
    streamed_text,
    wav,
)

SERVER_EVENT = TypeAdapter(RealtimeServerEvent)
DELTA, COMPLETED = (f"conversation.item.input_audio_transcription.{name}" for name in ("delta", "completed"))


@pytest.fixture(scope="module")
def client(gateway):
    with openai_client(gateway) as client:
        yield client


def transcribe(client, file=CLIP, **fields):
    return client.audio.transcriptions.create(model="whisper-1", file=file, **fields)


def test_every_format_holds_the_sdks_transcript(client, sdk):
    file, fields = wav(SPEECH), {"language": "de", "extra_body": {"max_segment_ms": 1000}}
    expected = sdk.transcribe(file, language="de", max_segment_ms=1000)
    assert len(expected.segments) > 1

    plain = transcribe(client, file, temperature=0.2, prompt="", chunking_strategy="auto", **fields)
    assert (plain.text, plain.languages[0].code) == (expected.text, "de")
    for name, text in {"text": f"{expected.text}\n", "srt": to_srt(expected), "vtt": to_vtt(expected)}.items():
        assert transcribe(client, file, response_format=name, **fields) == text

    *deltas, done = transcribe(client, file, stream=True, **fields)
    assert "".join(event.delta for event in deltas) == done.text == expected.text

    both = ["word", "segment"]
    verbose = transcribe(client, file, response_format="verbose_json", timestamp_granularities=both, **fields)
    assert (verbose.text, verbose.language, verbose.duration) == (expected.text, "german", expected.duration)
    assert [(s.start, s.end, s.text) for s in verbose.segments] == [
        (s.start, s.end, f" {s.text}") for s in expected.segments
    ]
    assert [(w.start, w.end, w.word) for w in verbose.words] == [
        (w.start, w.end, w.word) for s in expected.segments for w in s.words
    ]


def test_the_listed_model_transcribes(client):
    (model,) = client.models.list()
    assert client.models.retrieve(model.id) == model
    result = client.audio.transcriptions.create(model=model.id, file=CLIP, languages=["fr"])
    assert result.text == offline_text(CLIP.stem, "fr")


def test_keywords_and_the_writable_part_of_a_prompt_are_boosted(client, sdk):
    file, phrases = CLIPS / "en-dashwood.wav", near_misses("unified")
    plain, boosted = sdk.transcribe(file).text, sdk.transcribe(file, boost=phrases, boost_weight=3).text
    assert plain != boosted
    foreign = "AT&T, snake_case, 東京, \0"
    for fields, expected in [
        ({"keywords": [*phrases, " "]}, boosted),
        ({"prompt": "\n".join([foreign, *phrases])}, boosted),
        ({"prompt": foreign}, plain),
    ]:
        assert transcribe(client, file, extra_body={"boost_weight": 3}, **fields).text == expected
    words = " ".join(phrases)
    for hotwords, meant in ((", ".join([foreign, *phrases]), phrases), (words, words.split())):
        expected = sdk.transcribe(file, boost=meant, boost_weight=3).text
        assert transcribe(client, file, extra_body={"boost_weight": 3, "hotwords": hotwords}).text == expected != plain


def assert_logprobs(logprobs, segments):
    assert "".join(entry.token for entry in logprobs) == " ".join(segment.text for segment in segments)
    assert all(bytes(map(int, entry.bytes)).decode() == entry.token for entry in logprobs)
    confidences = [word.confidence for segment in segments for word in segment.words]
    assert [math.exp(entry.logprob) for entry in logprobs] == pytest.approx(confidences, abs=2e-4)


def test_logprobs_and_faster_whispers_words_hold_the_sdks_confidences(client, sdk):
    file, own = wav(SPEECH), {"max_segment_ms": 1000}
    segments = sdk.transcribe(file, **own).segments
    assert transcribe(client, file, extra_body=own).logprobs is None
    assert_logprobs(transcribe(client, file, include=["logprobs"], extra_body=own).logprobs, segments)
    *deltas, done = transcribe(client, file, include=["logprobs"], stream=True, extra_body=own)
    assert_logprobs(done.logprobs, segments)
    assert_logprobs([entry for delta in deltas for entry in delta.logprobs], segments)

    theirs = {"word_timestamps": True, "vad_filter": True}
    verbose = transcribe(client, file, response_format="verbose_json", extra_body=own | theirs)
    assert [segment.words for segment in verbose.segments] == [
        [{"word": f" {w.word}", "start": w.start, "end": w.end, "probability": w.confidence} for w in segment.words]
        for segment in segments
    ]
    assert [word.word for word in verbose.words] == verbose.text.split()


def test_a_prompt_becomes_phrases_to_boost():
    prompt = 'ZyntriQix, "Digique Plus",Node.js; 1,000 rows.\n- दिल्ली\n東京、大阪。ZyntriQix. ' + "long " * 30
    *terms, cut, rest = Hints(prompt=prompt).options()["boost_hints"]
    assert terms == ["ZyntriQix", "Digique Plus", "Node.js", "1,000 rows", "दिल्ली", "東京", "大阪"]
    assert f"{cut} {rest}".split() == ["long"] * 30 and len(cut) <= 100
    many = [f"term{number}" for number in range(1500)]
    assert Hints(prompt=", ".join(many)).options()["boost_hints"] == many[:1000]


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"file": b"not audio"}, None, "decoded"),
        ({"file": b""}, None, "empty|decoded"),
        ({"language": "Klingon"}, None, "use one of"),
        ({"keywords": ["x" * 101]}, None, "boost must be"),
        ({"keywords": ["Liddy:20"]}, None, "weight"),
        ({"extra_body": {"itn": "perhaps"}}, None, "itn must be"),
        ({"response_format": "diarized_json"}, "response_format", "verbose_json"),
        ({"include": ["logprobs"], "response_format": "text"}, "include", "needs response_format json"),
        ({"include": ["speakers"]}, "include.0", "logprobs"),
        ({"known_speaker_names": ["agent"]}, "known_speaker_names", "not supported"),
        ({"timestamp_granularities": ["word"]}, "timestamp_granularities", "verbose_json"),
        ({"stream": True, "response_format": "srt"}, "stream", "json or text"),
        (
            {"chunking_strategy": {"type": "server_vad", "silence_duration_ms": -1}},
            "chunking_strategy.silence_duration_ms",
            "1",
        ),
    ],
)
def test_a_bad_request_gets_openais_error(client, fields, param, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as caught:
        transcribe(client, **fields)
    assert (caught.value.type, caught.value.param) == ("invalid_request_error", param)


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("application/json", b"{}"),
        ("multipart/form-data", b"no boundary"),
        ("multipart/form-data; boundary=x", b"--x--\r\n"),
        ("multipart/form-data; boundary=x", b'--x\r\nContent-Disposition: form-data; name="file"\r\n\r\nRIFF'),
        (
            "multipart/form-data; boundary=x",
            b'--x\r\nContent-Disposition: form-data; name="model"\r\n\r\n\xff\r\n--x--',
        ),
    ],
)
def test_a_malformed_form_is_a_bad_request(gateway, content_type, body):
    request = urllib.request.Request(
        f"{gateway.http_url}/v1/audio/transcriptions", body, {"Content-Type": content_type}
    )
    with pytest.raises(urllib.error.HTTPError) as caught:
        urllib.request.urlopen(request, timeout=60)
    assert (caught.value.status, json.load(caught.value)["error"]["type"]) == (400, "invalid_request_error")


def test_another_endpoint_is_not_found(client):
    with pytest.raises(openai.NotFoundError, match="/v1/embeddings"):
        client.embeddings.create(model="any", input="text")


def events_until(connection, kind):
    events = []
    while not events or events[-1].type != kind:
        event = json.loads(connection.recv_bytes())
        events.append(SERVER_EVENT.validate_python(event))
        assert kind == "error" or event["type"] != "error", event
    return events


def transcripts(events):
    """Also checks that each item's deltas make up its transcript."""
    completed = [event for event in events if event.type == COMPLETED]
    for item in completed:
        assert "".join(e.delta for e in events if e.type == DELTA and e.item_id == item.item_id) == item.transcript
    return [item.transcript for item in completed]


def test_realtime_by_default_takes_24_khz_and_ends_a_turn_with_each_segment(client, sdk):
    expected = streamed_segments(sdk, SPEECH, sample_rate=24_000, max_segment_ms=2000)
    with client.realtime.connect(extra_query={"intent": "transcription", "max_segment_ms": 2000}) as connection:
        append(connection, SPEECH)
        connection.input_audio_buffer.commit()
        events = [event for _ in expected for event in events_until(connection, "conversation.item.done")]
    assert events[0].type == "session.created" and len(expected) > 1
    assert transcripts(events) == [segment.text for segment in expected]

    started, stopped, committed = (
        [event for event in events if event.type == f"input_audio_buffer.{name}"]
        for name in ("speech_started", "speech_stopped", "committed")
    )
    for start, stop, segment in zip(started, stopped, expected, strict=True):
        assert start.audio_start_ms <= round(1000 * segment.start) < stop.audio_end_ms <= round(1000 * segment.end)
    assert [event.previous_item_id for event in committed] == [None, *(event.item_id for event in committed[:-1])]


@pytest.mark.parametrize(
    ("audio_format", "options"),
    [({"type": "audio/pcm", "rate": 24_000}, {"sample_rate": 24_000}), ({"type": "audio/pcmu"}, {"encoding": "mulaw"})],
    ids=["pcm", "pcmu"],
)
def test_realtime_without_detection_makes_an_item_of_each_commit(client, sdk, audio_format, options):
    first, second = FIRST[:48_000], SECOND[:48_000]
    with client.realtime.connect(model="any", extra_query={"max_segment_ms": 1000}) as connection:
        hints = {"model": "gpt-live-transcribe", "languages": ["de"], "delay": "xhigh"}
        configure(connection, format=audio_format, transcription=hints)
        assert events_until(connection, "session.updated")[-1].session.audio.input.turn_detection is None
        for audio, action in ((first, "commit"), (first, "clear"), (second, "commit")):
            append(connection, audio)
            getattr(connection.input_audio_buffer, action)()
        events = events_until(connection, "input_audio_buffer.cleared") + events_until(connection, COMPLETED)
    options = options | {"language": "de", "latency_ms": 2080, "max_segment_ms": 1000}
    assert transcripts(events) == [streamed_text(sdk, audio, **options) for audio in (first, second)]


@pytest.mark.parametrize("detection", [{"type": "server_vad"}, None], ids=["turns", "commits"])
def test_realtime_includes_logprobs_once_asked(client, sdk, detection):
    segments = streamed_segments(sdk, FIRST, sample_rate=24_000, max_segment_ms=1000)
    assert len(segments) > 1
    with client.realtime.connect(extra_query={"max_segment_ms": 1000}) as connection:
        include = ["item.input_audio_transcription.logprobs"]
        connection.session.update(session={"type": "transcription", "include": include})
        configure(connection, turn_detection=detection)
        append(connection, FIRST)
        connection.input_audio_buffer.commit()
        for item in [[segment] for segment in segments] if detection else [segments]:
            assert_logprobs(events_until(connection, COMPLETED)[-1].logprobs, item)


def test_realtime_changes_language_within_an_item_and_outlives_bad_events(client, sdk):
    with client.realtime.connect() as connection:
        configure(connection, turn_detection=None, transcription={"language": "en"})
        connection.input_audio_buffer.commit(event_id="mine")
        error = events_until(connection, "error")[-1].error
        assert (error.code, error.event_id) == ("input_audio_buffer_commit_empty", "mine")
        for event, cause in {
            "[": "JSON object",
            '{"type": "response.create"}': "only transcribes",
            '{"type": "input_audio_buffer.append", "audio": "#"}': "base64",
            '{"type": "session.update", "session": {"type": "realtime"}}': "transcription",
            '{"type": "session.update", "session": {"include": ["x"]}}': "logprobs",
        }.items():
            connection.send_raw(event)
            assert cause in events_until(connection, "error")[-1].error.message
        append(connection, FIRST)
        configure(connection, transcription={"language": "Klingon"})
        configure(connection, transcription={"languages": ["fr"], "prompt": "東京"})
        append(connection, SECOND)
        connection.input_audio_buffer.commit()
        events = events_until(connection, "error")
        assert "use one of" in events[-1].error.message
        events += events_until(connection, COMPLETED)
    expected = [
        streamed_text(sdk, audio, language=code, sample_rate=24_000) for audio, code in ((FIRST, "en"), (SECOND, "fr"))
    ]
    assert transcripts(events) == [" ".join(expected)]
    assert events[-1].usage.seconds == pytest.approx(len(FIRST + SECOND) / 48_000, abs=0.001)


def test_realtime_speaks_the_betas_events(client, sdk):
    url = str(client.base_url).replace("http", "ws")  # this part of the package would otherwise insist on wss
    with client.copy(websocket_base_url=url).beta.realtime.connect(model="any") as connection:
        settings = {"input_audio_format": "g711_alaw", "input_audio_transcription": {"language": "de"}}
        connection.transcription_session.update(session=settings | {"turn_detection": None})
        updated = next(event for event in connection if event.type in ("transcription_session.updated", "error"))
        assert updated.session.input_audio_format == "g711_alaw"
        append(connection, FIRST[:24_000])
        connection.input_audio_buffer.commit()
        completed = next(event for event in connection if event.type in (COMPLETED, "error"))
    assert completed.transcript == streamed_text(sdk, FIRST[:24_000], encoding="alaw", language="de")


def test_a_turn_stops_at_the_endpoint_and_completes_with_its_late_full_stop():
    turns = Turns()
    turns.begin_stream(detects=True, latency_ms=560)

    def told(delta, audio_end, *segments, endpoint=None, final=False):
        events = turns.advance(Update(delta, "", None, audio_end, segments, final, endpoint))
        return [event.get("delta") or event.get("transcript") or event["type"].split(".")[-1] for event in events]

    assert told("Good", 1.0) == ["speech_started", "Good"]
    assert told(" day", 2.0, endpoint=1.2) == [" day", "speech_stopped", "committed", "added"]
    assert told(". Who", 3.0, Segment(0.4, 1.2, "Good day.", ())) == [".", "Good day.", "done", "speech_started", "Who"]
    turns.expect("clear")
    assert told(" is", 3.5, Segment(2.4, 3.4, "Who is", ()), final=True) == ["cleared"]
    turns.expect("commit")
    assert told("", 4.0, final=True) == ["committed", "added", "completed", "done"]
