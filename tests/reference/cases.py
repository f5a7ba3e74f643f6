"""The inputs on which NeMo's results are recorded."""

import wave
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

CLIP_FOLDER = Path(__file__).parents[2] / "export" / "nemotron_export" / "clips"
SAMPLE_RATE = 16000
MEL_SAMPLES = 160
FRAME_SAMPLES = 1280  # one encoder frame
FRAME_MS = 80

Context = tuple[int, int, int]  # left, chunk and right, in frames

CLIPS = ("en-dashwood", "fr-conference", "es-extension", "ru-call", "en-amiable", "en-young-man")
PRESETS = [(70, 13, 13), (70, 7, 7), (70, 2, 5), (70, 1, 3), (70, 1, 2), (70, 1, 1)]


@dataclass(frozen=True)
class Case:
    clips: tuple[str, ...]
    samples: int
    language: str | None
    context: Context | None = None  # buffered streaming only
    latency_ms: int | None = None  # cache-aware streaming only

    def audio(self) -> torch.Tensor:
        """Float32 [1, samples]."""
        audio = np.concatenate([read_clip(stem) for stem in self.clips])
        assert len(audio) >= self.samples, f"{self} is longer than its clips"
        return torch.from_numpy(audio[None, : self.samples])


def read_clip(stem: str) -> np.ndarray:
    with wave.open(str(CLIP_FOLDER / f"{stem}.wav")) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2").astype(np.float32) / 32768


def whole(*clips: str, language: str | None, context: Context | None = None) -> Case:
    return Case(clips, sum(len(read_clip(stem)) for stem in clips), language, context)


def _clip_cases() -> list[Case]:
    languages = ["en", "fr", "es", "ru", "hr"]
    return [
        *(whole(stem, language=language) for stem, language in zip(CLIPS[:-1], languages, strict=True)),
        *(whole("en-young-man", language=language) for language in ("auto", "en", "de", "fr")),
    ]


def offline_cases() -> list[Case]:
    return [
        *_clip_cases(),
        whole(*CLIPS, language="auto"),
        Case(CLIPS * 2, 40 * SAMPLE_RATE, "de"),
        *(Case(("fr-conference",), samples, "auto") for samples in (FRAME_SAMPLES, 1500, 5000)),
        # The last 25 samples add a mel frame to NeMo's tensor, and so an encoder frame, that is not valid.
        Case(("en-dashwood",), 30 * FRAME_SAMPLES + 25, "en"),
    ]


def streaming_cases() -> list[Case]:
    clips = CLIPS[:3]
    contexts = [*PRESETS, (10, 3, 2), (0, 4, 1), (100, 20, 9)]
    languages = ["de", "auto", "en", "fr", "es", "ru", "hr", "auto", "de"]
    return [
        *(Case(clips, 13 * SAMPLE_RATE, *setting) for setting in zip(languages, contexts, strict=True)),
        Case(("fr-conference",), 15000, "fr", (70, 7, 7)),  # shorter than chunk + right
        Case(("es-extension",), 70000, "es", (70, 7, 7)),  # shorter than the window
        Case(clips, (14 * 7 + 7) * FRAME_SAMPLES, "auto", (70, 7, 7)),  # ends just as step 13's window fills
    ]


def cache_aware_cases(latencies: list[int]) -> list[Case]:
    """Offline and streaming. The cuts whose tail emits depend on the weights, so `tail_cases` adds them later."""
    languages = ["auto", "de", "en", "fr"]
    return [
        *_clip_cases(),
        Case(CLIPS, 15 * SAMPLE_RATE, "auto"),
        *(Case(("fr-conference",), samples, "auto") for samples in (FRAME_SAMPLES, 1500, 5000)),
        # Each of the subsampler's three stages pads an odd length differently from an even one.
        *(Case(("en-dashwood",), (400 + extra) * MEL_SAMPLES + 21 * extra, "en") for extra in range(8)),
        *(
            Case(CLIPS[:3], 13 * SAMPLE_RATE, language, latency_ms=latency)
            for language, latency in zip(languages, latencies, strict=True)
        ),
        Case(("fr-conference",), 15000, "fr", latency_ms=1120),  # shorter than one chunk
    ]
