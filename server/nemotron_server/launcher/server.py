"""Runs tritonserver on a model repository as a child process, and leaves nothing of it behind."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self, TextIO

from nemotron_client.protocol.errors import AsrError, InvalidArgumentError
from nemotron_client.protocol.uploads import BLOCK_BYTES
from nemotron_server.bundle.migration import migrate, migrate_copy, needs_migration
from nemotron_server.heap import TRITON_ENVIRONMENT
from nemotron_server.launcher import drain, model_threads
from nemotron_server.launcher.executable import find_tritonserver
from nemotron_server.launcher.stacks import with_large_stacks
from nemotron_server.launcher.stubs import Stubs

DRAIN_SECONDS = 30
# With the default of 8, Triton frees request state that a response still uses, and crashes under streaming load.
_GRPC_POOL_SIZE = 16_384
# Each instance starts with room for the SDK's largest request, so that it works on when others have filled /dev/shm.
_SHARED_BYTES = 2 * BLOCK_BYTES
_DEAD_MODEL_SECONDS = 3
_DEAD_MODEL = "a model's process died (out of memory?)"
_EXIT_SECONDS = 5  # the least that Triton gets, after the drain
_POLL_SECONDS = 0.05
_CONFIG_FLAG = re.compile("--(model-control-mode|strict-model-config)")
_OWN_FLAG = re.compile("--(allow-metrics|model-repository|(http|grpc|metrics)-(address|port))")
_RELATIVE_PATH_FLAG = re.compile(r"^--([\w-]+-(cert|key|file|directory)|trace-config=triton,file)=(?=[^/])")
# Log messages are JSON strings. Other errors, such as those on a missing CUDA driver, are harmless.
_FAILURE = re.compile(r'^E\d{4} .*?\] ("(?:failed to load|failed to start|Poll failed|Invalid argument).*")$', re.M)
# Triton says this, and then takes many seconds over a stack trace before it dies.
_FATAL_SIGNAL = re.compile(rf"Signal \(({signal.SIGABRT:d}|{signal.SIGSEGV:d})\) received")
# `read` returns when the launcher writes a line or dies, so this cleans up even after SIGKILL.
_JANITOR = 'read line; kill -KILL "-$1" 2>/dev/null; rm -rf "$2" /dev/shm/"$3"*'


class Server:
    """A running tritonserver, ready on entry and stopped on exit. A port of 0 stands for any free one.

    `flags` go to tritonserver.
    """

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
        drain_seconds: float = DRAIN_SECONDS,
        flags: Sequence[str] = (),
    ) -> None:
        self._repository = Path(repository).resolve()
        self._host = host
        self._ports = {"http": http_port, "grpc": grpc_port, "metrics": metrics_port}
        self._log, self._drain_seconds, self._flags = log, drain_seconds, flags
        self._failed = self._told_to_stop = self._lost_model = False
        self._fatal_signal = 0
        self._log_tail: deque[str] = deque(maxlen=1000)

    @classmethod
    def on_free_ports(cls, repository: Path, *, log: TextIO | None = None) -> Self:
        return cls(repository, http_port=0, grpc_port=0, metrics_port=0, log=log)

    def __enter__(self) -> Self:
        if not any(self._repository.glob("*/config.pbtxt")):
            raise InvalidArgumentError(
                f"{self._repository} is not a model repository; make one with: nemotron-asr export MODEL -o REPO"
            )
        if any(map(_OWN_FLAG.match, self._flags)):
            raise InvalidArgumentError("serve sets Triton's repository, addresses and ports, and needs its metrics")
        with ExitStack() as held_ports, ExitStack() as unless_ready:
            ports = {name: _hold_port(self._host, port, name, held_ports) for name, port in self._ports.items()}
            self.http_url, self.grpc_url, self.metrics_url = (f"{self._host}:{port}" for port in ports.values())
            self._spawn(ports)
            unless_ready.callback(self.kill)
            self._wait_for_load(ports["metrics"])
            unless_ready.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        """Let open requests and streams finish, for at most `drain_seconds`; an interrupt cuts that short.

        Raises if Triton has crashed or a model has died, unless it was killed or `wait` has already said so.
        """
        if self._janitor.returncode is not None:
            return
        try:
            self._drain_and_stop()
        finally:
            crash = self._crash()
            self.kill()
            if crash and not self._failed:
                raise AsrError(crash)

    def wait(self) -> None:
        """Block while the server runs, and raise if it ends badly or loses a model, which Triton would not restart."""
        while self._status() is None:
            time.sleep(_DEAD_MODEL_SECONDS)
            if self._status() is None and self._stubs.one_has_died():
                self._drain_seconds = min(self._drain_seconds, DRAIN_SECONDS)  # it takes no calls until it restarts
                self._failed = True
                raise AsrError(f"{_DEAD_MODEL}, so the server was stopped")
        if crash := self._crash():
            self._failed = True
            raise AsrError(crash)

    def kill(self) -> None:
        """Stop the server and its models' processes at once, and remove their files."""
        if self._janitor.returncode is None:
            self._janitor.communicate(b"\n")
        self._process.wait()
        self._log_reader.join(_EXIT_SECONDS)  # a process that left the group could keep the pipe open

    def _drain_and_stop(self) -> None:
        deadline = time.monotonic() + self._drain_seconds
        if self._status() is not None:
            return
        drain.refuse_work(self._scratch)
        self._say(f"draining: open requests and streams have {self._drain_seconds:g} s to finish\n")
        if not drain.wait_until_idle(self._scratch, self._drain_seconds):
            self._say("draining: time is up, and what is still open is cut off\n")
        self._lost_model = self._failed or self._stubs.one_stays_dead(_DEAD_MODEL_SECONDS)
        if self._status() is not None:
            return
        self._told_to_stop = True
        os.kill(self.pid, signal.SIGTERM)
        # Triton would wait in vain for a dead model.
        deadline = max(0 if self._lost_model else deadline, time.monotonic() + _EXIT_SECONDS)
        while self._status() is None and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)

    def _status(self) -> int | None:
        """As Popen's `poll`, inside which an interrupt can leave a lock held, so that `kill` would hang."""
        if self._process.returncode is not None:
            return self._process.returncode
        ended = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return ended and (ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status)

    def _crash(self) -> str | None:
        status = self._status() or -self._fatal_signal
        if status < 0:
            return f"the server crashed with signal {-status} ({signal.strsignal(-status)})"
        # Triton stops with 1 if it has given up waiting, as for a stream whose client has gone.
        if status and not (self._told_to_stop and status == 1):
            return f"the server stopped with status {status}"
        return f"{_DEAD_MODEL} during the drain" if self._lost_model else None

    def _wait_for_load(self, metrics_port: int) -> None:
        """Triton opens its ports once every model has loaded, and this one last."""
        next_check = time.monotonic()
        while not _is_listening(self._host, metrics_port):
            self._log_reader.join(_POLL_SECONDS)
            if not self._log_reader.is_alive():
                raise AsrError(f"the server did not start: {self._cause_of_exit()}")
            if time.monotonic() > next_check:
                next_check = time.monotonic() + _DEAD_MODEL_SECONDS
                if self._stubs.one_has_died():  # Triton would wait for it for ever
                    raise AsrError(f"a model's process died while loading (out of memory?) after: {self._last_line()}")

    def _spawn(self, ports: dict[str, int]) -> None:
        with ExitStack() as unless_spawned:
            self._scratch = scratch = Path(tempfile.mkdtemp(prefix="nemotron-asr-"))
            unless_spawned.callback(shutil.rmtree, scratch)
            shm_prefix = f"triton_python_backend_shm_region_{scratch.name}_"
            command, environment = find_tritonserver(scratch)
            # The Python backend dies on a path that is not ASCII.
            self._link_repository(scratch / "models")
            command += [
                f"--model-repository={scratch / 'models'}",
                f"--grpc-infer-allocation-pool-size={_GRPC_POOL_SIZE}",
                f"--backend-config=python,shm-region-prefix-name={shm_prefix}",
                f"--backend-config=python,shm-default-byte-size={_SHARED_BYTES}",
                model_threads.flag(),
            ]
            # To complete a config, Triton imports its model in a process of its own, which doubles the start's work.
            if _holds_only_our_models(self._repository) and not any(map(_CONFIG_FLAG.match, self._flags)):
                command.append("--disable-auto-complete-config")
            for name, port in ports.items():
                command += [f"--{name}-address={self._host}", f"--{name}-port={port}"]
            command += [_RELATIVE_PATH_FLAG.sub(lambda flag: f"{flag[0]}{Path.cwd()}/", flag) for flag in self._flags]
            # Triton's Python imports from the working directory first, so a stray file could stand in for a module.
            (nowhere := scratch / "empty").mkdir()
            # Sessions of their own keep a terminal's Ctrl-C from reaching either process directly.
            self._process = subprocess.Popen(
                with_large_stacks(command),
                cwd=nowhere,
                env=TRITON_ENVIRONMENT | environment | {drain.VARIABLE: str(scratch)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,
            )
            self.pid = self._process.pid
            self._stubs = Stubs(self.pid, shm_prefix)
            self._janitor = subprocess.Popen(
                ["/bin/sh", "-c", _JANITOR, "janitor", str(self.pid), scratch, shm_prefix],
                stdin=subprocess.PIPE,
                start_new_session=True,
            )
            unless_spawned.pop_all()
        self._log_reader = threading.Thread(target=self._read_log, daemon=True)
        self._log_reader.start()

    def _link_repository(self, link: Path) -> None:
        if needs_migration(self._repository):
            try:
                migrate(self._repository)
                self._say(f"migrated {self._repository} to the current format\n")
            except OSError as error:
                self._say(f"serving a migrated copy of {self._repository} ({error.strerror})\n")
                migrate_copy(self._repository, link)
                return
        link.symlink_to(self._repository)

    def _read_log(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                self._log_tail.append(line)
                if fatal := _FATAL_SIGNAL.match(line):
                    self._fatal_signal = int(fatal[1])
                self._say(line)

    def _say(self, line: str) -> None:
        if self._log:
            print(line, end="", file=self._log, flush=True)

    def _cause_of_exit(self) -> str:
        log = "".join(self._log_tail)
        if failure := _FAILURE.search(log):
            return json.loads(failure[1], strict=False).partition("\n")[0]
        return f"status {self._process.wait()} after: {self._last_line()}"

    def _last_line(self) -> str:
        return "".join(self._log_tail).strip().rpartition("\n")[2]


def _holds_only_our_models(repository: Path) -> bool:
    """Ensembles count, since they have nothing to complete."""

    def holds(path: Path, text: bytes) -> bool:
        return path.is_file() and text in path.read_bytes()

    return all(
        holds(model / "1/model.py", b"from nemotron_server.models.") or holds(model / "config.pbtxt", b'"ensemble"')
        for model in repository.iterdir()
        if model.is_dir()
    )


def _is_listening(host: str, port: int) -> bool:
    with socket.socket() as caller:
        return caller.connect_ex((host, port)) == 0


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
