"""Compiles every kernel at full width for each GPU architecture, without a GPU, and counts what it would use there."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple, get_args
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from nemotron_export.checkpoints.checkpoint import FILTERS, WINDOW
from nemotron_export.checkpoints.mel_filters import front_end_tensors
from nemotron_perf.seeded import full_size_config
from nemotron_server.config import ModelConfig, Precision
from nemotron_server.engine.jobs import Job
from nemotron_server.engine.recognizer import Recognizer
from nemotron_server.executors.base import Executor, Kernels, TileSize
from nemotron_server.executors.batch import whole_window
from nemotron_server.executors.cuda import Lane
from nemotron_server.executors.features import MelFeatures
from nemotron_server.executors.pytorch import torch_executor
from nemotron_server.network import Network

# The most that one block may use, from the CUDA programming guide's table of compute capabilities.
SHARED_KIB = {80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}
_TENSOR_MEMORY_COLUMNS, _THREADS, _REGISTERS, _REGISTERS_A_THREAD = 512, 1024, 65_536, 255

Target = tuple[int, Precision]  # a compute capability, such as 90
_PRECISIONS: tuple[Precision, ...] = ("fp16", "bf16", "fp8", "fp32")
TARGETS = [(sm, precision) for sm in SHARED_KIB for precision in _PRECISIONS if precision != "fp8" or sm >= 89]


class Resources(NamedTuple):
    """What one compiled variant of a kernel uses."""

    kernel: str
    capability: int
    precision: Precision
    threads: int
    registers: int  # a thread
    spill_bytes: int  # a thread's stack frame and local memory
    shared_bytes: int
    tensor_memory_columns: int

    def exceeded(self) -> list[str]:
        """The limits that would stop this kernel from loading."""
        uses = {
            "threads": (self.threads, _THREADS),
            "registers a thread": (self.registers, _REGISTERS_A_THREAD),
            "registers a block": (self.registers * self.threads, _REGISTERS),
            "bytes of shared memory": (self.shared_bytes, SHARED_KIB[self.capability] * 1024),
            "columns of tensor memory": (self.tensor_memory_columns, _TENSOR_MEMORY_COLUMNS),
        }
        return [
            f"{self.kernel} in {self.precision} needs {used} {name} on sm_{self.capability}, where the limit is {limit}"
            for name, (used, limit) in uses.items()
            if used > limit
        ]


def kernel_resources(targets: Sequence[Target] = TARGETS) -> list[Resources]:
    """Every variant of every kernel that the PyTorch executor launches, for each family of model.

    The work is a child process's: it replaces the kernel language's driver, and cannot share one with its interpreter.
    """
    command = [sys.executable, "-m", __name__, json.dumps(targets)]
    printed = subprocess.check_output(command, env=os.environ | {"TRITON_INTERPRET": "0"})
    return [Resources(*fields) for fields in json.loads(printed)]


class ReadsAsZeros(TorchDispatchMode):
    """Lets the host read tensors that have only a shape. To the decoder, zeros say that it has finished."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, aten = kwargs or {}, torch.ops.aten
        to_host = op in (aten.to.device, aten.to.dtype_layout, aten._to_copy.default) and any(
            isinstance(value, torch.device) and value.type == "cpu" for value in (*args, *kwargs.values())
        )
        if to_host or op in (aten.item.default, aten.is_nonzero.default, aten._local_scalar_dense.default):
            args = (_on_host(args[0]), *args[1:])
        elif op is aten.copy_.default and not args[0].is_meta:
            args = (args[0], _on_host(args[1]), *args[2:])
        elif any(isinstance(value, Tensor) and value.is_meta for value in args):
            args = tuple(value.to("meta") if isinstance(value, Tensor) else value for value in args)
        return op(*args, **kwargs)


def _on_host(tensor: Tensor) -> Tensor:
    return torch.zeros_like(tensor, device="cpu") if tensor.is_meta else tensor


def _families() -> list[ModelConfig]:
    """Two layers each, since the first is never quantized."""
    tdt = replace(full_size_config(2, tdt=True), pieces=[f"t{token}" for token in range(8192)])
    return [full_size_config(2), tdt, full_size_config(2, cache_aware=True)]


def executor_of_shapes(config: ModelConfig, precision: Precision, kernels: Kernels | bool = True) -> Executor:
    """The fused executor, on tensors that have a shape and no contents, so that nothing is computed."""
    with torch.device("meta"):
        shapes = Network(config)
        peaks = {f"{name}.input_peak": torch.empty(linear.in_features) for name, linear in shapes.quantizable().items()}
    network = Network.load(config, shapes.state_dict() | peaks, precision, "meta")
    front_end = front_end_tensors(config.mels)
    features = MelFeatures(config, front_end[WINDOW].to("meta"), front_end[FILTERS][0].to("meta"))
    return torch_executor(features, network, slots=2, fused=kernels)


def _load_and_recognize(config: ModelConfig, precision: Precision) -> None:
    recognizer = Recognizer(config, executor_of_shapes(config, precision), precision)
    window = whole_window(config, np.zeros(16_000, np.float32))
    recognizer.recognize([Job([window])])
    for size in get_args(TileSize):  # any of which export may choose; one graph of each is enough
        with patch.object(Lane, "capture", lambda _, work: work):
            encoder = executor_of_shapes(config, precision, Kernels(decoder=False, attention=size)).encoder
        with encoder.lane.active():
            encoder.encode([window])
    predicted = torch.empty(1, config.joint_width, device="meta")
    recognizer.executor.join(predicted[None], predicted)  # the logits that boosting and verification ask for


@cache
def _launches(precision: Precision) -> list[tuple[Any, tuple[Any, ...], dict[str, Any]]]:
    """Each launch's kernel, arguments and options."""
    launches = []

    def record(kernel: Any, *args: Any, warmup: bool, **options: Any) -> None:
        launches.append((kernel, args, options))

    def run_once(lane: Lane, work: Callable[[], Tensor]) -> Callable[[], Tensor]:
        work()  # as a capture does, so that every graph's sizes are seen
        return work

    with patch("triton.JITFunction.run", record), patch.object(Lane, "capture", run_once), ReadsAsZeros():
        for config in _families():
            _load_and_recognize(config, precision)
    return launches


def _compile(capability: int, precision: Precision) -> Iterator[Resources]:
    import triton
    from triton.backends.compiler import GPUTarget

    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
        get_current_device=lambda: capability,  # compiled kernels are kept by device
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(driver)
    variants = [kernel.run(*args, warmup=True, **options) for kernel, args, options in _launches(precision)]
    for compiled in {variant.hash: variant for variant in variants}.values():
        with tempfile.NamedTemporaryFile() as cubin:
            cubin.write(compiled.kernel)
            cubin.flush()
            report = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
        used = {name: int(count) for name, count in re.findall(r"\b([A-Z]+):(\d+)", report)}
        about = compiled.metadata
        counts = (32 * about.num_warps, used["REG"], used["STACK"] + used["LOCAL"], about.shared, about.tmem_size or 0)
        yield Resources(compiled.name, capability, precision, *counts)


if __name__ == "__main__":
    print(json.dumps([resources for target in json.loads(sys.argv[1]) for resources in _compile(*target)]))
