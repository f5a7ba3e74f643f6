"""The model that audio_frontend calls: a dynamic batch of pieces to their tokens."""

from collections.abc import Mapping, Sequence

from nemotron_client.protocol.errors import AsrError
from nemotron_client.protocol.options import Options
from nemotron_server.engine.sharing import yield_to_live_streams
from nemotron_server.heap import set_up_recognizer_heaps
from nemotron_server.models.deferred import send_all
from nemotron_server.models.edge import Request, Response, Settings, guarded, release_requests, respond
from nemotron_server.models.loading import Loaded
from nemotron_server.models.metrics import Metrics
from nemotron_server.models.pieces import read_piece, require_current_format, tokens_output
from nemotron_server.offline.one_pass import OnePass
from nemotron_server.offline.overlap import Overlap


class TritonPythonModel:
    def initialize(self, args: Mapping[str, str]) -> None:
        settings = Settings(args)
        require_current_format(settings)
        self._loaded = Loaded(settings)
        set_up_recognizer_heaps()
        yield_to_live_streams(self._loaded.recognizer)
        self._one_pass = OnePass(self._loaded.recognizer, padded=True)
        if settings.request_defaults() != Options():
            raise AsrError("defaults for offline requests belong in the config.pbtxt of audio_frontend")
        self._metrics = Metrics(args, "batch_size", "step_seconds")
        # A CPU has no idle time to fill, and is fastest with one batch on all its cores.
        self._overlap = Overlap() if self._loaded.asynchronous else None

    def execute(self, requests: Sequence[Request]) -> list[Response | None]:
        return guarded(self._take, requests)

    def finalize(self) -> None:
        if self._overlap:
            self._overlap.close()
        self._metrics.close()
        release_requests()

    def _take(self, requests: Sequence[Request]) -> list[Response | None]:
        self._loaded.require_verified()
        if not self._overlap:
            return self._answer(requests)
        # Triton forms no batch until `execute` returns, so the answers are sent after it.
        senders = [request.get_response_sender() for request in requests]
        self._overlap.start(lambda: send_all(senders, guarded(self._answer, requests)))
        return [None] * len(requests)

    def _answer(self, requests: Sequence[Request]) -> list[Response]:
        with self._metrics.batch(len(requests)):
            results = self._one_pass.recognize([read_piece(request) for request in requests])
            return [respond(result if isinstance(result, AsrError) else [tokens_output(result)]) for result in results]
