"""Our metrics on Triton's endpoint. An update is a round trip to the server, about 50 µs, so each covers a batch."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import triton_python_backend_utils as pb_utils

from nemotron_server.models.edge import served_checkpoint

_SECONDS = [0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.56, 1.0, 2.0, 5.0, 15.0, 60.0]
_COUNTS = [float(2**power) for power in range(11)]
# Name: kind, description, buckets.
_FAMILIES: dict[str, tuple[str, str, list[float] | None]] = {
    "checkpoint_info": ("GAUGE", "1, with the checkpoint that the instance serves in its labels", None),
    "audio_seconds_total": ("COUNTER", "Audio accepted", None),
    "queued_seconds_total": ("COUNTER", "Time that pieces waited for a turn to enter the recognizer's queue", None),
    "batch_size": ("HISTOGRAM", "Requests in a batch", _COUNTS),
    "step_seconds": ("HISTOGRAM", "Time to answer a batch", _SECONDS),
    "lag_seconds": ("HISTOGRAM", "The longest that a chunk of a batch can have waited for its answer", _SECONDS),
    "open_streams": ("GAUGE", "Streams that hold a slot", None),
    "occupancy": ("GAUGE", "The share in use of the slots or of the measured capacity, whichever is fuller", None),
    "backlogged_streams": ("GAUGE", "Streams with audio that waits for background work", None),
    "max_streams": ("GAUGE", "Slots for streams", None),
    "streams_opened_total": ("COUNTER", "Streams given a slot", None),
    "streams_refused_total": ("COUNTER", "Streams refused because the instance was full", None),
    "streams_expired_total": ("COUNTER", "Streams freed because they fell silent without END", None),
}
_UPDATES = {"COUNTER": "increment", "GAUGE": "set", "HISTOGRAM": "observe"}


class Metrics:
    """The named metrics of one model instance. They are on the endpoint, at zero, from now until `close`."""

    def __init__(self, args: Mapping[str, str], *names: str) -> None:
        # A reload starts an instance before it stops the one of the same name. With equal labels they would share
        # their metrics, and Triton would free them under the new one.
        labels = {"model": args["model_name"], "model_instance": args["model_instance_name"], "pid": str(os.getpid())}
        self._families: list[Any] = []
        self._updates: dict[str, Callable[[float], None]] = {}
        self._lock = threading.Lock()  # an update releases the GIL while it uses a buffer of its metric's
        for name in names:
            self._add(name, labels)
        served = {key: value or "" for key, value in asdict(served_checkpoint(args)).items()}
        self._add("checkpoint_info", labels | {"checkpoint": served.pop("name")} | served)
        self.record(checkpoint_info=1)

    def _add(self, name: str, labels: dict[str, str]) -> None:
        kind, description, buckets = _FAMILIES[name]
        family = pb_utils.MetricFamily(f"nemotron_asr_{name}", description, getattr(pb_utils.MetricFamily, kind))
        self._families.append(family)
        self._updates[name] = getattr(family.Metric(labels=labels, buckets=buckets), _UPDATES[kind])

    def record(self, **values: float) -> None:
        """Add to counters, set gauges and observe in histograms."""
        with self._lock:
            for name, value in values.items():
                self._updates[name](value)

    @contextmanager
    def batch(self, size: int) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self.record(batch_size=size, step_seconds=time.monotonic() - started)

    def close(self) -> None:
        self._updates.clear()  # a metric must go before its family
        self._families.clear()
