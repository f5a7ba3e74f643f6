"""What the three models share at Triton's edge: settings in, responses out."""

import gc
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import triton_python_backend_utils as pb_utils
from numpy.typing import NDArray

from nemotron_client.protocol.checkpoint import Checkpoint
from nemotron_client.protocol.errors import AsrError
from nemotron_client.protocol.options import Options
from nemotron_client.protocol.triton_errors import error_from_triton
from nemotron_server.bundle.description import Description
from nemotron_server.crashes import describe_crash
from nemotron_server.launcher.drain import begin_work
from nemotron_server.launcher.stacks import restore_usual_stacks
from nemotron_server.models.numpy_check import require_working_numpy

Request = Any
Response = Any

_BACKEND_PARAMETERS = ("EXECUTION_ENV_PATH", "FORCE_CPU_ONLY_INPUT_TENSORS")  # Triton reads these itself


class Settings:
    """A model's config.pbtxt. Each parameter is a setting of the model, or else the default of a request option."""

    def __init__(self, args: Mapping[str, str]) -> None:
        require_working_numpy()  # every model's load starts here
        restore_usual_stacks()
        self.args = args
        self.config = json.loads(args["model_config"])
        parameters = self.config["parameters"].items()
        self._left = {key: entry["string_value"] for key, entry in parameters if key not in _BACKEND_PARAMETERS}

    def take(self, name: str, default: str | None = None) -> str:
        if (value := self._left.pop(name, default)) is None:
            raise AsrError(f"config.pbtxt lacks the parameter {name}")
        return value

    def take_path(self, name: str) -> Path:
        """A relative path starts at the model's own folder."""
        return Path(os.path.normpath(Path(self.args["model_repository"], self.take(name))))

    def request_defaults(self) -> Options:
        """Parse the parameters not yet taken, so that a mistyped one stops the load."""
        return Options.from_parameters(self._left)


def served_checkpoint(args: Mapping[str, str]) -> Checkpoint:
    """Call it while the model loads: a later export may replace the bundle on disk."""
    return Description.open(Settings(args).take_path("bundle")).checkpoint


def checkpoint_output(checkpoint: Checkpoint) -> Any:
    """A draining server refuses this as it does other work, which tells a gateway that it is not ready."""
    with begin_work():
        return json_output("RESULT", asdict(checkpoint))


def read_input(request: Request, name: str) -> NDArray[Any]:
    return pb_utils.get_input_tensor_by_name(request, name).as_numpy().reshape(-1)


def encode_json(value: object) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:  # an answer may quote a caller's phrase, which can hold half a surrogate pair
        return json.dumps(value).encode()


def json_output(name: str, value: object) -> Any:
    return _string_output(name, encode_json(value))


def text_output(name: str, text: str) -> Any:
    return _string_output(name, text.encode())


def _string_output(name: str, value: bytes) -> Any:
    return pb_utils.Tensor(name, np.array(value, object, ndmin=2))


def respond(outputs: Sequence[Any] | AsrError) -> Response:
    if isinstance(outputs, AsrError):
        code = getattr(pb_utils.TritonError, outputs.code.replace("INVALID_ARGUMENT", "INVALID_ARG"))
        return pb_utils.InferenceResponse(error=pb_utils.TritonError(outputs.to_wire(), code))
    return pb_utils.InferenceResponse(outputs)


def release_requests() -> None:
    """End `finalize` with this. An error's traceback keeps its batch in a cycle, and a request that outlives Triton's
    shared memory crashes the process as it exits."""
    gc.unfreeze()
    gc.collect()


def guarded(answer: Callable[[Sequence[Request]], list[Response]], requests: Sequence[Request]) -> list[Response]:
    try:
        return answer(requests)
    except Exception as error:
        failure = fit_for_clients(error)
        return [respond(failure) for _ in requests]


def fit_for_clients(error: Exception) -> AsrError:
    """Send a crash to the log. Triton would send its traceback, with the server's paths, to every client."""
    if isinstance(error, AsrError):
        return error.with_message(str(error))  # its traceback would keep the audio alive
    pb_utils.Logger.log_error(describe_crash(error))
    known = error_from_triton(str(error)) if isinstance(error, pb_utils.TritonModelException) else None
    return known or AsrError(f"the server failed with {type(error).__name__}; its log has the details")
