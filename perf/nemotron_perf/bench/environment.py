"""What a result was measured on: this machine, its packages, and the server as it describes itself."""

import os
import platform
import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from tritonclient.grpc import service_pb2, service_pb2_grpc

from nemotron_perf.load.target import Target

_PACKAGES = (
    "nemotron-asr-triton",
    "tritonclient",
    "grpcio",
    "torch",
    "onnxruntime",
    "onnxruntime-gpu",
    "tensorrt-cu13",
)
_GPU_FIELDS = ("name", "compute_cap", "memory.total", "driver_version")
_TIMEOUT_SECONDS = 30


def gpus() -> list[dict[str, str]]:
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", f"--query-gpu={','.join(_GPU_FIELDS)}", "--format=csv,noheader"]
    listing = subprocess.run(command, capture_output=True, text=True, check=False)
    lines = [] if listing.returncode else listing.stdout.splitlines()
    return [dict(zip(_GPU_FIELDS, line.split(", "), strict=True)) for line in lines]


def hardware() -> dict[str, Any]:
    cpu = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    return {
        "cpu": cpu[1] if cpu else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gb": round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9, 1),
        "gpus": gpus(),
    }


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


def checkpoint(target: Target, offline: bool) -> dict[str, Any] | None:
    with target.client(_TIMEOUT_SECONDS) as client:
        served = client.checkpoint("offline" if offline else "streaming")
    return asdict(served) if served else None


def server_description(target: Target) -> dict[str, Any]:
    with target.channel() as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        triton = stub.ServerMetadata(service_pb2.ServerMetadataRequest(), _TIMEOUT_SECONDS)
        description = {"url": target.url, "triton": triton.version}
        index = stub.RepositoryIndex(service_pb2.RepositoryIndexRequest(ready=True), _TIMEOUT_SECONDS)
        for name in {model.name for model in index.models} & {
            f"{target.prefix}{model}" for model in ("audio_frontend", "offline_recognizer", "streaming_recognizer")
        }:
            config = stub.ModelConfig(service_pb2.ModelConfigRequest(name=name), _TIMEOUT_SECONDS).config
            description[name] = {
                "instances": sum(group.count * max(1, len(group.gpus)) for group in config.instance_group),
                "max_batch_size": config.max_batch_size,
            } | {key: value.string_value for key, value in sorted(config.parameters.items())}
    return dict(sorted(description.items()))
