"""Which windows of a stream are encoded, and which of their frames are decoded, for both kinds of streaming."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from nemotron_client.protocol.options import Context
from nemotron_server.config import ModelConfig
from nemotron_server.engine.silence import EDGE
from nemotron_server.executors.batch import DISCARD, FULL_ATTENTION, Place, Source, Window
from nemotron_server.units import FRAME_SAMPLES, HISTORY_FRAMES, MEL_REACH, Samples

_ROOM_SAMPLES = 50 * FRAME_SAMPLES  # so that a window's audio is copied every 4 s, not at every step


class Due(NamedTuple):
    """What a push completes."""

    windows: list[Window]
    powers: list[float]  # of each whole frame that has passed


class Windows(ABC):
    """Holds the audio of one utterance that later windows will need. Positions are samples from its start."""

    def __init__(self, context: Context, prompt: int, silence_before: int = 0) -> None:
        self._context, self._prompt = context, prompt
        self._left, self._chunk, self._right = (frames * FRAME_SAMPLES for frames in context)
        self.received = self.decoded = 0
        self._kept_from, self._kept = -silence_before, np.zeros(silence_before, np.float32)

    def push(self, samples: Samples, last: bool) -> Due:
        end = self.received + len(samples)
        if end - self._kept_from > len(self._kept):
            self._move(len(samples))
        self._kept[self.received - self._kept_from : end - self._kept_from] = samples
        self.received = end
        if not (last or self._due() <= end) or end < FRAME_SAMPLES:
            return Due([], [])
        first = self.decoded
        windows = self._cut(last)
        heard = self._audio(first - self._lag, min(self.decoded - self._lag, end))
        heard = heard[: len(heard) // FRAME_SAMPLES * FRAME_SAMPLES]
        powers = (heard.reshape(-1, 1, FRAME_SAMPLES) @ heard.reshape(-1, FRAME_SAMPLES, 1)).ravel().tolist()
        if len(samples) > _ROOM_SAMPLES and not last:
            self._move(0)  # or one long chunk would stay in memory
        return Due(windows, powers)

    def _move(self, incoming: int) -> None:
        """Keep what is still needed in a new buffer with room to spare. Windows already cut still see the old one."""
        keep_from = max(self._kept_from, self.decoded - self._reach_back)
        rest = self._audio(keep_from, self.received)
        # One size from the start, so that the allocator can give each stream the buffer that another has just left.
        usual = self._reach_back + self._right + self._chunk + _ROOM_SAMPLES
        self._kept_from, self._kept = keep_from, np.empty(max(usual, len(rest) + incoming), np.float32)
        self._kept[: len(rest)] = rest

    def _audio(self, start: int, end: int) -> Samples:
        return self._kept[start - self._kept_from : end - self._kept_from]

    _lag: int  # how far a frame's audio lies before the frame's own time
    _reach_back: int  # how far before `decoded` the next window can begin

    @abstractmethod
    def _due(self) -> int:
        """The samples that the next step needs."""

    @abstractmethod
    def _cut(self, last: bool) -> list[Window]:
        """Make every window that is due, and move `decoded` past them."""


class BufferedWindows(Windows):
    """The windows of NeMo's streaming script, except that a step runs as soon as its right context is complete.

    Each window is a fresh utterance to the encoder, so nothing but audio is kept between steps.
    """

    def __init__(self, config: ModelConfig, context: Context, prompt: int, slot: int = DISCARD) -> None:
        super().__init__(context, prompt)
        self._slot, self._take = slot, object()
        self._mask = context if config.attention == "chunked" else FULL_ATTENTION
        # The last window is a whole one that ends with the stream, which can be just after `decoded`.
        self._lag, self._reach_back = 0, self._left + self._chunk + self._right

    def take_back(self, count: int) -> None:
        """Forget the last `count` samples, as far as they have not been decoded."""
        self.received = max(self.decoded, self.received - count)
        self._take = object()
        self._move(0)

    def edge(self, samples: int = EDGE) -> Samples:
        return self._audio(max(0, self.received - min(samples, self._reach_back)), self.received)

    def _due(self) -> int:
        return self.decoded + self._chunk + self._right

    def _cut(self, last: bool) -> list[Window]:
        windows = []
        while (end := self._due()) <= self.received:
            windows.append(self._window(end, self._context.chunk))
            self.decoded += self._chunk
        if last and self.decoded < self.received:
            windows.append(self._window(self.received, None))
            self.decoded = self.received
        return windows

    def _window(self, end: int, frames: int | None) -> Window:
        # `decoded` is off the frame grid only in a stream that goes on after a last window.
        start = max(self.decoded % FRAME_SAMPLES, end - self._left - self._chunk - self._right)
        first = (self.decoded - start) // FRAME_SAMPLES
        keep = slice(first, None if frames is None else first + frames)
        samples = self._audio(start, end)
        source = None if start % FRAME_SAMPLES else Source(samples, self._slot, self._take, start // FRAME_SAMPLES)
        return Window(samples, self._prompt, self._mask, keep, None, source)


class CachedWindows(Windows):
    """Frame for frame the masked pass over the whole utterance, its tail included. A backlog is one window."""

    _lag, _reach_back = FRAME_SAMPLES, HISTORY_FRAMES * FRAME_SAMPLES

    def __init__(self, context: Context, prompt: int, slot: int) -> None:
        super().__init__(context, prompt, silence_before=self._reach_back)
        self._slot = slot

    def _due(self) -> int:
        return self.decoded + self._chunk - FRAME_SAMPLES + MEL_REACH

    def _cut(self, last: bool) -> list[Window]:
        end = self.received if last else self.received - (self.received - self._due()) % self._chunk
        place = Place(self._slot, self.decoded // FRAME_SAMPLES)
        window = Window(self._audio(self.decoded - self._reach_back, end), self._prompt, self._context, place=place)
        self.decoded += window.frames * FRAME_SAMPLES
        return [window] if window.frames else []
