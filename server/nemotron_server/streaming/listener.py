"""Turns an utterance's windows into jobs, and their tokens into what is written.

A model can go deaf after a sentence. Where a buffered stream has speech and no word, that stretch is heard again with
neither the sound nor the text before it, and if that gives words the stream goes on from there. Each window is judged
in its turn, from what came up to it, so it does not matter how many of them a step holds.
"""

from bisect import bisect_left
from collections.abc import Callable, Generator, Sequence
from functools import partial
from statistics import fmean
from typing import NamedTuple

from nemotron_client.protocol.options import MAX_CONTEXT_FRAMES
from nemotron_server.engine.jobs import Job
from nemotron_server.engine.recognizer import Recognizer
from nemotron_server.engine.timeline import Settled, Timeline
from nemotron_server.engine.tokens import NO_TOKENS, Tokens
from nemotron_server.engine.vocabulary import Vocabulary
from nemotron_server.executors.batch import DISCARD, START, Window
from nemotron_server.recovery.speech import BELIEVED_CONFIDENCE, BELIEVED_WORDS, is_speech
from nemotron_server.streaming.holes import HoleWatch
from nemotron_server.units import FRAME_SAMPLES

Jobs = Generator[Job, Tokens, None]  # each is sent the tokens of the job that it has yielded

_WORD = 7  # frames: a token can come this long before or after its sound
_LATE_MARK = 3  # frames into a sentence at which the full stop of the one before can still come


class _Mend(NamedTuple):
    """What takes the place of one window's tokens. Frames count from its first, so earlier ones are negative."""

    tokens: Tokens
    replay: Window | None = None  # what they were heard in


def start_together(recognizer: Recognizer, streams: Sequence[Jobs]) -> Callable[[], None]:
    """Start every stream's first job as one batch. The call returned runs the few that follow, too."""
    due = [(jobs, job) for jobs in streams if (job := next(jobs, None))]
    return partial(_finish, recognizer, due, recognizer.start([job for _, job in due]))


def _finish(recognizer: Recognizer, due: Sequence[tuple[Jobs, Job]], wait: Callable[[], list[Tokens]]) -> None:
    while due:
        answered, due = zip(due, wait(), strict=True), []
        for (jobs, _), tokens in answered:
            try:
                due.append((jobs, jobs.send(tokens)))
            except StopIteration:
                continue
        if due:
            wait = recognizer.start([job for _, job in due])


