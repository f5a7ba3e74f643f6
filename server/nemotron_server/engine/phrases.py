"""The phrases of `boost`, as a table of what the decoder may spend on each of their prefixes.

Text is matched by a rolling hash of its lower-case bytes, so any way of splitting a phrase into tokens matches, and a
list compiles without a search of the vocabulary. A cost is in nats: how much less likely the model finds the tokens
that spell a word than its own first choices.
"""

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from nemotron_client.protocol.kinds import split_weight
from nemotron_client.protocol.options import MAX_PHRASES, Options
from nemotron_server.engine.vocabulary import Part, Vocabulary, is_punctuation

if TYPE_CHECKING:  # the audio front end checks its default phrases, and has no use for torch
    from torch import Tensor

KEY_BITS = 41  # of 63; the rest tell the lists in the decoder apart
_MULTIPLIER = 0x5851F42D4C957F2D  # products wrap at 64 bits
SPACE_HASH = int((np.array([ord(" ")]) * _MULTIPLIER)[0])
_END = 0xFF  # follows a whole phrase; UTF-8 has no such byte
_CACHED_LISTS, _CACHED_BYTES = 64, 2**24

# Tuned on parakeet-tdt-0.6b-v3. Each word has a budget of its own, or a first name would pay for any surname.
# A short word sounds like many others, and so does some word of a long list.
_BUDGET_PER_LETTER, _FREE_LETTERS, _LATER_WORD, _MAX_BUDGET = 2.0, 1.5, 2.0, 12.0
_SHORT_LIST, _LOSS_PER_TENFOLD = 10, 0.25
# How fast a budget may be spent. With more for its first letter, a name would swallow a short word before it.
_FIRST_LETTER, _NEXT_LETTER = 3.0, 2.5

_Hashes = TypeVar("_Hashes", "Tensor", NDArray[np.int64])


@dataclass(frozen=True, eq=False)
class Phrases:
    keys: NDArray[np.int64]  # sorted: of every prefix, and of every whole phrase once `ended`
    allowances: NDArray[np.float32]  # the most that its last word may have cost


class Spellings(NamedTuple):
    """By token, the blank included. A text's hash, times `scale`, plus `hash`, is its hash with the token added."""

    hash: NDArray[np.int64]
    scale: NDArray[np.int64]
    letters: NDArray[np.int64]
    after_space: NDArray[np.bool_]
    ends_word: NDArray[np.bool_]  # the word before it
    opens_word: NDArray[np.bool_]  # as a hyphen or a quotation mark does: the next word needs no space


def key_of(hashes: _Hashes) -> _Hashes:
    return (hashes >> (64 - KEY_BITS)) & (2**KEY_BITS - 1)


def ended(hashes: _Hashes) -> _Hashes:
    return (hashes + _END) * _MULTIPLIER


