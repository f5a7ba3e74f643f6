"""Readers of the values that several commands take. A list is written with commas in all of them."""

from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Collection
from typing import Any, TypeVar

T = TypeVar("T")


def list_of(read: Callable[[str], T]) -> Callable[[str], list[T]]:
    def read_list(text: str) -> list[T]:
        return [read(item.strip()) for item in text.split(",")]

    return read_list


def spaced_list(read: Callable[[str], object], metavar: str) -> dict[str, Any]:
    """The keywords of a flag whose list may have spaces in place of commas, so that no positional may follow it."""
    return {"type": list_of(read), "nargs": "+", "action": _Joined, "metavar": f"{metavar},..."}


class _Joined(Action):
    def __call__(self, parser: ArgumentParser, args: Namespace, lists: Any, flag: str | None = None) -> None:
        setattr(args, self.dest, [item for items in lists for item in items])


def one_of(choices: Collection[str]) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text not in choices:
            raise ArgumentTypeError(f"must be among {', '.join(choices)}, not {text!r}")
        return text

    return read


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"must be a whole number above 0, not {text!r}")
    return int(text)


parse_modes = list_of(one_of(("offline", "streaming")))
