"""The kinds of value that an option may have: how each is read from a request parameter, and written as one."""

import json
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_WEIGHT = re.compile(r"\s*[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)")


class WrongItemError(ValueError):
    """One item of a list is wrong. The arguments are what it must be, and the item."""


def number_or_nan(value: object) -> float:
    try:
        return float(str(value))
    except ValueError:
        return float("nan")  # which is in no range


def split_weight(phrase: str) -> tuple[str, float | None]:
    """`Liddy:2` is a phrase and its weight. A time or a verse, such as `John 3:16`, is all phrase."""
    text, _, weight = phrase.rpartition(":")
    if not (text.strip() and _WEIGHT.fullmatch(weight)) or text.rpartition(" ")[2].replace(":", "").isdecimal():
        return phrase, None
    return text, float(weight)


class Kind(ABC, Generic[T]):
    @abstractmethod
    def parse(self, value: object) -> T:
        """Raise a ValueError whose text completes "must be ..."."""

    def write(self, value: Any) -> str | int | bool:
        """`value` is what a caller gave, and is not yet checked."""
        return value


class Switch(Kind[bool]):
    def parse(self, value: object) -> bool:
        text = str(value).lower()
        if text not in ("true", "false", "1", "0"):
            raise ValueError("true or false")
        return text in ("true", "1")


@dataclass(frozen=True)
class WholeNumber(Kind[int]):
    low: int
    high: int

    def parse(self, value: object) -> int:
        number = number_or_nan(value)
        if not (self.low <= number <= self.high and number.is_integer()):
            raise ValueError(f"a whole number from {self.low} to {self.high}")
        return int(number)


@dataclass(frozen=True)
class Number(Kind[float]):
    low: float
    high: float

    def parse(self, value: object) -> float:
        if not self.low <= (number := number_or_nan(value)) <= self.high:
            raise ValueError(f"a number from {self.low} to {self.high}")
        return number

    def write(self, value: Any) -> str | int | bool:
        return str(value)  # not every Triton client can send a fraction


@dataclass(frozen=True)
class OneOf(Kind[Any]):
    choices: tuple[str, ...]

    def parse(self, value: object) -> Any:
        if value not in self.choices:
            raise ValueError(f"one of {', '.join(self.choices)}")
        return value


@dataclass(frozen=True)
class Text(Kind[str]):
    wanted: str
    longest: int  # characters

    def parse(self, value: object) -> str:
        # gRPC cannot send what is not Unicode.
        if not (isinstance(value, str) and len(value) <= self.longest and value.isprintable()):
            raise ValueError(self.wanted)
        return value


@dataclass(frozen=True)
class PhraseList(Kind[tuple[str, ...]]):
    most: int
    longest: int  # characters
    weights: Number | None = None  # the range of a phrase's own weight, if it may have one

    def parse(self, value: object) -> tuple[str, ...]:
        wanted = f"a JSON list of at most {self.most} phrases, each of 1 to {self.longest} characters"
        try:
            phrases = json.loads(str(value))
        except (ValueError, RecursionError):
            raise ValueError(wanted) from None
        if not isinstance(phrases, list) or len(phrases) > self.most:
            raise ValueError(wanted)
        if not all(isinstance(phrase, str) and 0 < len(phrase.strip()) <= self.longest for phrase in phrases):
            raise ValueError(wanted)
        stripped = tuple(phrase.strip() for phrase in phrases)  # or padding would be kept, however long
        if allowed := self.weights:
            for phrase in (phrase for phrase in stripped if ":" in phrase):
                if (weight := split_weight(phrase)[1]) is not None and not allowed.low <= weight <= allowed.high:
                    raise WrongItemError(
                        f"phrases whose weight, after a colon, is from {allowed.low} to {allowed.high}", phrase
                    )
        return stripped

    def write(self, value: Any) -> str | int | bool:
        return json.dumps(value)
