import ctypes.util
import fcntl
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import psutil
import pytest

from nemotron_client import AsrError, Client, UnavailableError
from nemotron_client.cli import main
from nemotron_server.launcher import Server, executable
from support.client_cases import CLIPS, COMMAND, offline_text, streaming_case
from support.deploy_tools import metrics, wait_for, wheel_folder
from support.stock_client import edit_config

FREE_PORTS = ["--http-port=0", "--grpc-port=0", "--metrics-port=0"]
PATH = os.pathsep.join(folder for folder in os.get_exec_path() if Path(folder) != COMMAND.parent)


class Serve:
    """`nemotron-asr serve`, from a venv that is not activated, with a temporary folder that marks what is its own."""

    def __init__(self, repository, folder, path, flags):
        self.log, self.scratch = folder / "log", folder / "scratch"
        self.scratch.mkdir()
        with self.log.open("w") as log:
            environment = os.environ | {"PATH": path, "TMPDIR": str(self.scratch)}
            command = [COMMAND, "serve", repository, *FREE_PORTS, *flags]
            self.process = subprocess.Popen(command, stderr=log, env=environment)
        self.name = wait_for(lambda: next(self.scratch.glob("nemotron-asr-*"), None)).name

    def logged(self, pattern):
        def search():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(pattern, self.log.read_text())

        return wait_for(search)

    def url(self):
        return self.logged(r"(?m)^ready: gRPC (127\.0\.0\.1:\d+),")[1]

    def triton(self):
        (found,) = (child for child in psutil.Process(self.process.pid).children() if child.name() == "tritonserver")
        return found

    def shared_memory(self):
        return list(Path("/dev/shm").glob(f"*{self.name}*"))

    def leftovers(self):
        processes = []
        for command_line in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):  # it ended meanwhile
                processes += [command_line] * (self.name.encode() in command_line.read_bytes())
        return [*processes, *self.shared_memory(), *self.scratch.glob(self.name)]

    def assert_exits_cleanly(self, seconds):
        assert self.process.wait(seconds) == 0
        wait_for(lambda: not self.leftovers(), seconds=2)
        assert "Traceback" not in self.log.read_text()


@pytest.fixture
def serve(repository, tmp_path):
    started = []

    def start(path=PATH, *flags):
        started.append(Serve(repository("unified"), tmp_path, path, flags))
        return started[-1]

    yield start
    for running in started:
        running.process.kill()
        running.process.wait()


def test_ctrl_c_lets_an_open_stream_finish_and_leaves_nothing(serve):
    samples, language, expected = streaming_case((70, 7, 7))
    running = serve()
    with Client(running.url()) as client, client.stream(language=language) as stream:
        assert running.shared_memory()
        running.process.send_signal(signal.SIGINT)
        running.logged("draining")
        with pytest.raises(UnavailableError):
            client.transcribe(samples)
        stream.push(samples)
        stream.end()
        assert "".join(update.delta for update in stream) == expected
    running.assert_exits_cleanly(seconds=15)


def test_a_queue_of_recordings_passes_the_probe_and_is_drained_past_tritons_own_wait(repository, tmp_path, capsys):
    copy = shutil.copytree(repository("unified"), tmp_path / "repository")
    edit_config(copy, "audio_frontend", "count: 2", "count: 1")
    edit_config(copy, "offline_recognizer", "max_batch_size: 8", "max_batch_size: 1")
    with (copy / "offline_recognizer/1/model.py").open("a") as model:
        model.write("import time\nanswer = TritonPythonModel._answer\n")
        model.write("TritonPythonModel._answer = lambda *arguments: time.sleep(1) or answer(*arguments)\n")
    flags = ["--exit-timeout-secs=1", "--model-control-mode=explicit", "--load-model=asr_offline"]
    with ExitStack() as clients:
        with Server(copy, http_port=0, grpc_port=0, metrics_port=0, flags=flags) as server:
            client = clients.enter_context(Client(server.grpc_url, retries=0))
            pool = clients.enter_context(ThreadPoolExecutor(8))
            answers = [pool.submit(client.transcribe, CLIPS / "en-young-man.wav") for _ in range(8)]
            wait_for(lambda: metrics(server.metrics_url, "audio_frontend")["nv_inference_request_success"] == 8)
            assert main(["probe", f"--url={server.grpc_url}", "--modes=offline", "--timeout=3"]) == 0
            assert "busy" in capsys.readouterr().out
        assert [answer.result().text for answer in answers] == [offline_text("en-young-man")] * 8


