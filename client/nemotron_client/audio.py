"""Audio files to the samples that the models hear. The server decodes requests with it, the client files to stream."""

from collections.abc import Iterator
from typing import BinaryIO

import av
import numpy as np
from numpy.typing import NDArray

from nemotron_client.errors import InvalidArgumentError
from nemotron_client.options import SAMPLE_RATE

Samples = NDArray[np.float32]

# A playlist or concat file names other files and URLs; with no protocol allowed, FFmpeg can open none of them.
_BYTES_ONLY = {"protocol_whitelist": "none"}


class Resampler:
    """Mixes one signal down to mono at 16 kHz, piece by piece. The result does not depend on the pieces' sizes."""

    def __init__(self) -> None:
        # Channels are averaged here rather than by FFmpeg, whose mix is 3 dB louder and drops the LFE channel.
        self._resampler = av.AudioResampler(format="flt", rate=SAMPLE_RATE)

    def push(self, frame: av.AudioFrame | None) -> Samples:
        """Return the samples that `frame` completes; None ends the signal."""
        pieces = []
        for resampled in self._resampler.resample(frame):
            channels = resampled.layout.nb_channels
            piece = np.frombuffer(memoryview(resampled.planes[0]), np.float32, resampled.samples * channels)
            pieces.append(piece if channels == 1 else piece.reshape(-1, channels).mean(axis=1))
        return np.concatenate(pieces) if pieces else np.empty(0, np.float32)


def decode_file(file: BinaryIO) -> Iterator[Samples]:
    """Yield the first sound track of any container as pieces of mono 16 kHz audio."""
    try:
        with av.open(file, mode="r", container_options=_BYTES_ONLY, metadata_errors="ignore") as container:
            if not container.streams.audio:
                raise InvalidArgumentError("the file has no sound track")
            resampler = Resampler()
            for frame in container.decode(audio=0):
                yield resampler.push(frame)
            yield resampler.push(None)
    except av.FFmpegError as error:
        raise InvalidArgumentError(
            f"the audio cannot be decoded ({error.strerror}); send a whole audio file, or set encoding for raw samples"
        ) from None
