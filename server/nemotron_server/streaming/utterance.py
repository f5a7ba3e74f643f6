"""A stream's audio up to its next `finalize`: its windows without digital silence, and their place on its timeline."""

from collections.abc import Sequence

import numpy as np

from nemotron_client.protocol.options import Context
from nemotron_server.config import ModelConfig
from nemotron_server.engine.silence import (
    LONG_SILENCE,
    MIN_SILENCE,
    Stretch,
    after_opening_silence,
    fades,
    find_silences,
    is_harmful,
    may_touch_silence,
)
from nemotron_server.engine.timeline import Timeline
from nemotron_server.executors.batch import Window
from nemotron_server.recovery.speech import is_cut_off
from nemotron_server.streaming.windows import BufferedWindows, CachedWindows
from nemotron_server.units import FRAME_SAMPLES, TAIL_FRAMES, TAIL_SAMPLES, Samples

_LONGEST_MUTE, _RECENT = 70 * FRAME_SAMPLES, 40 * FRAME_SAMPLES


class BufferedUtterance:
    """Buffered windows over audio from which digital silence is cut.

    No step runs during a silence. Once it has lasted as long as the right context would have, the sound before it is
    decoded to its end; the stream then goes on from there, with that sound as its left context.
    """

    def __init__(
        self, config: ModelConfig, context: Context, prompt: int, slot: int, timeline: Timeline, cut: bool
    ) -> None:
        self._cuts_silence = cut
        self._sound, self._timeline = BufferedWindows(config, context, prompt, slot), timeline
        self._patience = max(context.right * FRAME_SAMPLES, LONG_SILENCE)
        # A silence that is kept runs all its steps at once, however small the chunk that ends it. No listed latency
        # waits for longer than this.
        self._longest_kept = context.chunk * LONG_SILENCE
        self.received = 0  # samples, silence included
        self._recent = np.empty(0, np.float32)  # enough to find a silence that began in an earlier push
        self._suspect = False  # whether the last push may have touched a silence
        self._removed_at_step = 0

    def push(self, samples: Samples, last: bool) -> list[Window]:
        recent, timeline, suspect = self._recent, self._timeline, self._suspect
        self._suspect = self._cuts_silence and may_touch_silence(samples)
        self.received += len(samples)
        self._recent = (samples if len(samples) >= MIN_SILENCE else np.append(recent, samples))[-MIN_SILENCE:].copy()
        if suspect or self._suspect or last or timeline.has_cut_ahead:
            audio = np.concatenate([recent, samples])
            silences = find_silences(audio) if self._cuts_silence else []
            if silences or last or timeline.has_cut_ahead:
                return self._push_around(silences, audio, len(recent), last)
        windows, powers = self._sound.push(samples, last)
        timeline.add(powers)
        return windows

    def _push_around(self, silences: Sequence[Stretch], audio: Samples, read: int, last: bool) -> list[Window]:
        """The first `read` samples of `audio` came in earlier pushes."""
        origin, timeline = self.received - len(audio), self._timeline
        windows = []
        for start, end in silences:
            if read < start + MIN_SILENCE:
                # Smaller packets would have run these steps before it was known to be silence, so every stream does.
                windows += self._feed(audio[read : start + MIN_SILENCE - 1], False)
                self._sound.take_back(MIN_SILENCE - 1)
            else:
                timeline.undo_cut()
            read, over = end, last or end < len(audio)
            removed = origin + end - self._sound.received
            length = removed - timeline.removed
            waited = removed - self._removed_at_step
            if stopped := self._has_stopped(waited):
                windows += self._feed(audio[:0], True)
                timeline.pause(until=(origin + end) // FRAME_SAMPLES)
                if over:
                    self._removed_at_step = removed
            elif over and self._is_kept(length):
                windows += self._feed(np.full(length, audio[end - 1]), False)
                continue
            timeline.cut(self._sound.received, length, in_word=waited >= self._patience and not stopped)
        return windows + self._feed(audio[read:], last)

    def _is_kept(self, silence: int) -> bool:
        sound = self._sound
        return silence <= self._longest_kept and (fades(sound.edge()) or not is_harmful(silence, sound.received, True))

    def _has_stopped(self, silence: int) -> bool:
        """Neither half of a word is heard without the other, so a mute inside one is waited out for longer."""
        sound = self._sound
        if self._patience <= silence < _LONGEST_MUTE and sound.decoded < sound.received and not fades(sound.edge()):
            return not is_cut_off(sound.edge(_RECENT))
        return silence >= self._patience

    def _feed(self, samples: Samples, to_end: bool) -> list[Window]:
        first = self._sound.decoded
        windows, powers = self._sound.push(samples, to_end)
        if windows:
            count = sum(len(window.kept_frames) for window in windows)
            self._timeline.add_across_cuts(first, count, self._sound.received, powers)
            self._timeline.forget_cuts(self._sound.decoded)
            if not to_end:
                self._removed_at_step = self._timeline.removed
        return windows


class CachedUtterance:
    """Cache-aware windows, which with `recovers` are decoded from the first sound on, and end in silence."""

    def __init__(self, context: Context, prompt: int, slot: int, timeline: Timeline, recovers: bool) -> None:
        self._windows, self._timeline = CachedWindows(context, prompt, slot), timeline
        self._silent_so_far = self._adds_tail = recovers
        self.received = 0

    def push(self, samples: Samples, last: bool) -> list[Window]:
        self.received += len(samples)
        tail = TAIL_SAMPLES if last and self._adds_tail and self.received >= FRAME_SAMPLES else 0
        windows, powers = self._windows.push(np.pad(samples, (0, tail)) if tail else samples, last)
        if tail:
            del powers[-TAIL_FRAMES:]  # it is no pause of the speaker's
        if not (self._silent_so_far and windows):
            self._timeline.add(powers)
            return windows
        window = after_opening_silence(windows[0], tail)
        self._silent_so_far = not window.kept_frames
        self._timeline.add(powers, skipped=min(window.keep.start, len(powers)))  # a last, partial frame has no power
        return [window]


def open_utterance(
    config: ModelConfig, context: Context, prompt: int, slot: int, timeline: Timeline, recovers: bool = True
) -> CachedUtterance | BufferedUtterance:
    """Its `push` returns the windows that have fallen due, and adds the frames that have passed to `timeline`."""
    if config.cache_aware:
        return CachedUtterance(context, prompt, slot, timeline, recovers)
    return BufferedUtterance(config, context, prompt, slot, timeline, recovers)
