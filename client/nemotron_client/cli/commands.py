"""The arguments of `transcribe`, `stream` and `probe`. What they run is imported only then, to keep --help instant."""

from argparse import BooleanOptionalAction, Namespace
from pathlib import Path

from nemotron_client.cli.arguments import count, parse_modes
from nemotron_client.cli.connection_arguments import add_connection_arguments
from nemotron_client.cli.option_arguments import add_option_arguments
from nemotron_client.cli.root import Subparsers
from nemotron_client.cli.translation_arguments import add_translation_arguments


def register(subparsers: Subparsers) -> None:
    transcribe = subparsers.add_parser("transcribe", help="transcribe audio or video files, folders and manifests")
    transcribe.add_argument("files", metavar="FILE", type=Path, nargs="+", help="a file, folder or NeMo manifest")
    add_connection_arguments(transcribe)
    add_option_arguments(transcribe, "transcribe")
    transcribe.add_argument("--format", choices=["text", "json", "srt", "vtt"], default="text")
    transcribe.add_argument(
        "--names",
        action=BooleanOptionalAction,
        help="start each line of text with its file and a tab (default: if there are several)",
    )
    transcribe.add_argument("-o", "--output-dir", type=Path, metavar="DIR", help="write a file for each recording")
    transcribe.add_argument("--skip-existing", action="store_true", help="resume: leave out what DIR already has")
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
    add_connection_arguments(stream)
    add_option_arguments(stream, "stream")
    stream.add_argument("--realtime", action="store_true", help="send the audio no faster than it plays")
    add_translation_arguments(stream)
    stream.set_defaults(run=_stream)

    probe = subparsers.add_parser("probe", help="exit with 0 if a server still transcribes, even if it is full")
    add_connection_arguments(probe)
    probe.add_argument("--modes", type=parse_modes, default="offline,streaming", help="default: %(default)s")
    probe.set_defaults(run=_probe, timeout=10, retries=0)


def _transcribe(args: Namespace) -> int:
    from nemotron_client.cli.transcribe import run

    return run(args)


def _stream(args: Namespace) -> None:
    from nemotron_client.cli.stream import run

    run(args)


def _probe(args: Namespace) -> None:
    from nemotron_client.cli.probe import run

    run(args)
