"""`make gpu-check`: checks every executor and precision that this host can run against fp32, and times it.

It needs only torch, numpy and onnx, and no network. With NeMo installed, it times NeMo on the same weights and audio.
"""

import argparse
import gc
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

import torch

from nemotron_export.backends import Source, device_for
from nemotron_export.checkpoints import read_checkpoint
from nemotron_export.checkpoints.checkpoint import Checkpoint
from nemotron_export.errors import ExportError
from nemotron_export.progress import say, step
from nemotron_perf.nemo_peer import NemoPeer
from nemotron_perf.seeded import seeded_checkpoint
from nemotron_perf.timing import offline_jobs, rtfx, speech_clips, step_seconds, streams_in_real_time
from nemotron_server.bundle import Bundle
from nemotron_server.config import Backend, Precision
from nemotron_server.executors.pytorch import torch_executor
from nemotron_server.network import Network
from nemotron_server.recognizer import Recognizer
from nemotron_server.selfcheck import token_mismatch, verify

_COMPARED_CLIPS = 32
_ENGINE_EFFORT = 1  # export uses TensorRT's default of 3, which takes longer than this check has
_LAST_START_SECONDS = 300  # so that the whole check ends within 8 minutes
_COLUMNS = (
    *("model", "executor", "precision", "encoder error", "tokens unlike fp32", "unlike solo"),
    *("offline RTFx", "streams 1.12 s", "streams fastest", "one step ms"),
)


