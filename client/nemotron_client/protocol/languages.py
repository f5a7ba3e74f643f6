"""Reads a language as people write it."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from babel import Locale

from nemotron_client.protocol.errors import InvalidArgumentError

_ENGLISH = Locale("en")
_NOT_LANGUAGES = {"mul", "und", "zxx", "root"}
_CODES = {code for code in map(str, _ENGLISH.languages) if "_" not in code} - _NOT_LANGUAGES
_CODE_BY_NAME = {_ENGLISH.languages[code].lower(): code for code in _CODES}
_REGIONAL = {"en", "es", "fr", "pt", "zh"}  # where the released models have a prompt for each region
_NOT_IN_BABEL = {"nah": "Nahuatl"}
_UNSPACED = {"bo", "ja", "km", "lo", "my", "th", "yue", "zh"}


class Language(NamedTuple):
    """A bare code, and the script or region after it, all in lower case."""

    code: str
    subtags: tuple[str, ...]

    def __str__(self) -> str:
        return "-".join([self.code, *self.subtags])

    @property
    def real(self) -> bool:
        return self.code in _CODES and all(map(_subtag_name, self.subtags))

    @property
    def name(self) -> str:
        """In English, such as `Portuguese (Brazil)`."""
        return " ".join([_ENGLISH.languages[self.code], *(f"({_subtag_name(tag)})" for tag in self.subtags)])

    @property
    def spaced(self) -> bool:
        """Whether it is written with spaces between words."""
        return self.code not in _UNSPACED


def language_key(text: str) -> str:
    return text.strip().lower().replace("_", "-")


def parse_language(text: str) -> Language:
    """Accept `de`, `de-DE` or `German` in any case. Anything else gives a language that is not `real`."""
    key = language_key(text)
    code, *subtags = (key if key in _CODES else _CODE_BY_NAME.get(key, key)).split("-")
    return Language(code, tuple(subtags))


def parse_prompt(key: str) -> Language:
    """Read a checkpoint's name for a prompt, which may lack its hyphen, as `enGB` does."""
    return parse_language(re.sub("(?<=^[a-z]{2})(?=[A-Z]{2}$)", "-", key))


def language_menu(keys: Iterable[str]) -> list[tuple[str, str]]:
    """Return one key and an English name for each language among a checkpoint's prompts, in order of the names.

    A checkpoint has several keys for a language, and some of their regions are wrong (`ar-AR`) or none (`ja-JA`).
    """
    languages = {key: parse_prompt(key) for key in keys if key != "auto"}
    regional = {each for each in languages.values() if each.subtags and each.real}
    regions = Counter(each.code for each in regional)
    menu: dict[str, str] = {}
    for key in sorted(languages, key=lambda key: (not parse_language(key).real, len(key))):  # the plainest is kept
        language = languages[key]
        if not (language in regional and (language.code in _REGIONAL or regions[language.code] > 1)):
            language = language._replace(subtags=())
        menu.setdefault(language.name if language.real else _NOT_IN_BABEL.get(language.code, key), key)
    return [(menu[name], name) for name in sorted(menu)]


def real_language(text: str) -> Language:
    if not (language := parse_language(text)).real:
        raise InvalidArgumentError(f"unknown language {text!r:.60}; use a code or name such as de, pt-BR or German")
    return language


def spoken_language(text: str | None) -> Language | None:
    """None where it is left to the model."""
    return None if not text or language_key(text) == "auto" else real_language(text)


def _subtag_name(tag: str) -> str | None:
    return _ENGLISH.territories.get(tag.upper()) or _ENGLISH.scripts.get(tag.title())
