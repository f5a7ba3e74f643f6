"""The blocks that cannot be run here still have to parse, down to the flags of our own commands."""

import ast
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from functools import reduce
from operator import getitem
from unittest.mock import Mock

import pytest
import yaml
from manual import BLOCKS, find
from not_run import NOT_RUN

from nemotron_client.cli.root import build_parser
from nemotron_perf.gpu_check import __main__ as gpu_check
from support.client_cases import ROOT

# With no PATH, bash finds no program, and hands each command line to this function.
_RECORD = """PATH=/dev/null; command_not_found_handle() { printf '%s\\t' "$@" >&3; echo >&3; }; exec 3>commands\n"""


def commands_of(script, folder):
    """Every command line, with its loops, functions and variables expanded. No program is run."""
    script = re.sub(r"\S*/bin/", "", script)
    bash = shutil.which("bash")
    subprocess.run([bash, "-n", "-c", script], check=True)
    subprocess.run([bash, "-c", _RECORD + script], cwd=folder, env={}, capture_output=True, check=False)
    return [line.split("\t")[:-1] for line in (folder / "commands").read_text().splitlines()]


@pytest.fixture
def check(monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", Mock())  # which is no dependency of ours
    manifest_parser, our_parser = runpy.run_path(ROOT / "docs/make_manifest.py")["build_parser"](), build_parser()
    targets = re.findall(r"(?m)^([\w/.-]+):(?!=)", (ROOT / "Makefile").read_text())
    values = yaml.safe_load((ROOT / "deploy/helm/values.yaml").read_bytes())
    hooks = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["metadata"]["hooks"]

    def check(command):
        match command:
            case ["nemotron-asr", *arguments]:
                our_parser.parse_args(arguments)
            case ["python", "docs/make_manifest.py", *arguments]:
                manifest_parser.parse_args(arguments)
            case ["make", "gpu-check", arguments]:
                monkeypatch.setattr(sys, "argv", ["gpu-check", *shlex.split(arguments.removeprefix("ARGS="))])
                gpu_check._arguments()
            case ["make", *arguments]:
                assert {word for word in arguments if "=" not in word} <= set(targets)
            case ["pip", "install", requirement] if requirement.startswith(".["):
                assert set(requirement[2:-1].split(",")) <= hooks["custom"]["extras"].keys()
            case ["helm", *arguments]:
                for setting in re.findall(r"--set ([\w.]+)=", " ".join(arguments)):
                    reduce(getitem, setting.split("."), values)
        for word in command:
            assert not re.match("(deploy|docs|gpu_kit|tests)/", word) or (ROOT / word).exists()

    return check


@pytest.mark.parametrize("page", sorted({page for page, _ in NOT_RUN}))
def test_our_own_command_lines_parse(page, check, tmp_path):
    not_run = [find(*entry) for entry in NOT_RUN if entry[0] == page]
    for block in not_run:
        if block.language == "python":
            ast.parse(block.code)
    # A page's blocks share one shell, since a later one may use an earlier one's functions.
    if script := "".join(block.code for block in BLOCKS if block in not_run and block.language == "sh"):
        commands = commands_of(script, tmp_path)
        assert commands
        for command in commands:
            check(command)


@pytest.mark.parametrize(
    "script",
    [
        'card() { nemotron-asr evaluate "$@"; }; card test.jsonl --latency 1 --no-such-flag',
        "python docs/make_manifest.py a.jsonl dataset",
        'make gpu-check ARGS="--stages nothing"',
        "make nothing",
        '.venv/bin/pip install ".[nothing]"',
        "helm install asr deploy/helm --set gateway.nothing=1",
        "docker compose -f deploy/nothing.yaml up",
    ],
)
def test_a_wrong_command_line_is_caught(script, check, tmp_path):
    (command,) = commands_of(script, tmp_path)
    with pytest.raises((AssertionError, KeyError, SystemExit)):
        check(command)
