"""The settings of a NIM Realtime session, which are Riva's RecognitionConfig under other names."""

from typing import Any, Literal

import riva.client
from pydantic import Field, TypeAdapter

from nemotron_client.gateway.errors import FieldError
from nemotron_client.gateway.http import Fields, parse
from nemotron_client.gateway.openai.fields import Hints
from nemotron_client.protocol.options import SAMPLE_RATE
from nemotron_client.text_files import Json

# Only NIM's sessions have these.
OWN_SECTIONS = {
    "input_audio_params",
    "recognition_config",
    "speaker_diarization",
    "word_boosting",
    "endpointing_config",
}

Endpointing = Literal[
    "start_history", "start_threshold", "stop_history", "stop_threshold", "stop_history_eou", "stop_threshold_eou"
]
_ENCODINGS = {"pcm16": "LINEAR_PCM", "none": "ENCODING_UNSPECIFIED"}
_NOT_SETTINGS = ("id", "object", "client_secret", "boost_left_out")  # a client sends back all that it was given


class Transcription(Fields):
    language: str | None = ""
    model: str | None = ""
    prompt: str | None = ""


class AudioParameters(Fields):
    sample_rate_hz: int = SAMPLE_RATE
    num_channels: int = 1


class Recognition(Fields):
    max_alternatives: int = 1
    enable_automatic_punctuation: bool = True
    enable_word_time_offsets: bool = False
    enable_profanity_filter: bool = False
    enable_verbatim_transcripts: bool = False
    custom_configuration: str = ""


class Diarization(Fields):
    enable_speaker_diarization: bool = False
    max_speaker_count: int = 0


class Phrases(Fields):
    phrases: list[str]
    boost: float = 0


class Boosting(Fields):
    enable_word_boosting: bool = False
    word_boosting_list: list[Phrases] = Field(default_factory=list)


class Session(Fields):
    modalities: tuple[Literal["text"]] = ("text",)
    input_audio_format: Literal["pcm16", "none"] = "pcm16"  # none is a file
    input_audio_transcription: Transcription = Transcription()
    input_audio_params: AudioParameters = AudioParameters()
    recognition_config: Recognition = Recognition()
    speaker_diarization: Diarization = Diarization()
    word_boosting: Boosting = Boosting()
    endpointing_config: dict[Endpointing, int | float] = Field(default_factory=dict)
    custom_configuration: dict[str, str] = Field(default_factory=dict)  # where older clients put it

    def updated(self, changes: Json) -> "Session":
        """What `changes` leaves out stays as it is."""
        merged = self.model_dump()
        for name, value in changes.items():
            if name not in _NOT_SETTINGS:
                both = isinstance(value, dict) and isinstance(merged.get(name), dict)
                merged[name] = merged[name] | value if both else value
        return parse(_SESSION, merged, "session")

    def hints(self) -> Json:
        """The one setting that Riva's config has no field for."""
        hints = parse(_HINTS, {"prompt": self.input_audio_transcription.prompt}, "session.input_audio_transcription")
        return {"boost_hints": hints.options()["boost_hints"]}

    def as_riva(self, default_model: str) -> Any:
        chosen, boosting = self.recognition_config, self.word_boosting
        try:
            config = riva.client.RecognitionConfig(
                encoding=_ENCODINGS[self.input_audio_format],
                sample_rate_hertz=self.input_audio_params.sample_rate_hz,
                audio_channel_count=self.input_audio_params.num_channels,
                language_code=self.input_audio_transcription.language,
                model=self.input_audio_transcription.model or default_model,
                max_alternatives=chosen.max_alternatives,
                enable_word_time_offsets=chosen.enable_word_time_offsets,
                profanity_filter=chosen.enable_profanity_filter,
                verbatim_transcripts=chosen.enable_verbatim_transcripts,
                diarization_config={"enable_speaker_diarization": self.speaker_diarization.enable_speaker_diarization},
                speech_contexts=[dict(each) for each in boosting.word_boosting_list if boosting.enable_word_boosting],
                endpointing_config={name: value for name, value in self.endpointing_config.items() if value > 0},
                custom_configuration=self.custom_configuration,
            )
            riva.client.add_custom_configuration_to_config(config, chosen.custom_configuration)
        except (ValueError, TypeError) as error:
            raise FieldError("session", f"{error!s:.200}") from None
        return config


_SESSION, _HINTS = TypeAdapter(Session), TypeAdapter(Hints)
