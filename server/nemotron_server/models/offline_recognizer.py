"""Second step of asr_offline: a dynamic batch of SAMPLES to RESULT and TEXT."""

from collections.abc import Mapping, Sequence

from nemotron_client.errors import AsrError
from nemotron_server.models.edge import (
    Request,
    Response,
    Settings,
    guarded,
    json_output,
    read_input,
    respond,
    text_output,
)
from nemotron_server.models.loading import load_recognizer
from nemotron_server.offline import OfflineTranscriber


class TritonPythonModel:
    def initialize(self, args: Mapping[str, str]) -> None:
        settings = Settings(args)
        self._transcriber = OfflineTranscriber(load_recognizer(settings), settings.request_defaults())

    def execute(self, requests: Sequence[Request]) -> list[Response]:
        return guarded(self._answer, requests)

    def _answer(self, requests: Sequence[Request]) -> list[Response]:
        recordings = [(read_input(request, "SAMPLES"), request.parameters()) for request in requests]
        return [
            respond(result)
            if isinstance(result, AsrError)
            else respond([json_output("RESULT", result), text_output("TEXT", result["text"])])
            for result in self._transcriber.transcribe(recordings)
        ]
