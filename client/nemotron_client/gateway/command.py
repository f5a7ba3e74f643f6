"""The arguments of `gateway`. What it runs is imported only then, to keep --help instant."""

import os
from argparse import ArgumentTypeError, Namespace
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from nemotron_client.cli.arguments import list_of
from nemotron_client.cli.connection_arguments import add_connection_arguments
from nemotron_client.cli.root import Subparsers, needing_extra
from nemotron_client.cli.translation_arguments import add_translation_arguments
from nemotron_client.gateway.access import API_KEY_VARIABLE


def register(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("gateway", help="serve OpenAI's and Riva's APIs, and a live captions page")
    port, count = partial(_number, low=0, high=65_535), partial(_number, low=1, high=10**6)
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", type=port, default=8080, help="for OpenAI's API and the page (default: %(default)s)")
    add("--riva-port", type=port, default=50051, metavar="PORT", help="for Riva's gRPC (default: %(default)s)")
    add("--listen-cert", type=Path, metavar="PEM", help="serve TLS on both ports, with this certificate chain")
    add("--listen-key", type=Path, metavar="PEM", help="its key, if that is in another file")
    add("--no-access-log", action="store_true", help="do not write a line of JSON to stdout for each call")

    add = parser.add_argument_group("access and limits").add_argument
    add(
        "--api-key",
        default=os.environ.get(API_KEY_VARIABLE),
        metavar="KEY",
        help=f"that clients must send (default: ${API_KEY_VARIABLE}, which other users cannot see)",
    )
    add("--allow-unauthenticated", action="store_true", help="listen beyond loopback without a key")
    add(
        "--allow-origin",
        type=list_of(_origin),
        action="extend",
        default=[],
        metavar="URL,...",
        help="sites whose pages may call",
    )
    add("--max-connections", type=count, default=1024, metavar="N", help="calls at once (default: %(default)s)")
    add("--max-upload-mb", type=partial(count, high=2000), default=1000, metavar="MB", help="default: %(default)s")
    add("--max-buffered-mb", type=count, default=2000, metavar="MB", help="all uploads at once (default: %(default)s)")
    add("--idle-seconds", type=count, default=15, metavar="S", help="for a client that stalls (default: %(default)s)")
    add(
        "--drain-seconds",
        type=partial(count, low=0),
        default=30,
        metavar="S",
        help="for open calls to end after SIGTERM (default: %(default)s)",
    )
    add_connection_arguments(parser)
    add_translation_arguments(parser, target=False)
    parser.set_defaults(run=_run)


def _number(text: str, low: int, high: int) -> int:
    if not (text.isdecimal() and low <= int(text) <= high):
        raise ArgumentTypeError(f"must be a whole number from {low} to {high}, not {text!r}")
    return int(text)


def _origin(text: str) -> str:
    """Write it as a browser would."""
    url = urlsplit(text.lower())
    if not url.scheme or not url.netloc or url.path.strip("/") or "*" in text:
        raise ArgumentTypeError(f"must be like https://app.example.com, not {text!r}")
    return f"{url.scheme}://{url.netloc.removesuffix(':443' if url.scheme == 'https' else ':80')}"


def _run(args: Namespace) -> None:
    with needing_extra("gateway"):
        from nemotron_client.gateway.serve import run
    run(args)
