"""Keeps Triton from dropping a sequence whose client is silent only because it waits for an answer.

Triton counts a sequence's idleness from the arrival of its last request, so the model sends itself one.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import triton_python_backend_utils as pb_utils

from nemotron_server.models.edge import Request
from nemotron_server.streaming.pool import StreamId

_REQUEST_ID = "nemotron-asr-keep-alive"
_AT_ONCE = 16


def is_keep_alive(request: Request, audio: memoryview) -> bool:
    return len(audio) == 1 and bool(request.request_id() == _REQUEST_ID)


class KeepAlive:
    def __init__(self, model: str, triton_idle_seconds: float, waiting_streams: Callable[[], set[StreamId]]) -> None:
        self._model, self._waiting_streams = model, waiting_streams
        # A stream is found waiting twice within a quarter of the limit, which leaves the rest to its client.
        self._period, self._closed = triton_idle_seconds / 8, threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _run(self) -> None:
        earlier: set[StreamId] = set()
        while not self._closed.wait(self._period):
            waiting = self._waiting_streams()
            with ThreadPoolExecutor(_AT_ONCE) as threads:
                threads.map(self._send, waiting & earlier)
            earlier = waiting

    def _send(self, stream: StreamId) -> None:
        """Triton refuses this for a sequence that has ended meanwhile, which needs it no more."""
        pb_utils.InferenceRequest(
            model_name=self._model,
            request_id=_REQUEST_ID,
            correlation_id=stream,
            inputs=[pb_utils.Tensor("AUDIO", np.zeros((1, 1), np.uint8))],
            requested_output_names=["RESULT"],
        ).exec()
