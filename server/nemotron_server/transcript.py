"""Tokens to text, timed words and segments, a few at a time."""

import codecs
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from nemotron_client.options import SAMPLE_RATE, Options
from nemotron_server.decoding import Tokens
from nemotron_server.units import FRAME_SAMPLES

Json = dict[str, Any]

_WORD_START = "\u2581"
_SAMPLES_PER_MS = SAMPLE_RATE // 1000
_ENDPOINT_MS = 800
_MAX_SEGMENT_MS = 30_000
_SENTENCE_ENDS = (".", "?", "!")
# A closed segment cannot be amended, and a model often sends a full stop or a word's ending late. A segment that does
# not yet end a sentence therefore waits this much longer, unless a new word shows that nothing more belongs to it.
_UNFINISHED_WAIT = 2 * SAMPLE_RATE


class Part(NamedTuple):
    """A run of a token's text with no space in it."""

    after_space: bool
    text: str | bytes  # bytes: part of a UTF-8 character that the vocabulary lacks
    punctuation: bool


class Vocabulary:
    def __init__(self, pieces: Sequence[str]) -> None:
        self.parts = [_split(piece) for piece in pieces]


def _split(piece: str) -> list[Part]:
    if byte := re.fullmatch(r"<0x([0-9A-F]{2})>", piece):
        return [Part(False, bytes.fromhex(byte[1]), False)]
    return [
        Part(index > 0, text, bool(text) and all(map(_is_punctuation, text)))
        for index, text in enumerate(piece.split(_WORD_START))
        if index or text
    ]


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P")


class Transcript:
    """Holds only the open segment, so it does not grow with a stream. Times are in samples until they leave."""

    def __init__(self, vocabulary: Vocabulary, options: Options, live: bool) -> None:
        """A `live` one closes segments during silence. Any other drops spaces before punctuation, as NeMo does."""
        self._parts, self._live = vocabulary.parts, live
        self._endpoint = (options.endpoint_ms or _ENDPOINT_MS) * _SAMPLES_PER_MS
        self._max_segment = (options.max_segment_ms or _MAX_SEGMENT_MS) * _SAMPLES_PER_MS
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._words: list[list[Any]] = []  # text, start, end, confidence
        self._closed: list[Json] = []
        self._delta = ""
        self._space = self._spoken = False
        self._last_token_end = 0

    def add(self, tokens: Tokens, origin: int) -> None:
        """Append tokens whose frame 0 begins at sample `origin`."""
        for token, frame, duration, confidence in zip(*tokens, strict=True):
            start = origin + frame * FRAME_SAMPLES
            end = start + (duration or 1) * FRAME_SAMPLES
            if self._live:
                self.heard_until(start)
            for after_space, text, punctuation in self._parts[token]:
                self._space |= after_space
                if text := self._utf8.decode(text) if isinstance(text, bytes) else text:
                    self._write(text, start, end, confidence, punctuation)
            self._last_token_end = end

    def heard_until(self, sample: int) -> None:
        """Close the open segment if the silence up to `sample` is long enough."""
        extra = sample - self._last_token_end - self._endpoint
        if extra >= 0 and self._words and (extra >= _UNFINISHED_WAIT or self._words[-1][0].endswith(_SENTENCE_ENDS)):
            self.close_segment()

    def end_word(self) -> None:
        self._space = True

    def close_segment(self, audio_end: int | None = None) -> None:
        """Where the audio ends here, pass its length: a last frame or a TDT duration can reach past it."""
        if self._words:
            if audio_end is not None:
                for word in self._words:
                    word[2] = min(word[2], audio_end)
            words = [
                {"word": text, "start": _seconds(start), "end": _seconds(end), "confidence": round(confidence, 4)}
                for text, start, end, confidence in self._words
            ]
            text = " ".join(word[0] for word in self._words)
            self._closed.append({"start": words[0]["start"], "end": words[-1]["end"], "text": text, "words": words})
            self._words = []

    def take(self) -> tuple[str, list[Json]]:
        """Return the text written and the segments closed since the last call."""
        taken = self._delta, self._closed
        self._delta, self._closed = "", []
        return taken

    def _write(self, text: str, start: int, end: int, confidence: float, punctuation: bool) -> None:
        words = self._words
        if words and (not self._space or (not self._live and _is_punctuation(text[0]))):
            word = words[-1]
            word[0] += text
            if not punctuation:  # a late or doubtful comma says nothing about the word
                word[2], word[3] = end, min(word[3], confidence)
            self._delta += text
        else:
            if words and (start - words[-1][2] >= self._endpoint or end - words[0][1] > self._max_segment):
                self.close_segment()
            self._words.append([text, start, end, confidence])
            self._delta += " " + text if self._spoken else text
        self._space, self._spoken = False, True


def _seconds(samples: int) -> float:
    return samples // _SAMPLES_PER_MS / 1000
