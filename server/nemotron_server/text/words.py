"""Words, as the rewrites handle them."""

import unicodedata
from typing import NamedTuple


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
