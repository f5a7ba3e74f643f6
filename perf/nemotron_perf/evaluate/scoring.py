"""Aligns a transcript with its reference, and counts the errors."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

import jiwer
import kaldialign

from nemotron_perf.evaluate.normalizers import spelled_numbers, words_of

_SHORTEST_PIECE, _LONGEST_PIECE = 500, 2000  # aligned words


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
        pairs = list(_align(said, heard))
        if self.merge_compounds:
            pairs = [pair for piece in _pieces(pairs) for pair in _merge_compounds(piece)]
        counts = Counter(pair.kind for pair in pairs)
        characters = jiwer.process_characters(" ".join(said), " ".join(heard))
        counts.update(
            errors=len(pairs) - counts["hits"],
            words=len(said),
            character_errors=characters.substitutions + characters.deletions + characters.insertions,
            characters=len(" ".join(said)),
        )
        return Score(pairs, counts, spelled_numbers(f"{reference} {hypothesis}", self.normalizer, language))


def _align(said: list[str], heard: list[str]) -> Iterator[Pair]:
    for span in jiwer.process_words(" ".join(said), " ".join(heard)).alignments[0]:
        sides = said[span.ref_start_idx : span.ref_end_idx], heard[span.hyp_start_idx : span.hyp_end_idx]
        yield from map(Pair._make, zip_longest(*sides, fillvalue=""))


def _merge_compounds(pairs: list[Pair]) -> Iterator[Pair]:
    """Align again with the leaderboard's aligner, as jiwer cannot. Its memory is 20 bytes times the words squared."""
    said, heard = ([pair[side] for pair in pairs if pair[side]] for side in (0, 1))
    return map(Pair._make, kaldialign.align(said, heard, "", merge_compounds=True))


def _pieces(pairs: list[Pair]) -> Iterator[list[Pair]]:
    """Cut a long alignment amid agreeing words, where any aligner would pass too."""
    start = 0
    for end in range(len(pairs)):
        if end - start >= _LONGEST_PIECE or (
            end - start >= _SHORTEST_PIECE and all(pair.kind == "hits" for pair in pairs[end - 3 : end + 3])
        ):
            yield pairs[start:end]
            start = end
    yield pairs[start:]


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
