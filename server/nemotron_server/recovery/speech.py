"""Tells a word from a short noise, by the shape of its spectrum and never by its level.

A hiss, a rumble or a knock keeps one shape, however its loudness moves. A mouth changes the shape, also in a whisper,
and a held vowel has the harmonics of a pitch that wavers, which that of a hum, a beep or an instrument does not.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from nemotron_client.protocol.options import SAMPLE_RATE
from nemotron_server.recovery.levels import SILENT, STEP, powers
from nemotron_server.units import Samples

# Music that is heard alone can come back as a doubtful word or two, so a second listen must give more than that.
BELIEVED_WORDS, BELIEVED_CONFIDENCE = 2, 0.7

_SIZE = 1024  # samples: 64 ms, which parts the harmonics of a low voice
_TAPER = np.hanning(_SIZE).astype(np.float32)
# Each band is wide enough that chance moves its power by only 1 dB, and most are in a telephone's range.
_BANDS = np.array([250, 550, 850, 1200, 1600, 2100, 2700, 4000, 7000]) * _SIZE // SAMPLE_RATE
_HARMONIC_BINS, _ENVELOPE_BINS = 257, 33  # up to 4 kHz; 500 Hz
_OVERTONES = slice(64, 210)  # 1 to 3.3 kHz, where a slight glide of the pitch moves each harmonic far
_PITCH_LAGS = slice(16, 130)  # at 8 kHz, so 500 down to 60 Hz

_CLICK_FRAMES, _LOUD = 5, 10 ** (-15 / 10)  # a frame is judged if it is this near the loudest that is no click
_CONSONANT = 10 ** (-25 / 10)
_LATER = 4  # frames, so that two which are compared do not overlap
_CHANGE_DB, _LIVELY_DB, _SURELY_DB = 1.5, 3.25, 4  # of the shape: more than a noise, most music and a beep have
_VOICED = 0.17
_NOTES, _HUM, _TONE = 0.33, 0.5, 0.85  # steadinesses
_IN_WORD, _ABOVE_FLOOR = 10 ** (-20 / 10), 10 ** (10 / 10)


def is_speech(samples: Samples) -> bool:
    """It errs towards True: a lost word is worse than a false one."""
    if len(samples) < _SIZE + _LATER * STEP:
        return True
    spectra, bands = _analyse(samples, STEP)
    power = bands.sum(axis=1)
    peak = np.sort(power)[-_CLICK_FRAMES]
    loud = power > _LOUD * peak
    if (change := _change_db(bands[loud])) >= _SURELY_DB:
        return True
    harmonics = _without_envelope(spectra[loud, :_HARMONIC_BINS])
    steadiness = _steadiness(harmonics)
    if steadiness >= _TONE:
        return False
    if change < _LIVELY_DB and _steadiness(harmonics[:, _OVERTONES]) >= _NOTES:
        # A vowel at a level pitch is like a note, but for the quieter consonants beside it.
        return steadiness < _HUM and _change_db(bands[power > _CONSONANT * peak]) >= _SURELY_DB
    voicing = np.fft.irfft(harmonics)[:, _PITCH_LAGS].max(axis=1)
    return change >= _CHANGE_DB or bool(np.sort(voicing)[-_LATER] >= _VOICED and steadiness < _HUM)


def is_cut_off(samples: Samples) -> bool:
    """Tell whether a sound ends in the middle of a word: near its loudest, and well above its floor."""
    if len(samples) < 2 * STEP:
        return False
    power = powers(samples[len(samples) % STEP :])
    last = power[-2:].max()
    return bool(last > max(_IN_WORD * power.max(), _ABOVE_FLOOR * power.min()))


def timbre(samples: Samples) -> NDArray[np.float64]:
    """The mean shape of the louder half of a phrase, in dB by band. It follows the voice and the microphone."""
    _, bands = _analyse(np.pad(samples, (0, _SIZE)), 2 * _SIZE)
    power = bands.sum(axis=1)
    return _shapes(bands[power >= np.median(power)]).mean(axis=0)


def _analyse(samples: Samples, hop: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return magnitudes [frames, bins] and powers [frames, bands]."""
    frames = sliding_window_view(samples, _SIZE)[::hop]
    spectra = np.abs(np.fft.rfft((frames - frames.mean(axis=1, keepdims=True)) * _TAPER)[:, : _BANDS[-1]])
    return spectra, np.add.reduceat(spectra**2, _BANDS[:-1], axis=1) + SILENT


def _shapes(bands: NDArray[np.float64]) -> NDArray[np.float64]:
    levels = 10 * np.log10(bands + 1e-4 * bands.sum(axis=1, keepdims=True))  # a band far below the rest is leakage
    return levels - levels.mean(axis=1, keepdims=True)


def _change_db(bands: NDArray[np.float64]) -> float:
    """The standard deviation of [frames, bands] that neither each frame's level nor one fixed shape explains."""
    shapes = _shapes(bands)
    return float((shapes - shapes.mean(axis=0)).std())


def _steadiness(harmonics: NDArray[np.float64]) -> float:
    """The usual correlation of a frame's harmonics with those of a later one."""
    centred = harmonics - harmonics.mean(axis=1, keepdims=True)
    units = centred / (np.linalg.norm(centred, axis=1, keepdims=True) + SILENT)
    return float(np.median((units[_LATER:] * units[:-_LATER]).sum(axis=1)))


def _without_envelope(spectra: NDArray[np.float64]) -> NDArray[np.float64]:
    """Divide each bin by the mean of its neighbours, and centre the result."""
    sums = np.pad(spectra, ((0, 0), (_ENVELOPE_BINS // 2 + 1, _ENVELOPE_BINS // 2)), "edge").cumsum(axis=1)
    envelope = (sums[:, _ENVELOPE_BINS:] - sums[:, :-_ENVELOPE_BINS]) / _ENVELOPE_BINS
    flat = spectra / (envelope + 1e-3 * envelope.max(axis=1, keepdims=True) + SILENT)
    return flat - flat.mean(axis=1, keepdims=True)