def test_a_second_signal_stops_at_once_and_spares_other_servers(serve, server):
    neighbour = server("unified")
    running = serve()
    with Client(running.url()) as client, client.stream() as stream:
        running.process.terminate()
        running.logged("draining")
        running.process.terminate()
        running.assert_exits_cleanly(seconds=5)
        with pytest.raises(UnavailableError):
            stream.end()
            list(stream)
    prefix = re.search("shm-region-prefix-name=([^\0]+)", Path(f"/proc/{neighbour.pid}/cmdline").read_text())[1]
    assert list(Path("/dev/shm").glob(f"{prefix}*"))


def test_ctrl_c_during_loading(serve):
    running = serve()
    wait_for(running.shared_memory)
    running.process.send_signal(signal.SIGINT)
    running.assert_exits_cleanly(seconds=5)
    assert "ready:" not in running.log.read_text()


def test_the_server_does_not_outlive_a_killed_launcher(serve):
    running = serve()
    wait_for(running.shared_memory)
    running.process.kill()
    assert wait_for(lambda: not running.leftovers(), seconds=5)


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The wheel's server, laid out as in NVIDIA's image. Returns its program, and the flag that names its backends."""
    home = tmp_path / "installed"
    (home / "bin").mkdir(parents=True)
    (home / "lib").symlink_to(wheel_folder() / "nvidia_pytriton.libs")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        (_, backends), _ = executable.find_tritonserver(tmp_path / "backends")
    # The models' processes need the wheel's libraries too. The program must find this one by itself.
    shutil.copytree(home / "lib", tmp_path / "lib", ignore=shutil.ignore_patterns("libssl*"), copy_function=os.symlink)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{sys.base_prefix}/lib:{tmp_path}/lib")
    return Path(shutil.copy(wheel_folder() / "pytriton/tritonserver/bin/tritonserver", home / "bin")), backends


def test_a_tritonserver_on_path_is_preferred_and_survives_a_form(serve, installed):
    program, backends = installed
    running = serve(f"{program.parent}:{os.defpath}", f"--triton={backends}")
    url = running.url()
    assert [flag for flag in running.triton().cmdline() if "backend-directory" in flag] == [backends]  # not the wheel's
    with pytest.raises(HTTPError):
        urlopen(f"http://{running.logged(r'HTTP ([^,]+), metrics')[1]}/v2/models/asr_offline/infer", bytes(10**7), 60)
    with Client(url) as client:
        assert client.transcribe(CLIPS / "en-young-man.wav").text == offline_text("en-young-man")


def test_a_dead_model_that_leaves_no_zombie_stops_the_server(serve, installed, tmp_path):
    """Current Tritons reap it. A parent that ignores SIGCHLD has no zombies either."""
    program, backends = installed
    script = tmp_path / "tritonserver"
    script.write_text(f'#!/bin/sh\nexec env --ignore-signal=CHLD "{program}" "{backends}" "$@"\n')
    script.chmod(0o755)
    flags = ["--triton=model-control-mode=explicit", "--triton=load-model=audio_frontend"]
    running = serve(f"{tmp_path}:{os.defpath}", *flags)
    running.url()
    model = running.triton().children()[0]
    model.kill()
    wait_for(lambda: not Path(f"/proc/{model.pid}").exists(), seconds=2)
    assert running.process.wait(60) == 1 and "a model's process died" in running.log.read_text()


@pytest.mark.parametrize("fatal", [signal.SIGSEGV, signal.SIGKILL])
def test_a_crash_during_the_drain_is_a_failure(serve, fatal):
    running = serve(PATH, "--triton=model-control-mode=explicit", "--triton=load-model=audio_frontend")
    running.url()
    with (running.scratch / running.name / "busy").open("a") as busy:
        fcntl.flock(busy, fcntl.LOCK_SH)  # as a model with work does
        running.process.terminate()
        running.logged("draining")
        running.triton().send_signal(fatal)
    assert running.process.wait(60) == 1
    assert f"the server crashed with signal {fatal:d}" in running.log.read_text()


def test_a_model_that_dies_during_the_drain_is_a_failure(serve):
    running = serve(PATH, "--triton=model-control-mode=explicit", "--triton=load-model=audio_frontend")
    running.url()
    with (running.scratch / running.name / "busy").open("a") as busy:
        fcntl.flock(busy, fcntl.LOCK_SH)
        running.process.terminate()
        running.logged("draining")
        running.triton().children()[0].kill()
    assert running.process.wait(60) == 1
    assert "a model's process died (out of memory?) during the drain" in running.log.read_text()


def test_no_tritonserver_at_all_is_said_plainly(repository, monkeypatch):
    models = repository("unified")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr("sys.path", [])  # where installed distributions are looked for
    with pytest.raises(AsrError, match=r"no tritonserver on PATH.*glibc 2\.35"), Server.on_free_ports(models):
        pass


def test_a_missing_libpython_is_named(repository, monkeypatch):
    """The wheel's stub for a Python that is not installed stands in for one whose Python has no shared library."""
    wheel_folder()
    absent = next(version for version in ("3.8", "3.9", "3.10") if not ctypes.util.find_library(f"python{version}"))
    models = repository("unified")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(executable, "_PYTHON", absent)
    with pytest.raises(AsrError, match=rf"libpython{absent}\.so\.1\.0; install it"), Server.on_free_ports(models):
        pass


