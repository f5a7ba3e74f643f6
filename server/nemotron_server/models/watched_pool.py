"""A StreamPool as it is served: its background thread, its metrics, its signals, and its part in a drain."""

import gc
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack

from nemotron_client.protocol.errors import AsrError, UnavailableError
from nemotron_server.engine.recognizer import Recognizer
from nemotron_server.engine.sharing import LiveSignals
from nemotron_server.executors.base import frame_budget
from nemotron_server.launcher.drain import begin_work
from nemotron_server.models.edge import Settings, fit_for_clients
from nemotron_server.models.metrics import Metrics
from nemotron_server.streaming.pool import COUNTS, Answer, Chunk, StreamPool
from nemotron_server.streaming.scheduler import Scheduler, SliceSize
from nemotron_server.streaming.turns import Turns
from nemotron_server.streaming.waiting_time import Lag

_EXPIRY_SECONDS = 1.0
_GAUGES = ("open_streams", "occupancy", "backlogged_streams")


class WatchedPool:
    def __init__(self, pool: StreamPool, settings: Settings, recognizer: Recognizer) -> None:
        self._pool, self._lag = pool, Lag(settings.config["max_batch_size"])
        device = recognizer.executor.device
        self._scheduler = Scheduler(pool, SliceSize(recognizer.slice_frames, frame_budget(device)), fit_for_clients)
        self._signals = LiveSignals(device)
        self._metrics = Metrics(
            settings.args, *COUNTS, *_GAUGES, "batch_size", "step_seconds", "lag_seconds", "max_streams"
        )
        self._metrics.record(max_streams=pool.max_streams)
        self._reported: dict[str, float] = dict.fromkeys(_GAUGES, 0)
        self._work = ExitStack()  # held while any stream is open
        self._turns = Turns(lambda: self._scheduler.backlogs > 0)
        self._thread = threading.Thread(
            target=self._turns.run_background, args=(self._in_background, _EXPIRY_SECONDS), daemon=True
        )
        self._thread.start()

    def step(self, chunks: Sequence[Chunk], requests: int) -> list[Answer | Future[Answer]]:
        """`requests` is the size of Triton's batch."""
        arrived = time.monotonic()
        with self._turns.foreground():
            started = time.monotonic()
            self._signals.stepping.set(True)
            gc.disable()  # nearly all of a batch's objects are gone by its end, so a collection amid it is wasted
            try:
                return self._scheduler.step(chunks, self._refusal() if any(c.start for c in chunks) else None)
            finally:
                gc.enable()
                self._signals.stepping.set(False)
                ended = time.monotonic()
                lag = self._lag.of_batch(requests, arrived, ended)
                self._metrics.record(batch_size=requests, step_seconds=ended - started, lag_seconds=lag)
                self._report()

    def close(self) -> None:
        self._turns.close()
        self._thread.join()
        self._pool.close()
        self._signals.close()
        self._metrics.close()

    def _refusal(self) -> AsrError | None:
        try:
            earlier, self._work = self._work, begin_work()
        except UnavailableError as error:
            return error.with_message(str(error))  # a traceback would keep the batch's audio alive
        earlier.close()
        return None

    def _in_background(self) -> None:
        try:
            # With no batches, abandoned streams would count as open for ever, to an autoscaler and to a drain.
            self._pool.expire()
            self._scheduler.take_turn()
            self._report()
        except Exception as error:  # if this thread ended, the next batch would wait for its turn for ever
            fit_for_clients(error)

    def _report(self) -> None:
        pool = self._pool
        self._metrics.record(**{name: count for name, count in pool.counts.items() if count})
        pool.counts.clear()
        values = pool.open_streams, pool.occupancy, self._scheduler.backlogs
        gauges = dict(zip(_GAUGES, values, strict=True))
        self._metrics.record(**dict(gauges.items() - self._reported.items()))
        self._reported = gauges
        self._signals.present.set(pool.has_live_stream)
        if not pool.open_streams:
            self._work.close()
