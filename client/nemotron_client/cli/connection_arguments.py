"""The flags with which any command reaches a server."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nemotron_client.protocol.errors import InvalidArgumentError
from nemotron_client.protocol.options import RETRIES
from nemotron_client.text_files import read_lines

if TYPE_CHECKING:
    from nemotron_client.sdk.credentials import Tls


def add_connection_arguments(parser: ArgumentParser, patient: bool = True) -> None:
    """`patient` adds --timeout and --retries, which a measurement has no use for."""
    add = parser.add_argument_group("connection to the server").add_argument
    add("--url", default="localhost:8001", help="the server's gRPC address (default: %(default)s)")
    add("--prefix", default="", help="put before the ensembles' names")
    if patient:
        add("--timeout", type=float, metavar="SECONDS", help="the longest wait for one answer")
        add(
            "--retries",
            type=int,
            default=RETRIES,
            metavar="N",
            help="if the server is unavailable (default: %(default)s)",
        )
    add("--tls", action="store_true", help="encrypt the connection; each of the next four implies it")
    add("--ca-cert", metavar="PEM", help="the authority to trust (default: the public ones)")
    add("--client-cert", metavar="PEM", help="for a server that asks for a certificate")
    add("--client-key", metavar="PEM", help="its key, if that is in another file")
    add("--server-name", metavar="NAME", help="on the server's certificate, if that is not the url's host")
    add("--header", action="append", metavar="'NAME: VALUE'", help="sent with each call; @FILE reads one a line")


def client_arguments(args: Namespace) -> dict[str, Any]:
    """The keywords for `Client` or `AsyncClient`."""
    return {
        "url": args.url,
        "prefix": args.prefix,
        "timeout": args.timeout,
        "retries": args.retries,
        "tls": chosen_tls(args) or False,
        "headers": chosen_headers(args),
    }


def chosen_tls(args: Namespace) -> "Tls | None":
    from nemotron_client.sdk.credentials import Tls

    tls = Tls(args.ca_cert, args.client_cert, args.client_key, args.server_name)
    return tls if args.tls or tls != Tls() else None


def chosen_headers(args: Namespace) -> dict[str, str]:
    return dict(_header(line) for given in args.header or () for line in _lines(given))


def _lines(given: str) -> list[str]:
    """A file keeps a secret out of the list of processes."""
    if not given.startswith("@"):
        return [given]
    return [line for line in read_lines(Path(given[1:])) if line.strip()]


def _header(line: str) -> tuple[str, str]:
    name, colon, value = line.partition(":")
    if not colon:
        raise InvalidArgumentError("a header must be 'NAME: VALUE'")
    return name.strip(), value.strip()
