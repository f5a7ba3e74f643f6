"""Finds a tritonserver, and what it needs to run this environment's Python models."""

import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from nemotron_client.protocol.errors import AsrError

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
# gRPC's own limit. Newer servers cap HTTP bodies at 64 MB, about half an hour of WAV; older ones have no cap or flag.
MAX_BODY_BYTES = 2**31 - 1
_VERSION_VARIABLE = "TRITON_SERVER_VERSION"  # NVIDIA's images set it. Triton itself does not tell its models


def find_tritonserver(scratch: Path) -> tuple[list[str], dict[str, str]]:
    """Return the command and environment of the tritonserver on PATH, else of the one in nvidia-pytriton."""
    # The Python backend takes its packages from the first python3 on PATH.
    environment = os.environ | {"PATH": _search_path("PATH", Path(sys.executable).parent)}
    if installed := shutil.which("tritonserver"):
        usage = subprocess.run([installed, "--help"], capture_output=True, check=False)
        has_body_limit = b"--http-max-input-size" in usage.stdout + usage.stderr
        body_limit = [f"--http-max-input-size={MAX_BODY_BYTES}"] * has_body_limit
        return [str(Path(installed).absolute()), *body_limit], environment

    try:
        site = Path(str(distribution("nvidia-pytriton").locate_file("")))
    except PackageNotFoundError:
        raise AsrError(
            'there is no tritonserver on PATH; with glibc 2.35 or later, pip install "nemotron-asr-triton[cpu,export]" '
            "(or [gpu,export] for a GPU) brings one"
        ) from None
    environment.pop(_VERSION_VARIABLE, None)  # it would describe another server
    home = site / "pytriton/tritonserver"
    libraries = _search_path("LD_LIBRARY_PATH", Path(sys.base_prefix, "lib"), site / "nvidia_pytriton.libs")
    environment["LD_LIBRARY_PATH"] = libraries
    # The wheel has one stub per Python version, and the backend looks for it beside its own library.
    backend = shutil.copytree(home / "backends/python", scratch / "python")
    stub = shutil.copy(home / f"python_backend_stubs/{_PYTHON}/triton_python_backend_stub", backend)
    _require_libpython(stub, environment)
    return [str(home / "bin/tritonserver"), f"--backend-directory={scratch}"], environment


def crashes_on_cancels() -> bool:
    """Inside a model: whether its Triton is older than 2.57, or may be."""
    return tuple(map(int, re.findall(r"\d+", os.environ.get(_VERSION_VARIABLE, "")))) < (2, 57)


def _require_libpython(stub: Path | str, environment: dict[str, str]) -> None:
    """Without arguments the stub exits at once, unless the dynamic loader has already refused it."""
    tried = subprocess.run([stub], env=environment, capture_output=True, text=True, errors="replace", check=False)
    if missing := re.search(r"error while loading shared libraries: (libpython\S+):", tried.stderr):
        raise AsrError(
            f"Triton needs Python's shared library, {missing[1]}; install it (on Debian and Ubuntu: apt install "
            f"libpython{_PYTHON}), or use a Python that was built with --enable-shared"
        )


def _search_path(variable: str, *first: Path) -> str:
    return os.pathsep.join(filter(None, [*map(str, first), os.environ.get(variable)]))
