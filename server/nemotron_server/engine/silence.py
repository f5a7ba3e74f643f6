"""Digital silence: finding it, and judging which of it to keep from the model.

Beside a short sound, silence can make a model with normalised features return nothing. Leaving it out of the
statistics does not cure that, and 40 ms can be enough, so it is cut from the audio, to the sample.
"""

import re
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from nemotron_client.protocol.options import SAMPLE_RATE
from nemotron_server.executors.batch import Window
from nemotron_server.units import FRAME_SAMPLES, HISTORY_FRAMES, HOP_SAMPLES, MEL_REACH, Samples

Stretch = tuple[int, int]  # its first sample, and the one after its last

MIN_SILENCE = FRAME_SAMPLES
LONG_SILENCE = 5 * FRAME_SAMPLES
EDGE = 4 * FRAME_SAMPLES
_MOMENT = SAMPLE_RATE // 200

# Silence is a signal that stands still, at any level: A-law has no zero. An eighth of a 16-bit step is above the ripple
# that resamplers and lossy codecs leave on it, and below the floor of the features.
_STILL = 2.0**-18
_STILL_PROBES = re.compile(b"\x01{%d,}" % (MIN_SILENCE // HOP_SAMPLES - 1))
_GLANCE = 4  # samples: even quiet speech seldom repeats one so often


def find_silences(samples: Samples) -> list[Stretch]:
    """Where there is none, only one pair of samples in 160 is read."""
    probes = np.abs(samples[1::HOP_SAMPLES] - samples[:-1:HOP_SAMPLES]) < _STILL
    silences = []
    for suspect in _STILL_PROBES.finditer(probes.tobytes()):
        first = max(0, suspect.start() - 1) * HOP_SAMPLES
        stretch = samples[first : suspect.end() * HOP_SAMPLES + 1]
        bounds = first + _level_bounds(stretch)
        silences += [(int(bounds[i]), int(bounds[i + 1])) for i in np.flatnonzero(np.diff(bounds) >= MIN_SILENCE)]
    return silences


def may_touch_silence(samples: Samples) -> bool:
    """A few glances, for a stream's packets. If this and the packet before give False, no silence reaches into this."""
    at = samples.item
    for end in range(len(samples), _GLANCE - 1, 2 * _GLANCE - MIN_SILENCE):
        if abs(at(end - 1) - at(end - 2)) <= _STILL and _is_still(samples[end - _GLANCE : end].tolist()):
            return True
    return len(samples) < _GLANCE


def _is_still(values: list[float]) -> bool:
    return all(abs(later - earlier) <= _STILL for earlier, later in pairwise(values))


def _level_bounds(samples: Samples) -> NDArray[np.intp]:
    """Return 0, each sample that differs from the one before it, and the end."""
    return np.concatenate([[0], np.flatnonzero(np.abs(np.diff(samples)) >= _STILL) + 1, [len(samples)]])


def is_harmful(silence: int, sound: int, inside: bool) -> bool:
    """A brief silence in a long sound is left, and so gives what NeMo gives. One inside it can split a word."""
    long_silence, short_sound = (LONG_SILENCE, 6 * SAMPLE_RATE) if inside else (2 * LONG_SILENCE, 4 * SAMPLE_RATE)
    return silence >= long_silence or sound < short_sound


def fades(edge: Samples) -> bool:
    """Tell whether the EDGE of a sound already stands still for moments, as the quiet parts of 8-bit audio do.

    The silence beside it is then its own pause or weak consonant, rather than something put there.
    """
    return bool(np.diff(_level_bounds(edge)).max() >= _MOMENT)


def after_opening_silence(window: Window, tail: int = 0) -> Window:
    """Decode a cache-aware window only from the chunk that first hears a sound. Its last `tail` samples are none.

    These models' features are not normalised, so silence does them no harm, and it is encoded as NeMo encodes it.
    """
    assert window.place is not None
    padding = max(0, HISTORY_FRAMES - window.place.position) * FRAME_SAMPLES
    first, end = window.frames, len(window.samples) - tail
    if (sound := padding + int(_level_bounds(window.samples[padding:end])[1])) < end:
        frame = (sound - MEL_REACH) // FRAME_SAMPLES + 1 - HISTORY_FRAMES
        first = min(first, max(0, frame - frame % window.mask.chunk))
    return window._replace(keep=slice(first, None))