class Check:
    def __init__(self, device: torch.device, clips: int, scratch: Path) -> None:
        self._device, self._clips, self._scratch = device, speech_clips(clips), scratch
        self._streams = max(1, clips // 4)
        self.rows: list[Sequence[str]] = []
        self.notes: list[str] = []
        self.failed = False
        self._started = time.monotonic()

    def usable(self, backend: Backend) -> bool:
        try:
            if device_for(backend).type != self._device.type:
                raise ExportError("this ONNX Runtime has no CUDA provider")
            if backend != "torch" and not find_spec("onnxscript"):
                raise ExportError("onnxscript, which writes the graphs, is not installed")
        except ExportError as error:
            self.notes.append(f"SKIPPED {backend}: {error}")
            return False
        return True

    def run(self, checkpoint: Checkpoint, variants: Sequence[tuple[Backend, Precision]], timed: bool) -> None:
        source = Source(checkpoint)
        plain = source.plain_recognizer(self._device)
        jobs = offline_jobs(plain, self._clips[:_COMPARED_CLIPS])
        expected = [tokens.ids for tokens in plain.recognize(jobs)]
        del plain
        for backend, precision in variants:
            row = [checkpoint.name, backend, precision]
            if time.monotonic() - self._started > _LAST_START_SECONDS:
                self.notes.append(f"SKIPPED {' '.join(row)}: out of time; run it alone with --backends {backend}")
                continue
            with self._reported(" ".join(row)):
                recognizer = self._load(source, backend, precision)
                errors = verify(recognizer, source.reference)
                together = [tokens.ids for tokens in recognizer.recognize(jobs)]
                alone = [recognizer.recognize([job])[0].ids for job in jobs]
                row.append(f"{max(error for name, error in errors.items() if name.startswith('encoder')):.1e}")
                row += [f"{_mean_mismatch(together, other):.2%}" for other in (expected, alone)]
                self.rows.append(row + (self._time(recognizer) if timed else []))
                say("  " + "  ".join(self.rows[-1]))
                del recognizer

    def run_nemo(self, checkpoint: Checkpoint) -> None:
        if not find_spec("nemo"):
            self.notes.append("SKIPPED the NeMo baseline: nemo_toolkit is not installed")
            return
        with self._reported("NeMo"):
            speeds = {}
            for sdpa in (False, True):
                peer = NemoPeer(checkpoint, self._device, sdpa=sdpa)
                for size in (64, 128):
                    setting = f"batches of {size}, sdpa {sdpa}"
                    speeds[setting] = rtfx(self._clips, partial(peer.transcribe, self._clips, size))
            best = max(speeds, key=speeds.__getitem__)
            self.rows.append([checkpoint.name, "NeMo", "bf16", "", "", "", f"{speeds[best]:,.0f}"])
            self.notes.append(f"NeMo's best of {len(speeds)} settings: {best}, decoder graphs {peer.cuda_graphs}")

    def print_results(self) -> None:
        table = [_COLUMNS, *([*row, *[""] * (len(_COLUMNS) - len(row))] for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for row in table:
            print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
        print(*self.notes, sep="\n")

    def _load(self, source: Source, backend: Backend, precision: Precision) -> Recognizer:
        if backend == "torch":
            network = Network.load(source.config, source.weights, precision, self._device)
            executor = torch_executor(source.features(self._device), network, self._streams)
            return Recognizer(source.config, executor, precision)
        from nemotron_export.onnx_graphs import write_graphs

        path = self._scratch / f"{source.name}-{precision}".replace("/", "-")
        bundle = Bundle(path, source.name, backend, precision, source.config)
        if not path.exists():  # ONNX Runtime and TensorRT read the same graphs
            bundle.save(source.window, source.filters, source.reference)
            write_graphs(bundle, source.weights)
        if backend == "tensorrt":
            from nemotron_export.engines import build_engines

            build_engines(bundle, path, effort=_ENGINE_EFFORT)
        return bundle.recognizer(self._device, torch.get_num_threads(), self._streams, path)

    def _time(self, recognizer: Recognizer) -> list[str]:
        jobs, batch = offline_jobs(recognizer, self._clips), self._streams
        fastest = 80 if recognizer.config.cache_aware else 160
        return [
            f"{rtfx(self._clips, lambda: recognizer.recognize(jobs)):,.0f}",
            *(f"{streams_in_real_time(recognizer, latency, batch):,.0f}" for latency in (1120, fastest)),
            f"{1000 * step_seconds(recognizer, 1120, 1):.1f}",
        ]

    @contextmanager
    def _reported(self, name: str) -> Iterator[None]:
        """One executor's failure is recorded, and the others still run."""
        try:
            with step(name):
                yield
        except Exception as error:
            traceback.print_exc()
            self.notes.append(f"FAILED {name}: {error}")
            self.failed = True
        gc.collect()
        torch.cuda.empty_cache()


def _mean_mismatch(tokens: Sequence[list[int]], expected: Sequence[list[int]]) -> float:
    mismatched = sum(token_mismatch(ours, theirs) * len(theirs) for ours, theirs in zip(tokens, expected, strict=True))
    return mismatched / sum(map(len, expected))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="time this checkpoint instead of seeded weights")
    parser.add_argument("--layers", type=int, default=24, help="of the seeded model that is timed")
    parser.add_argument("--clips", type=int, default=1024, help="clips in the offline timing")
    parser.add_argument("--backends", nargs="+", choices=get_args(Backend), default=get_args(Backend))
    parser.add_argument("--cpu", action="store_true", help="run without a GPU, to try the check itself")
    args = parser.parse_args()
    if not args.cpu and not torch.cuda.is_available():
        print("gpu-check: PyTorch sees no GPU", file=sys.stderr)
        return 1
    device = torch.device("cpu" if args.cpu else "cuda:0")
    torch.backends.cudnn.allow_tf32 = False  # the fp32 network is the yardstick
    precisions: Sequence[Precision] = ["fp32"] if args.cpu else get_args(Precision)
    default: Precision = "fp32" if args.cpu else "fp16"

    with tempfile.TemporaryDirectory() as scratch:
        check = Check(device, args.clips, Path(scratch))
        backends = [backend for backend in args.backends if check.usable(backend)]
        try:
            full = read_checkpoint(args.model) if args.model else seeded_checkpoint(args.layers, device)
            small = [seeded_checkpoint(2, device, tdt=True), seeded_checkpoint(2, device, cache_aware=True)]
            # PyTorch first, as it takes seconds. Graphs and engines take minutes, so fewer of those are built.
            if "torch" in backends:
                for checkpoint in small:
                    check.run(checkpoint, [("torch", precision) for precision in precisions], timed=False)
                check.run(full, [("torch", p) for p in precisions if p in (default, "bf16")], timed=True)
                check.run_nemo(full)
                check.run(seeded_checkpoint(args.layers, device, cache_aware=True), [("torch", default)], timed=True)
            if others := [backend for backend in backends if backend != "torch"]:
                variants = [(b, p) for b in others for p in precisions if (b, p) != ("onnx", "bf16")]
                check.run(small[0], variants, timed=False)
                check.run(small[1], [(backend, default) for backend in others], timed=False)
                check.run(full, [(backend, default) for backend in others], timed=True)
        finally:  # a CUDA error can be fatal to the process, and what was found before it still counts
            card = "CPU" if args.cpu else torch.cuda.get_device_name()
            print(f"{card}, torch {torch.__version__}, {args.clips} clips")
            check.print_results()
    return int(check.failed or not check.rows)


if __name__ == "__main__":
    sys.exit(main())
