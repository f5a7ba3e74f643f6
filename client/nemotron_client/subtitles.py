"""Transcripts as plain text, and as SRT and WebVTT in cues short enough to read."""

import html
import math
import textwrap
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from nemotron_client.results import Transcript, Word

# The usual limits of broadcast subtitles.
LINE_CHARACTERS = 42
CUE_LINES = 2
MAX_CUE_SECONDS = 7.0
MIN_CUE_SECONDS = 1.0

_PAUSE_SECONDS = 0.3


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


def to_text(transcript: Transcript) -> str:
    """One line, or with separate channels a labelled line for each segment."""
    if all(segment.channel is None for segment in transcript.segments):
        return f"{transcript.text}\n"
    return "".join(f"{_label(segment.channel)}{segment.text}\n" for segment in transcript.segments)


def cues(transcript: Transcript) -> list[Cue]:
    """In order of their starts. The cues of different channels overlap where their speakers do."""
    channels = dict.fromkeys(segment.channel for segment in transcript.segments)
    return sorted((cue for channel in channels for cue in _cues(transcript, channel)), key=lambda cue: cue.start)


def _cues(transcript: Transcript, channel: int | None) -> Iterator[Cue]:
    label = _label(channel)
    sentences = (words for s in transcript.segments if s.channel == channel for words in _sentences(s.words))
    groups = [group for words in sentences for group in _split(words, label)]
    for index, words in enumerate(groups, 1):
        next_start = groups[index][0].start if index < len(groups) else float("inf")
        end = min(max(words[-1].end, words[0].start + MIN_CUE_SECONDS), next_start)
        yield Cue(words[0].start, end, "\n".join(_lines(words, label)))


def _label(channel: int | None) -> str:
    return "" if channel is None else f"[Channel {channel}] "


def _sentences(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """A sentence that is too brief to read stays with the next."""
    first = 0
    for index, (word, following) in enumerate(pairwise(words), 1):
        if word.word.endswith((".", "?", "!")) and following.start - words[first].start >= MIN_CUE_SECONDS:
            yield words[first:index]
            first = index
    if words:
        yield words[first:]


def _split(words: Sequence[Word], label: str) -> list[Sequence[Word]]:
    """Halve what is too long, at a clause or a pause near its middle. Filling each cue would strand the last word."""
    fits = words[-1].end - words[0].start <= MAX_CUE_SECONDS and len(_lines(words, label)) <= CUE_LINES
    if fits or len(words) == 1:
        return [words]

    def merit(cut: int) -> tuple[bool, bool, float]:
        paused = words[cut].start - words[cut - 1].end >= _PAUSE_SECONDS
        return words[cut - 1].word.endswith((",", ";", ":")), paused, -abs(cut - len(words) / 2)

    third = math.ceil(len(words) / 3)
    cut = max(range(third, len(words) - third + 1), key=merit)
    return _split(words[:cut], label) + _split(words[cut:], label)


def _lines(words: Sequence[Word], label: str) -> list[str]:
    text = label + " ".join(word.word for word in words)
    return textwrap.wrap(text, LINE_CHARACTERS, break_long_words=False, break_on_hyphens=False)


def _clock(seconds: float, decimal_mark: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{decimal_mark}{milliseconds:03}"
