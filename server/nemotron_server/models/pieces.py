"""How a piece of audio reaches offline_recognizer, and how its tokens come back. The request names a shelf's slot."""

import json
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

from nemotron_client.protocol.errors import AsrError, InvalidArgumentError
from nemotron_client.protocol.options import Options, parse_parameters
from nemotron_client.protocol.triton_errors import error_from_model
from nemotron_server.engine.tokens import Tokens
from nemotron_server.launcher.model_threads import calls_at_once
from nemotron_server.models.edge import Request, Settings, encode_json, json_output, read_input
from nemotron_server.offline.shelf import Shelf, Ticket, fetch
from nemotron_server.units import Samples


def require_current_format(settings: Settings) -> None:
    if not any(tensor["name"] == "PIECE" for side in ("input", "output") for tensor in settings.config[side]):
        raise AsrError(
            "the repository has format 1; run `nemotron-asr build REPO`, which migrates it and keeps your settings"
        )


class RemoteRecognizer:
    """A `Recognize` that calls another model of this Triton. `waited` is told of each wait for a turn, in seconds."""

    def __init__(self, name: str, waited: Callable[[float], None]) -> None:
        self._name, self._waited, at_once = name, waited, calls_at_once()
        self._turns, self._shelf = threading.Semaphore(at_once), Shelf(at_once)

    def __call__(self, samples: Samples, options: Options) -> Tokens:
        if not self._turns.acquire(blocking=False):
            started = time.monotonic()
            self._turns.acquire()
            self._waited(time.monotonic() - started)
        try:
            response = self._call(samples, options)
        finally:
            self._turns.release()
        if response.has_error():
            raise error_from_model(response.error().message(), self._name)
        *whole, confidences = pb_utils.get_output_tensor_by_name(response, "TOKENS").as_numpy().reshape(4, -1)
        ids, frames, durations = (column.astype(int).tolist() for column in whole)
        return Tokens(ids, frames, durations, confidences.tolist())

    def close(self) -> None:
        self._shelf.close()

    def _call(self, samples: Samples, options: Options) -> Any:
        with self._shelf.holding(samples, encode_json(options.to_parameters())) as ticket:
            return pb_utils.InferenceRequest(
                model_name=self._name, inputs=[json_output("PIECE", [*ticket])], requested_output_names=["TOKENS"]
            ).exec()


def read_piece(request: Request) -> tuple[Samples, Options] | AsrError:
    """Its samples are padded, as `fetch` gives them."""
    try:
        samples, parameters = fetch(Ticket(*json.loads(read_input(request, "PIECE").item())))
        return samples, parse_parameters(parameters.decode())
    except (OSError, TypeError, ValueError, RecursionError):
        return InvalidArgumentError("only audio_frontend can call this model; send recordings to asr_offline")


def tokens_output(tokens: Tokens) -> Any:
    return pb_utils.Tensor("TOKENS", np.array(tokens[:4], np.float64).reshape(1, -1))
