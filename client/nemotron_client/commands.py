"""The arguments of `transcribe`, `stream` and `probe`. What they run is imported only then, to keep --help instant."""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import Any, get_args

from nemotron_client.cli import Subparsers
from nemotron_client.connection_arguments import add_connection_arguments
from nemotron_client.lines import read_lines
from nemotron_client.options import Channels, Encoding, Options
from nemotron_client.translation.arguments import add_translation_arguments


def register(subparsers: Subparsers) -> None:
    transcribe = subparsers.add_parser("transcribe", help="transcribe audio or video files, folders and manifests")
    transcribe.add_argument("files", metavar="FILE", type=Path, nargs="+", help="a file, folder or NeMo manifest")
    add_shared_arguments(transcribe)
    transcribe.add_argument("--format", choices=["text", "json", "srt", "vtt"], default="text")
    transcribe.add_argument("-o", "--output-dir", type=Path, metavar="DIR", help="write a file for each recording")
    transcribe.add_argument("--channels", choices=get_args(Channels), help="default: mix")
    transcribe.add_argument(
        "--concurrency", type=count, default=8, metavar="N", help="recordings in flight (default: %(default)s)"
    )
    transcribe.set_defaults(run=_transcribe)

    stream = subparsers.add_parser("stream", help="transcribe a file, stdin or a microphone as a live stream")
    source = stream.add_mutually_exclusive_group(required=True)
    source.add_argument("file", metavar="FILE", nargs="?", help="an audio or video file, or - for stdin")
    source.add_argument(
        "--microphone", metavar="NAME", nargs="?", const="", help="record until Ctrl-C, from the default or named input"
    )
    add_shared_arguments(stream)
    window = stream.add_mutually_exclusive_group()
    window.add_argument("--latency-ms", type=int, metavar="MS", help="one of the model's latencies, such as 560")
    window.add_argument("--context", metavar="LEFT,CHUNK,RIGHT", help="any other window, in 80 ms frames")
    stream.add_argument("--encoding", choices=get_args(Encoding), help="default: file, but pcm_s16le for stdin")
    stream.add_argument("--sample-rate", type=int, metavar="HZ", help="of raw audio (default: 16000; G.711: 8000)")
    stream.add_argument("--realtime", action="store_true", help="send the audio no faster than it plays")
    add_translation_arguments(stream)
    stream.set_defaults(run=_stream)

    probe = subparsers.add_parser("probe", help="exit with 0 if a server still transcribes, even if it is full")
    add_connection_arguments(probe)
    probe.add_argument("--modes", type=parse_modes, default="offline,streaming", help="default: %(default)s")
    probe.set_defaults(run=_probe, timeout=10, retries=0)


def add_shared_arguments(parser: ArgumentParser) -> None:
    add_connection_arguments(parser)
    parser.add_argument("--language", help="such as de, de-DE or German (default: auto)")
    parser.add_argument("--endpoint-ms", type=int, metavar="MS", help="silence that closes a segment (default: 800)")
    parser.add_argument("--boost", action="append", default=[], metavar="PHRASE", help="favour it; may be repeated")
    parser.add_argument("--boost-file", type=Path, metavar="FILE", help="phrases to favour, one a line")
    parser.add_argument("--boost-weight", type=float, metavar="W", help="how strongly, from 0.1 to 3 (default: 1)")
    parser.add_argument("--itn", action=BooleanOptionalAction, help="write numbers, dates and amounts as digits")
    parser.add_argument(
        "--collapse-repeats", action=BooleanOptionalAction, help="keep one of a word that comes 3 or more times running"
    )


def shared_options(args: Namespace) -> dict[str, Any]:
    """Return the SDK's options for the arguments that the commands share, checked before any audio is read."""
    phrases = list(args.boost)
    if args.boost_file:
        phrases += [phrase for line in read_lines(args.boost_file) if (phrase := line.strip())]
    names = ("language", "endpoint_ms", "boost_weight", "itn", "collapse_repeats")
    options = {name: getattr(args, name) for name in names}
    options["boost"] = phrases or None
    Options.from_parameters(Options(**options).to_parameters())
    return options


def parse_modes(text: str) -> list[str]:
    if not set(modes := text.split(",")) <= {"offline", "streaming"}:
        raise ArgumentTypeError("use offline, streaming or offline,streaming")
    return modes


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"must be a whole number above 0, not {text!r}")
    return int(text)


def _transcribe(args: Namespace) -> int:
    from nemotron_client.transcribe_command import run

    return run(args)


def _stream(args: Namespace) -> None:
    from nemotron_client.stream_command import run

    run(args)


def _probe(args: Namespace) -> None:
    from nemotron_client.probe import run

    run(args)
