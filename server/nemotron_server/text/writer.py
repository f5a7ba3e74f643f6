"""Tokens to text, timed words and segments, a few at a time."""

import codecs
import math
from collections.abc import Callable, Sequence
from typing import Any

from nemotron_client.protocol.options import ENDPOINT_MS, MAX_SEGMENT_MS, SAMPLE_RATE, Options
from nemotron_client.protocol.results import WireSegment, WireWord, segment_of
from nemotron_client.subtitles.writing_systems import UNSPACED
from nemotron_server.engine.timeline import IN_WORD
from nemotron_server.engine.tokens import Tokens
from nemotron_server.engine.vocabulary import SENTENCE_ENDS, Vocabulary, is_closing, is_opening, is_punctuation
from nemotron_server.text.endpointing import Endpointer
from nemotron_server.units import FRAME_SAMPLES, HOP_SAMPLES

_SAMPLES_PER_MS = SAMPLE_RATE // 1000
_LONG_PAUSE = SAMPLE_RATE
_MAX_MARKS = 16
_APOSTROPHE = "\u2019"  # also a closing quote


class TranscriptWriter:
    """Holds only the open segment, so it does not grow with a stream. Times are in samples until they leave.

    The delta is the model's text, whatever becomes of the segments. A mark or a word's end that comes after its
    segment has closed is in the delta alone.
    """

    def __init__(self, vocabulary: Vocabulary, options: Options, live: bool) -> None:
        """Unless it is `live`, it drops spaces before punctuation, as NeMo does offline and not when streaming."""
        self._vocabulary, self._live = vocabulary, live
        self._endpoint = (options.endpoint_ms or ENDPOINT_MS) * _SAMPLES_PER_MS
        # Tokens lie far apart even in unbroken speech, so in a stream only the endpointer may end a turn any sooner.
        self._gap = max(self._endpoint, ENDPOINT_MS * _SAMPLES_PER_MS) if live else self._endpoint
        self._max_segment = (options.max_segment_ms or MAX_SEGMENT_MS) * _SAMPLES_PER_MS
        self._endpointer = Endpointer(self._endpoint, vocabulary.punctuates)
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._words: list[list[Any]] = []  # text, start, end, confidence
        self._closed: list[WireSegment] = []
        self._delta = ""
        self._edits: list[tuple[int, int, str]] = []  # a start and an end in the delta, and what segments have there
        self._space = self._spoken = self._segmented = False
        self._last, self._last_token_end = "", 0  # the text written last, since the model started afresh
        self._speaking = False  # the open segment has a word, and no endpoint has been found after it
        self._marks, self._marks_start = "", 0  # that wait for a segment's first word
        self._keeps_first_marks = not options.recovers  # as offline, where they may close the piece before
        self._stopped_at: float | None = None
        self.on_late: Callable[[int, str], None] | None = None  # told how many untaken segments precede that text
        self.language: str | None = None  # of the last tag that the model emitted

    def add(self, tokens: Tokens, origin: int, powers: Sequence[float] = ()) -> None:
        """Append tokens whose frame 0 begins at sample `origin`. With each frame's power, silence closes segments."""
        heard, all_parts = 0, self._vocabulary.parts
        # A gap that is too short for an endpoint can be listened to along with the next, unless a mute must move it.
        short_gap = -math.inf if IN_WORD in powers else self._endpoint
        for token, frame, duration, confidence in zip(*tokens[:4], strict=True) if tokens.ids else ():  # often none
            start = origin + frame * FRAME_SAMPLES
            if start - self._last_token_end >= short_gap and powers and heard < frame:
                self._listen(powers[heard:frame], origin + heard * FRAME_SAMPLES)
                heard = frame
            if not (parts := all_parts[token]) and token in self._vocabulary.languages:
                self.language, self._space = self._vocabulary.languages[token], False  # NeMo strips the space with it
            for after_space, text, punctuation in parts:
                if after_space:
                    self._space = True
                if text := self._utf8.decode(text) if isinstance(text, bytes) else text:
                    self._write(text, start, start + (duration or 1) * FRAME_SAMPLES, confidence, punctuation)
        if powers:
            self._listen(powers[heard:] if heard else powers, origin + heard * FRAME_SAMPLES)

    def preview(self, tokens: Sequence[int]) -> str:
        """Return the text that these tokens would add, with its own spaces, less what would come too late."""
        preview, space = b"", self._space
        for token in tokens:
            for after_space, text, _ in self._vocabulary.parts[token]:
                space |= after_space
                if not text:
                    continue
                if self._speaking or preview or isinstance(text, bytes) or not self._is_late(text, space):
                    if space and (preview or self._spoken):
                        preview += b" "
                    preview += text if isinstance(text, bytes) else text.encode()
                space = False
        return preview.decode(errors="ignore")

    def close_segment(self, audio_end: int | None = None) -> None:
        """Where the audio ends here, pass its length: a last frame or a TDT duration can reach past it."""
        if audio_end is not None:
            self._space, self._last, self._marks = True, "", ""
            for word in reversed(self._words):
                word[1:3] = max(0, min(word[1], audio_end - HOP_SAMPLES)), min(word[2], audio_end)
                audio_end = max(word[1], HOP_SAMPLES)
        if not self._words:
            return
        words: list[WireWord] = [
            {"word": text, "start": _seconds(start), "end": _seconds(end), "confidence": round(confidence, 4)}
            for text, start, end, confidence in self._words
        ]
        self._closed.append(segment_of(words))
        self._words, self._speaking = [], False

    def take(self) -> tuple[str, list[WireSegment]]:
        """Return the text written and the segments closed since the last call."""
        taken = self._delta, self._closed
        self._delta, self._closed = "", []
        return taken

    def take_segment_delta(self, delta: str) -> str | None:
        """Return the `delta` just taken as the segments have it, if that differs. Call this after each live `take`."""
        if not self._edits:
            return None
        edited = delta
        while self._edits:
            start, end, text = self._edits.pop()
            edited = edited[:start] + text + edited[end:]
        return None if edited == delta else edited

    def take_endpoint(self) -> float | None:
        """Return the time of the last word's end, if since the last call the speaker has been found to stop there."""
        stopped_at, self._stopped_at = self._stopped_at, None
        return stopped_at

    def _listen(self, powers: Sequence[float], now: int) -> None:
        sentence_ended = bool(self._words) and self._words[-1][0].endswith(SENTENCE_ENDS)
        tokenless = now - self._last_token_end
        if IN_WORD in powers:
            self._last_token_end += powers.count(IN_WORD) * FRAME_SAMPLES
            powers = [power for power in powers if power != IN_WORD]
        stopped, complete = self._endpointer.listen(powers, tokenless, sentence_ended)
        if stopped and self._speaking:
            self._speaking, self._stopped_at = False, _seconds(self._words[-1][2])
        if complete and self._words:
            self.close_segment()

    def _write(self, text: str, start: int, end: int, confidence: float, punctuation: bool) -> None:
        words = self._words
        if self._live and not self._speaking:
            self._write_between_turns(text, start, end, confidence, punctuation)
        elif words and (not self._space or (not self._live and self._loses_space(text[0], start))):
            word = words[-1]
            word[0] += text
            if not punctuation:  # a late or doubtful comma says nothing about the word
                if end > word[2]:
                    word[2] = end
                if confidence < word[3]:
                    word[3] = confidence
                self._speaking = True
            self._delta += text
        elif words and (
            (start - words[-1][2] >= self._gap and self._speaking)
            or (end - words[0][1] > self._max_segment and (self._speaking or len(words) > 1))
        ):
            if is_closing(text[0]):
                self._write_late(text)
            else:
                start, end = _follow(words[-1], start, end)
                self.close_segment()
                self._write(text, start, end, confidence, punctuation)
        else:
            if words and start < words[-1][2]:
                start, end = _follow(words[-1], start, end)
            elif not self._speaking and len(words) == 1 and start - words[0][2] >= self._endpoint:
                words[0][1:3] = start - HOP_SAMPLES, start  # a stray mark would stretch its segment over the pause
            words.append([text, start, end, confidence])
            self._delta += " " + text if self._spoken else text
            if not punctuation:
                self._speaking = True
        self._space, self._spoken = False, True
        self._last, self._last_token_end = text, end

    def _write_between_turns(self, text: str, start: int, end: int, confidence: float, punctuation: bool) -> None:
        """A client may have acted on an endpoint. So only a word begins a turn, and always in a new segment."""
        if self._is_late(text, self._space):
            self._write_late(text)
            return
        self.close_segment()
        waiting = self._marks + " " * self._space + text
        if self._marks and start - self._marks_start < self._endpoint:  # across a pause, they take the word's time
            start = self._marks_start
        if punctuation:
            self._marks, self._marks_start = waiting[-_MAX_MARKS:], start
            self._add_to_delta(text, "")
            return
        for word in waiting.strip(" ").split(" "):
            if self._words:
                start, end = _follow(self._words[-1], start, end)
            self._words.append([word, start, end, confidence])
        self._add_to_delta(text, " " * self._segmented + waiting.lstrip(" "))
        self._marks, self._speaking, self._segmented = "", True, True

    def _is_late(self, text: str, after_space: bool) -> bool:
        """Whether text that comes after a pause belongs to the word before it."""
        if self._marks:
            return False
        if is_closing(text[0]):
            return bool(self._last) or not self._keeps_first_marks
        if after_space or not self._last or is_opening(text[0]):
            return False
        last = self._last[-1]
        return not UNSPACED.search(last + text[0]) and (last == _APOSTROPHE or not is_closing(last))

    def _write_late(self, text: str) -> None:
        """It joins the last word if that can still be amended, and takes no time."""
        if self._words:
            self._words[-1][0] += text
        elif self.on_late:
            self.on_late(len(self._closed), " " * (self._space and self._spoken) + text)
        self._add_to_delta(text, text if self._words else "")

    def _add_to_delta(self, text: str, in_segments: str) -> None:
        if self._space and self._spoken:
            text = " " + text
        if text != in_segments:
            self._edits.append((len(self._delta), len(self._delta) + len(text), in_segments))
        self._delta += text

    def _loses_space(self, character: str, start: int) -> bool:
        """NeMo joins any punctuation to the word before it. Across a pause, that is wrong for an opening mark."""
        return is_punctuation(character) and not (is_opening(character) and start - self._last_token_end >= _LONG_PAUSE)


def _follow(word: list[Any], start: int, end: int) -> tuple[int, int]:
    """End `word` where the next one starts, and return that one's times. A frame can hold parts of both."""
    if start >= word[2]:
        return start, end
    word[2] = start = max(start, word[1] + HOP_SAMPLES)
    return start, max(end, start + HOP_SAMPLES)


def _seconds(samples: int) -> float:
    return samples // _SAMPLES_PER_MS / 1000
