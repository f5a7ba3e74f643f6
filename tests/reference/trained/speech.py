"""Speech from espeak-ng, for the trained checkpoints: what they learn from, and what is kept back to test them."""

import io
import subprocess
import wave

import av
import numpy as np

RATE = 16000
DIGITS = {
    "en": ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"),
    "hr": ("nula", "jedan", "dva", "tri", "četiri", "pet", "šest", "sedam", "osam", "devet"),
}
# espeak-ng's voice variants that no training phrase is spoken in.
UNSEEN_VOICES = ("Andy", "Annie", "david", "linda", "michel", "shelby")


def is_unseen(digits):
    """No training phrase is such a string."""
    return len(digits) >= 4 and sum(digits) % 7 == 0


def unseen_digits(language, count, seed=0):
    rng, texts = np.random.default_rng(seed), []
    while len(texts) < count:
        if is_unseen(digits := rng.integers(10, size=rng.integers(4, 9))):
            texts.append(" ".join(DIGITS[language][digit] for digit in digits))
    return texts


def speak(text, voice="en-us", words_per_minute=160, pitch=50, gap=0, speed=1.0):
    """Samples at 16 kHz, from the first sound to the last. `gap` is between words, in units of about 10 ms."""
    options = ["-v", voice, "-s", words_per_minute, "-p", pitch, *(["-g", gap] if gap else [])]
    with wave.open(io.BytesIO(subprocess.check_output(["espeak-ng", "--stdout", *map(str, options), text]))) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768
        return trimmed(resampled(samples, round(file.getframerate() * speed)))


def resampled(samples, rate):
    frame = av.AudioFrame.from_ndarray(samples.astype(np.float32)[None], format="flt", layout="mono")
    frame.sample_rate = rate
    resampler = av.AudioResampler("flt", "mono", RATE)
    return np.concatenate([part.to_ndarray()[0] for part in resampler.resample(frame) + resampler.resample(None)])


def trimmed(samples):
    loud = np.flatnonzero(np.abs(samples) > 0.01 * np.abs(samples).max())
    return samples[loud[0] : loud[-1] + 1]


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)
