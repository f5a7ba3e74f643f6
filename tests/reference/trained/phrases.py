"""Speaks the phrases that training clips are put together from. Runs in the project's environment."""

import argparse
import json
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

from trained.clips import Phrase, save_phrases
from trained.speech import DIGITS, UNSEEN_VOICES, is_unseen, resampled, speak, trimmed

# "Jon" sounds like "John" and is rarer, so only boosting brings it out.
COMMANDS = [
    *["Turn on the light.", "Turn off the light.", "Open the door.", "Close the window.", "Play some music."],
    *["What time is it?", "Is it raining?", "Yes, please.", "No, thank you.", "Stop.", "Yes.", "No."],
    *["Call John.", "Call John.", "Call John.", "Call Jon."],
]
ACCENTS = {
    "en": ["en-us"] * 5 + ["en-gb"] * 4 + ["en-gb-scotland", "en-gb-x-rp", "en-gb-x-gbclan", "en-029", "en-us-nyc"],
    "hr": ["hr"],
}
COMMON_VARIANTS = ["", "", "", *(f"+m{n}" for n in range(1, 9)), *(f"+f{n}" for n in range(1, 6))]
PIPER_VOICES = ["ljspeech", "john"]
PHRASES = {"en": 7000, "hr": 3500}
PIPER_PHRASES = 400  # for each voice


def script(language, rng):
    """What to say, and its transcript. Digits are said with all kinds of intonation, and written without marks."""
    if language == "en" and rng.random() < 0.3:
        return (command := str(rng.choice(COMMANDS))), command
    digits = rng.integers(10, size=rng.choice([1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7]))
    for place in np.flatnonzero(rng.random(len(digits) - 1) < 0.18):
        digits[place + 1] = digits[place]  # repeats are the hardest to count
    if is_unseen(digits):
        return script(language, rng)
    words = [DIGITS[language][digit] for digit in digits]
    between = rng.choice([" "] * 8 + [", ", ". "])
    return between.join(words) + rng.choice(["", "", "", ",", "?"]), " ".join(words)


def espeak_phrases(language, rng):
    listed = subprocess.check_output(["espeak-ng", "--voices=variant"], text=True).split()
    names = sorted({word.removeprefix("!v/") for word in listed if word.startswith("!v/")} - {*UNSEEN_VOICES, "Mr"})
    variants = [f"+{name}" for name in names if name != "fast"]
    for _ in range(PHRASES[language]):
        said, text = script(language, rng)
        voice = rng.choice(ACCENTS[language]) + rng.choice(COMMON_VARIANTS if rng.random() < 0.5 else variants)
        words_per_minute, pitch = round(rng.triangular(85, 160, 260)), round(rng.triangular(5, 50, 95))
        gap, speed = rng.choice([0, 0, 0, 0, 2, 5, 12]), rng.triangular(0.85, 1, 1.18)
        yield Phrase(speak(said, voice, words_per_minute, pitch, gap, speed), text)


def piper_phrases(name, rng):
    path = f"en/en_US/{name}/medium/en_US-{name}-medium.onnx"
    config = json.loads(Path(hf_hub_download("rhasspy/piper-voices", f"{path}.json")).read_text())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    voice = onnxruntime.InferenceSession(hf_hub_download("rhasspy/piper-voices", path), options)
    for _ in range(PIPER_PHRASES):
        said, text = script("en", rng)
        clauses = subprocess.check_output(
            ["espeak-ng", "-q", "--ipa", "-v", config["espeak"]["voice"], said], text=True
        )
        phonemes = ", ".join(clauses.strip().splitlines()) + (said[-1] if said[-1] in ",?" else ".")
        ids = [config["phoneme_id_map"][symbol][0] for symbol in "^_" + "_".join(phonemes) + "_$"]
        scales = np.float32([0.667, rng.uniform(0.9, 1.4), 0.5])  # noise, length, noise of the lengths
        (samples,) = voice.run(None, {"input": [ids], "input_lengths": [len(ids)], "scales": scales})
        rate = round(config["audio"]["sample_rate"] * rng.uniform(0.85, 1.18))
        yield Phrase(trimmed(resampled(samples.ravel(), rate)), text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("language", choices=PHRASES)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    onnxruntime.set_seed(0)
    phrases = list(espeak_phrases(arguments.language, rng))
    if arguments.language == "en":
        phrases += [phrase for name in PIPER_VOICES for phrase in piper_phrases(name, rng)]
    save_phrases(phrases, arguments.output)


if __name__ == "__main__":
    main()
