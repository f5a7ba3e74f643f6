"""The step of asr_offline that clients reach: a file, or one request of an upload, for the offline service."""

import gc
import io
import json
import math
from base64 import b64decode
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from nemotron_client.protocol import uploads
from nemotron_client.protocol.checkpoint import DESCRIBE
from nemotron_client.protocol.errors import InvalidArgumentError, Reason, UnavailableError
from nemotron_client.protocol.kinds import number_or_nan
from nemotron_client.protocol.options import Options
from nemotron_client.protocol.results import WireTranscript
from nemotron_server.bundle.description import Description
from nemotron_server.heap import release_freed_memory, set_up_front_end_heaps
from nemotron_server.launcher.drain import begin_work
from nemotron_server.models.deferred import Deferred
from nemotron_server.models.edge import (
    Request,
    Response,
    Settings,
    checkpoint_output,
    fit_for_clients,
    guarded,
    json_output,
    read_input,
    release_requests,
    text_output,
)
from nemotron_server.models.hold import Hold
from nemotron_server.models.metrics import Metrics
from nemotron_server.models.pieces import RemoteRecognizer, require_current_format
from nemotron_server.offline.service import Limits, OfflineService
from nemotron_server.offline.switchboard import Switchboard
from nemotron_server.offline.upload import Upload


class TritonPythonModel:
    def initialize(self, args: Mapping[str, str]) -> None:
        set_up_front_end_heaps()
        settings = Settings(args)
        require_current_format(settings)
        description = Description.open(settings.take_path("bundle"))
        config, self._checkpoint = description.config, description.checkpoint
        self._recognize = RemoteRecognizer(
            settings.take("recognizer"), lambda seconds: self._metrics.record(queued_seconds_total=seconds)
        )
        limits = Limits(
            int(settings.take("max_audio_seconds")),
            _share_of_queue(settings.config),
            int(settings.take("max_waiting_megabytes")) * 2**20,
            int(settings.take("pieces_in_flight")),
        )
        self._service = OfflineService(config, self._recognize, settings.request_defaults(), limits)
        self._deferred, self._switchboard = Deferred(on_idle=release_freed_memory), Switchboard()
        self._hold = Hold()
        # Base64 costs time, so it is asked for only where there can be live streams whose buffers blocks would swell.
        self._wants_base64 = any(Path(args["model_repository"]).parent.glob("*streaming_recognizer"))
        self._metrics = Metrics(args, "audio_seconds_total", "queued_seconds_total")
        gc.freeze()  # or each full collection would walk the modules and the vocabulary

    def execute(self, requests: Sequence[Request]) -> list[Response | None]:
        return [self._hold.refusal(request, *guarded(self._take, [request])) for request in requests]

    def finalize(self) -> None:
        self._service.stop()
        self._switchboard.close(UnavailableError("the model is being unloaded; try again", Reason.STOPPING))
        self._deferred.wait()
        self._hold.close()
        self._service.close()
        self._recognize.close()
        self._metrics.close()
        release_requests()

    def _take(self, requests: Sequence[Request]) -> list[None]:
        (request,) = requests
        parameters, audio = json.loads(request.parameters()), read_input(request, "AUDIO").tobytes()
        if uploads.TOKEN in parameters:
            block = audio or _decoded(parameters.get(uploads.BLOCK, ""))
            self._exchange(request, str(parameters[uploads.TOKEN]), block, uploads.CANCEL in parameters)
            return [None]
        if DESCRIBE in parameters and not audio:
            outputs = [checkpoint_output(self._checkpoint), text_output("TEXT", "")]
            self._deferred.answer(request, lambda _: outputs)
            return [None]
        size = parameters.pop(uploads.SIZE, None)
        with begin_work():
            options = self._service.settle(Options.from_parameters(parameters))
            if size is None:
                self._take_file(request, audio, options)
            elif audio or not (0 <= (number := number_or_nan(size)) < 2**53 and number.is_integer()):
                raise InvalidArgumentError(f"an upload starts with empty AUDIO, and {uploads.SIZE} in bytes")
            else:
                self._take_upload(request, Upload(int(number)), options)
        return [None]

    def _take_file(self, request: Request, audio: bytes, options: Options) -> None:
        def transcribe(sender: Any) -> list[Any]:
            def stop_if_cancelled(*_: float) -> None:
                if sender.is_cancelled():
                    raise UnavailableError("the request was cancelled", Reason.CANCELLED)

            with kept:
                result = self._counted(self._service.transcribe(recording, place, recording.size, stop_if_cancelled))
            return [json_output("RESULT", result), text_output("TEXT", result["text"])]

        with ExitStack() as held:
            place = self._service.admit(held)
            # On Triton's own thread, so that it gives the next request to an instance that is not decoding.
            recording = self._service.open(io.BytesIO(audio), options)
            kept = held.pop_all()
            self._deferred.answer(request, self._hold.around(transcribe, len(audio)))

    def _take_upload(self, request: Request, upload: Upload, options: Options) -> None:
        def transcribe() -> WireTranscript:
            recording = self._service.open(upload.file(), options)
            return self._counted(self._service.transcribe(recording, place, upload.memory, upload.report))

        def deliver() -> None:
            with kept:
                try:
                    outcome = transcribe()
                except Exception as error:
                    upload.deliver(fit_for_clients(error))
                else:
                    upload.deliver(outcome)

        with ExitStack() as held:
            place = self._service.admit(held, upload.memory)
            token = held.enter_context(self._switchboard.listing(upload))
            kept = held.pop_all()
            self._deferred.run(deliver)
        self._exchange(request, token)

    def _exchange(self, request: Request, token: str, block: bytes = b"", cancel: bool = False) -> None:
        def exchange(_: object) -> list[Any]:
            answer = self._switchboard.exchange(token, block, cancel)
            if self._wants_base64 and "send" in answer:
                answer = answer | {"base64": True}
            return [json_output("RESULT", answer), text_output("TEXT", "")]

        self._deferred.answer(request, exchange)

    def _counted(self, result: WireTranscript) -> WireTranscript:
        self._metrics.record(audio_seconds_total=result["duration"])
        return result


def _decoded(block: Any) -> bytes:
    try:
        return b64decode(block)
    except (TypeError, ValueError):
        raise InvalidArgumentError(f"{uploads.BLOCK} must be base64") from None


def _share_of_queue(config: Mapping[str, Any]) -> float:
    """Recordings wait in the instances, not in Triton's queue, so each instance keeps its share of that limit."""
    limit = config.get("dynamic_batching", {}).get("default_queue_policy", {}).get("max_queue_size")
    return math.ceil(limit / sum(group["count"] for group in config["instance_group"])) if limit else math.inf
