"""The arguments of `evaluate`. What it runs is imported only then, to keep --help instant."""

import math
from argparse import ArgumentTypeError, Namespace
from pathlib import Path

from nemotron_client.cli.arguments import count, list_of
from nemotron_client.cli.connection_arguments import add_connection_arguments
from nemotron_client.cli.option_arguments import add_option_arguments
from nemotron_client.cli.root import Subparsers, needing_extra
from nemotron_client.cli.translation_arguments import add_translation_arguments
from nemotron_client.protocol.kinds import number_or_nan


def register(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("evaluate", help="measure a running server's accuracy on manifests")
    parser.add_argument("manifests", metavar="MANIFEST", type=Path, nargs="*", help='NeMo rows, each with a "text"')
    add_connection_arguments(parser)
    add_option_arguments(parser, "evaluate")
    add = parser.add_argument
    add(
        "--latency-ms",
        type=list_of(_latency),
        action="extend",
        default=[],
        metavar="MS,...",
        help="stream at each; offline and all may be among them (default: offline)",
    )
    add("--context", action="append", default=[], metavar="LEFT,CHUNK,RIGHT", help="stream so; may be repeated")
    add("--concurrency", type=count, default=8, metavar="N", help="clips in flight (default: %(default)s)")

    add = parser.add_argument_group("scores and reports").add_argument
    add(
        "--normalizer",
        choices=["leaderboard", "basic", "none"],
        default="leaderboard",
        help="basic only folds case and punctuation (default: the Open ASR Leaderboard's)",
    )
    add("--merge-compounds", action="store_true", help='let "white paper" match "whitepaper", as the leaderboard does')
    add("--max-wer", type=_percent, metavar="PERCENT", help="exit with 1 if a run's WER is higher")
    add("--baseline", type=Path, metavar="RESULT.json", help="compare with an earlier result")
    add("--result", type=Path, metavar="RESULT.json", help="report a saved result, in place of running manifests")
    add("--json", action="store_true", help="print the result as JSON, in place of tables")
    add("-o", "--output-dir", type=Path, metavar="DIR", help="write result.json, report.html and the transcripts")
    add_translation_arguments(parser)
    parser.set_defaults(run=_evaluate)


def _latency(text: str) -> int | str:
    return text if text in ("offline", "all") else count(text)


def _percent(text: str) -> float:
    if not 0 <= (percent := number_or_nan(text.removesuffix("%"))) < math.inf:
        raise ArgumentTypeError(f"must be a percentage such as 7.5, not {text!r}")
    return percent


def _evaluate(args: Namespace) -> int:
    with needing_extra("perf"):
        from nemotron_perf.evaluate.command import run
    return run(args)
