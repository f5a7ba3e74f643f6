from dataclasses import replace
from itertools import pairwise

import pytest

from nemotron_client import Segment, Transcript, Update, Word
from nemotron_client.subtitles.formats import cues, to_srt, to_text, to_vtt
from nemotron_client.subtitles.open_line import OpenLine


def spoken(text, start=0.0, seconds_per_word=0.3):
    words = tuple(
        Word(word, start + index * seconds_per_word, start + (index + 1) * seconds_per_word, 1.0)
        for index, word in enumerate(text.split())
    )
    return Segment(words[0].start, words[-1].end, text, words)


def transcript(*segments):
    return Transcript(" ".join(segment.text for segment in segments), "en", 4000.0, segments)


def test_srt_numbers_cues_and_counts_hours():
    assert to_srt(transcript(spoken("One two three four."), spoken("Five six seven eight.", start=3659.9996))) == (
        "1\n00:00:00,000 --> 00:00:01,200\nOne two three four.\n\n"
        "2\n01:01:00,000 --> 01:01:01,200\nFive six seven eight.\n\n"
    )


def test_vtt_escapes_markup():
    assert to_vtt(transcript(spoken("R&D <unk> --> it's"))) == (
        "WEBVTT\n\n00:00:00.000 --> 00:00:01.200\nR&amp;D &lt;unk&gt; --&gt; it's\n\n"
    )


def test_silence_gives_files_without_cues():
    assert (to_srt(transcript()), to_vtt(transcript())) == ("", "WEBVTT\n\n")


@pytest.mark.parametrize("seconds_per_word", [0.15, 2.0])
def test_long_speech_is_cut_into_readable_cues(seconds_per_word):
    segment = spoken(" ".join(f"word{number}" for number in range(100)), seconds_per_word=seconds_per_word)
    result = list(cues(transcript(segment)))
    assert " ".join(cue.text for cue in result).split() == segment.text.split()
    assert all(before.end <= after.start for before, after in pairwise(result))
    for cue in result:
        lines = cue.text.splitlines()
        assert len(lines) <= 2 and max(map(len, lines)) <= 42 and 0 < cue.end - cue.start <= 7


def test_a_cue_ends_with_its_sentence_unless_that_is_too_brief_to_read():
    result = cues(transcript(spoken("No. That is not it. Try the other one.")))
    assert [cue.text for cue in result] == ["No. That is not it.", "Try the other one."]


def test_a_brief_cue_stays_for_a_second_or_until_the_next():
    result = cues(transcript(spoken("Yes."), spoken("No.", start=0.5)))
    assert [(cue.start, cue.end) for cue in result] == [(0.0, 0.5), (0.5, 1.5)]


def test_a_long_sentence_breaks_at_a_clause_and_strands_no_word():
    text = "When the meeting had finally ended, everybody walked down to the station together again."
    assert [cue.text.replace("\n", " ") for cue in cues(transcript(spoken(text)))] == [
        "When the meeting had finally ended,",
        "everybody walked down to the station together again.",
    ]


def test_separate_channels_are_labelled_and_overlap():
    call = transcript(
        replace(spoken("I sent it today. Did it come?", seconds_per_word=0.5), channel=1),
        replace(spoken("Yes.", start=0.5), channel=0),
    )
    assert cues(call) == [
        (0.0, 2.0, "[Channel 1] I sent it today."),
        (0.5, 1.5, "[Channel 0] Yes."),
        (2.0, 3.5, "[Channel 1] Did it come?"),
    ]
    assert to_text(call) == "[Channel 1] I sent it today. Did it come?\n[Channel 0] Yes.\n"


def test_a_sentence_without_spaces_is_split_at_its_punctuation_and_timed_by_length():
    clauses = ["今日は天気がとても良いので、", "みんなで公園へ行きました。"] * 4
    shown = cues(transcript(spoken("".join(clauses), seconds_per_word=27)))
    assert [cue.text for cue in shown] == clauses
    assert [(cue.start, cue.end) for cue in shown[:2]] == [(0, 3.5), (3.5, 6.75)]


@pytest.mark.parametrize("name", ["Mr. Smith", "J. Smith", "U.S. Steel", "apples etc. too", "am 3. Mai", "ул. Ленина"])
def test_no_cue_ends_with_an_abbreviation(name):
    result = cues(transcript(spoken(f'Then we all spoke of {name} and "so did I." That was all.')))
    assert [cue.text.replace("\n", " ") for cue in result] == [
        f'Then we all spoke of {name} and "so did I."',
        "That was all.",
    ]


def test_a_long_sentence_is_not_halved_after_a_title():
    text = "Yesterday evening everybody quietly followed Mr. Smith towards the railway station together"
    first, second = cues(transcript(spoken(text)))
    assert not first.text.endswith("Mr.") and f"{first.text} {second.text}".split() == text.split()


def test_every_cue_has_a_length():
    result = cues(transcript(*(spoken(text, start=2, seconds_per_word=0) for text in ("Yes.", "No.", "Well."))))
    assert [round(time, 3) for cue in result for time in cue[:2]] == [2, 2.08, 2.08, 2.16, 2.16, 3.16]


def test_an_open_line_shares_the_time_in_which_its_words_appeared():
    line, closed = OpenLine(), Segment(1.2, 3.4, "one three", ())

    def advance(at, delta="", tentative="", segments=()):
        segment = line.advance(Update(delta, tentative, None, at, segments, final=False))
        return segment and [(word.word, word.start, word.end) for word in segment.words]

    assert advance(1) is None
    assert advance(2, "one") == [("one", 1, 2)]
    assert advance(3, " th", "ree") == advance(4, "ree") == [("one", 1, 1.75), ("three", 1.75, 3)]
    assert advance(5, " go", segments=(closed,)) == [("go", 3.4, 5)] and line.settled == "go"
