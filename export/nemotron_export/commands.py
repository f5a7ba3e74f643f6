"""The `export` and `build` commands."""

import re
import signal
from argparse import ArgumentTypeError, Namespace
from pathlib import Path
from typing import get_args

from nemotron_client.cli.arguments import count, list_of, parse_modes
from nemotron_client.cli.root import Subparsers
from nemotron_server.config import Backend, Precision

DEFAULT_MODEL = "nvidia/nemotron-labs-unified-asr-0.6b"


def register(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("export", help="turn a checkpoint into a verified Triton model repository")
    parser.add_argument(
        "model",
        metavar="MODEL",
        nargs="?",
        default=DEFAULT_MODEL,
        help="a hub name, a .nemo file or a transformers folder (default: %(default)s)",
    )
    parser.add_argument("--revision", help="the branch, tag or commit of a hub model (default: its main branch)")
    parser.add_argument("-o", "--output", metavar="REPO", type=Path, required=True, help="the repository to write to")
    parser.add_argument(
        "--backend",
        choices=["auto", *get_args(Backend)],
        default="auto",
        help="auto times those that pass verification on a GPU and keeps the fastest; on a CPU it is onnx",
    )
    parser.add_argument(
        "--precision",
        choices=["auto", *get_args(Precision)],
        default="auto",
        help="auto is fp16 on a GPU where that passes verification, else fp32",
    )
    parser.add_argument(
        "--modes",
        type=parse_modes,
        default="offline,streaming",
        help="each mode loads its own copy of the weights (default: %(default)s)",
    )
    parser.add_argument(
        "--prefix", type=_prefix, default="", help="put before every model's name, as in hr_asr_offline"
    )
    parser.add_argument(
        "--layout",
        choices=["embedded", "native"],
        default="embedded",
        help="native makes the encoder a model on Triton's own backend, which both modes share (default: %(default)s)",
    )
    parser.add_argument(
        "--python-env",
        type=_environment,
        metavar="PATH",
        help="the server's path to an environment with this package, for a Triton whose own Python lacks it",
    )
    parser.add_argument(
        "--max-streams",
        type=lambda text: None if text == "auto" else count(text),
        metavar="N",
        help="per instance; auto, the default, is what a GPU is measured to keep on time, and 64 on a CPU",
    )
    parser.add_argument(
        "--languages",
        type=list_of(str),
        metavar="de,ja-JP",
        help="the checkpoint's prompts to serve, for a fine-tuned model (default: the ones that it was released with)",
    )
    parser.set_defaults(run=_export)

    parser = subparsers.add_parser("build", help="migrate an old repository, and build engines for this machine")
    parser.add_argument("repository", metavar="REPO", type=Path, help="a folder written by export")
    parser.add_argument(
        "--if-missing", action="store_true", help="keep cached engines that suit this machine and max_streams"
    )
    parser.set_defaults(run=_build)


def _prefix(text: str) -> str:
    if not re.fullmatch(r"([A-Za-z0-9][A-Za-z0-9_.-]*)?", text):
        raise ArgumentTypeError("use letters, digits, '_', '.' and '-', beginning with a letter or digit")
    return text


def _environment(text: str) -> str:
    if not re.fullmatch(r"/[A-Za-z0-9_./-]+", text):  # Triton puts it in a shell command, unquoted
        raise ArgumentTypeError("use an absolute path of letters, digits, '_', '.' and '-'")
    return text


def _export(args: Namespace) -> None:
    from nemotron_export.export import export
    from nemotron_export.repository.plan import Plan

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the staged files are removed
    plan = Plan(args.modes, args.prefix, args.max_streams, args.layout == "native", args.python_env)
    export(args.model, args.output, args.backend, args.precision, plan, args.languages, args.revision)


def _build(args: Namespace) -> None:
    from nemotron_export.export import build

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    build(args.repository, args.if_missing)
