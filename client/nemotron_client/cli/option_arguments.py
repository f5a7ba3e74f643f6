"""The flags that `Options` declares, and the SDK's keywords that they give."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nemotron_client.cli.root import report
from nemotron_client.protocol.kinds import Kind, Number, OneOf, PhraseList, Switch, WholeNumber
from nemotron_client.protocol.options import DECLARATIONS, WINDOW_OPTIONS, Command, Flag, Options
from nemotron_client.text_files import read_lines


def add_option_arguments(parser: ArgumentParser, command: Command) -> None:
    flags = _flags_of(command)
    # argparse cannot print the usage of an empty group.
    window = parser.add_mutually_exclusive_group() if flags.keys() & WINDOW_OPTIONS else parser
    for name, flag in flags.items():
        add = (window if name in WINDOW_OPTIONS else parser).add_argument
        add(f"--{name.replace('_', '-')}", help=flag.help, **_reading(DECLARATIONS[name].kind, flag))
        if name == "boost":
            add("--boost-file", type=Path, metavar="FILE", help="phrases to favour, one a line")


def chosen_options(args: Namespace, command: Command) -> dict[str, Any]:
    """Return a keyword for each of the command's flags, checked before any audio is read."""
    options = {name: getattr(args, name) for name in _flags_of(command)}
    if args.boost_file:
        listed = [phrase for line in read_lines(args.boost_file) if (phrase := line.strip())]
        options["boost"] = (args.boost or []) + listed or None
    Options(**options).checked()
    return options


def report_left_out(phrases: Sequence[str]) -> None:
    if phrases:
        report(f"not boosted, as the model cannot write them: {', '.join(map(repr, phrases))}")


def _flags_of(command: Command) -> dict[str, Flag]:
    return {name: flag for name, (_, _, flag) in DECLARATIONS.items() if flag and command in flag.commands}


def _reading(kind: Kind[Any], flag: Flag) -> dict[str, Any]:
    match kind:
        case Switch():
            return {"action": BooleanOptionalAction}
        case OneOf(choices):
            return {"choices": choices}
        case PhraseList():
            return {"action": "append", "metavar": flag.metavar}
        case WholeNumber():
            return {"type": int, "metavar": flag.metavar}
        case Number():
            return {"type": float, "metavar": flag.metavar}
    return {"metavar": flag.metavar}
