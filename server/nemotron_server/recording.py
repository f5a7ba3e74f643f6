"""An offline request's bytes to samples. It runs apart from the recognizer, and needs no torch."""

import io

import numpy as np

from nemotron_client.audio import Samples, decode_file
from nemotron_client.errors import InvalidArgumentError
from nemotron_client.options import SAMPLE_RATE, Options
from nemotron_server.raw_audio import RawAudio


def decode_recording(data: bytes, options: Options, max_seconds: int) -> Samples:
    too_long = InvalidArgumentError(f"the audio is longer than {max_seconds} s; split it, or raise max_audio_seconds")
    if options.encoding is None or options.encoding == "file":
        if not data:
            raise InvalidArgumentError("the audio is empty; send a whole audio file")
        pieces, total = [], 0
        for piece in decode_file(io.BytesIO(data)):
            pieces.append(piece)
            total += len(piece)
            if total > max_seconds * SAMPLE_RATE:
                raise too_long
        return np.concatenate(pieces)

    raw = RawAudio(options.encoding, options.sample_rate)
    if len(data) % raw.sample_bytes:
        raise InvalidArgumentError(f"{len(data)} bytes is not a whole number of {options.encoding} samples")
    if raw.seconds(data) > max_seconds:
        raise too_long
    return np.concatenate([raw.push(data), raw.flush()])
