"""What every protocol's handlers share."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Self

from nemotron_client.gateway.access import Access
from nemotron_client.gateway.catalog import Catalog
from nemotron_client.gateway.errors import FieldError
from nemotron_client.gateway.limits import Limits
from nemotron_client.gateway.operations.calls import current_call
from nemotron_client.protocol.options import Mode, names_for
from nemotron_client.protocol.results import Terms
from nemotron_client.sdk.async_client import AsyncClient
from nemotron_client.translation.translator import AsyncTranslator

LEFT_OUT_HEADER = "x-boost-left-out"
_LEFT_OUT_BYTES = 2000  # proxies refuse a response whose headers pass 4 kB

# The other APIs have fields of their own for these. Each has some place for the rest of the options, as extras.
_HAVE_FIELDS = ("encoding", "sample_rate", "language", "boost", "boost_hints")
OFFLINE_EXTRAS = tuple(name for name in names_for("offline") if name not in _HAVE_FIELDS)
STREAM_EXTRAS = tuple(name for name in names_for("streaming") if name not in _HAVE_FIELDS)


@dataclass(frozen=True)
class Backend:
    client: AsyncClient  # of the default checkpoint, until `serving` chooses another
    catalog: Catalog
    access: Access
    limits: Limits
    translator: AsyncTranslator | None

    async def serving(self, model: str | None, mode: Mode) -> Self:
        """The same backend, for the checkpoint that a request names."""
        current_call().prefix = prefix = await self.catalog.prefix_for(model, mode)
        return replace(self, client=self.client.with_prefix(prefix))

    async def terms(self, **options: Any) -> Terms:
        """Raises if a stream cannot have these options. Asked each time, because the model can be replaced."""
        async with self.client.stream(**options) as stream:
            return stream.terms


def given_phrases(phrases: Iterable[str]) -> list[str] | None:
    """An application that splits an empty setting at its commas sends a blank phrase."""
    return [phrase for phrase in phrases if phrase.strip()] or None


def left_out_field(phrases: Sequence[str]) -> dict[str, Sequence[str]]:
    return {"boost_left_out": phrases} if phrases else {}


def left_out_header(phrases: Sequence[str]) -> dict[str, str]:
    """For answers with no room for `boost_left_out` in their body: as many of the phrases as fit, in ASCII JSON."""
    sizes = accumulate(len(json.dumps(phrase)) + 2 for phrase in phrases)
    listed = [phrase for phrase, size in zip(phrases, sizes, strict=True) if size <= _LEFT_OUT_BYTES]
    return {LEFT_OUT_HEADER: json.dumps(listed)} if phrases else {}


def extra_options(given: Mapping[str, Any], allowed: tuple[str, ...]) -> dict[str, Any]:
    """Check the names. The SDK checks the values, and takes them as text."""
    for name in given:
        if name not in allowed:
            raise FieldError(
                name, f"not supported; this server's own options are {', '.join(allowed)}", "unknown_parameter"
            )
    return dict(given)
