"""What each token adds to a transcript."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

_WORD_START = "\u2581"
_UNKNOWN = "\u2047"  # stands for a character that the model lacks, which is most often a letter
_CLOSING = ".,;:!?%…‰。、،؛؟।॥\u037e\uff01\uff0c\uff0e\uff1a\uff1b\uff1f"
SENTENCE_ENDS = (".", "?", "!")
LANGUAGE_TAG = re.compile(rf"{_WORD_START}?<([a-z]{{2,3}})-[A-Za-z]{{2}}>")  # such as <de-DE>


class Part(NamedTuple):
    """A run of a token's text with no space in it."""

    after_space: bool
    text: str | bytes  # bytes: part of a UTF-8 character that the vocabulary lacks
    punctuation: bool


class Vocabulary:
    def __init__(self, pieces: Sequence[str]) -> None:
        self.punctuates = any(piece.endswith(SENTENCE_ENDS) for piece in pieces)
        self.languages = {token: tag[1] for token, tag in enumerate(map(LANGUAGE_TAG.fullmatch, pieces)) if tag}
        self.parts = [() if token in self.languages else _split(piece) for token, piece in enumerate(pieces)]
        # By token: whether it is more than punctuation, and whether that follows a space.
        self.spoken = [any(part.text and not part.punctuation for part in parts) for parts in self.parts]
        self.starts_word = [any(part.after_space and not part.punctuation for part in parts) for parts in self.parts]


def is_punctuation(text: str) -> bool:
    return bool(text) and _UNKNOWN not in text and all(unicodedata.category(c).startswith("P") for c in text)


def is_closing(character: str) -> bool:
    """Whether it can only belong to what came before it. A dash or a straight quote can also open."""
    return character in _CLOSING or unicodedata.category(character) in ("Pe", "Pf")


def is_opening(character: str) -> bool:
    return character in "¿¡" or unicodedata.category(character) in ("Ps", "Pi")


def _split(piece: str) -> tuple[Part, ...]:
    if byte := re.fullmatch(r"<0x([0-9A-F]{2})>", piece):
        return (Part(False, bytes.fromhex(byte[1]), False),)
    if _UNKNOWN in piece:  # SentencePiece sets it between spaces, even inside a word
        return (Part(False, _UNKNOWN, False),)
    texts = enumerate(piece.split(_WORD_START))
    return tuple(Part(index > 0, text, is_punctuation(text)) for index, text in texts if index or text)
