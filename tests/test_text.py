"""Languages, and the way from tokens to words and segments."""

from dataclasses import replace

import pytest

from nemo_cases import source
from nemotron_client.errors import InvalidArgumentError
from nemotron_client.options import Options
from nemotron_server.decoding import Tokens
from nemotron_server.languages import Languages
from nemotron_server.transcript import Transcript, Vocabulary

PIECES = ["▁Hel", "lo", "▁", ".", "▁world", "", "<0xC5>", "<0xBE>", "▁,"]


def transcript_of(timed_pieces, live, **options):
    transcript = Transcript(Vocabulary(PIECES), Options(**options), live)
    for piece, frame, confidence in timed_pieces:
        transcript.add(Tokens([PIECES.index(piece)], [frame], [0], [confidence]), origin=0)
    return transcript


def test_words_take_their_times_and_least_confidence_from_their_letters():
    pieces = [
        ("▁Hel", 1, 0.9),
        ("lo", 2, 0.6),
        ("▁,", 5, 0.1),
        ("", 5, 0.2),
        ("▁", 6, 0.3),
        ("<0xC5>", 6, 1),
        ("<0xBE>", 6, 1),
    ]
    transcript = transcript_of(pieces, live=False)
    transcript.close_segment(audio_end=8000)
    text, (segment,) = transcript.take()
    assert text == "Hello, ž"
    assert segment["words"] == [
        {"word": "Hello,", "start": 0.08, "end": 0.24, "confidence": 0.6},
        {"word": "ž", "start": 0.48, "end": 0.5, "confidence": 1},
    ]


def test_silence_closes_a_finished_sentence_on_time():
    transcript = transcript_of([("▁Hel", 0, 1), (".", 1, 1)], live=True)
    transcript.heard_until(11 * 1280)
    assert transcript.take() == ("Hel.", [])
    transcript.heard_until(12 * 1280)
    assert [segment["text"] for segment in transcript.take()[1]] == ["Hel."]


@pytest.mark.parametrize("live", [True, False])
def test_an_endpoint_never_parts_a_word_from_its_late_ending(live):
    transcript = transcript_of([("▁Hel", 0, 1), ("lo", 15, 1), (".", 30, 1), ("▁world", 31, 1)], live)
    transcript.close_segment()
    text, segments = transcript.take()
    assert (text, [segment["text"] for segment in segments]) == ("Hello. world", ["Hello.", "world"])


def test_a_segment_with_no_pause_is_closed_at_its_longest():
    transcript = transcript_of([("▁world", 5 * index, 1) for index in range(7)], live=True, max_segment_ms=1000)
    assert [len(segment["words"]) for segment in transcript.take()[1]] == [3, 3]


@pytest.mark.parametrize(
    ("language", "expected"),
    [
        *((spelling, (9, "de")) for spelling in ("de", "DE", "de-DE", "de_de", "de-AT", "German", "gERMAN")),
        ("pt-BR", (13, "pt")),
        ("es-ES", (3, "es")),
        ("Greek", (21, "el")),
        ("Slovenian", (62, "sl")),
        ("AUTO", (127, None)),
    ],
)
def test_languages_resolve_to_the_bare_codes_prompt(language, expected):
    assert Languages(source("unified").config).resolve(language) == expected


@pytest.mark.parametrize("language", ["", "hi", "ja-JP", "de-XX", "deutsch", "auto-DE"])
def test_other_languages_are_refused_with_the_25_trained_ones(language):
    with pytest.raises(InvalidArgumentError) as refusal:
        Languages(source("unified").config).resolve(language)
    assert len(str(refusal.value).partition("one of auto, ")[2].split(", ")) == 25


def test_a_locale_without_a_bare_code_keeps_its_own_prompt():
    config = replace(source("unified").config, prompts={"ja-JP": 10})
    assert Languages(config).resolve("JA-jp") == (10, "ja")


def test_a_model_without_prompts_accepts_any_real_language():
    languages = Languages(source("tdt").config)
    assert {languages.resolve(language) for language in ("auto", "hr", "ja-JP", "Maltese")} == {(0, None)}
    with pytest.raises(InvalidArgumentError, match="unknown language 'xx'"):
        languages.resolve("xx")
