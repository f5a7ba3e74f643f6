"""What the tests of deployment share. .ci/run installs the programs that they need."""

import json
import os
import re
import shutil
import socket
import socketserver
import struct
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from types import SimpleNamespace
from urllib.request import urlopen

import pytest
import yaml

from support.client_cases import ROOT

CHART = ROOT / "deploy/helm"
_HELD_PORTS = []
_PROXY = """
pid nginx.pid;
error_log stderr crit;
events {}
http {
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  access_log off;
  %s
}
"""


def missing(what):
    """Skip the test, or fail it where everything should have been installed."""
    (pytest.fail if os.environ.get("REQUIRE_TOOLS") else pytest.skip)(f"needs {what}; .ci/run shows how to install it")


def tool(*names):
    """The first of these programs that is on PATH."""
    return next(filter(None, map(shutil.which, names)), None) or missing(f"{names[0]} on PATH")


def wheel_folder():
    """Where nvidia-pytriton is installed, for the tests of what only its server does."""
    try:
        return Path(distribution("nvidia-pytriton").locate_file(""))
    except PackageNotFoundError:
        return missing("the nvidia-pytriton wheel")


def free_port():
    """It stays bound, so that the other worker is not given it. A server that reuses addresses can still listen."""
    _HELD_PORTS.append(holder := socket.socket())
    for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
        holder.setsockopt(socket.SOL_SOCKET, option, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return outcome


def metrics(url, model=""):
    """Each metric's sum over the models whose names end with `model`. Our own lose their prefix."""
    sums = defaultdict(float)
    with urlopen(f"http://{url}/metrics") as page:
        for name, labels, value in re.findall(r"(?m)^(?:nemotron_asr_)?(\w+){(.*)} (\S+)$", page.read().decode()):
            if re.search(rf'\bmodel="[^"]*{model}"', labels):
                sums[name] += float(value)
    return dict(sums)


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


def nginx_proxy(directives, folder, port):
    """`directives` are those of the http block."""
    return nginx(_PROXY % directives, folder, port)


def make_certificate(folder, name, subject):
    """Write a self-signed NAME.pem and its NAME.key, for a subject such as DNS:localhost."""
    options = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key -out {name}.pem"
    names = f"-subj /CN={name} -addext subjectAltName={subject}"
    subprocess.run([tool("openssl"), *f"req -x509 {options} {names}".split()], cwd=folder, check=True)


def render_chart(values):
    """The objects of a release called asr in the namespace speech, by "Kind/name"."""
    command = [tool("helm"), "template", "asr", CHART, "--namespace=speech", "--set=image=asr:1", "--values=-"]
    objects = yaml.safe_load_all(subprocess.check_output(command, input=json.dumps(values), text=True))
    return {f"{item['kind']}/{item['metadata']['name']}": item for item in objects if item}


@contextmanager
def name_server(addresses):
    """Answers each question for IPv4 addresses with `addresses`, as a cluster's DNS does for a headless Service."""

    def answer(request, caller, _):
        question, connection = request
        found = list(addresses) if question[-4:-2] == b"\0\1" else []
        records = b"".join(struct.pack(">HHHIH", 0xC00C, 1, 1, 1, 4) + socket.inet_aton(host) for host in found)
        connection.sendto(
            question[:2] + struct.pack(">5H", 0x8180, 1, len(found), 0, 0) + question[12:] + records, caller
        )

    with socketserver.UDPServer(("127.0.0.1", 0), answer) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}"
        server.shutdown()


@contextmanager
def balancer(addresses, ports, folder):
    """The chart's nginx, as its two urls. The replicas listen on `ports`, and `addresses` may change meanwhile."""
    front = {name: free_port() for name in ("http", "grpc")}
    with name_server(addresses) as resolver:
        config = render_chart({"balancer": {"resolver": resolver}})["ConfigMap/asr-balancer"]["data"]["nginx.conf"]
        moves = {"/tmp/": "", "listen 8000": f"listen 127.0.0.1:{front['http']}", ":8000 ": f":{ports['http']} "}
        moves |= {"listen 8001": f"listen 127.0.0.1:{front['grpc']}", ":8001 ": f":{ports['grpc']} "}
        for old, new in moves.items():
            config = config.replace(old, new)
        with nginx(config, folder, front["grpc"]):
            yield SimpleNamespace(**{f"{name}_url": f"127.0.0.1:{port}" for name, port in front.items()})
