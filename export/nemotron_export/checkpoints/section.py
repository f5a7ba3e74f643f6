"""Reads one section of a config so that no setting goes unnoticed."""

from collections.abc import Mapping
from typing import Any, TypeVar

from nemotron_export.errors import CheckpointError

Value = TypeVar("Value")


class Section:
    """Every key must be read, required to have an implemented value, or declared harmless, before `finish`."""

    def __init__(self, name: str, values: object) -> None:
        if not isinstance(values, Mapping):
            raise CheckpointError(f"the config has no section {name.rstrip('.') or 'at all'}")
        self._name, self._left = name, dict(values)

    def section(self, key: str, optional: bool = False) -> "Section":
        return Section(f"{self._name}{key}.", self._left.pop(key, None) or ({} if optional else None))

    def get(self, key: str, kind: type[Value], default: Value | None = None, null: Value | None = None) -> Value:
        """Return the value. An absent key means `default`; so does a null one, unless `null` says otherwise."""
        value = self._left.pop(key, default)
        if value is None:
            value = default if null is None else null
        if kind is float and isinstance(value, int):
            value = float(value)
        if not isinstance(value, kind):
            raise CheckpointError(f"the setting {self._name}{key} must be of type {kind.__name__}, not {value!r:.60}")
        return value

    def require(self, key: str, *implemented: object, default: object = ...) -> Any:
        """Return the value, which must be an implemented one. An absent key means `default`, or else the first."""
        value = self._left.pop(key, implemented[0] if default is ... else default)
        if value not in implemented:
            raise self.unsupported(key, value, " or ".join(map(repr, implemented)))
        return value

    def require_all(self, settings: Mapping[str, object]) -> None:
        """Each of these has one implemented value, which an absent key also means."""
        for key, value in settings.items():
            self.require(key, value)

    def unsupported(self, key: str, value: object, implemented: str) -> CheckpointError:
        return CheckpointError(f"the setting {self._name}{key} = {value!r:.80} is not implemented, only {implemented}")

    def finish(self, *harmless: str) -> None:
        """`harmless` are the keys that have no effect at inference."""
        if unknown := sorted(map(str, self._left.keys() - set(harmless))):
            raise CheckpointError(f"unknown settings in the config: {', '.join(self._name + key for key in unknown)}")


def look_aheads(section: Section, key: str, value: list[Any]) -> list[list[int]]:
    """Check a cache-aware model's [left, right] contexts, given as one pair or a list of them."""
    pairs = value if value and isinstance(value[0], list) else [value]
    for pair in pairs:
        if not (len(pair) == 2 and all(isinstance(part, int) for part in pair) and 0 <= pair[1] < pair[0] <= 256):
            raise section.unsupported(key, value, "pairs [left, right] with 0 <= right < left <= 256")
    return pairs
