"""What the recognizer is asked to do, and how many such jobs become the decoder's tables."""

from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nemotron_server.engine.decoding import NO_BIAS
from nemotron_server.engine.phrases import Phrases
from nemotron_server.executors.base import MAX_SEQUENCES
from nemotron_server.executors.batch import DISCARD, START, Window, int_table


class Job(NamedTuple):
    """Windows whose kept frames are decoded as one sequence, between two rows of the decoder's state table."""

    windows: Sequence[Window]
    resume: int = START
    save: int = DISCARD
    peek: int = 0  # frames after the last window's kept ones to decode as well, from a copy of the saved state
    phrases: Phrases | None = None  # from Recognizer.phrases; the same for all of a stream's jobs
    pauses: Sequence[int] = ()  # as BoostedSpan.pauses
    bias: int = NO_BIAS  # as Span.bias
    keep_silence: bool = False  # for `recognize_recordings`


class Wave(NamedTuple):
    """Jobs that the decoder can hold at once. Their frames lie end to end, each job's peeked ones after its own."""

    jobs: Sequence[Job]
    spans: NDArray[np.int64]  # a Span a row
    peeks: NDArray[np.int64]

    def windows(self) -> list[Window]:
        """Each keeps its peeked frames too."""
        windows: list[Window] = []
        for job in self.jobs:
            windows += job.windows
            if job.peek:
                samples, prompt, mask, keep, place, source = windows[-1]
                windows[-1] = Window(samples, prompt, mask, slice(keep.start, keep.stop + job.peek), place, source)
        return windows

    def only(self, chosen: NDArray[np.bool_]) -> "Wave":
        return Wave(list(compress(self.jobs, chosen.tolist())), self.spans[chosen], self.peeks[chosen])

    def peeked(self, decode: Callable[["Wave"], list[list[int]]]) -> list[Sequence[int]]:
        """Once the jobs' states are saved, have the peeked frames decoded from them. Returns each job's ids."""
        peeking = self.peeks > 0
        if not peeking.any():
            return [()] * len(self.jobs)
        jobs, spans, peeks = self.only(peeking)
        _, end, _, save, bias = spans.T
        beyond = np.stack([end, end + peeks, save, np.full_like(save, DISCARD), bias], axis=1)
        found = iter(decode(Wave(jobs, beyond, np.zeros_like(peeks))))
        return [next(found) if has_peek else () for has_peek in peeking.tolist()]


def waves(jobs: Sequence[Job], most_frames: int) -> Iterator[Wave]:
    """Split jobs in order."""
    if not jobs:
        return
    rows = []
    for job in jobs:
        frames = peek = job.peek
        for window in job.windows:
            frames += len(window.kept_frames)
        rows.append((frames, peek, job.resume, job.save, job.bias))
    table, first = int_table(rows), 0
    while first < len(jobs):
        ends = table[first : first + MAX_SEQUENCES, 0].cumsum()
        count = int(ends.searchsorted(most_frames, "right"))
        assert count, "a chunk or piece is far shorter than a wave"
        ends, (sizes, peeks, *rest) = ends[:count], table[first : first + count].T
        yield Wave(jobs[first : first + count], np.stack([ends - sizes, ends - peeks, *rest], axis=1), peeks)
        first += count
