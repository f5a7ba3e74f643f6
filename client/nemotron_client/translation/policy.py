"""Joins an LLM's answer to the committed text, and decides how much more of it to commit."""

import os
import re
import unicodedata
from dataclasses import dataclass

_BLANKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff]+")  # also what could command a terminal, or not be printed
_ATTACHED = ".,;:!?…"


def one_line(text: str) -> str:
    return _BLANKS.sub(" ", text).strip()


def word_ends(text: str, spaced: bool) -> list[int]:
    """In a language written without spaces, each character counts as a word."""
    return [word.end() for word in re.finditer(r"\S+" if spaced else r"\S", text)]


@dataclass(frozen=True)
class Policy:
    spaced: bool  # the target language has spaces between words
    wait_k: int | None = None

    def hypothesis(self, committed: str, answer: str, prefilled: bool) -> str:
        """Return the translation so far, which starts with `committed` whatever the LLM wrote."""
        text = one_line(answer)
        if not committed or (text.startswith(committed) and not (prefilled and answer[0].isspace())):
            return text  # llama.cpp repeats the prefix; vLLM answers with what follows it, from a space on
        attached = prefilled and bool(answer) and _is_punctuation(answer[0])  # such as a closing bracket, or 's
        if not (prefilled and answer[:1].isspace()):
            end, similar = self._retold(committed, text)
            if similar or not prefilled:  # a server may take the prefix and still start afresh
                text, attached = text[end:].lstrip(), False
        attached = attached or text[:1] in _ATTACHED
        return committed + (" " if self.spaced and not attached else "") + text

    def commit(self, committed: str, previous: str, hypothesis: str, source_words: int) -> str:
        """Return the prefix of `hypothesis` to commit: what `previous` agrees with, or more if wait-k demands it."""
        ends = word_ends(hypothesis, self.spaced)
        shared = len(os.path.commonprefix([previous, hypothesis]))  # noqa: RUF071 (these are not paths)
        # The last shared word may still grow, unless punctuation closes it.
        closed = shared and _is_punctuation(hypothesis[shared - 1])
        count = sum(end < shared or (end == shared and bool(closed)) for end in ends)
        if self.wait_k:
            count = max(count, min(source_words - self.wait_k, len(ends)))
        return hypothesis[: max(len(committed), ends[count - 1] if count else 0)]

    def _retold(self, committed: str, text: str) -> tuple[int, bool]:
        """Find the start of `text` that is the fewest edits from `committed`: its end, and whether half agrees."""
        old, new = self._words(committed), self._words(text)
        edits = list(range(len(new) + 1))  # from the words of `old` so far to each start of `new`
        for word in old:
            above, edits = edits, [edits[0] + 1]
            for index, other in enumerate(new):
                edits.append(min(above[index] + (word != other), above[index + 1] + 1, edits[index] + 1))
        count = min(range(len(edits)), key=lambda count: (edits[count], abs(count - len(old))))
        return [0, *word_ends(text, self.spaced)][count], 2 * edits[count] < len(old)

    def _words(self, text: str) -> list[str]:
        ends = word_ends(text, self.spaced)
        return [text[start:end].strip(f" {_ATTACHED}").lower() for start, end in zip([0, *ends], ends, strict=False)]


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P")
