"""Turns a transcript into the words that are scored."""

import re
import string
import unicodedata
from itertools import groupby

from num2words import num2words
from whisper_normalizer.basic import BasicTextNormalizer
from whisper_normalizer.english import EnglishTextNormalizer

# The Open ASR Leaderboard's normalisers are Whisper's with a few more rules, which this file adds.
_ENGLISH, _MULTILINGUAL = EnglishTextNormalizer(), BasicTextNormalizer(preserve_marks=True)
_ENGLISH.ignore_patterns += r"|\b(ah|aha|ahh|ahm|eh|ehehe|em|hm|huh|hum|mhum|uhm|uhuh|umm)\b"
_IS = r"\b(he|here|how|it|she|that|there|this|what|when|where|who|why)'s\b"  # elsewhere it may be a possessive
_ENGLISH.replacers = dict((_IS, r"\1 is") if rule[0] == r"'s\b" else rule for rule in _ENGLISH.replacers.items())


def words_of(text: str, normalizer: str, language: str | None) -> list[str]:
    text = unicodedata.normalize("NFC", text)
    if normalizer == "none":
        return text.split()
    text = text.replace("\u2019", "'")
    if normalizer == "basic":
        return "".join(" " if c != "'" and unicodedata.category(c)[0] == "P" else c for c in text.lower()).split()
    if language == "en":
        return _join_initials(_english_words(text))
    # Like the leaderboard, break at a loose accent; but not at the marks that are the vowels of Hindi or Thai.
    text = re.sub("[\u0300-\u036f\ufe00-\ufe0f]", " ", _MULTILINGUAL(text))
    text = "".join(c for c in text if unicodedata.category(c)[0] != "C")  # such as a soft hyphen
    if language:
        text = re.sub(r"(\d)\s+(\d{3})\b", r"\1\2", text)  # 10 000
        text = re.sub(r"\d+", lambda digits: _spell(digits[0], language), text)
    return text.split()


def spelled_numbers(text: str, normalizer: str, language: str | None) -> set[str]:
    """The words of `words_of` that stand for digits."""
    if normalizer != "leaderboard" or language == "en" or not any(map(str.isdigit, text)):
        return set()
    return set(words_of(text, normalizer, language)) - set(words_of(text, normalizer, None))


def _english_words(text: str) -> list[str]:
    """Whisper's normaliser fails on more digits than `int` reads, 4,300, so a word of absurd length goes round it."""
    words: list[str] = []
    for index, part in enumerate(re.split(r"(?<!\S)(\S{1000,})", text)):
        words += [part.lower().strip(string.punctuation)] if index % 2 else _ENGLISH(part).split()
    return words


def _spell(digits: str, language: str) -> str:
    try:
        return num2words(int(digits), lang=language)
    except (NotImplementedError, ArithmeticError, LookupError, ValueError):  # no such language, or too many digits
        return digits


def _join_initials(words: list[str]) -> list[str]:
    """`b b c` is `bbc`. It takes three if one of them is a word by itself."""
    joined = []
    for single, group in groupby(words, lambda word: len(word) == 1 and word.isalnum()):
        run = list(group)
        joined += ["".join(run)] if single and (len(run) > 2 or not {"a", "i"} & set(run)) else run
    return joined
