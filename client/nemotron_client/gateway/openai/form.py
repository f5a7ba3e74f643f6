"""The multipart form of a transcription request."""

import io
import re
from collections.abc import Callable
from typing import Literal

from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError
from pydantic import Field, TypeAdapter

from nemotron_client.gateway.backend import OFFLINE_EXTRAS
from nemotron_client.gateway.errors import FieldError
from nemotron_client.gateway.http import BACKEND, parse
from nemotron_client.gateway.openai.fields import MAX_PROMPT_LENGTH, Hints, ServerVad
from nemotron_client.protocol.errors import InvalidArgumentError
from nemotron_client.protocol.options import MAX_PHRASES
from nemotron_client.text_files import Json

_READ_BYTES = 2**18
_MAX_PARTS = MAX_PHRASES + 100  # each keyword is one
_LISTS = ("languages", "keywords", "timestamp_granularities", "include")
_NAME = re.compile(r"(.*?)(?:\[(\w*)\])?", re.DOTALL)  # name, name[] or name[key]


class Form(Hints):
    file: bytes
    response_format: Literal["json", "text", "verbose_json", "srt", "vtt"] = "json"
    timestamp_granularities: list[Literal["word", "segment"]] | None = None
    stream: bool = False
    chunking_strategy: ServerVad = ServerVad()
    temperature: float = Field(default=0, ge=0, le=1)  # decoding always takes the likeliest token
    include: list[Literal["logprobs"]] | None = None
    # Servers built on faster-whisper take these three.
    hotwords: str = Field(default="", max_length=MAX_PROMPT_LENGTH)
    word_timestamps: bool = False
    vad_filter: bool = False  # the server finds silence itself, whatever this says

    def _free_text(self) -> str:
        """Hotwords come with commas between them, or else with spaces."""
        hotwords = self.hotwords if "," in self.hotwords else "\n".join(self.hotwords.split())
        return f"{hotwords}\n{super()._free_text()}"


_FORM = TypeAdapter(Form)


async def read_form(request: web.Request, hold: Callable[[int], None]) -> tuple[Form, Json]:
    """Return the form, and the SDK's options for it."""
    if request.content_type != "multipart/form-data":
        raise InvalidArgumentError("the request must be multipart/form-data, with the audio in a field named file")
    try:
        fields = _fields(await _read_parts(request, hold))
    except InvalidArgumentError:
        raise
    except (ValueError, AssertionError, RuntimeError, HttpProcessingError) as error:  # aiohttp raises all of these
        raise InvalidArgumentError(f"the multipart body is malformed: {error!s:.100}") from None
    extras = {name: fields.pop(name) for name in OFFLINE_EXTRAS if name in fields}
    form = parse(_FORM, fields)
    if form.timestamp_granularities and form.response_format != "verbose_json":
        raise FieldError("timestamp_granularities", "needs response_format verbose_json")
    if form.include and form.response_format != "json":
        raise FieldError("include", "needs response_format json")
    if form.stream and form.response_format not in ("json", "text"):
        raise FieldError("stream", "needs response_format json or text")
    return form, form.options() | form.chunking_strategy.options() | extras


async def _read_parts(request: web.Request, hold: Callable[[int], None]) -> list[tuple[str, bytes]]:
    """aiohttp's own `post` would write the audio to disk, and could not count it against the limits as it comes."""
    parts: list[tuple[str, bytes]] = []
    patience, reader = request.app[BACKEND].limits.patience(), await request.multipart()
    while (part := await patience.wait_for(reader.next())) is not None:
        if not isinstance(part, BodyPartReader) or not part.name or len(parts) == _MAX_PARTS:
            raise InvalidArgumentError(f"the form must have at most {_MAX_PARTS} parts, each a named field")
        content = io.BytesIO()
        while not part.at_eof():
            hold(len(piece := await patience.wait_for(part.read_chunk(_READ_BYTES))))
            content.write(piece)
            patience.received(len(piece))
        parts.append((part.name, content.getvalue()))
    return parts


def _fields(parts: list[tuple[str, bytes]]) -> Json:
    fields: Json = {}
    for label, content in parts:
        match = _NAME.fullmatch(label)
        assert match
        name, key = match.groups()
        value = content if name == "file" else content.decode()
        if value == "" or (name, value) == (
            "chunking_strategy",
            "auto",
        ):  # many clients send the fields they leave unset
            continue
        if name in _LISTS:
            fields.setdefault(name, []).append(value)
        elif key and isinstance(fields.setdefault(name, {}), dict):
            fields[name][key] = value
        elif name == "file" and name in fields:
            raise FieldError("file", "a request takes one")
        else:
            fields[name] = value
    return fields
