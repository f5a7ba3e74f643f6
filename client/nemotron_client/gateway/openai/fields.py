"""The fields that files and Realtime sessions have in common."""

import math
import re
import textwrap
from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from nemotron_client.gateway.backend import given_phrases
from nemotron_client.gateway.errors import FieldError
from nemotron_client.gateway.http import Fields
from nemotron_client.protocol.options import MAX_PHRASE_LENGTH, MAX_PHRASES
from nemotron_client.protocol.results import Word
from nemotron_client.text_files import Json

_CLAUSE_END = re.compile(
    r"[,.](?=\s|$)|,(?!\d)"  # but not within Node.js or 1,000
    r'|[\n;:!?¿¡()"“”„«»、。「」،।\uff01\uff0c\uff1a\uff1b\uff1f]'
    r"|(?<!\S)[^\w\s]+(?!\S)"  # a bullet or a dash
)
MAX_PROMPT_LENGTH = 20_000
_LEAST_CONFIDENCE = 1e-4  # confidences are rounded to this, and 0 has no logarithm


class Hints(Fields):
    model: str | None = None
    language: str | None = None
    languages: list[str] | None = None
    keywords: list[str] | None = None
    prompt: str | None = Field(default=None, max_length=MAX_PROMPT_LENGTH)

    @property
    def spoken(self) -> str | None:
        """The model takes one language, so among several it must choose by itself."""
        if self.language and self.languages:
            raise FieldError("languages", "send it or language, not both")
        if self.languages:
            return self.languages[0] if len(self.languages) == 1 else "auto"
        return self.language or None

    def options(self) -> Json:
        return {
            "language": self.spoken,
            "boost": given_phrases(self.keywords or ()),
            "boost_hints": _phrases(self._free_text()) or None,  # a prompt is any text, and must not be refused
        }

    def _free_text(self) -> str:
        return self.prompt or ""


class ServerVad(Fields):
    type: Literal["server_vad"] = "server_vad"
    silence_duration_ms: int | None = Field(default=None, ge=1)
    # Speech is found by the model, which hears all the audio, so these two have nothing to tune.
    threshold: float | None = Field(default=None, exclude=True)
    prefix_padding_ms: int | None = Field(default=None, exclude=True)

    def options(self) -> Json:
        return {"endpoint_ms": self.silence_duration_ms} if self.silence_duration_ms else {}


def _phrases(prompt: str) -> list[str]:
    """The models follow no instructions, but a prompt's main use, to spell terms, is what boosting does."""
    clauses = (" ".join(clause.split()) for clause in _CLAUSE_END.split(prompt))
    pieces = (piece for clause in clauses for piece in textwrap.wrap(clause, MAX_PHRASE_LENGTH))
    return list(dict.fromkeys(pieces))[:MAX_PHRASES]


def logprob(word: Word) -> float:
    return math.log(max(word.confidence, _LEAST_CONFIDENCE))


def logprobs(words: Iterable[Word], begins_text: bool = True) -> list[Json]:
    """The server tells one confidence for each word, so a word stands for a token. The tokens join to the text."""
    tokens = ((word.word if begins_text and not index else f" {word.word}", word) for index, word in enumerate(words))
    return [{"token": token, "logprob": logprob(word), "bytes": list(token.encode())} for token, word in tokens]


def usage(seconds: float) -> Json:
    return {"type": "duration", "seconds": round(seconds, 3)}


def languages(code: str | None) -> list[Json]:
    return [{"code": code}] if code else []
