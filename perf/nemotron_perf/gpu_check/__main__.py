"""Checks every executor and precision that this host can run against fp32, and times them at full size.

It needs only torch, numpy and onnx. NeMo adds its baseline, and the gpu and export extras add figures through gRPC.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

import torch

from nemotron_export.backends import device_for, require_precision
from nemotron_export.checkpoints import read_checkpoint
from nemotron_export.errors import ExportError
from nemotron_perf.bench.results import Row
from nemotron_perf.gpu_check.findings import Findings
from nemotron_perf.gpu_check.in_process import Subject
from nemotron_perf.seeded import seeded_checkpoint
from nemotron_perf.timing import speech_clips
from nemotron_server.config import Backend, Precision

_LONGEST_STEP_MINUTES = 2.5  # nothing starts later than this before the end
_SERVING_MODULES = ("av", "babel", "pytriton", "safetensors", "tritonclient")


def _variants(
    findings: Findings, backends: Sequence[Backend], device: torch.device
) -> Iterator[tuple[Backend, Precision]]:
    for backend in backends:
        try:
            if device_for(backend).type != device.type:
                raise ExportError("this ONNX Runtime has no CUDA provider")
            if backend != "torch" and not find_spec("onnxscript"):
                raise ExportError("onnxscript, which writes the graphs, is not installed")
        except ExportError as error:
            findings.skip(backend, error)
            continue
        precisions: Sequence[Precision] = ("fp16", "fp8", "bf16", "fp32") if device.type == "cuda" else ("fp32",)
        for precision in precisions:
            try:
                require_precision(backend, precision, device)
                yield backend, precision
            except ExportError as error:
                findings.skip(f"{backend} {precision}", error)


def _run(findings: Findings, args: argparse.Namespace, device: torch.device, scratch: Path) -> None:
    """What takes seconds comes first. Graphs and engines take minutes, so fewer of those are built."""
    variants = list(_variants(findings, args.backends, device))
    default: Precision = "fp16" if device.type == "cuda" else "fp32"
    subject = partial(Subject, device=device, clips=speech_clips(args.clips), scratch=scratch)
    tdt, cached = (subject(seeded_checkpoint(2, device, **{kind: True})) for kind in ("tdt", "cache_aware"))
    first = subject(read_checkpoint(args.model) if args.model else seeded_checkpoint(args.layers, device))
    full = [first] if args.model else [first, subject(seeded_checkpoint(args.layers, device, cache_aware=True))]

    def check(subject: Subject, backend: Backend, precision: Precision) -> Row:
        row = {"model": subject.source.name, "executor": backend, "precision": precision}
        return findings.measure("in process", row, partial(subject.check, backend, precision, timed=subject in full))

    bounds = {}
    for backend, precision in variants:
        if backend == "torch":
            for model in [tdt, cached, *(full if precision in (default, "fp8") else [])]:
                bounds[model, precision] = check(model, backend, precision)
    if not find_spec("nemo"):
        findings.skip("the NeMo baseline", "nemo_toolkit is not installed")
    else:
        for model, sdpa in ((model, sdpa) for model in full for sdpa in (False, True)):
            row = {"model": model.source.name, "executor": "NeMo" + " sdpa" * sdpa}
            findings.measure("in process", row, partial(model.nemo, sdpa))

    for backend, precision in variants:
        if backend != "torch":
            for model in [tdt, cached] if precision == default else [tdt]:
                check(model, backend, precision)

    if missing := [name for name in _SERVING_MODULES if not find_spec(name)]:
        findings.skip("the figures through gRPC", f"{', '.join(missing)} not installed")
    elif args.seconds:
        from nemotron_perf.gpu_check.served import measure_served

        for model in full:
            if figures := bounds.get((model, default)):
                measure_served(findings, model, default, figures, args.seconds)

    for backend, precision in variants:
        if backend != "torch" and precision == default:
            check(first, backend, precision)


def main() -> int:
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    parser.add_argument("--model", help="time this checkpoint instead of seeded weights")
    parser.add_argument("--layers", type=int, default=24, help="of the seeded models that are timed")
    parser.add_argument("--clips", type=int, default=1024, help="clips in the offline timing")
    parser.add_argument("--backends", nargs="+", choices=get_args(Backend), default=get_args(Backend))
    parser.add_argument("--seconds", type=float, default=12, help="of a capacity trial; 0 leaves the server out")
    parser.add_argument("--minutes", type=float, default=8, help="what does not fit in this time is skipped by name")
    parser.add_argument("--cpu", action="store_true", help="run without a GPU, to try the check itself")
    args = parser.parse_args()
    if not args.cpu and not torch.cuda.is_available():
        print("gpu-check: PyTorch sees no GPU", file=sys.stderr)
        return 1
    torch.backends.cudnn.allow_tf32 = False  # the fp32 network is the yardstick
    findings = Findings(60 * (args.minutes - _LONGEST_STEP_MINUTES))
    print(f"{'CPU' if args.cpu else torch.cuda.get_device_name()}, torch {torch.__version__}, {args.clips} clips")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            _run(findings, args, torch.device("cpu" if args.cpu else "cuda:0"), Path(scratch))
    finally:  # a CUDA error can be fatal to the process, and what was found before it still counts
        print(findings)
    return int(findings.failed or not findings.tables)


if __name__ == "__main__":
    sys.exit(main())
