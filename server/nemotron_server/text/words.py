"""The words and segments of the wire format, as the rewrites handle them."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from nemotron_client.results import Json


class Marked(NamedTuple):
    """A word, apart from the punctuation around it."""

    opening: str
    bare: str
    closing: str


def unmark(word: str) -> Marked:
    marks = "".join(character for character in word if unicodedata.category(character).startswith("P"))
    bare = word.strip(marks)
    opening = word[: len(word) - len(word.lstrip(marks))]
    return Marked(opening, bare, word[len(opening) + len(bare) :])


def with_words(segment: Json, words: Sequence[Json]) -> Json:
    text = " ".join(word["word"] for word in words)
    return segment | {"start": words[0]["start"], "end": words[-1]["end"], "text": text, "words": words}