class Listener:
    def __init__(self, job: Job, timeline: Timeline, vocabulary: Vocabulary, mends: bool) -> None:
        """`job` has no windows. It holds the stream's slot, right context, phrases and bias."""
        self._job, self._timeline, self._vocabulary = job, timeline, vocabulary
        self._resume = START  # whatever an earlier stream left in the slot is never read
        self._watch = HoleWatch() if mends else None
        self._last_id: int | None = None  # of a word
        self._first_frame = 0  # that a window may hear; 0 once none reaches back to it
        # A second listen saves no state, as it may not be believed. The next job gets there by decoding it again.
        self._replay: Window | None = None
        self.settled: list[Settled] = []  # for the caller to take

    def hear(self, windows: Sequence[Window], last: bool) -> Jobs:
        timeline = self._timeline
        if not (windows or (timeline.held and (timeline.pauses or last))):
            if timeline.pauses:  # digital silence, which is not decoded but still ends a turn
                self.settled.append(timeline.settle(NO_TOKENS))
            return
        while True:
            windows = self._since_restart(windows) if self._first_frame else windows
            job, replayed = self._job_for(windows, last)
            tokens = yield job
            if replayed:
                tokens = _from_frame(tokens, replayed)
            mended = (yield from self._check(self._watch, windows, tokens)) if self._watch else None
            if mended is None:
                self.settled.append(timeline.settle(tokens))
                return
            windows = windows[mended + 1 :]
            if not windows:
                self.settled.append(timeline.settle(NO_TOKENS._replace(peeked=self.settled[-1][0].peeked)))
                return

    def _job_for(self, windows: Sequence[Window], last: bool) -> tuple[Job, int]:
        """Also returns how many of its frames have been heard before."""
        slot, right = self._job.save, self._job.peek
        peek = 0 if last or not windows or windows[-1].keep.stop is None else right
        pauses, replayed = self._timeline.pauses, 0
        if self._replay:
            windows, replayed, self._replay = [self._replay, *windows], len(self._replay.kept_frames), None
            pauses = tuple(replayed + pause for pause in (0, *pauses))
        job = Job(windows, self._resume, DISCARD if last else slot, peek, self._job.phrases, pauses, self._job.bias)
        self._resume = slot
        return job, replayed

    def _check(self, watch: HoleWatch, windows: Sequence[Window], tokens: Tokens) -> Generator[Job, Tokens, int | None]:
        """Return the index of the first window that needs mending, having settled all up to its end."""
        powers, end, frames = self._timeline.decoded_powers(), self._timeline.held, tokens.frames
        origin, seen = watch.frames - end, bisect_left(frames, end)
        undecided = tokens.held[0] if tokens.held else len(powers)  # boosting holds frames from a token on
        if seen and (words := self._words(tokens, 0, seen)):  # in the frames that were held
            self._note_word(watch, tokens, words[-1], origin)
        for index, window in enumerate(windows):
            keep, first, before, mend = window.keep, end, seen, None
            end += (window.frames if keep.stop is None else keep.stop) - keep.start
            seen = bisect_left(frames, end, seen)
            words = self._words(tokens, before, seen)
            wordless = max(0, min(frames[words[0]] if words else end, undecided) - first)
            if (start := watch.look(powers[first:end], wordless, keep.stop is None)) is not None:
                mend = yield from self._listen_again(window, start - origin - first, wordless)
            if self._last_id is None and words and not mend and _is_noise(window, wordless):
                mend = _Mend(NO_TOKENS)
            if mend:
                closing = first + mend.tokens.frames[0] + _LATE_MARK if mend.tokens.ids else 0
                kept = max(before, bisect_left(frames, min(closing, first + wordless)))
                self._restart(watch, _part(tokens, 0, kept), mend, range(first, end))
                return index
            if words:
                self._note_word(watch, tokens, words[-1], origin)
        return None

    def _words(self, tokens: Tokens, first: int, stop: int) -> range:
        """Narrow a run of tokens to one that begins and ends with more than punctuation."""
        ids, spoken = tokens.ids, self._vocabulary.spoken
        while first < stop and not spoken[ids[first]]:
            first += 1
        while first < stop and not spoken[ids[stop - 1]]:
            stop -= 1
        return range(first, stop)

    def _listen_again(self, window: Window, start: int, wordless: int) -> Generator[Job, Tokens, _Mend | None]:
        """`start` and `wordless` bound the hole, in frames from the window's first kept one."""
        start = max(start, -window.keep.start)
        alone = window.samples[(window.keep.start + start) * FRAME_SAMPLES :]
        end = len(window.kept_frames)
        whole = window._replace(samples=alone, keep=slice(0, None))
        found = yield self._job._replace(windows=[whole], save=DISCARD, peek=0, pauses=(end - start,))
        found = found._replace(frames=[start + frame for frame in found.frames])
        starts = [n for n, token in enumerate(found.ids) if self._vocabulary.starts_word[token]]
        # The first word can be the last one that was written, heard once more.
        echo = found.ids[: starts[1]] if len(starts) > 1 else []
        first = echo.index(self._last_id) + 1 if self._last_id in echo else 0
        new = [found.frames[n] for n in starts if n >= first]
        # Where the model has woken by itself, its words stand unless several were lost before them.
        missed = bisect_left(new, wordless) >= (1 if wordless == end else BELIEVED_WORDS)
        if not (missed and len(new) >= BELIEVED_WORDS and fmean(found.confidences) >= BELIEVED_CONFIDENCE):
            return None
        stop = bisect_left(found.frames, end)
        replay = whole._replace(keep=slice(0, end - start))
        return _Mend(_part(found, first, stop)._replace(peeked=found.ids[stop:]), replay)

    def _restart(self, watch: HoleWatch, earlier: Tokens, mend: _Mend, frames: range) -> None:
        """Settle the tokens before a window, and then its new ones: as if it had come in a step of its own."""
        self.settled.append(self._timeline.settle_first(earlier, frames.start))
        self.settled.append(self._timeline.settle_first(mend.tokens, len(frames)))
        self._resume, self._replay = START, mend.replay
        if mend.replay:
            self._first_frame = watch.frames - len(mend.replay.kept_frames)
        if words := self._words(mend.tokens, 0, len(mend.tokens.ids)):
            self._note_word(watch, mend.tokens, words[-1], watch.frames - len(frames))

    def _note_word(self, watch: HoleWatch, tokens: Tokens, index: int, origin: int) -> None:
        self._last_id = tokens.ids[index]
        watch.spoke_until(origin + tokens.frames[index] + (tokens.durations[index] or 1))

    def _since_restart(self, windows: Sequence[Window]) -> list[Window]:
        """The sound before a restart is what made the model deaf, so it is no window's left context."""
        assert self._watch
        context, trimmed = self._watch.frames - self._first_frame, []
        if context > MAX_CONTEXT_FRAMES:
            self._first_frame = 0
        for window in windows:
            if (excess := window.keep.start - context) > 0:
                stop = None if window.keep.stop is None else window.keep.stop - excess
                trimmed.append(
                    window._replace(samples=window.samples[excess * FRAME_SAMPLES :], keep=slice(context, stop))
                )
            else:
                trimmed.append(window)
            context += len(window.kept_frames)
        return trimmed


def _is_noise(window: Window, frame: int) -> bool:
    """Judge the sound around a kept frame, unless too little of it has come to tell."""
    frame += window.keep.start
    if window.keep.stop is not None and window.frames - frame < _WORD:
        return False
    return not is_speech(window.samples[max(0, frame - _WORD) * FRAME_SAMPLES : (frame + 3 * _WORD) * FRAME_SAMPLES])


def _part(tokens: Tokens, first: int, stop: int) -> Tokens:
    return Tokens(
        tokens.ids[first:stop], tokens.frames[first:stop], tokens.durations[first:stop], tokens.confidences[first:stop]
    )


def _from_frame(tokens: Tokens, frame: int) -> Tokens:
    rest = _part(tokens, bisect_left(tokens.frames, frame), len(tokens.ids))
    frames, held = ([later - frame for later in column] for column in (rest.frames, tokens.held))
    return rest._replace(frames=frames, peeked=tokens.peeked, held=held)
