"""A Realtime session's settings, in the API's current shape and in that of its beta."""

from typing import Literal, Self

from pydantic import Field, TypeAdapter

from nemotron_client.gateway.http import Fields, parse
from nemotron_client.gateway.openai.fields import Hints, ServerVad
from nemotron_client.text_files import Json

Delay = Literal["minimal", "low", "medium", "high", "xhigh"]

_ENCODINGS = {"audio/pcm": "pcm_s16le", "audio/pcmu": "mulaw", "audio/pcma": "alaw"}
_BETA_FORMATS = {"audio/pcm": "pcm16", "audio/pcmu": "g711_ulaw", "audio/pcma": "g711_alaw"}
_NO_LANGUAGE = {"language": None, "languages": None}
# An application that names one of these expects to end each turn itself.
_MODELS_WITHOUT_VAD = ("gpt-live-transcribe", "gpt-realtime-whisper")


class Format(Fields):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: int | None = None

    def options(self) -> Json:
        rate = self.rate or (24_000 if self.type == "audio/pcm" else 8_000)
        return {"encoding": _ENCODINGS[self.type], "sample_rate": rate}


class Transcription(Hints):
    delay: Delay | None = None


class TurnDetection(ServerVad):
    # As at OpenAI, these mean nothing in a session that only transcribes.
    create_response: bool | None = Field(default=None, exclude=True)
    interrupt_response: bool | None = Field(default=None, exclude=True)
    idle_timeout_ms: None = None


class Input(Fields):
    format: Format = Format(rate=24_000)
    transcription: Transcription | None = None
    turn_detection: TurnDetection | None = TurnDetection()
    # None is applied, and the session does not claim any.
    noise_reduction: Json | None = Field(default=None, exclude=True)


class Audio(Fields):
    input: Input = Input()


class Session(Fields):
    type: Literal["transcription"] = "transcription"
    audio: Audio = Audio()
    include: list[Literal["item.input_audio_transcription.logprobs"]] | None = None

    def updated(self, changes: Json) -> Self:
        """What `changes` leaves out stays as it is, except that a format is replaced whole."""
        given = parse(_SESSION, changes, "session")
        old, new = self.audio.input, given.audio.input
        changed = {name: getattr(new, name) for name in new.model_fields_set}
        for name in changed.keys() & {"transcription", "turn_detection"}:
            if changed[name] and getattr(old, name):
                update = changed[name].model_dump(exclude_unset=True)
                if update.keys() & _NO_LANGUAGE:  # two ways to say one thing
                    update = _NO_LANGUAGE | update
                changed[name] = getattr(old, name).model_copy(update=update)
        if new.transcription and new.transcription.model in _MODELS_WITHOUT_VAD:
            changed.setdefault("turn_detection", None)
        include = given.include if "include" in given.model_fields_set else self.include
        return self.model_copy(update={"audio": Audio(input=old.model_copy(update=changed)), "include": include})

    def options(self) -> Json:
        chosen = self.audio.input
        parts = (chosen.format, chosen.transcription, chosen.turn_detection)
        return {name: value for part in parts if part for name, value in part.options().items() if value is not None}

    @property
    def detects(self) -> bool:
        return self.audio.input.turn_detection is not None

    @property
    def delay(self) -> Delay | None:
        return self.audio.input.transcription.delay if self.audio.input.transcription else None

    @property
    def model(self) -> str | None:
        return self.audio.input.transcription.model if self.audio.input.transcription else None

    def streams_like(self, other: Self) -> bool:
        return (self.options(), self.detects, self.delay) == (other.options(), other.detects, other.delay)

    def as_beta(self) -> Json:
        chosen = self.audio.input.model_dump()
        return {
            "input_audio_format": _BETA_FORMATS[self.audio.input.format.type],
            "input_audio_transcription": chosen["transcription"],
            "turn_detection": chosen["turn_detection"],
            "include": self.include,
        }


_SESSION = TypeAdapter(Session)


def from_beta(changes: Json) -> Json:
    chosen = {name.removeprefix("input_audio_"): value for name, value in changes.items()}
    chosen.pop("modalities", None)  # only ever text
    if "format" in chosen:
        types = (new for new, old in _BETA_FORMATS.items() if old == chosen["format"])
        chosen["format"] = {"type": next(types, chosen["format"])}
    return ({"include": chosen.pop("include")} if "include" in chosen else {}) | {"audio": {"input": chosen}}
