"""First step of asr_offline: AUDIO bytes to SAMPLES."""

from collections.abc import Mapping, Sequence

import triton_python_backend_utils as pb_utils

from nemotron_client.errors import AsrError
from nemotron_client.options import parse_parameters
from nemotron_server.models.edge import Request, Response, Settings, guarded, read_input, respond
from nemotron_server.recording import decode_recording


class TritonPythonModel:
    def initialize(self, args: Mapping[str, str]) -> None:
        settings = Settings(args)
        self._max_seconds = int(settings.take("max_audio_seconds"))
        self._defaults = settings.request_defaults()

    def execute(self, requests: Sequence[Request]) -> list[Response]:
        return [response for request in requests for response in guarded(self._answer, [request])]

    def _answer(self, requests: Sequence[Request]) -> list[Response]:
        (request,) = requests
        try:
            options = parse_parameters(request.parameters()).over(self._defaults)
            samples = decode_recording(read_input(request, "AUDIO").tobytes(), options, self._max_seconds)
        except AsrError as error:
            return [respond(error)]
        return [respond([pb_utils.Tensor("SAMPLES", samples[None])])]
