"""Transcripts as SRT and WebVTT, in cues short enough to read."""

import html
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nemotron_client.results import Transcript, Word

# The usual limits of broadcast subtitles.
LINE_CHARACTERS = 42
CUE_LINES = 2
MAX_CUE_SECONDS = 7.0
MIN_CUE_SECONDS = 1.0


class Cue(NamedTuple):
    start: float
    end: float
    text: str


def to_srt(transcript: Transcript) -> str:
    return "".join(
        f"{number}\n{_clock(cue.start, ',')} --> {_clock(cue.end, ',')}\n{cue.text}\n\n"
        for number, cue in enumerate(cues(transcript), 1)
    )


def to_vtt(transcript: Transcript) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_clock(cue.start, '.')} --> {_clock(cue.end, '.')}\n{html.escape(cue.text, quote=False)}\n\n"
        for cue in cues(transcript)
    )


def cues(transcript: Transcript) -> Iterator[Cue]:
    groups = [group for segment in transcript.segments for group in _groups(segment.words)]
    for index, words in enumerate(groups, 1):
        next_start = groups[index][0].start if index < len(groups) else float("inf")
        end = min(max(words[-1].end, words[0].start + MIN_CUE_SECONDS), next_start)
        yield Cue(words[0].start, end, "\n".join(_lines(words)))


def _groups(words: Sequence[Word]) -> Iterator[list[Word]]:
    group: list[Word] = []
    for word in words:
        if group and _starts_new_cue(group, word):
            yield group
            group = []
        group.append(word)
    if group:
        yield group


def _starts_new_cue(group: list[Word], word: Word) -> bool:
    sentence_ended = group[-1].word.endswith((".", "?", "!")) and word.start - group[0].start >= MIN_CUE_SECONDS
    return sentence_ended or word.end - group[0].start > MAX_CUE_SECONDS or len(_lines([*group, word])) > CUE_LINES


def _lines(words: Sequence[Word]) -> list[str]:
    text = " ".join(word.word for word in words)
    return textwrap.wrap(text, LINE_CHARACTERS, break_long_words=False, break_on_hyphens=False)


def _clock(seconds: float, decimal_mark: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{decimal_mark}{milliseconds:03}"
