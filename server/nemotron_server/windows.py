"""Which windows of a stream are encoded, and which of their frames are decoded, for both kinds of streaming."""

from abc import ABC, abstractmethod

import numpy as np

from nemotron_client.errors import InvalidArgumentError
from nemotron_client.options import Context, Options
from nemotron_server.batch import FULL_ATTENTION, Place, Window
from nemotron_server.config import ModelConfig
from nemotron_server.units import FRAME_MS, FRAME_SAMPLES, HISTORY_FRAMES, Samples

# The model cards' operating points for buffered streaming. Latency is (chunk + right) * 80 ms.
LATENCIES = {
    2080: Context(70, 13, 13),
    1120: Context(70, 7, 7),
    560: Context(70, 2, 5),
    320: Context(70, 1, 3),
    240: Context(70, 1, 2),
    160: Context(70, 1, 1),
}
_BUFFERED_DEFAULT_MS, _CACHED_DEFAULT_MS = 1120, 560
_ROOM_SAMPLES = 50 * FRAME_SAMPLES  # so that a window's audio is copied every 4 s, not at every step
_MEL_REACH = 200  # samples that a mel frame reads past its centre, and so a causal frame past its start


def latencies_of(config: ModelConfig) -> dict[int, Context]:
    return {mask.chunk * FRAME_MS: mask for mask in config.cached_masks} if config.cache_aware else LATENCIES


def choose_context(config: ModelConfig, options: Options) -> Context:
    latencies, default, remedy = latencies_of(config), _BUFFERED_DEFAULT_MS, "; for another, send context"
    if config.cache_aware:
        default, remedy = _CACHED_DEFAULT_MS if _CACHED_DEFAULT_MS in latencies else next(iter(latencies)), ""
    listed = ", ".join(map(str, sorted(latencies, reverse=True)))
    if options.context and config.cache_aware:
        raise InvalidArgumentError(f"a cache-aware model takes no context; set latency_ms to one of {listed}")
    if not options.context and (options.latency_ms or default) not in latencies:
        raise InvalidArgumentError(f"latency_ms must be one of {listed}, not {options.latency_ms}{remedy}")
    return options.context or latencies[options.latency_ms or default]


class Windows(ABC):
    """Holds the audio of one utterance that later windows will need. Positions are samples from its start."""

    def __init__(self, context: Context, prompt: int, silence_before: int = 0) -> None:
        self._context, self._prompt = context, prompt
        self._left, self._chunk, self._right = (frames * FRAME_SAMPLES for frames in context)
        self.received = self.decoded = 0
        self._kept_from, self._kept = -silence_before, np.zeros(silence_before, np.float32)

    def push(self, samples: Samples, last: bool) -> tuple[list[Window], list[float]]:
        """Return the windows that are now due, and the power of each frame that they add in full."""
        end = self.received + len(samples)
        if end - self._kept_from > len(self._kept):
            self._move(len(samples))
        self._kept[self.received - self._kept_from : end - self._kept_from] = samples
        self.received = end
        if not (last or self._due() <= end) or end < FRAME_SAMPLES:
            return [], []
        first = self.decoded
        windows = self._cut(last)
        heard = self._audio(first - self._lag, min(self.decoded - self._lag, end) // FRAME_SAMPLES * FRAME_SAMPLES)
        powers = (heard.reshape(-1, 1, FRAME_SAMPLES) @ heard.reshape(-1, FRAME_SAMPLES, 1)).ravel().tolist()
        if len(samples) > _ROOM_SAMPLES and not last:
            self._move(0)  # or one long chunk would stay in memory
        return windows, powers

    def _move(self, incoming: int) -> None:
        """Keep what is still needed in a new buffer with room to spare. Windows already cut still see the old one."""
        keep_from = max(self._kept_from, self.decoded - self._reach_back)
        rest = self._audio(keep_from, self.received)
        self._kept_from, self._kept = keep_from, np.empty(len(rest) + incoming + _ROOM_SAMPLES, np.float32)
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

    def __init__(self, config: ModelConfig, context: Context, prompt: int) -> None:
        super().__init__(context, prompt)
        self._mask = context if config.attention == "chunked" else FULL_ATTENTION
        # The last window is a whole one that ends with the stream, so it can reach one chunk further back than a step.
        self._lag, self._reach_back = 0, self._left + self._chunk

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
        start = max(0, end - self._left - self._chunk - self._right)
        first = (self.decoded - start) // FRAME_SAMPLES
        keep = slice(first, None if frames is None else first + frames)
        return Window(self._audio(start, end), self._prompt, self._mask, keep)


class CachedWindows(Windows):
    """Frame for frame the masked pass over the whole utterance, its tail included. A backlog is one window."""

    _lag, _reach_back = FRAME_SAMPLES, HISTORY_FRAMES * FRAME_SAMPLES

    def __init__(self, context: Context, prompt: int, slot: int) -> None:
        super().__init__(context, prompt, silence_before=self._reach_back)
        self._slot = slot

    def _due(self) -> int:
        return self.decoded + self._chunk - FRAME_SAMPLES + _MEL_REACH

    def _cut(self, last: bool) -> list[Window]:
        end = self.received if last else self.received - (self.received - self._due()) % self._chunk
        place = Place(self._slot, self.decoded // FRAME_SAMPLES)
        window = Window(self._audio(self.decoded - self._reach_back, end), self._prompt, self._context, place=place)
        self.decoded += window.frames * FRAME_SAMPLES
        return [window] if window.frames else []


def open_windows(config: ModelConfig, context: Context, prompt: int, slot: int) -> Windows:
    return CachedWindows(context, prompt, slot) if config.cache_aware else BufferedWindows(config, context, prompt)