class PhraseCompiler:
    def __init__(self, pieces: Sequence[str]) -> None:
        parts = [*Vocabulary(pieces).parts, ()]
        spelt = [b"".join(map(_spell, token)) for token in parts]
        texts = [text.decode(errors="replace") for text in spelt]
        self._alphabet = {" ", *(text for text in texts if len(text) == 1)}
        self._spells_bytes = any(isinstance(part.text, bytes) for token in parts for part in token)
        lengths = np.array([len(text) for text in spelt])
        self.spellings = Spellings(
            _prefix_hashes(_padded(spelt))[np.arange(len(spelt)), lengths],
            np.int64(_MULTIPLIER) ** lengths,
            np.array([len(text) for text in texts]),
            np.array([text.startswith(" ") for text in texts]),
            np.array([not text[:1].isalnum() or _caseless(text[0]) for text in texts]),
            np.array([is_punctuation(text[-1:]) for text in texts]),
        )
        self._cached = lru_cache(_CACHED_LISTS)(self._compile)
        self._compiled_bytes = 0  # since the cache was last emptied

    def compile(self, options: Options) -> Phrases | None:
        """Return a request's phrases, if it has any that the model can write."""
        if not (options.boost or options.boost_hints):
            return None
        return self._cached(options.boost or (), options.boost_hints or (), options.boost_weight or 1.0)

    def left_out(self, options: Options) -> list[str]:
        """Return the phrases of `boost` that the model cannot write, as they were given."""
        if not options.boost or self._can_write(_fold(" ".join(options.boost))):  # the usual case, at one go
            return []
        return [
            phrase for phrase in dict.fromkeys(options.boost) if not self._can_write(_plain(split_weight(phrase)[0]))
        ]

    def _can_write(self, text: str) -> bool:
        return all(self._spells_bytes and character.isprintable() for character in set(text) - self._alphabet)

    def _compile(self, phrases: Sequence[str], hints: Sequence[str], weight: float) -> Phrases | None:
        weights: dict[str, float] = {}
        for phrase, own_weight in [*map(split_weight, phrases), *((hint, None) for hint in hints)]:
            if self._can_write(text := _plain(phrase)):
                weights[text] = own_weight or weights.get(text, weight)
        if not (texts := list(weights)[:MAX_PHRASES]):
            return None
        # A phrase starts a word, except in scripts without case, many of which put no spaces between words.
        unspaced = [text for text in texts if _caseless(text[0])]
        spelt = _padded([text.encode() for text in [*(f" {text}" for text in texts), *unspaced]])
        hashes, lengths = _prefix_hashes(spelt)[:, 1:], np.count_nonzero(spelt, axis=1)
        whole = ended(hashes[np.arange(len(spelt)), lengths - 1])
        paced, budgets = _allowances(spelt, len(texts))

        keys, places = np.unique(key_of(np.concatenate([hashes[spelt > 0], whole])), return_inverse=True)
        by_row = np.array([weights[text] for text in [*texts, *unspaced]])
        weighted = np.concatenate([by_row.repeat(lengths) * paced, by_row * budgets[lengths.cumsum() - 1]])
        allowances = np.zeros(len(keys))
        np.maximum.at(allowances, places, weighted)
        self._compiled_bytes += keys.nbytes + allowances.nbytes
        if self._compiled_bytes > _CACHED_BYTES:  # the longest list takes a thousand times the room of a usual one
            self._cached.cache_clear()
            self._compiled_bytes = 0
        return Phrases(keys, allowances.astype(np.float32))


def _allowances(texts: NDArray[np.uint8], listed: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """For each byte of each text, in order: what its word may have cost so far, and in all."""
    rows, columns = np.nonzero(texts)
    codes = texts[rows, columns]
    starts = (codes == ord(" ")) | (columns == 0)
    words = starts.cumsum() - 1
    is_letter = (codes != ord(" ")) & (codes >> 6 != 0b10)  # in UTF-8, those bits continue a character
    lengths = np.bincount(words, is_letter)
    so_far = is_letter.cumsum() - (lengths.cumsum() - lengths)[words]

    earned = _BUDGET_PER_LETTER * (lengths - _FREE_LETTERS) + _LATER_WORD * (columns[starts] > 0)
    trust = 1 - _LOSS_PER_TENFOLD * math.log10(max(1, listed / _SHORT_LIST))
    budgets = trust * earned.clip(0, _MAX_BUDGET)[words]
    return np.minimum(budgets, (_FIRST_LETTER + _NEXT_LETTER * (so_far - 1)) * (so_far > 0)), budgets


def _plain(phrase: str) -> str:
    return " ".join(_fold(phrase).split())


def _fold(text: str) -> str:
    # lower() would make a capital sigma depend on its place in a word, which a token does not know.
    return unicodedata.normalize("NFC", text).replace("\u2019", "'").replace("\u03a3", "\u03c3").lower()


def _caseless(character: str) -> bool:
    return unicodedata.category(character) == "Lo"


def _spell(part: Part) -> bytes:
    return b" " * part.after_space + (part.text if isinstance(part.text, bytes) else _fold(part.text).encode())


def _padded(texts: Sequence[bytes]) -> NDArray[np.uint8]:
    """Return [texts, longest], with zeros after each."""
    return np.array(texts).view(np.uint8).reshape(len(texts), -1)


def _prefix_hashes(texts: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Return [texts, longest + 1]: column n hashes each text's first n bytes."""
    hashes = np.zeros((len(texts), texts.shape[1] + 1), np.int64)
    for index, column in enumerate(texts.T):
        hashes[:, index + 1] = (hashes[:, index] + column) * _MULTIPLIER
    return hashes
