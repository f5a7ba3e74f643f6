"""Decoded frames to float samples at the models' rate."""

import av
import numpy as np
from numpy.typing import NDArray

from nemotron_client.protocol.errors import InvalidArgumentError
from nemotron_client.protocol.options import SAMPLE_RATE

Samples = NDArray[np.float32]
Bytes = bytes | memoryview

_MAX_LEVEL = 16  # lossy codecs and hot mixes pass 1.0; integers cast to float pass this


class Resampler:
    """Brings one signal to 16 kHz floats, piece by piece. The result does not depend on the pieces' sizes."""

    def __init__(self, channels: int) -> None:
        self._channels = channels
        # By default each resampler would start a thread per core, and use none of them.
        self._resampler = av.AudioResampler(format="flt", rate=SAMPLE_RATE, threads=1)

    def push(self, frame: av.AudioFrame | None) -> Samples:
        """Return the [n, channels] samples that `frame` completes; None ends the signal."""
        pieces = [
            np.frombuffer(memoryview(resampled.planes[0]), np.float32, resampled.samples * self._channels)
            for resampled in self._resampler.resample(frame)
        ]
        return np.concatenate(pieces or [np.empty(0, np.float32)]).reshape(-1, self._channels)


def from_pcm16(data: Bytes, count: int) -> Samples:
    return np.multiply(np.frombuffer(data, "<i2", count), 1 / 32768, dtype=np.float32)


def checked_level(samples: Samples) -> Samples:
    peak = np.abs(samples).max(initial=0)
    if not np.isfinite(peak):
        raise InvalidArgumentError("the audio holds NaN or infinite samples; check its encoding")
    if peak > _MAX_LEVEL:
        raise InvalidArgumentError(
            f"the audio reaches {peak:.3g}; scale float samples to [-1, 1], or check the encoding"
        )
    return samples
