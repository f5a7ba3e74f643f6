"""Answers live chunks at once, and works off everything else in slices of bounded size."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from itertools import cycle
from operator import attrgetter

from nemotron_client.protocol.errors import AsrError, Reason, UnavailableError
from nemotron_server.streaming.backlog import Backlog, size_of
from nemotron_server.streaming.pool import REUSED, Answer, Chunk, Part, StreamId, StreamPool, reused_ids

_SLICE_SECONDS = 0.02  # a quarter of the shortest step
# Triton reads whatever a client sends, so refusing is the only way to bound what waits.
STREAM_BACKLOG_BYTES, ALL_BACKLOG_BYTES = 128 * 2**20, 2**30
_PILED_UP = UnavailableError(
    "too much audio is waiting, so this stream was dropped; wait for each answer before sending more", Reason.QUEUE_FULL
)


class SliceSize:
    """Every slice has a fixed cost, so where the least size is quickly done, it grows to take `_SLICE_SECONDS`."""

    def __init__(self, least: int, most: int) -> None:
        self.frames = self._least = least
        self._most = most

    def learn(self, frames: int, seconds: float) -> None:
        """Take the size and time of a slice. The next is at most twice as large, since frames differ in cost."""
        fitting = 2 * frames if seconds < _SLICE_SECONDS / 2 else int(frames * _SLICE_SECONDS / seconds)
        self.frames = max(self._least, min(fitting, self._most))


class Scheduler:
    def __init__(
        self,
        pool: StreamPool,
        slice_size: SliceSize,
        on_crash: Callable[[Exception], AsrError],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """A slice has at most `slice_size` frames encoded, or one step that is larger.

        `on_crash` gives the answer to the chunks that an exception has struck. The others keep their order.
        """
        self._pool, self._slice_size, self._on_crash, self._clock = pool, slice_size, on_crash, clock
        self._backlogs: dict[StreamId, Backlog] = {}  # in the order in which their first chunks were begun
        self._waiting_bytes = 0
        self._smallest_first = cycle((True, False, False, False))
        self._live_seconds = 0.0  # that the last batch took, until the backlogs have had their turn

    @property
    def backlogs(self) -> int:
        return len(self._backlogs)

    def step(self, chunks: Sequence[Chunk], refusal: AsrError | None = None) -> list[Answer | Future[Answer]]:
        """Answer a batch's live chunks. The others' answers come from `take_turn`, in each stream's order."""
        self._pool.expire()
        now, reused = self._clock(), reused_ids(chunks)
        taken = [self._take(chunk, refusal, now, chunk.stream_id in reused) for chunk in chunks]
        # With no live stream to protect, small chunks are cheapest in the batches that they came in.
        protecting = self._pool.has_live_stream
        for index, part in enumerate(taken):
            if not isinstance(part, Part) or (pace := part.stream.pace).live:
                continue
            if protecting or len(part.audio) > pace.live_bytes:
                backlog = self._backlogs[part.stream_id] = Backlog()
                backlog.begin(part)
                taken[index] = self._add(backlog, chunks[index], refusal)
        answers = iter(self._run([part for part in taken if isinstance(part, Part)]))
        self._live_seconds = self._clock() - now
        return [next(answers) if isinstance(item, Part) else item for item in taken]

    def take_turn(self) -> None:
        """Work off one slice, or after a live batch that took far longer, as many as fit the backlogs' share of that.

        One slice to each batch would starve them on an overloaded server. They get no more time for each stream than
        the live ones had, and no more in all.
        """
        share = min(1.0, self.backlogs / max(1, self._pool.open_streams - self.backlogs))
        now = self._clock()
        end, self._live_seconds = now + share * self._live_seconds, 0.0
        while self._backlogs:
            self.work_off_slice()
            began, now = now, self._clock()
            if now + (now - began) >= end:
                break

    def work_off_slice(self) -> None:
        started = self._clock()
        parts, frames = self._next_slice()
        answers = self._run(parts)
        self._slice_size.learn(frames, self._clock() - started)
        for part, answer in zip(parts, answers, strict=True):
            if isinstance(answer, AsrError):
                self._answer(part.stream_id, answer)
                continue
            self._backlogs[part.stream_id].keep(answer)
            if not part.more:
                self._answer(part.stream_id)

    def _take(
        self, chunk: Chunk, refusal: AsrError | None, now: float, reused: bool
    ) -> Part | AsrError | Future[Answer]:
        if reused:
            return self._drop(chunk, REUSED)
        if backlog := self._backlogs.get(chunk.stream_id):
            size = size_of(chunk)
            if backlog.size + size > STREAM_BACKLOG_BYTES or self._waiting_bytes + size > ALL_BACKLOG_BYTES:
                return self._drop(chunk, _PILED_UP)
            return self._add(backlog, chunk, refusal)
        part = self._check(chunk, refusal)
        if isinstance(part, Part):
            part.stream.pace.hear(len(part.audio), now)
        return part

    def _check(self, chunk: Chunk, refusal: AsrError | None) -> Part | AsrError:
        try:
            return self._pool.take(chunk, refusal)
        except Exception as error:
            return self._pool.fail(chunk, self._on_crash(error))

    def _run(self, parts: Sequence[Part]) -> Sequence[Answer]:
        try:
            return self._pool.run(parts)
        except Exception as error:
            return [self._on_crash(error)] * len(parts)

    def _add(self, backlog: Backlog, chunk: Chunk, refusal: AsrError | None) -> Future[Answer]:
        self._waiting_bytes += size_of(chunk)
        return backlog.add(chunk, refusal)

    def _drop(self, chunk: Chunk, error: AsrError) -> AsrError:
        """Fail a stream and all that it has waiting. Refusing one chunk would leave a hole before those behind it."""
        backlog = self._backlogs.pop(chunk.stream_id, Backlog())
        self._waiting_bytes -= backlog.size
        while backlog.waiting:
            backlog.answer(error)
        return self._pool.fail(chunk, error)

    def _next_slice(self) -> tuple[list[Part], int]:
        """Most slices go to the oldest chunks, since their share sets the longest wait on an overloaded server. The
        others go to the streams nearest their end, so that one which is a little behind is soon live again. A chunk is
        answered only whole, so to share a slice would delay all."""
        order = list(self._backlogs.values())
        if next(self._smallest_first):
            order.sort(key=attrgetter("frames_left"))
        parts: list[Part] = []
        room = self._slice_size.frames
        for backlog in order:
            if (frames := backlog.step_frames) > room and parts:
                break
            parts.append(part := backlog.cut(max(1, room // frames)))
            room -= frames * max(1, math.ceil(len(part.audio) / part.stream.pace.step_bytes) + part.last)
        return parts, self._slice_size.frames - room

    def _answer(self, stream_id: StreamId, error: AsrError | None = None) -> None:
        """Answer a stream's first waiting chunk, and begin the next one that the pool takes."""
        backlog = self._backlogs.pop(stream_id)
        self._waiting_bytes -= backlog.size
        if error and backlog.waiting[0].chunk.end:  # its last part will never run
            self._pool.fail(backlog.waiting[0].chunk, error)
        backlog.answer(error)
        while backlog.waiting:
            chunk, refusal, _ = backlog.waiting[0]
            if isinstance(part := self._check(chunk, refusal), Part):
                backlog.begin(part)
                break
            backlog.answer(part)
        self._waiting_bytes += backlog.size
        if backlog.waiting:
            self._backlogs[stream_id] = backlog