def test_a_busy_port_is_named_at_once(repository):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        with (
            pytest.raises(AsrError, match=rf"127\.0\.0\.1:{port} .*already in use.*--grpc-port"),
            Server(repository("unified"), http_port=0, grpc_port=port, metrics_port=0),
        ):
            pass


def test_a_flag_that_would_move_a_port_behind_the_launchers_back_is_refused(repository):
    with pytest.raises(AsrError, match="ports"), Server(repository("unified"), flags=["--metrics-port=1"]):
        pass


def test_a_folder_that_is_no_repository(tmp_path):
    done = subprocess.run([COMMAND, "serve", tmp_path, *FREE_PORTS], capture_output=True, text=True, timeout=30)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and line.startswith(f"nemotron-asr: {tmp_path} is not a model repository")


def test_a_model_that_fails_to_load_gives_its_cause(repository, tmp_path):
    model = shutil.copytree(repository("unified") / "audio_frontend", tmp_path / "audio_frontend")
    (model / "1/model.py").write_text("import a_missing_package\n")
    with pytest.raises(AsrError, match=r"audio_frontend.*a_missing_package"), Server.on_free_ports(tmp_path):
        pass


def test_a_model_whose_process_dies_while_loading_is_an_error_not_a_hang(repository, tmp_path):
    copy = shutil.copytree(repository("unified"), tmp_path / "repository")
    (copy / "offline_recognizer/1/model.py").write_text("import os\nos.kill(os.getpid(), 9)\n")
    with pytest.raises(AsrError, match="died while loading"), Server.on_free_ports(copy):
        pass


def test_files_in_the_working_directory_are_not_imported_but_flags_can_name_them(serve, tmp_path, monkeypatch):
    (folder := tmp_path / "here").mkdir()
    for name in ("1.py", "numpy.py"):  # a model is imported as 1.model
        (folder / name).write_text("raise SystemExit('a stray file ran')")
    monkeypatch.chdir(folder)
    started = serve(PATH, "--triton", "log-file=triton.log")
    with Client(started.url()) as client:
        assert client.transcribe(CLIPS / "en-young-man.wav").text == offline_text("en-young-man")
    assert "verified" in (folder / "triton.log").read_text()
