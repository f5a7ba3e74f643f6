"""Training clips: phrases with pauses between them, as heard through some room, microphone and noise."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trained.speech import RATE


@dataclass(frozen=True)
class Phrase:
    samples: np.ndarray
    text: str


@dataclass(frozen=True)
class Span:
    text: str
    start: int  # in samples
    end: int


def save_phrases(phrases: list[Phrase], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = np.concatenate([(p.samples / np.abs(p.samples).max()).astype(np.float16) for p in phrases])
    np.savez(path, samples=samples, lengths=[len(p.samples) for p in phrases], texts=[p.text for p in phrases])


def load_phrases(path: Path) -> list[Phrase]:
    with np.load(path) as file:
        parts = np.split(file["samples"], np.cumsum(file["lengths"])[:-1])
        return [Phrase(samples, str(text)) for samples, text in zip(parts, file["texts"], strict=True)]


class Mixer:
    def __init__(self, phrases: list[Phrase], seed: int) -> None:
        self._phrases, self._rng = phrases, np.random.default_rng(seed)
        spectrum = np.fft.rfft(self._rng.standard_normal(2**20))
        hertz = np.maximum(np.fft.rfftfreq(2**20, 1 / RATE), 50)
        colours = [np.fft.irfft(spectrum / hertz**slope) for slope in (0, 0.5, 1)]
        self._noises = [(noise / noise.std()).astype(np.float32) for noise in colours]

    def clip(self, length: int) -> tuple[np.ndarray, list[Span]]:
        """`length` samples, with as many phrases as happen to fit."""
        rng, samples, spans = self._rng, np.zeros(length, np.float32), []
        # In some long clips the model's whole left context is a pause.
        longest = 10 if length > 10 * RATE and rng.random() < 0.6 else None
        start = 0 if rng.random() < 0.4 else self._pause()
        if length > 20 * RATE:  # and in these, all that its layers together can see
            longest = rng.choice([3, 15, 28])
            start += self._pause(rng.choice([1, 28]))
        for _ in range(4 + length // RATE):
            phrase = self._phrases[rng.integers(len(self._phrases))]
            # A sentence's mark is to be heard in the pause after it.
            rest = round(0.7 * RATE) if phrase.text[-1] in ".?" else 0
            if (end := start + len(phrase.samples)) + rest <= length:
                samples[start:end] = phrase.samples.astype(np.float32) * rng.uniform(0.5, 1)
                spans.append(Span(phrase.text, start, end))
                start = end + max(rest, self._pause(longest))
        if rng.random() < 0.25:
            self._disturb(samples, spans)
        return self._recorded(samples), spans

    def _pause(self, longest: float | None = None) -> int:
        longest = longest or self._rng.choice([0.1, 0.5, 1.0, 4.0], p=[0.3, 0.4, 0.24, 0.06])
        return round(RATE * self._rng.uniform(0, longest))

    def _disturb(self, samples: np.ndarray, spans: list[Span]) -> None:
        """Put a click, a burst of noise or a beep into the longest pause."""
        rng, edges = self._rng, [0, *(edge for span in spans for edge in (span.start, span.end)), len(samples)]
        start, end = max(zip(edges[::2], edges[1::2], strict=True), key=lambda pause: pause[1] - pause[0])
        if end - start > 3200 + (length := round(10 ** rng.uniform(1, 4))):
            tones = np.sin(np.arange(length) * rng.uniform(0.1, 0.8, (rng.integers(1, 3), 1))).mean(0)
            sound = tones if rng.random() < 0.5 else self._noise(length) / 2
            samples[(start := rng.integers(start + 1600, end - 1600 - length)) : start + length] = sound * rng.random()

    def _noise(self, length: int) -> np.ndarray:
        noise = self._noises[self._rng.integers(len(self._noises))]
        return noise[(start := self._rng.integers(len(noise) - length)) : start + length]

    def _recorded(self, samples: np.ndarray) -> np.ndarray:
        rng = self._rng
        if rng.random() < 0.6:
            samples = samples + self._noise(len(samples)) * 0.15 * 10 ** (-rng.uniform(5, 55) / 20)
        if rng.random() < 0.6:
            samples = self._filtered(samples)
        peak = max(np.abs(samples).max(), 0.5)
        samples = samples / peak * 10 ** (rng.triangular(-40, 0, 3) / 20)
        return np.round(np.clip(samples, -1, 1) * 32767) / 32768

    def _filtered(self, samples: np.ndarray) -> np.ndarray:
        rng, size = self._rng, (len(samples) // 8192 + 2) * 8192
        hertz = np.fft.rfftfreq(size, 1 / RATE)
        response = 10 ** (np.interp(hertz, [0, 200, 500, 1000, 2000, 4000, 8000], rng.normal(0, 4, 7)) / 20)
        if rng.random() < 0.5:  # a telephone, or a codec
            top = rng.choice([3400, 3800, rng.uniform(4000, 7700)])
            response *= np.interp(hertz, [0, rng.uniform(1, 300), top, top + 200], [0, 1, 1, 0])
        spectrum = np.fft.rfft(samples, size) * response.astype(np.float32)
        if rng.random() < 0.25:  # a room
            echoes = rng.standard_normal(4000) * np.exp(-np.arange(4000) / rng.uniform(100, 700)) * rng.uniform(0, 0.05)
            spectrum *= 1 + np.fft.rfft(echoes.astype(np.float32), size)
        return np.fft.irfft(spectrum)[: len(samples)].astype(np.float32)
