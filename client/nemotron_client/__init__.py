"""Wire types, SDK and command line for a nemotron-asr server."""

from importlib import import_module
from typing import TYPE_CHECKING

from nemotron_client.protocol.checkpoint import Checkpoint
from nemotron_client.protocol.errors import AsrError, DeadlineError, InvalidArgumentError, Reason, UnavailableError
from nemotron_client.protocol.results import Segment, Terms, Transcript, TranslatedSegment, Translation, Update, Word

if TYPE_CHECKING:
    from nemotron_client.sdk.async_client import AsyncClient
    from nemotron_client.sdk.client import Client, Stream
    from nemotron_client.sdk.credentials import Tls
    from nemotron_client.sdk.stream import AsyncStream
    from nemotron_client.translation.settings import TranslationSettings
    from nemotron_client.translation.translator import AsyncTranslator, Translator

__all__ = [
    "AsrError",
    "AsyncClient",
    "AsyncStream",
    "AsyncTranslator",
    "Checkpoint",
    "Client",
    "DeadlineError",
    "InvalidArgumentError",
    "Reason",
    "Segment",
    "Stream",
    "Terms",
    "Tls",
    "Transcript",
    "TranslatedSegment",
    "Translation",
    "TranslationSettings",
    "Translator",
    "UnavailableError",
    "Update",
    "Word",
]

# Loaded on first use: the server's core imports the wire types on hosts that have neither gRPC nor PyAV.
_MODULES = {
    "AsyncClient": "sdk.async_client",
    "AsyncStream": "sdk.stream",
    "Client": "sdk.client",
    "Stream": "sdk.client",
    "Tls": "sdk.credentials",
    "AsyncTranslator": "translation.translator",
    "TranslationSettings": "translation.settings",
    "Translator": "translation.translator",
}


def __getattr__(name: str) -> type:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
