"""Writes the clips and manifests from which `make finetune` learns Croatian digits."""

import argparse
import json
from pathlib import Path

import numpy as np
import soundfile

from trained.clips import RATE, Mixer, load_phrases

CLIPS = {"train": 3200, "in_domain": 800, "validation": 150}
# NeMo's loss on a CPU takes time with the square of a clip's frames and tokens, so long clips are few, with few words.
SHORT_SECONDS, LONG_SECONDS, LONG_SHARE, MOST_WORDS = (1.0, 4.5), (11.0, 13.0), 0.06, 5


def clip(mixer, rng):
    is_long = rng.random() < LONG_SHARE
    while True:
        samples, spans = mixer.clip(round(rng.uniform(*(LONG_SECONDS if is_long else SHORT_SECONDS)) * RATE))
        if not is_long and len(spans) > 1 and rng.random() < 0.2:  # it begins inside a word
            samples, spans = samples[spans[0].end - round(rng.uniform(0.02, 0.12) * RATE) :], spans[1:]
        text = " ".join(span.text for span in spans)
        if not is_long or len(text.split()) <= MOST_WORDS:
            return samples, text


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("phrases", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    phrases, rng = load_phrases(arguments.phrases), np.random.default_rng(0)
    heard = [phrase for n, phrase in enumerate(phrases) if n % 30]
    # The domain is one of short answers.
    pools = {"train": heard, "in_domain": [p for p in heard if p.text.count(" ") < 4], "validation": phrases[::30]}
    for seed, (name, count) in enumerate(CLIPS.items()):
        mixer, rows = Mixer(pools[name], seed), []
        for index in range(count):
            samples, text = clip(mixer, rng)
            soundfile.write(arguments.output / (file := f"{name}-{index}.wav"), samples, RATE)
            rows.append(json.dumps({"audio_filepath": file, "text": text}) + "\n")
        (arguments.output / f"{name}.jsonl").write_text("".join(rows))


if __name__ == "__main__":
    main()
