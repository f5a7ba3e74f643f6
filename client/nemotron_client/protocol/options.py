"""The request parameters of both ensembles. Each is declared once, as a field of `Options`."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import lru_cache, wraps
from typing import Any, Literal, NamedTuple, Self, TypeVar, get_args

from nemotron_client.protocol.errors import InvalidArgumentError
from nemotron_client.protocol.kinds import Kind, Number, OneOf, PhraseList, Switch, Text, WholeNumber, WrongItemError

T = TypeVar("T")

Encoding = Literal["file", "pcm_s16le", "pcm_f32le", "mulaw", "alaw", "g722", "gsm"]
Channels = Literal["mix", "separate"]
Parameter = str | int | bool
Mode = Literal["offline", "streaming"]
Command = Literal["transcribe", "stream", "evaluate"]

SAMPLE_RATE = 16_000  # what the models hear
MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 4_000, 384_000
MAX_CONTEXT_FRAMES = 256
MAX_CHUNK_SECONDS = 30
MAX_PHRASES, MAX_PHRASE_LENGTH = 1000, 100
ENDPOINT_MS, MAX_SEGMENT_MS = 800, 30_000
RETRIES = 3
_MAX_LANGUAGE_LENGTH = 64
_CACHED_REQUESTS, _CACHED_CHARACTERS = 128, 2**15  # enough for 1,000 ordinary phrases
SAMPLE_BYTES = {"pcm_s16le": 2, "pcm_f32le": 4, "mulaw": 1, "alaw": 1}
WINDOW_OPTIONS = ("latency_ms", "context")  # two ways to say one thing


def default_sample_rate(encoding: Encoding) -> int:
    return 8_000 if encoding in ("mulaw", "alaw") else SAMPLE_RATE


class Context(NamedTuple):
    """The parts of a streaming window, in 80 ms frames."""

    left: int
    chunk: int
    right: int

    def __str__(self) -> str:
        return f"{self.left},{self.chunk},{self.right}"


class ContextKind(Kind[Context]):
    def parse(self, value: object) -> Context:
        wanted = f'"left,chunk,right" in 80 ms frames, with chunk at least 1 and a sum of at most {MAX_CONTEXT_FRAMES}'
        try:
            context = Context(*map(WholeNumber(0, MAX_CONTEXT_FRAMES).parse, str(value).split(",")))
        except (TypeError, ValueError):
            raise ValueError(wanted) from None
        if context.chunk < 1 or sum(context) > MAX_CONTEXT_FRAMES:
            raise ValueError(wanted)
        return context

    def write(self, value: Any) -> Parameter:
        return ",".join(map(str, value)) if isinstance(value, tuple) else value


class Flag(NamedTuple):
    """An option on the command line: `--its-name`, and for a switch also `--no-its-name`."""

    help: str
    metavar: str | None = None
    commands: tuple[Command, ...] = get_args(Command)


class Declaration(NamedTuple):
    kind: Kind[Any]
    modes: tuple[Mode, ...]  # in which the SDK and the gateway offer it
    flag: Flag | None


_BOOST_WEIGHT = Number(0.1, 3)
_FILE_COMMANDS: tuple[Command, ...] = ("transcribe", "stream")


def _option(kind: Kind[T], flag: Flag | None = None, modes: tuple[Mode, ...] = get_args(Mode)) -> T | None:
    return field(default=None, metadata={"declaration": Declaration(kind, modes, flag)})


@dataclass(frozen=True)
class Options:
    """What a request asks for. None leaves the choice to the server."""

    encoding: Encoding | None = _option(
        OneOf(get_args(Encoding)),
        Flag("of audio with no header (default: told from the file, but pcm_s16le for stdin)", commands=_FILE_COMMANDS),
    )
    sample_rate: int | None = _option(
        WholeNumber(MIN_SAMPLE_RATE, MAX_SAMPLE_RATE),
        Flag("of raw audio (default: 16000; G.711: 8000)", "HZ", commands=_FILE_COMMANDS),
    )
    language: str | None = _option(
        Text("a code or name such as de, de-DE or German", _MAX_LANGUAGE_LENGTH),
        Flag("such as de, de-DE or German (default: auto)"),
    )
    latency_ms: int | None = _option(
        WholeNumber(1, 80 * MAX_CONTEXT_FRAMES),
        Flag("one of the model's latencies, such as 560", "MS", commands=("stream",)),
        modes=("streaming",),
    )
    context: Context | None = _option(
        ContextKind(),
        Flag("any other window, in 80 ms frames", "LEFT,CHUNK,RIGHT", commands=("stream",)),
        modes=("streaming",),
    )
    endpoint_ms: int | None = _option(
        WholeNumber(1, 2**31 - 1), Flag(f"silence that closes a segment (default: {ENDPOINT_MS})", "MS")
    )
    max_segment_ms: int | None = _option(WholeNumber(1_000, 3_600_000))
    finalize: bool | None = _option(Switch(), modes=())  # of one chunk; the SDK has a method for it
    boost: tuple[str, ...] | None = _option(
        PhraseList(MAX_PHRASES, MAX_PHRASE_LENGTH, _BOOST_WEIGHT), Flag("favour it; may be repeated", "PHRASE[:W]")
    )
    boost_hints: tuple[str, ...] | None = _option(PhraseList(MAX_PHRASES, MAX_PHRASE_LENGTH))
    boost_weight: float | None = _option(_BOOST_WEIGHT, Flag("how strongly, from 0.1 to 3 (default: 1)", "W"))
    channels: Channels | None = _option(
        OneOf(get_args(Channels)), Flag("default: mix", commands=("transcribe",)), modes=("offline",)
    )
    allow_truncated: bool | None = _option(
        Switch(), Flag("hear what is left of a file that lacks 1 s or more", commands=_FILE_COMMANDS), ("offline",)
    )
    itn: bool | None = _option(Switch(), Flag("write numbers, dates and amounts as digits"))
    collapse_repeats: bool | None = _option(Switch(), Flag("keep one of a word that comes 3 or more times running"))
    recover: bool | None = _option(Switch(), Flag("mend lost speech (the default); without it, exactly NeMo's tokens"))

    @property
    def recovers(self) -> bool:
        return self.recover is not False

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, object]) -> Self:
        """Parse Triton request parameters; numbers and flags may come as strings."""
        values = {}
        for name, value in parameters.items():
            if name not in DECLARATIONS:
                raise InvalidArgumentError(f"unknown parameter {name!r:.60}; use {', '.join(DECLARATIONS)}")
            try:
                values[name] = DECLARATIONS[name].kind.parse(value)
            except WrongItemError as error:
                raise InvalidArgumentError(f"{name} must be {error.args[0]}, not {error.args[1]!r}") from None
            except ValueError as error:
                raise InvalidArgumentError(f"{name} must be {error}, not {value!r:.60}") from None
        if all(name in values for name in WINDOW_OPTIONS):
            raise InvalidArgumentError(f"{' and '.join(WINDOW_OPTIONS)} both set the window; send only one")
        return cls(**values)

    def to_parameters(self) -> dict[str, Parameter]:
        return {name: DECLARATIONS[name].kind.write(value) for name, value in self._chosen().items()}

    def checked(self) -> Self:
        """Put what a caller gave through the server's own parser, before any audio is sent."""
        return self.from_parameters(self.to_parameters())

    def over(self, defaults: Self) -> Self:
        """Fill what this request left open from `defaults`."""
        chosen = self._chosen()
        if chosen.keys() & WINDOW_OPTIONS:
            chosen = dict.fromkeys(WINDOW_OPTIONS) | chosen
        return type(self)(**vars(defaults) | chosen)

    def _chosen(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


DECLARATIONS: dict[str, Declaration] = {option.name: option.metadata["declaration"] for option in fields(Options)}


def names_for(mode: Mode) -> list[str]:
    return [name for name, declaration in DECLARATIONS.items() if mode in declaration.modes]


def _cached_if_short(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Even a valid request can be padded to any length, and the cache would keep all of it."""
    cached = lru_cache(_CACHED_REQUESTS)(parse)

    @wraps(parse)
    def choose(parameters: str) -> T:
        return cached(parameters) if len(parameters) <= _CACHED_CHARACTERS else parse(parameters)

    return choose


@_cached_if_short
def parse_parameters(parameters: str) -> Options:
    """Parse the JSON in which Triton hands a model its request's parameters. Most requests repeat the same few."""
    return Options.from_parameters(json.loads(parameters))


@_cached_if_short
def asks_to_finalize(parameters: str) -> bool:
    """Read a later chunk's parameters. Options repeated after START are ignored, but a mistyped name is not."""
    given = json.loads(parameters).items()
    rest = {name: value for name, value in given if name == "finalize" or name not in DECLARATIONS}
    return bool(Options.from_parameters(rest).finalize)
