"""Aligns a transcript with its reference, and counts the errors."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

import jiwer
import kaldialign

from nemotron_perf.evaluate.normalizers import spelled_numbers, words_of


class Pair(NamedTuple):
    """Two aligned words; one is empty for an insertion or a deletion. A merged compound has spaces on one side."""

    reference: str
    hypothesis: str

    @property
    def kind(self) -> str:
        if not self.reference or not self.hypothesis:
            return "deletions" if self.reference else "insertions"
        return "hits" if self.reference.replace(" ", "") == self.hypothesis.replace(" ", "") else "substitutions"


@dataclass(frozen=True)
class Score:
    pairs: list[Pair]
    counts: Counter[str]  # of each kind of pair, and words, errors, characters and character_errors
    numbers: set[str]  # words that were written as digits


@dataclass(frozen=True)
class Scorer:
    normalizer: str = "leaderboard"
    merge_compounds: bool = False

    def score(self, reference: str, hypothesis: str, language: str | None) -> Score:
        said, heard = (words_of(text, self.normalizer, language) for text in (reference, hypothesis))
        pairs = list(self._align(said, heard))
        counts = Counter(pair.kind for pair in pairs)
        characters = jiwer.process_characters(" ".join(said), " ".join(heard))
        counts.update(
            errors=len(pairs) - counts["hits"],
            words=len(said),
            character_errors=characters.substitutions + characters.deletions + characters.insertions,
            characters=len(" ".join(said)),
        )
        return Score(pairs, counts, spelled_numbers(f"{reference} {hypothesis}", self.normalizer, language))

    def _align(self, said: list[str], heard: list[str]) -> Iterator[Pair]:
        if self.merge_compounds:  # jiwer cannot; this is the aligner that the leaderboard uses for it
            yield from map(Pair._make, kaldialign.align(said, heard, "", merge_compounds=True))
            return
        for span in jiwer.process_words(" ".join(said), " ".join(heard)).alignments[0]:
            sides = said[span.ref_start_idx : span.ref_end_idx], heard[span.hyp_start_idx : span.hyp_end_idx]
            yield from map(Pair._make, zip_longest(*sides, fillvalue=""))


def total(scores: Iterable[Score]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for score in scores:
        counts.update(score.counts)
    return counts


def percent(part: float, whole: float) -> float | None:
    return round(100 * part / whole, 4) if whole else None


def error_rates(counts: Counter[str]) -> dict[str, float | None]:
    """In percent of the reference's words, or characters. None where it has none."""
    words = counts["words"]
    return {
        "wer": percent(counts["errors"], words),
        "cer": percent(counts["character_errors"], counts["characters"]),
        "substitution_rate": percent(counts["substitutions"], words),
        "deletion_rate": percent(counts["deletions"], words),
        "insertion_rate": percent(counts["insertions"], words),
    }
