"""Programs from outside Python that some tests need. .ci/run installs them."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest


def tool(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on PATH; .ci/run shows how to install it")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return outcome


@contextmanager
def nginx(config, folder, port):
    """Run nginx as one process, until it listens on `port`. Its relative paths are in `folder`."""
    (folder / "nginx.conf").write_text(config)
    # As root, it would look for a group called nobody, which Debian lacks.
    settings = "daemon off; master_process off;" + " user root;" * (os.geteuid() == 0)
    command = [tool("nginx"), "-p", folder, "-e", "stderr", "-c", "nginx.conf", "-g", settings]

    def listening():
        assert process.poll() is None
        with socket.socket() as caller:
            return caller.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command) as process:
        try:
            wait_for(listening)
            yield
        finally:
            process.kill()
