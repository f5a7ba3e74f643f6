"""Languages, and the way from tokens to words and segments."""

from dataclasses import replace

import pytest

from nemo_cases import source
from nemotron_client.errors import InvalidArgumentError
from nemotron_client.options import Options
from nemotron_server.decoding import Tokens
from nemotron_server.languages import Languages
from nemotron_server.transcript import Transcript
from nemotron_server.vocabulary import Vocabulary

PIECES = ["▁Hel", "lo", "▁", ".", "▁world", "", "<0xC5>", "<0xBE>", "▁,", "<de-DE>"]


def transcript_of(timed_pieces, live, powers=(), **options):
    transcript = Transcript(Vocabulary(PIECES), Options(**options), live)
    pieces, frames, confidences = zip(*timed_pieces, strict=True)
    transcript.add(Tokens([PIECES.index(piece) for piece in pieces], frames, [0] * len(frames), confidences), 0, powers)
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


@pytest.mark.parametrize("level", [1, 1e-5])
@pytest.mark.parametrize(("last", "noise", "frames"), [(".", 1, 10), ("lo", 0.001, 10), ("lo", 0, 10), ("lo", 0.5, 35)])
def test_a_gap_closes_on_time_after_a_sentence_or_in_quiet_and_later_in_noise(last, noise, frames, level):
    powers = [level] * 2 + [level * noise] * (frames - 1)
    transcript = transcript_of([("▁Hel", 0, 1), (last, 1, 1)], live=True, powers=powers)
    assert transcript.take() == ("Hel" + last, [])
    transcript.add(Tokens([], [], [], []), len(powers) * 1280, [level * noise])
    assert [segment["text"] for segment in transcript.take()[1]] == ["Hel" + last]


def test_a_full_stop_that_comes_after_its_segment_closed_is_kept_but_is_no_segment_by_itself():
    transcript = transcript_of([("▁Hel", 0, 1), (".", 20, 1), ("▁world", 90, 1)], live=True, powers=[1] + [0] * 90)
    transcript.close_segment()
    text, segments = transcript.take()
    assert (text, [segment["text"] for segment in segments]) == ("Hel . world", ["Hel", ". world"])


def test_a_language_tag_leaves_the_text_and_names_the_language():
    transcript = transcript_of([("▁Hel", 0, 1), ("<de-DE>", 1, 1), ("▁world", 2, 1)], live=True)
    assert (transcript.take()[0], transcript.language) == ("Hel world", "de")


def test_a_preview_carries_its_own_spaces_and_changes_nothing():
    transcript = transcript_of([("▁Hel", 0, 1)], live=True)
    assert [transcript.preview(ids) for ids in ([1, 4], [4, 3], [])] == ["lo world", " world.", ""]
    assert transcript.take()[0] == "Hel"


@pytest.mark.parametrize("live", [True, False])
def test_an_endpoint_never_parts_a_word_from_its_late_ending(live):
    transcript = transcript_of([("▁Hel", 0, 1), ("lo", 15, 1), (".", 30, 1), ("▁world", 31, 1)], live, [1] * 32 * live)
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
