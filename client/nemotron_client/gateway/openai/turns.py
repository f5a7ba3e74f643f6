"""Turns a stream's updates into the events of Realtime's conversation items."""

import secrets
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from nemotron_client.gateway.openai.fields import languages, logprobs, usage
from nemotron_client.protocol.results import Segment, Update, Word
from nemotron_client.sdk.open_segment import open_text, without_late_marks
from nemotron_client.text_files import Json

Reason = Literal["commit", "clear", "new stream"]


def new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(10)}"


@dataclass
class _Item:
    start: float
    id: str = field(default_factory=lambda: new_id("item"))
    text: str = ""  # all that has been sent
    end: float | None = None  # known once it is committed
    previous_id: str | None = None
    words: list[Word] = field(default_factory=list)  # of its closed segments, if log-probabilities are wanted


class Turns:
    """With turn detection an item is a segment. Without, it is all that was said between two commits.

    Times are seconds from the start of the session, which takes a new stream whenever its settings change.
    """

    def __init__(self) -> None:
        self.with_logprobs = False
        self._reasons: deque[Reason] = deque()
        self._item: _Item | None = None
        self._previous_id: str | None = None
        self._open_text = self._carried = ""
        self._detects = self._stream_is_new = False
        self._latency = self._origin = self._heard = self._last_end = 0.0

    def begin_stream(self, detects: bool, latency_ms: int) -> None:
        self._detects, self._latency, self._origin = detects, latency_ms / 1000, self._heard
        self._stream_is_new = True
        if detects and self._item:  # its words wait for a commit that may never come, so the next turn takes them
            self._carried = self._item.text + " "

    def expect(self, reason: Reason) -> None:
        """Say why the stream is about to be finalized or ended."""
        self._reasons.append(reason)

    def advance(self, update: Update) -> Iterator[Json]:
        reason = self._reasons.popleft() if update.final else None
        segments = list(update.segments)
        if reason == "clear" and not (len(segments) == 1 and self._item and self._item.end is not None):
            segments = segments[:-1]  # the speech that no turn's end had been found for
        if self._detects:
            yield from self._follow_segments(update, segments)
        elif reason != "clear":
            yield from self._follow_deltas(update)
            self._keep_words(segments)
        self._heard = self._origin + update.audio_end

        if reason == "commit" and not (self._detects and segments):
            self._item = self._item or _Item(self._last_end)
            yield from self._commit(self._heard)
            yield from self._complete(update.language)
        elif reason == "clear":
            self._item, self._carried, self._last_end = None, "", self._heard
            yield {"type": "input_audio_buffer.cleared"}

    def _follow_segments(self, update: Update, segments: list[Segment]) -> Iterator[Json]:
        for segment in segments:
            yield from self._write_turn(segment.text, self._origin + segment.start)
            self._keep_words([segment])
            yield from self._stop(self._origin + segment.end)
            yield from self._complete(update.language)
        self._open_text = open_text(self._open_text, update)
        if self._open_text:
            # A word's time is told only with its segment, but it cannot be before what the last update had decoded.
            yield from self._write_turn(self._open_text, max(self._heard - self._latency, self._last_end))
            if update.endpoint and self._origin + update.endpoint > self._last_end:
                yield from self._stop(self._origin + update.endpoint)

    def _follow_deltas(self, update: Update) -> Iterator[Json]:
        """What came too late for its segment is still in time for its item, but it begins none."""
        delta = update.delta if self._item else without_late_marks(update.delta)
        if delta:
            space = " " * bool(self._item and self._stream_is_new)
            self._item, self._stream_is_new = self._item or _Item(self._last_end), False
            yield from self._write(space + delta)

    def _keep_words(self, segments: list[Segment]) -> None:
        if self.with_logprobs and self._item:
            self._item.words += (word for segment in segments for word in segment.words)

    def _write_turn(self, text: str, start: float) -> Iterator[Json]:
        if not self._item:
            self._item = _Item(start)
            yield self._event("input_audio_buffer.speech_started", audio_start_ms=round(1000 * start))
        yield from self._write((self._carried + text)[len(self._item.text) :])

    def _write(self, delta: str) -> Iterator[Json]:
        assert self._item
        if delta:
            self._item.text += delta
            yield self._event("conversation.item.input_audio_transcription.delta", content_index=0, delta=delta)

    def _stop(self, end: float) -> Iterator[Json]:
        if self._item and self._item.end is None:
            yield self._event("input_audio_buffer.speech_stopped", audio_end_ms=round(1000 * end))
            yield from self._commit(end)

    def _commit(self, end: float) -> Iterator[Json]:
        assert self._item
        self._item.end = self._last_end = end
        self._item.previous_id, self._previous_id = self._previous_id, self._item.id
        yield self._event("input_audio_buffer.committed", previous_item_id=self._item.previous_id)
        yield self._item_event("conversation.item.added", None)

    def _complete(self, language: str | None) -> Iterator[Json]:
        assert self._item and self._item.end is not None
        yield self._event(
            "conversation.item.input_audio_transcription.completed",
            content_index=0,
            transcript=self._item.text,
            languages=languages(language),
            usage=usage(self._item.end - self._item.start),
            **({"logprobs": logprobs(self._item.words)} if self.with_logprobs else {}),
        )
        yield self._item_event("conversation.item.done", self._item.text)
        self._item, self._carried = None, ""

    def _event(self, kind: str, **fields: object) -> Json:
        assert self._item
        return {"type": kind, "item_id": self._item.id, **fields}

    def _item_event(self, kind: str, transcript: str | None) -> Json:
        assert self._item
        content = [{"type": "input_audio", "transcript": transcript}]
        item = {"id": self._item.id, "type": "message", "role": "user", "status": "completed", "content": content}
        return {"type": kind, "previous_item_id": self._item.previous_id, "item": item}
