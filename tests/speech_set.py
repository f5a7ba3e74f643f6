"""The 25-language speech set that the tests on real weights are scored on."""

import json
import os
import unicodedata
from pathlib import Path

import jiwer
import numpy as np
import pytest

from nemo_cases import spaced
from nemotron_client.audio import decode_file

V3 = "nvidia/parakeet-tdt-0.6b-v3"
MANIFEST = Path(os.environ.get("SPEECH_MANIFEST", Path(__file__).parents[2] / "shared/speech/manifest.jsonl"))


def rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def speech_set(language=None):
    if not MANIFEST.exists():
        pytest.skip("set SPEECH_MANIFEST to the 25-language speech set")
    return [clip for clip in rows(MANIFEST) if language in (None, clip["lang"])]


def path_of(clip):
    return MANIFEST.parent / clip["audio_filepath"]


def samples_of(clip):
    with path_of(clip).open("rb") as file:
        return np.concatenate(list(decode_file(file)))


def folded(sentence):
    kept = (c if c == "'" or not unicodedata.category(c).startswith("P") else " " for c in sentence.lower())
    return spaced("".join(kept))


def wer(clips, texts, language=None):
    pairs = [(clip["text"], text) for clip, text in zip(clips, texts, strict=True) if language in (None, clip["lang"])]
    return jiwer.wer(*([folded(text) for text in side] for side in zip(*pairs, strict=True)))
