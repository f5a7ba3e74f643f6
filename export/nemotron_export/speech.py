"""The real speech that every exported model is verified on."""

import wave
from pathlib import Path

import numpy as np

from nemotron_client.options import Context
from nemotron_server.batch import Window
from nemotron_server.config import ModelConfig
from nemotron_server.executors.padded import LENGTH_CLASSES
from nemotron_server.units import FRAME_SAMPLES, Samples

CLIPS = Path(__file__).with_name("clips")


def read_clip(name: str) -> Samples:
    with wave.open(str(CLIPS / f"{name}.wav")) as clip:
        return np.frombuffer(clip.readframes(clip.getnframes()), "<i2").astype(np.float32) / 32768


def all_speech() -> Samples:
    return np.concatenate([read_clip(path.stem) for path in sorted(CLIPS.glob("*.wav"))])


def verification_windows(config: ModelConfig) -> list[Window]:
    """One word under two prompts, two sentences under different masks, and a window for each longer class of batch."""
    auto, english, french = (config.prompts.get(language, 0) for language in ("auto", "en", "fr"))
    other = next((slot for slot in config.prompts.values() if slot != auto), auto)
    sentence, speech = read_clip("en-young-man"), all_speech()
    return [
        Window(sentence[: 12 * FRAME_SAMPLES], auto),
        Window(sentence[: 12 * FRAME_SAMPLES], other),
        Window(sentence, english),
        Window(read_clip("fr-conference"), french, Context(20, 3, 2)),
        *(Window(speech[: (frames + 1) * FRAME_SAMPLES], auto) for frames in LENGTH_CLASSES[:-1]),
    ]
