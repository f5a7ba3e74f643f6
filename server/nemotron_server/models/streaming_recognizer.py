"""The one step of asr_streaming: a batch of chunks from different sequences to a RESULT each."""

import json
from collections.abc import Mapping, Sequence

import triton_python_backend_utils as pb_utils

from nemotron_client.protocol.checkpoint import DESCRIBE
from nemotron_client.protocol.errors import AsrError
from nemotron_server.heap import set_up_recognizer_heaps
from nemotron_server.models.edge import (
    Request,
    Response,
    Settings,
    checkpoint_output,
    guarded,
    release_requests,
    respond,
    served_checkpoint,
)
from nemotron_server.models.keep_alive import KeepAlive, is_keep_alive
from nemotron_server.models.loading import Loaded, stream_limits
from nemotron_server.models.stream_answers import StreamAnswers
from nemotron_server.models.watched_pool import WatchedPool
from nemotron_server.streaming.pool import Chunk, StreamPool


class TritonPythonModel:
    def initialize(self, args: Mapping[str, str]) -> None:
        settings = Settings(args)
        max_streams, capacity = stream_limits(settings)
        batching = settings.config["sequence_batching"]
        if max_streams >= batching["oldest"]["max_candidate_sequences"]:
            raise AsrError(
                "max_candidate_sequences must exceed max_streams, or Triton makes new streams wait in silence"
            )
        triton_idle_seconds = int(batching["max_sequence_idle_microseconds"]) / 1e6
        idle_seconds = min(float(settings.take("idle_seconds")), triton_idle_seconds)
        self._loaded = Loaded(settings, max_streams)
        recognizer = self._loaded.recognizer
        pool = StreamPool(recognizer, settings.request_defaults(), max_streams, idle_seconds, capacity=capacity)
        self._pool, self._answers = WatchedPool(pool, settings, recognizer), StreamAnswers()
        set_up_recognizer_heaps()
        self._checkpoint = served_checkpoint(args)
        self._keep_alive = KeepAlive(args["model_name"], triton_idle_seconds, self._answers.waiting_streams)

    def execute(self, requests: Sequence[Request]) -> list[Response]:
        return guarded(self._answer, requests)

    def finalize(self) -> None:
        self._keep_alive.close()
        self._pool.close()
        self._answers.close()
        release_requests()

    def _answer(self, requests: Sequence[Request]) -> list[Response | None]:
        self._loaded.require_verified()
        chunks = [_chunk(request) for request in requests]
        results = iter(self._pool.step([chunk for chunk in chunks if chunk], len(requests)))
        return [
            self._answers.answer(request, chunk.stream_id, next(results)) if chunk else self._no_chunk(request)
            for request, chunk in zip(requests, chunks, strict=True)
        ]

    def _no_chunk(self, request: Request) -> Response:
        if DESCRIBE not in json.loads(request.parameters()):
            return respond([])  # a keep-alive
        return guarded(lambda _: [respond([checkpoint_output(self._checkpoint)])], [request])[0]


def _chunk(request: Request) -> Chunk | None:
    """Each call to a request costs about a microsecond, which thousands of streams feel."""
    # Triton has copied the audio out of its shared memory, so a backlog can keep this view.
    flags, audio = request.flags(), request.inputs()[0].as_numpy().ravel().data
    if is_keep_alive(request, audio):
        return None
    start = bool(flags and flags & pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START)
    end = bool(flags and flags & pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END)
    if start and end and not audio and DESCRIBE in json.loads(request.parameters()):
        return None
    return Chunk(request.correlation_id(), audio, request.parameters(), start, end)
