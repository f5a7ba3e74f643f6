"""Checks every executor and precision that this host can run against fp32, and times them at full size.

It needs only torch, numpy and onnx. Stages that need more are skipped by name; `make gpu-kit` packs what they need.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import get_args

import torch

from nemotron_client.cli.arguments import one_of, spaced_list
from nemotron_export.progress import step
from nemotron_perf.bench.results import Row
from nemotron_perf.gpu_check.findings import Findings
from nemotron_perf.gpu_check.runner import run_stage, summary
from nemotron_perf.gpu_check.stages import STAGES, Check
from nemotron_server.config import Backend

_STAGE_SECONDS = 290
_LAST_ROW_SECONDS = 20  # no row starts closer than this to its stage's end


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    parser.add_argument(
        "--stages",
        **spaced_list(one_of(STAGES), "NAME"),
        default=list(STAGES),
        help=f"run in order (default: {','.join(STAGES)})",
    )
    parser.add_argument("--out", type=Path, default=Path("build/gpu-check"), help="the folder for each STAGE.json")
    parser.add_argument("--model", help="time this checkpoint instead of seeded weights")
    parser.add_argument("--layers", type=int, default=24, help="of the seeded models that are timed")
    parser.add_argument("--clips", type=int, default=1024, help="clips in the offline timing")
    parser.add_argument("--backends", **spaced_list(one_of(get_args(Backend)), "NAME"), default=get_args(Backend))
    parser.add_argument("--seconds", type=float, default=12, help="of a capacity trial; 0 leaves the server out")
    parser.add_argument("--minutes", type=float, help="for all the stages together, instead of under 5 for each")
    parser.add_argument("--cpu", action="store_true", help="run without a GPU, to try the check itself")
    parser.add_argument("--narrow", action="store_true", help="make the seeded models narrow, for --cpu")
    parser.add_argument("--strict", action="store_true", help="fail if anything is skipped")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.layers < 1 or args.clips < 1 or args.seconds < 0:
        parser.error("--layers and --clips must be at least 1, and --seconds at least 0")
    return args


def _run_here(args: argparse.Namespace, stage: str, last_start: str, scratch: str) -> None:
    findings = Findings(args.out / f"{stage}.json", float(last_start))
    findings.about = {
        "device": "CPU" if args.cpu else torch.cuda.get_device_name(),
        "torch": torch.__version__,
        **{name: getattr(args, name) for name in ("model", "layers", "narrow", "clips", "seconds")},
    }
    torch.backends.cudnn.allow_tf32 = False  # the fp32 network is the yardstick
    STAGES[stage].run(Check(findings, args, Path(tempfile.mkdtemp(dir=scratch))))


def _run_apart(args: argparse.Namespace, stage: str, seconds: float) -> list[Row]:
    if seconds <= _LAST_ROW_SECONDS:
        return [{"table": stage, "labels": {}, "status": "skipped", "reason": "out of time; raise --minutes"}]
    python = os.environ.get("GPU_CHECK_SERVING_PYTHON", sys.executable) if STAGES[stage].serves else sys.executable
    with step(f"Stage {stage}"), tempfile.TemporaryDirectory() as scratch:
        child = ["--child", stage, str(time.monotonic() + seconds - _LAST_ROW_SECONDS), scratch]
        return run_stage([python, "-m", __package__, *sys.argv[1:], *child], args.out / f"{stage}.json", seconds)


def main() -> int:
    args = _arguments()
    if not args.cpu and not torch.cuda.is_available():
        print("gpu-check: PyTorch sees no GPU", file=sys.stderr)
        return 1
    if args.child:
        _run_here(args, *args.child)
        return 0
    args.out.mkdir(parents=True, exist_ok=True)
    started, rows = time.monotonic(), []
    for stage in args.stages:
        if STAGES[stage].backend in args.backends:
            left = _STAGE_SECONDS if args.minutes is None else started + 60 * args.minutes - time.monotonic()
            rows += _run_apart(args, stage, left)
    print(summary(rows))
    statuses = {row["status"] for row in rows}
    return int("failed" in statuses or "passed" not in statuses or (args.strict and "skipped" in statuses))


if __name__ == "__main__":
    sys.exit(main())
