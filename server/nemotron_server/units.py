"""The time arithmetic that every supported model shares: samples, 10 ms mel frames and 80 ms encoder frames."""

from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import NDArray

from nemotron_client.protocol.options import SAMPLE_RATE

if TYPE_CHECKING:
    from torch import Tensor

Samples = NDArray[np.float32]  # mono, 16 kHz, within [-1, 1]

HOP_SAMPLES = 160
FFT_SAMPLES = 512
MELS_PER_FRAME = 8
FRAME_SAMPLES = HOP_SAMPLES * MELS_PER_FRAME
FRAME_MS = 1000 * FRAME_SAMPLES // SAMPLE_RATE
HISTORY_FRAMES = 2  # of earlier audio that the causal subsampler reads
HISTORY_SAMPLES = HISTORY_FRAMES * FRAME_SAMPLES
# A model that streams writes a word or a mark some frames after its sound, so it hears this silence after the end.
TAIL_FRAMES = 8
TAIL_SAMPLES = TAIL_FRAMES * FRAME_SAMPLES
MEL_REACH = 200  # samples that a mel frame reads past its centre, and so a causal frame past its start

MAX_PASS_FRAMES = 512  # the longest encoder input, 40.96 s; it sizes the position tables and the engines' profiles

Count = TypeVar("Count", int, "Tensor")


def ceil_div(count: Count, divisor: int) -> Count:
    return (count + divisor - 1) // divisor


def frame_count(samples: Count, causal: bool) -> Count:
    """Encoder frames in a pass over `samples`. A last partial mel frame does not count, as in NeMo.

    Causal frame k reads mel frames 8k - 14 to 8k, and a causal pass begins with HISTORY_FRAMES that it does not encode.
    """
    mels = samples // HOP_SAMPLES
    return ceil_div(mels - 1, MELS_PER_FRAME) + 1 - HISTORY_FRAMES if causal else ceil_div(mels, MELS_PER_FRAME)
