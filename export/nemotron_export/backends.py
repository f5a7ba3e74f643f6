"""Writes a checkpoint as a verified bundle for one backend."""

import gc
import shutil
import tempfile
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path

import torch
from torch import Tensor

from nemotron_export.calibration import input_peaks
from nemotron_export.checkpoints.checkpoint import FILTERS, WINDOW, Checkpoint
from nemotron_export.errors import ExportError
from nemotron_export.folding import fold
from nemotron_export.gpu import find_gpu
from nemotron_export.progress import say, step
from nemotron_export.speech import verification_windows
from nemotron_server.bundle.bundle import Bundle
from nemotron_server.bundle.native import is_native
from nemotron_server.bundle.selfcheck import Reference, verify
from nemotron_server.bundle.tuning import Tuning
from nemotron_server.config import Backend, Precision
from nemotron_server.engine.recognizer import Recognizer
from nemotron_server.executors.base import Kernels
from nemotron_server.executors.features import MelFeatures
from nemotron_server.executors.pytorch import torch_executor
from nemotron_server.network import Network

CPU = torch.device("cpu")
_VERIFIED_STREAMS = 4  # the caches of them all might not fit beside a server that is running


class Source:
    """A checkpoint, with what every backend needs from it worked out once."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.name, self.config, self.sha256 = checkpoint.name, checkpoint.config, checkpoint.sha256
        self.revision = checkpoint.revision
        self.window, self.filters = checkpoint.tensors[WINDOW], checkpoint.tensors[FILTERS][0]
        self.weights: dict[str, Tensor] = fold(checkpoint)

    def features(self, device: torch.device) -> MelFeatures:
        return MelFeatures(self.config, self.window.to(device), self.filters.to(device))

    def plain_recognizer(self, device: torch.device = CPU, precision: Precision = "fp32", slots: int = 0) -> Recognizer:
        network = Network.load(self.config, self.weights_for(precision), precision, device)
        return Recognizer(self.config, torch_executor(self.features(device), network, slots, fused=False), precision)

    def weights_for(self, precision: Precision) -> dict[str, Tensor]:
        return self.weights | self._input_peaks if precision in ("fp8", "int8") else self.weights

    @cached_property
    def _input_peaks(self) -> dict[str, Tensor]:
        with step("Calibrating on real speech"):
            return input_peaks(self.features(CPU), Network.load(self.config, self.weights))

    @cached_property
    def reference(self) -> Reference:
        with step("Running the fp32 network on real speech"):
            return Reference.record(self.plain_recognizer(), verification_windows(self.config))


def device_for(backend: Backend) -> torch.device:
    """Return where `backend` runs on this machine, or raise with the reason why it cannot."""
    try:
        if backend == "onnx":
            import onnxruntime

            if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
                return CPU
        gpu = find_gpu()
        if backend == "tensorrt":
            if gpu is None:
                raise ExportError("TensorRT needs a GPU, and PyTorch sees none")
            from nemotron_server.executors.tensorrt_engine import import_tensorrt

            import_tensorrt()
    except ModuleNotFoundError as error:
        extra = "gpu" if torch.cuda.is_available() else "cpu"
        raise ExportError(f"{error.name} is not installed; it comes with the {extra} extra") from None
    return gpu or CPU


def require_precision(backend: Backend, precision: Precision, device: torch.device) -> None:
    """Raise unless `backend` can run in `precision` on `device`."""
    gpu = device.type == "cuda"
    if precision == "int8" and (backend != "onnx" or gpu):
        raise ExportError("int8 is for ONNX Runtime on a CPU")
    if backend == "onnx" and precision not in (("fp32", "fp16") if gpu else ("fp32", "int8")):
        raise ExportError(f"ONNX Runtime cannot run this model in {precision} on {device.type}; use fp32")
    if precision == "fp8" and gpu and torch.cuda.get_device_capability(device) < (8, 9):
        raise ExportError("fp8 needs an Ada, Hopper or Blackwell GPU")


def write_bundle(
    source: Source,
    path: Path,
    backend: Backend,
    precision: Precision,
    device: torch.device,
    streams: int = 0,
    rivals: Sequence[Bundle] | None = None,
) -> Bundle:
    """Write the bundle and verify it on `device`. If that fails, nothing is left at `path`.

    `rivals` are the bundles written so far, if export is choosing among backends. Asked for by name, the torch backend
    must run all its kernels.
    """
    bundle = Bundle(path, source.name, backend, precision, source.config, source.sha256, revision=source.revision)
    weights = source.weights_for(precision)
    try:
        bundle.save(source.window, source.filters, source.reference)
        if backend == "torch":
            from safetensors.torch import save_file

            with step("Writing the weights"):
                save_file(weights, bundle.weights_path)
                shutil.copymode(bundle.path / "features.npz", bundle.weights_path)  # it ignores the umask
        elif alike := [rival for rival in rivals or () if rival.backend != "torch" and rival.precision == precision]:
            for graph in alike[0].path.glob("*.onnx*"):
                shutil.copy(graph, path)
        else:
            from nemotron_export.onnx_graphs import write_graphs

            with step(f"Writing the {precision} ONNX graphs"):
                write_graphs(bundle, weights)
        if backend == "tensorrt":
            refill_engines(bundle, device, streams)
        elif backend == "torch" and rivals is not None:
            kernels = _working_kernels(partial(verify_bundle, bundle, device), Kernels.on(device))
            Tuning(kernels).write(bundle.tuning_path(device))
        else:
            verify_bundle(bundle, device)
    except BaseException:
        shutil.rmtree(path, ignore_errors=True)
        raise
    return bundle


def refill_engines(bundle: Bundle, device: torch.device, streams: int) -> None:
    """Build an engine for this TensorRT and GPU, and so many streams. It enters the cache only once verified."""
    from nemotron_export.engines import build_engines
    from nemotron_export.repository.publish import swap_in

    cache = bundle.engines_path(device)
    cache.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".building-", dir=cache.parent) as scratch:
        engines = Path(scratch, "engines")

        def build(layers_only: bool) -> None:
            shutil.rmtree(engines, ignore_errors=True)
            engines.mkdir()
            with step(f"Building an engine for {cache.name}"):
                build_engines(bundle, engines, streams, layers_only)

        wanted = Kernels.on(device)
        if is_native(bundle):  # Triton's own backend is given features
            wanted = wanted._replace(encoder=False)
        kernels = _working_kernels(
            partial(verify_bundle, bundle, device, engines=engines, streams=streams), wanted, build
        )
        Tuning(kernels, streams if bundle.config.cache_aware else None).write(bundle.tuning_path(device, engines))
        swap_in(engines, cache)


def free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def _working_kernels(
    check: Callable[[Kernels], None], wanted: Kernels, build: Callable[[bool], None] = lambda _: None
) -> Kernels:
    """Verify with `wanted`, and failing that with fewer. `build` prepares the encoder, with its kernels or without."""
    choices = [
        wanted._replace(encoder=encoder, decoder=decoder)
        for encoder in dict.fromkeys([wanted.encoder, False])
        for decoder in dict.fromkeys([wanted.decoder, False])
    ]
    built = None
    while True:
        kernels = choices.pop(0)
        try:
            if built != kernels.encoder:
                build(kernels.encoder)
                built = kernels.encoder
            check(kernels)
        except OSError:
            raise
        except Exception as error:  # runtimes and compilers raise all kinds
            if built != kernels.encoder:
                choices = [choice for choice in choices if choice.encoder != kernels.encoder]
            if not choices:
                raise
            say(f"That failed, so trying it with {_named(choices[0])}: {error}")
        else:
            if kernels != wanted:
                say(f"On this device it will run with {_named(kernels)}, which is slower")
            return kernels
        free_memory()


def _named(kernels: Kernels) -> str:
    if kernels.encoder or kernels.decoder:
        return f"only the {'encoder' if kernels.encoder else 'decoder'}'s fused kernels"
    return "no fused kernels"


def verify_bundle(
    bundle: Bundle, device: torch.device, kernels: Kernels | None = None, engines: Path | None = None, streams: int = 0
) -> None:
    """With `streams`, also as the streaming recognizer loads it, which gives an engine other graphs."""
    with step(f"Verifying {bundle.backend} {bundle.precision} on {device}"):
        load = partial(bundle.recognizer, device, torch.get_num_threads(), engines=engines, fused=kernels)
        errors = verify(load(), bundle.reference())
        if streams:
            free_memory()
            verify(load(min(streams, _VERIFIED_STREAMS)), bundle.reference())
        encoder = max(error for name, error in errors.items() if name.startswith("encoder"))
        say(f"  relative error: encoder {encoder:.1e}, decoder {errors['decoder']:.1e}, joint {errors['joint']:.1e}")
        if "words" in errors:
            say(f"  words changed: {errors['words']:.1%}")
