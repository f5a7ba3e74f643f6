"""The speech that a model is checked on, and how far two sets of transcripts are apart."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nemotron_export.speed.timing import speech_clips
from nemotron_perf.bench.results import Row
from nemotron_server.bundle.selfcheck import VerificationError, token_mismatch
from nemotron_server.config import ModelConfig
from nemotron_server.engine.jobs import Job
from nemotron_server.engine.recognizer import Recognizer
from nemotron_server.units import FRAME_SAMPLES, MAX_PASS_FRAMES, Samples


class Speech(NamedTuple):
    clips: list[Samples]
    texts: Sequence[str] = ()  # what was said in each, where that is known

    def error_rate(self, heard: Sequence[str]) -> Row:
        """Of the first clips, with case and punctuation folded."""
        if not self.texts:
            return {}
        from nemotron_perf.evaluate.scoring import Scorer, total

        counts = total(Scorer("basic").score(*pair, None) for pair in zip(self.texts, heard, strict=False))
        return {"WER": f"{counts['errors'] / counts['words']:.2%} of {counts['words']} words"}


def packaged_speech(count: int) -> Speech:
    return Speech(speech_clips(count))


def real_speech(most: int) -> Speech:
    """The first rows of SPEECH_MANIFEST that fit in one pass, or without it cuts of the packaged clips."""
    if not (manifest := os.environ.get("SPEECH_MANIFEST")):
        return packaged_speech(most)
    from nemotron_client.manifest import read_manifest

    rows = [(entry.samples(), entry.text or "") for entry in read_manifest(Path(manifest))[:most]]
    rows = [(clip, text) for clip, text in rows if 1 < len(clip) // FRAME_SAMPLES < MAX_PASS_FRAMES - 2]
    texts = [text for _, text in rows]
    return Speech([clip for clip, _ in rows], texts if all(texts) else ())


def token_ids(recognizer: Recognizer, jobs: Sequence[Job]) -> list[list[int]]:
    return [tokens.ids for tokens in recognizer.recognize(jobs)]


def text_of(config: ModelConfig, ids: Sequence[int]) -> str:
    return "".join(config.pieces[token] for token in ids).replace("\u2581", " ")


def mismatch(found: Sequence[Sequence[Any]], expected: Sequence[Sequence[Any]]) -> float:
    """The share of tokens or words that differ, over all the clips."""
    if not any(expected):
        raise VerificationError("the yardstick heard nothing, so there is nothing to compare")
    pairs = list(zip(found, expected, strict=True))
    differing = sum(token_mismatch(ours, theirs) * (len(ours) + len(theirs)) for ours, theirs in pairs)
    return differing / sum(len(ours) + len(theirs) for ours, theirs in pairs)


def require_alike(what: str, found: Sequence[Sequence[Any]], expected: Sequence[Sequence[Any]], limit: float) -> float:
    if (share := mismatch(found, expected)) > limit:
        raise VerificationError(f"{what}: {share:.0%} differ (limit {limit:.0%})")
    return share
