"""The two things that this package does: export a checkpoint, and build a repository's engines."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, get_args

import torch

from nemotron_client.protocol.errors import AsrError
from nemotron_export.backends import (
    CPU,
    Source,
    device_for,
    free_memory,
    refill_engines,
    require_precision,
    write_bundle,
)
from nemotron_export.checkpoints import read_checkpoint
from nemotron_export.errors import ExportError, UnusableGpuError
from nemotron_export.progress import say, step
from nemotron_export.repository.plan import Mode, Plan, configured_streams, find_bundles
from nemotron_export.repository.publish import staging
from nemotron_export.speed.capacity import record_capacity
from nemotron_export.speed.choice import Speed, fastest, measure
from nemotron_export.speed.tiles import tune_tiles
from nemotron_server.bundle.bundle import Bundle
from nemotron_server.bundle.migration import migrate, needs_migration
from nemotron_server.bundle.native import is_native, require_tritons_tensorrt, select_engine
from nemotron_server.bundle.selfcheck import VerificationError
from nemotron_server.bundle.tuning import Tuning
from nemotron_server.config import Backend, Precision

_BOTH_MODES = Plan(get_args(Mode))
_Candidate = tuple[Backend, torch.device, list[Precision]]


def export(
    model: str,
    repository: Path,
    backend: Backend | Literal["auto"] = "auto",
    precision: Precision | Literal["auto"] = "auto",
    plan: Plan = _BOTH_MODES,
    languages: Sequence[str] | None = None,
    revision: str | None = None,
) -> None:
    """Write `model` into `repository`. Whatever is there stays as it is until the new models have been verified."""
    plan.check_target(repository)
    candidates = list(_candidates(backend, precision, plan.native))
    with staging(repository) as staged:
        with step(f"Reading {model}"):
            source = Source(read_checkpoint(model, languages, revision))
        if plan.native and source.config.cache_aware:
            raise ExportError(
                f"{source.name} is cache-aware, and the native layout would copy every stream's caches to the "
                "encoder at each step; leave out --layout"
            )
        bundle, device = _fastest_verified(source, staged, plan, candidates, choosing=backend == "auto")
        if plan.admits_by_cost(device):
            record_capacity(bundle, device)
        plan.write_models(staged, bundle, device)
        plan.publish(staged, repository)
    at = f" at {source.revision}" if source.revision else ""
    say(f"Exported {source.name}{at} to {repository} ({bundle.backend}, {bundle.precision}, {device.type})")


def build(repository: Path, if_missing: bool = False) -> None:
    """Migrate `repository` if it is an old one, and give it the engines and the capacities that this machine needs."""
    if needs_migration(repository):
        try:
            migrate(repository)
            say(f"Migrated {repository} to the current format")
        except OSError as error:
            problem = f"{repository} has an old format, and cannot be written ({error.strerror})"
            if not if_missing:
                raise ExportError(problem) from None
            say(f"{problem}; serve will migrate a copy")
    for bundle in find_bundles(repository):
        streams, by_cost = configured_streams(repository, bundle)
        if bundle.backend == "tensorrt":
            _build_engines(bundle, streams, if_missing)
        else:
            say(f"{bundle.name} was exported for the {bundle.backend} backend, which needs no engines")
        if by_cost and (device := device_for(bundle.backend)).type == "cuda":
            _measure_again(bundle, device, if_missing)


def _build_engines(bundle: Bundle, streams: int, if_missing: bool) -> None:
    device = device_for("tensorrt")
    if is_native(bundle):
        require_tritons_tensorrt()
    enough = bundle.engines_path(device).is_dir() and Tuning.read(bundle.tuning_path(device)).covers(streams)
    if if_missing and enough:
        say(f"{bundle.name} already has engines for this machine")
    else:
        refill_engines(bundle, device, streams)
    if is_native(bundle):
        select_engine(bundle, device)


def _measure_again(bundle: Bundle, device: torch.device, if_missing: bool) -> None:
    if if_missing and bundle.capacity_path(device).exists():
        return
    try:
        record_capacity(bundle, device)
    except OSError as error:
        raise ExportError(
            f"this GPU's capacity cannot be written to {bundle.path} ({error.strerror}); make that writable, or set "
            "max_streams to a number"
        ) from None


def _candidates(
    backend: Backend | Literal["auto"], precision: Precision | Literal["auto"], native: bool
) -> Iterator[_Candidate]:
    """Yield the backends to try, those on a GPU first, each with its device and its precisions."""
    able: Sequence[Backend] = ["onnx"] if precision == "int8" else get_args(Backend)
    names = able if backend == "auto" else [backend]
    usable = False
    for name in names:
        try:
            if native and name == "torch":
                raise ExportError("the native layout needs the tensorrt or onnx backend")
            device = CPU if (name, precision) == ("onnx", "int8") else device_for(name)
            if backend == "auto" and name == "torch" and device.type != "cuda":
                raise ExportError("there is no GPU, and ONNX Runtime is faster on a CPU")
            if native and name == "tensorrt":
                require_tritons_tensorrt()
            if precision != "auto":
                require_precision(name, precision, device)
        except UnusableGpuError:
            raise  # the next backend would settle for the CPU
        except AsrError as error:
            if name == names[-1] and not usable:
                raise
            say(f"Passing over {name}: {error}")
            continue
        usable = True
        automatic: list[Precision] = ["fp16", "fp32"] if device.type == "cuda" else ["fp32"]
        yield name, device, automatic if precision == "auto" else [precision]


def _fastest_verified(
    source: Source, staged: Path, plan: Plan, candidates: Sequence[_Candidate], choosing: bool
) -> tuple[Bundle, torch.device]:
    """Write and time each candidate, and move the fastest into place. A CPU is only the last resort beside a GPU."""
    verified: list[Bundle] = []
    speeds: list[Speed] = []
    device = candidates[0][1]
    timed = len(candidates) > 1
    for name, its_device, precisions in candidates:
        if its_device != device:
            if verified:
                break
            device, timed = its_device, False
        path, rivals = plan.bundle_path(staged / f".{name}", source.sha256), verified if choosing else None
        write = partial(write_bundle, source, path, name, device=device, streams=plan.streams(device), rivals=rivals)
        try:
            bundle = _first_verified(write, precisions)
            tuned = tune_tiles(bundle, device, plan)
            speeds += [tuned or measure(bundle, device, plan)] if timed else []
            verified.append(bundle)
        except OSError:
            raise  # a full disk is no reason to try another backend
        except Exception as error:  # runtimes and compilers raise all kinds
            if name == candidates[-1][0] and not verified:
                raise ExportError(f"the {name} backend failed, so nothing was published: {error}") from error
            say(f"Passing over {name}: {error}")
        free_memory()
    best = verified[fastest(speeds) if timed else 0]
    path = plan.bundle_path(staged, source.sha256)
    path.parent.mkdir(parents=True)
    best = replace(best, path=best.path.rename(path), speeds=[speed._asdict() for speed in speeds])
    best.write()
    return best, device


def _first_verified(write: Callable[[Precision], Bundle], precisions: Sequence[Precision]) -> Bundle:
    for precision in precisions[:-1]:
        try:
            return write(precision)
        except VerificationError as error:
            say(f"Passing over {precision}: {error}")
        free_memory()
    return write(precisions[-1])
