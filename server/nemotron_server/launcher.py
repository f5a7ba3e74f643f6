"""Runs tritonserver on a model repository as a child process, and leaves nothing of it behind."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections import deque
from contextlib import ExitStack, suppress
from importlib.metadata import distribution
from pathlib import Path
from typing import Self, TextIO

from nemotron_client.errors import AsrError, InvalidArgumentError

# With the default of 8, Triton frees request state that a response still uses, and crashes under streaming load.
_GRPC_POOL_SIZE = 16_384
# gRPC's own limit. Newer servers cap HTTP bodies at 64 MB, about half an hour of WAV; older ones have no cap or flag.
_MAX_BODY_BYTES = 2**31 - 1
_DEAD_MODEL_SECONDS = 3
# Triton opens its ports once every model has loaded, and this one last.
_READY_LINE = "Started Metrics Service"
# Log messages are JSON strings. Other errors, such as those on a missing CUDA driver, are harmless.
_FAILURE = re.compile(r'^E\d{4} .*?\] ("(?:failed to load|failed to start|Poll failed|Invalid argument).*")$', re.M)
# `read` returns when the launcher writes a line or dies, so this cleans up even after SIGKILL.
_JANITOR = 'read line; kill -KILL "-$1" 2>/dev/null; rm -rf "$2" /dev/shm/"$3"*'


class Server:
    """A running tritonserver, ready on entry and stopped on exit. A port of 0 stands for any free one."""

    pid: int
    http_url: str
    grpc_url: str
    metrics_url: str

    def __init__(
        self,
        repository: Path,
        *,
        host: str = "127.0.0.1",
        http_port: int = 8000,
        grpc_port: int = 8001,
        metrics_port: int = 8002,
        log: TextIO | None = None,
    ) -> None:
        self._repository = Path(repository).resolve()
        self._host = host
        self._ports = {"http": http_port, "grpc": grpc_port, "metrics": metrics_port}
        self._log = log
        self._log_tail: deque[str] = deque(maxlen=1000)
        self._ready = False
        self._ready_or_ended = threading.Event()

    @classmethod
    def on_free_ports(cls, repository: Path, *, log: TextIO | None = None) -> Self:
        return cls(repository, http_port=0, grpc_port=0, metrics_port=0, log=log)

    def __enter__(self) -> Self:
        if not any(self._repository.glob("*/config.pbtxt")):
            raise InvalidArgumentError(
                f"{self._repository} is not a model repository; make one with: nemotron-asr export MODEL -o REPO"
            )
        with ExitStack() as held_ports, ExitStack() as unless_ready:
            ports = {name: _hold_port(self._host, port, name, held_ports) for name, port in self._ports.items()}
            self.http_url, self.grpc_url, self.metrics_url = (f"{self._host}:{port}" for port in ports.values())
            self._spawn(ports)
            unless_ready.callback(self.kill)
            self._wait_for_load()
            if not self._ready:
                raise AsrError(f"the server did not start: {self._cause_of_exit()}")
            unless_ready.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        """Let open requests and streams finish, for at most Triton's 30 s; an interrupt cuts that short."""
        try:
            self._process.terminate()
            self._process.wait()
        finally:
            self.kill()

    def wait(self) -> None:
        """Block while the server runs, and raise if it ends badly."""
        if status := self._process.wait():
            raise AsrError(f"the server stopped with status {status}")

    def kill(self) -> None:
        """Stop the server and its models' processes at once, and remove their files."""
        if self._janitor.returncode is None:
            self._janitor.communicate(b"\n")
        self._process.wait()
        self._log_reader.join()

    def _wait_for_load(self) -> None:
        """Triton waits for ever on a model whose process died while loading, so watch for one that it never reaps."""
        dead: set[str] = set()
        while not self._ready_or_ended.wait(_DEAD_MODEL_SECONDS):
            dead_before, dead = dead, _dead_children(self.pid)
            if dead & dead_before:
                raise AsrError(f"a model's process died while loading (out of memory?) after: {self._last_line()}")

    def _spawn(self, ports: dict[str, int]) -> None:
        with ExitStack() as unless_spawned:
            scratch = Path(tempfile.mkdtemp(prefix="nemotron-asr-"))
            unless_spawned.callback(shutil.rmtree, scratch)
            shm_prefix = f"triton_python_backend_shm_region_{scratch.name}_"
            command, environment = _tritonserver(scratch)
            # The Python backend dies on a path that is not ASCII.
            (scratch / "models").symlink_to(self._repository)
            command += [
                f"--model-repository={scratch / 'models'}",
                f"--grpc-infer-allocation-pool-size={_GRPC_POOL_SIZE}",
                f"--backend-config=python,shm-region-prefix-name={shm_prefix}",
            ]
            for name, port in ports.items():
                command += [f"--{name}-address={self._host}", f"--{name}-port={port}"]
            # Sessions of their own keep a terminal's Ctrl-C from reaching either process directly.
            self._process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,
            )
            self.pid = self._process.pid
            self._janitor = subprocess.Popen(
                ["/bin/sh", "-c", _JANITOR, "janitor", str(self.pid), scratch, shm_prefix],
                stdin=subprocess.PIPE,
                start_new_session=True,
            )
            unless_spawned.pop_all()
        self._log_reader = threading.Thread(target=self._read_log, daemon=True)
        self._log_reader.start()

    def _read_log(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                self._log_tail.append(line)
                if self._log:
                    print(line, end="", file=self._log, flush=True)
                if _READY_LINE in line:
                    self._ready = True
                    self._ready_or_ended.set()
        self._ready_or_ended.set()

    def _cause_of_exit(self) -> str:
        log = "".join(self._log_tail)
        if failure := _FAILURE.search(log):
            return json.loads(failure[1], strict=False).partition("\n")[0]
        return f"status {self._process.wait()} after: {self._last_line()}"

    def _last_line(self) -> str:
        return "".join(self._log_tail).strip().rpartition("\n")[2]


def _dead_children(parent: int) -> set[str]:
    dead = set()
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it ended meanwhile
            state, its_parent, *_ = (path / "stat").read_bytes().rpartition(b")")[2].split()
            if (state, int(its_parent)) == (b"Z", parent):
                dead.add(path.name)
    return dead


def _hold_port(host: str, port: int, name: str, held: ExitStack) -> int:
    """Fail now rather than after the load. Bound but not listening, the port is given to no one else, and Triton,
    which also sets SO_REUSEADDR, can still take it."""
    holder = held.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        holder.bind((host, port))
    except (OSError, OverflowError) as error:
        raise AsrError(f"cannot listen on {host}:{port} ({error}); choose another --{name}-port or --host") from None
    return holder.getsockname()[1]


def _tritonserver(scratch: Path) -> tuple[list[str], dict[str, str]]:
    """Return the command and environment of the tritonserver on PATH, else of the one in nvidia-pytriton."""
    # The Python backend takes its packages from the first python3 on PATH.
    environment = os.environ | {"PATH": _search_path("PATH", Path(sys.executable).parent)}
    if installed := shutil.which("tritonserver"):
        usage = subprocess.run([installed, "--help"], capture_output=True, check=False)
        has_body_limit = b"--http-max-input-size" in usage.stdout + usage.stderr
        return [installed, *[f"--http-max-input-size={_MAX_BODY_BYTES}"] * has_body_limit], environment

    site = Path(str(distribution("nvidia-pytriton").locate_file("")))
    home = site / "pytriton/tritonserver"
    # The wheel has one stub per Python version, and the backend looks for it beside its own library.
    backend = shutil.copytree(home / "backends/python", scratch / "python")
    stubs = home / f"python_backend_stubs/{sys.version_info.major}.{sys.version_info.minor}"
    shutil.copy(stubs / "triton_python_backend_stub", backend)
    libraries = _search_path("LD_LIBRARY_PATH", Path(sys.base_prefix, "lib"), site / "nvidia_pytriton.libs")
    command = [str(home / "bin/tritonserver"), f"--backend-directory={scratch}"]
    return command, environment | {"LD_LIBRARY_PATH": libraries}


def _search_path(variable: str, *first: Path) -> str:
    return os.pathsep.join(filter(None, [*map(str, first), os.environ.get(variable)]))
