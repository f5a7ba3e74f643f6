"""Turns a request's `language` into a prompt."""

from typing import NamedTuple

from babel import Locale

from nemotron_client.errors import InvalidArgumentError
from nemotron_server.config import ModelConfig

_ENGLISH = Locale("en")
_NOT_LANGUAGES = {"mul", "und", "zxx", "root"}
_CODES = {code for code in map(str, _ENGLISH.languages) if "_" not in code} - _NOT_LANGUAGES
_CODE_BY_NAME = {_ENGLISH.languages[code].lower(): code for code in _CODES}


class Prompt(NamedTuple):
    slot: int
    language: str | None  # the bare code, when the model is told a language


class Languages:
    def __init__(self, config: ModelConfig) -> None:
        self._slots = {key.lower(): slot for key, slot in config.prompts.items()}
        self._valid = ", ".join(sorted(config.prompts))

    def resolve(self, language: str) -> Prompt:
        """Accept `de`, `de-DE` or `German` in any case. The bare code's prompt wins over a locale's own."""
        key = language.strip().lower().replace("_", "-")
        code, *subtags = (key if key in _CODES else _CODE_BY_NAME.get(key, key)).split("-")
        real = code in _CODES and all(
            tag.upper() in _ENGLISH.territories or tag.title() in _ENGLISH.scripts for tag in subtags
        )
        if not self._slots:
            if real or key == "auto":
                return Prompt(0, None)
            raise InvalidArgumentError(f"unknown language {language!r:.60}; use auto, or a code such as en or de-DE")
        if code in self._slots and (real or key in self._slots):
            return Prompt(self._slots[code], None if code == "auto" else code)
        if key in self._slots:
            return Prompt(self._slots[key], code)
        raise InvalidArgumentError(f"this model has no language {language!r:.60}; use one of {self._valid}")
