"""The 25-language speech set that the tests on real weights are scored on."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from nemotron_client.audio import decode_file
from nemotron_perf.evaluate.normalizers import words_of
from nemotron_perf.evaluate.scoring import Scorer, total

V3 = "nvidia/parakeet-tdt-0.6b-v3"
MANIFEST = Path(os.environ.get("SPEECH_MANIFEST", Path(__file__).parents[3] / "shared/speech/manifest.jsonl"))
_NEMO_TRANSCRIPTS = Path(__file__).parents[1] / "fixtures/v3-nemo-transcripts.jsonl"


def rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def speech_set(language=None):
    if not MANIFEST.exists():
        pytest.skip("set SPEECH_MANIFEST to a speech set; docs/testing.md says how to make one")
    clips = [clip for clip in rows(MANIFEST) if language in (None, clip["lang"])]
    return [clip if "duration" in clip else clip | {"duration": len(samples_of(clip)) / 16_000} for clip in clips]


def nemo_texts(clips):
    """NeMo's transcripts: those recorded beside the manifest, or else those of the 269 clips in the docs' figures."""
    beside = MANIFEST.with_name("nemo-transcripts.json")
    texts = {row["audio_filepath"]: row["text"] for row in rows(beside if beside.exists() else _NEMO_TRANSCRIPTS)}
    return [texts[clip["audio_filepath"]] for clip in clips]


def is_our_set():
    return {clip["audio_filepath"] for clip in speech_set()} == {
        row["audio_filepath"] for row in rows(_NEMO_TRANSCRIPTS)
    }


def our_set(language=None):
    """For a test that counts on particular clips."""
    if not is_our_set():
        pytest.skip("needs the 269 clips that tests/fixtures/v3-nemo-transcripts.jsonl lists")
    return speech_set(language)


def path_of(clip):
    return MANIFEST.parent / clip["audio_filepath"]


def samples_of(clip):
    with path_of(clip).open("rb") as file:
        return np.concatenate(list(decode_file(file)))


def folded(sentence):
    return " ".join(words_of(sentence, "basic", None))


def wer(clips, texts, language=None):
    pairs = [(clip["text"], text) for clip, text in zip(clips, texts, strict=True) if language in (None, clip["lang"])]
    counts = total(Scorer("basic").score(*pair, None) for pair in pairs)
    return counts["errors"] / counts["words"]
