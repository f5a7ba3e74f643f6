"""Buffered streaming: which windows of a stream are encoded, and which of their frames are decoded."""

import numpy as np

from nemotron_client.errors import InvalidArgumentError
from nemotron_client.options import Context, Options
from nemotron_server.batch import FULL_ATTENTION, Window
from nemotron_server.config import ModelConfig
from nemotron_server.units import FRAME_SAMPLES, Samples

# The model cards' operating points. Latency is (chunk + right) * 80 ms.
LATENCIES = {
    2080: Context(70, 13, 13),
    1120: Context(70, 7, 7),
    560: Context(70, 2, 5),
    320: Context(70, 1, 3),
    240: Context(70, 1, 2),
    160: Context(70, 1, 1),
}
DEFAULT_LATENCY_MS = 1120


def choose_context(options: Options) -> Context:
    latency_ms = options.latency_ms or DEFAULT_LATENCY_MS
    if options.context is None and latency_ms not in LATENCIES:
        raise InvalidArgumentError(
            f"latency_ms must be one of {', '.join(map(str, LATENCIES))}, not {latency_ms}; for another, send context"
        )
    return options.context or LATENCIES[latency_ms]


class BufferedWindows:
    """The windows of NeMo's streaming script, except that a step runs as soon as its right context is complete.

    Each window is a fresh utterance to the encoder, so nothing but audio is kept between steps.
    """

    def __init__(self, config: ModelConfig, context: Context, prompt: int) -> None:
        self._left, self._chunk, self._right = (frames * FRAME_SAMPLES for frames in context)
        self._prompt, self._mask = prompt, context if config.attention == "chunked" else FULL_ATTENTION
        self.received = 0  # samples, like the two below
        self.decoded = 0
        self._kept_from = 0
        self._kept: list[Samples] = []

    def push(self, samples: Samples, last: bool) -> list[Window]:
        if len(samples):
            self._kept.append(samples)
            self.received += len(samples)
        step_is_due = self.decoded + self._chunk + self._right <= self.received
        if not (step_is_due or last) or self.received < FRAME_SAMPLES:
            return []

        audio, windows = np.concatenate(self._kept), []
        while (end := self.decoded + self._chunk + self._right) <= self.received:
            windows.append(self._window(audio, end, self._chunk // FRAME_SAMPLES))
            self.decoded += self._chunk
        if last and self.decoded < self.received:
            windows.append(self._window(audio, self.received, None))
            self.decoded = self.received

        # The last window is a whole one that ends with the stream, so it can reach one chunk further back than a step.
        keep_from = max(0, self.decoded - self._left - self._chunk)
        self._kept, self._kept_from = [audio[keep_from - self._kept_from :]], keep_from
        return windows

    def _window(self, audio: Samples, end: int, frames: int | None) -> Window:
        start = max(0, end - self._left - self._chunk - self._right)
        first = (self.decoded - start) // FRAME_SAMPLES
        keep = slice(first, None if frames is None else first + frames)
        return Window(audio[start - self._kept_from : end - self._kept_from], self._prompt, self._mask, keep)
