"""Audio, results and errors to and from Triton's gRPC messages."""

import json
from collections.abc import Mapping
from typing import Any

import grpc
import numpy as np
from numpy.typing import NDArray
from tritonclient.grpc import service_pb2

from nemotron_client.protocol.errors import AsrError, DeadlineError, InvalidArgumentError, Reason, UnavailableError
from nemotron_client.protocol.options import Encoding, Parameter
from nemotron_client.protocol.triton_errors import error_from_text, is_from_ensemble

Audio = bytes | bytearray | memoryview | NDArray[Any]

WAV_HEADER_BYTES = 12  # "RIFF", a length, "WAVE"
ACCESS_REFUSED = ("UNAUTHENTICATED", "PERMISSION_DENIED")
# What gRPC may say in place of a stream's status, if the other end closes it during a write.
STATUS_LOST = ("Internal error from Core", "Stream removed")

_PARAMETER_FIELDS = {bool: "bool_param", int: "int64_param", str: "string_param"}
_ERROR_CLASSES: dict[str, type[AsrError]] = {
    "INVALID_ARGUMENT": InvalidArgumentError,
    "UNAVAILABLE": UnavailableError,
    "DEADLINE_EXCEEDED": DeadlineError,
}


def encoding_of(samples: NDArray[Any]) -> Encoding:
    if samples.ndim != 1 or not (samples.dtype == np.int16 or samples.dtype.kind == "f"):
        raise InvalidArgumentError(
            f"samples must be one channel of int16 or floats, shape (n,), not {samples.dtype} of shape {samples.shape}"
        )
    return "pcm_s16le" if samples.dtype == np.int16 else "pcm_f32le"


def is_wav(head: bytes) -> bool:
    return head[:4] in (b"RIFF", b"RF64") and head[8:WAV_HEADER_BYTES] == b"WAVE"


def as_bytes(audio: Audio, encoding: Encoding | None) -> bytes:
    if not isinstance(audio, np.ndarray):
        return audio if isinstance(audio, bytes) else memoryview(audio).tobytes()
    if encoding != encoding_of(audio):
        raise InvalidArgumentError(f"{audio.dtype} samples need encoding={encoding_of(audio)!r}, not {encoding!r}")
    return audio.astype("<i2" if encoding == "pcm_s16le" else "<f4", copy=False).tobytes()


def build_request(model: str, audio: bytes, parameters: Mapping[str, Parameter], request_id: str = "") -> Any:
    return service_pb2.ModelInferRequest(
        model_name=model,
        id=request_id,
        inputs=[{"name": "AUDIO", "datatype": "UINT8", "shape": [1, len(audio)]}],
        raw_input_contents=[audio],
        outputs=[{"name": "RESULT"}],
        parameters={name: {_PARAMETER_FIELDS[type(value)]: value} for name, value in parameters.items()},
    )


def read_result(response: Any) -> Any:
    """Return one of the `Wire` types; which, the caller knows from the model that it asked."""
    return json.loads(response.raw_output_contents[0][4:])  # a BYTES element starts with its 4-byte length


def error_from_rpc(error: grpc.aio.AioRpcError, url: str) -> AsrError:
    text, status = error.details() or "", error.code().name
    if text.startswith(STATUS_LOST):
        status = "UNAVAILABLE"
    told = error_from_text(text, _ERROR_CLASSES.get(status, AsrError))
    if status in ACCESS_REFUSED or told.reason is Reason.ACCESS_REFUSED:
        advice = "check the headers and the client certificate"
        return AsrError(f"{url} refused access ({text}); {advice}", Reason.ACCESS_REFUSED)
    answered = is_from_ensemble(text) or (isinstance(told, UnavailableError) and told.reason)
    if status in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED") and not answered:
        return _ERROR_CLASSES.get(status, UnavailableError)(f"no answer from {url}: {text}")
    return told
