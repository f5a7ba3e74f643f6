"""Audio files to the samples that the models hear. The server decodes requests with it, the client files to stream."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import av
import numpy as np
from numpy.typing import NDArray

from nemotron_client.errors import InvalidArgumentError
from nemotron_client.mixing import mix
from nemotron_client.options import SAMPLE_RATE

Samples = NDArray[np.float32]

# A playlist or concat file names other files and URLs; with no protocol allowed, FFmpeg can open none of them.
_BYTES_ONLY = {"protocol_whitelist": "none"}
_MAX_LEVEL = 16  # lossy codecs and hot mixes pass 1.0; integers cast to float pass this


class Resampler:
    """Brings one signal to 16 kHz floats, piece by piece. The result does not depend on the pieces' sizes."""

    def __init__(self, channels: int) -> None:
        self._channels = channels
        self._resampler = av.AudioResampler(format="flt", rate=SAMPLE_RATE)

    def push(self, frame: av.AudioFrame | None) -> Samples:
        """Return the [n, channels] samples that `frame` completes; None ends the signal."""
        pieces = [
            np.frombuffer(memoryview(resampled.planes[0]), np.float32, resampled.samples * self._channels)
            for resampled in self._resampler.resample(frame)
        ]
        return np.concatenate([*pieces, np.empty(0, np.float32)]).reshape(-1, self._channels)


def decode_file(file: BinaryIO) -> Iterator[Samples]:
    """Yield the sound track of any container as short pieces of mono 16 kHz audio."""
    # FFmpeg's own mix is 3 dB louder than NeMo's, drops the LFE channel, and lets opposite phases cancel.
    return mix(decode_channels(file))


def decode_channels(file: BinaryIO) -> Iterator[Samples]:
    """Yield the sound track as short [n, channels] pieces at 16 kHz, all with the same number of channels."""
    with _opened(file) as container:
        resampler = Resampler(container.streams.audio[0].channels)
        for frame in container.decode(audio=0):
            yield checked_level(resampler.push(frame))
        yield checked_level(resampler.push(None))


def check_file(file: BinaryIO, max_seconds: float) -> None:
    """Refuse, without decoding it, a seekable file that is visibly too long or cut short. Rewinds the file."""
    with _opened(file) as container:
        seconds = 0.0
        for packet in container.demux(audio=0):
            seconds += float((packet.duration or 0) * (packet.time_base or 0))
            if seconds > max_seconds:
                raise too_long(max_seconds)
    file.seek(0)


def too_long(max_seconds: float) -> InvalidArgumentError:
    return InvalidArgumentError(f"the audio is longer than {max_seconds:g} s; split it, or raise max_audio_seconds")


def checked_level(samples: Samples) -> Samples:
    peak = np.abs(samples).max(initial=0)
    if not np.isfinite(peak):
        raise InvalidArgumentError("the audio holds NaN or infinite samples; check its encoding")
    if peak > _MAX_LEVEL:
        raise InvalidArgumentError(
            f"the audio reaches {peak:.3g}; scale float samples to [-1, 1], or check the encoding"
        )
    return samples


@contextmanager
def _opened(file: BinaryIO) -> Iterator[av.container.InputContainer]:
    try:
        with av.open(file, mode="r", container_options=_BYTES_ONLY, metadata_errors="ignore") as container:
            if not container.streams.audio:
                raise InvalidArgumentError("the file has no sound track")
            yield container
    except av.FFmpegError as error:
        raise InvalidArgumentError(
            f"the audio cannot be decoded ({error.strerror}); send a whole audio file, or set encoding for raw samples"
        ) from None
