"""Turns a request's `language` into a prompt."""

from typing import NamedTuple

from nemotron_client.protocol.errors import InvalidArgumentError
from nemotron_client.protocol.languages import language_key, parse_language, parse_prompt
from nemotron_server.config import ModelConfig


class LanguagePrompt(NamedTuple):
    slot: int
    language: str | None  # the bare code, when the model is told a language


class Languages:
    def __init__(self, config: ModelConfig) -> None:
        self._valid = ", ".join(sorted(config.prompts))
        self._prompts = {language_key(key): LanguagePrompt(slot, _code(key)) for key, slot in config.prompts.items()}
        # The two checkpoint formats list the locales in different orders, so the first is the one in the lowest slot.
        for prompt in sorted(self._prompts.values(), key=lambda prompt: prompt.slot):
            self._prompts.setdefault(prompt.language or "auto", prompt)

    def resolve(self, language: str) -> LanguagePrompt:
        """Accept `de`, `de-DE` or `German` in any case: the exact key, else the bare code, else its first locale."""
        key, parsed = language_key(language), parse_language(language)
        if not self._prompts:
            if parsed.real or key == "auto":
                return LanguagePrompt(0, None)
            raise InvalidArgumentError(f"unknown language {language!r:.60}; use auto, or a code such as en or de-DE")
        if key in self._prompts:
            return self._prompts[key]
        if parsed.real and parsed.code in self._prompts:
            return self._prompts[parsed.code]
        raise InvalidArgumentError(f"this model has no language {language!r:.60}; use one of {self._valid}")


def _code(key: str) -> str | None:
    code = parse_prompt(key).code
    return None if code == "auto" else code
