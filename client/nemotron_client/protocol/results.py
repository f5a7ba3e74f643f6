"""What the server heard. Times are seconds from the start of the audio."""

from dataclasses import dataclass
from typing import NotRequired, Self, TypedDict

from nemotron_client.protocol.errors import AsrError


# The server builds results as these, since a dict costs it least and is what JSON holds.
class WireWord(TypedDict):
    word: str
    start: float
    end: float
    confidence: float


class WireSegment(TypedDict):
    start: float
    end: float
    text: str
    words: list[WireWord]
    channel: NotRequired[int]


class WireTranscript(TypedDict):
    text: str
    language: str | None
    duration: float
    segments: list[WireSegment]
    boost_left_out: NotRequired[list[str]]


class WireUpdate(TypedDict):
    """The answer to a stream's chunk. Empty fields are left out."""

    audio_end: float
    delta: NotRequired[str]
    segment_delta: NotRequired[str]  # only where it differs from `delta`, and then even if it is empty
    tentative: NotRequired[str]
    language: NotRequired[str]
    segments: NotRequired[list[WireSegment]]
    endpoint: NotRequired[float]


class WireStart(WireUpdate):
    """The answer to a stream's first chunk."""

    step_ms: int
    latency_ms: int
    idle_timeout_ms: int
    latencies_ms: list[int]
    languages: list[str]
    boost_left_out: NotRequired[list[str]]


def segment_of(words: list[WireWord]) -> WireSegment:
    text = " ".join(word["word"] for word in words)
    return {"start": words[0]["start"], "end": words[-1]["end"], "text": text, "words": words}


@dataclass(frozen=True)
class Word:
    word: str
    start: float
    end: float
    confidence: float


@dataclass(frozen=True)
class Segment:
    """The speech between two endpoints."""

    start: float
    end: float
    text: str
    words: tuple[Word, ...]
    channel: int | None = None  # from 0, when channels are transcribed separately


@dataclass(frozen=True)
class Transcript:
    text: str
    language: str | None
    duration: float
    segments: tuple[Segment, ...]
    boost_left_out: tuple[str, ...] = ()  # the phrases of `boost` that the model cannot write

    @classmethod
    def from_wire(cls, result: WireTranscript) -> Self:
        left_out = tuple(result.get("boost_left_out", ()))
        return cls(result["text"], result.get("language"), result["duration"], _segments(result), left_out)


@dataclass(frozen=True)
class Terms:
    """The answer to a stream's start: how this one runs, and what others may ask for."""

    step_ms: int
    latency_ms: int
    idle_timeout_ms: int
    latencies_ms: tuple[int, ...]  # longest first
    languages: tuple[str, ...]  # the model's prompts; without any, it accepts every language
    boost_left_out: tuple[str, ...] = ()  # as in `Transcript`

    @classmethod
    def from_wire(cls, result: WireStart) -> Self:
        choices = tuple(result["latencies_ms"]), tuple(result["languages"])
        left_out = tuple(result.get("boost_left_out", ()))
        return cls(result["step_ms"], result["latency_ms"], result["idle_timeout_ms"], *choices, left_out)


@dataclass(frozen=True)
class Update:
    """A stream's answer to one request."""

    delta: str  # never revised, and carries its own spaces: the deltas concatenate to the transcript
    tentative: str  # a guess at what follows; each update replaces the last
    language: str | None
    audio_end: float
    segments: tuple[Segment, ...]  # those closed by this update
    final: bool  # answers `finalize` or `end`: no word of the audio before it is still to come
    endpoint: float | None = None  # the speaker has just been found to have stopped, at this time
    segment_delta: str | None = None  # where the segments have `delta` otherwise: they lack what came too late
    boost_left_out: tuple[str, ...] = ()  # as in `Terms`, on a stream's first update only

    @property
    def delta_in_segments(self) -> str:
        """These concatenate to the segments' texts, joined by a space."""
        return self.delta if self.segment_delta is None else self.segment_delta

    @classmethod
    def from_wire(cls, result: WireUpdate, *, final: bool) -> Self:
        return cls(
            delta=result.get("delta", ""),
            tentative=result.get("tentative", ""),
            language=result.get("language"),
            audio_end=result.get("audio_end", 0.0),
            segments=_segments(result),
            final=final,
            endpoint=result.get("endpoint"),
            segment_delta=result.get("segment_delta"),
        )


@dataclass(frozen=True)
class TranslatedSegment:
    """An utterance and its translation."""

    source: str
    text: str
    complete: bool  # false if the LLM failed; `text` is then what had been committed


@dataclass(frozen=True)
class Translation:
    """A translation's progress after one answer from the LLM."""

    delta: str  # as in `Update`: never revised, with its own spaces
    tentative: str
    audio_end: float  # of the update whose text was translated
    segments: tuple[TranslatedSegment, ...]  # those finished now
    error: AsrError | None


def _segments(result: WireTranscript | WireUpdate) -> tuple[Segment, ...]:
    return tuple(
        Segment(
            segment["start"],
            segment["end"],
            segment["text"],
            tuple(Word(word["word"], word["start"], word["end"], word["confidence"]) for word in segment["words"]),
            segment.get("channel"),
        )
        for segment in result.get("segments", ())
    )
