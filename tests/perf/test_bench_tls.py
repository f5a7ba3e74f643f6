"""The measurements of `bench`, through a real nginx that wants a client certificate and a token."""

import json

import pytest

from nemotron_client import cli
from support.client_cases import CLIPS
from support.deploy_tools import free_port, make_certificate, nginx_proxy

PROXY = """
server {
  listen 127.0.0.1:%d ssl;
  http2 on;
  ssl_certificate server.pem; ssl_certificate_key server.key;
  ssl_client_certificate client.pem; ssl_verify_client on;
  if ($http_authorization != "Bearer s3cret") { return 401; }
  location / { grpc_pass %s; }
  location /v2 { proxy_pass http://%s; }
}
"""
TOKEN = "--header=Authorization: Bearer s3cret"
BRIEF = ["--latency-ms=560", "--streams=1", "--seconds=1.5"]


@pytest.fixture(scope="module")
def bench(server, tmp_path_factory):
    folder, port, cached = tmp_path_factory.mktemp("proxy"), free_port(), server("cached", "torch")
    make_certificate(folder, "server", "DNS:localhost")
    make_certificate(folder, "client", "DNS:client.test")
    manifest, result = folder / "manifest.jsonl", folder / "result.json"
    manifest.write_text(json.dumps({"audio_filepath": str(CLIPS / "en-young-man.wav"), "offset": 0, "duration": 2}))
    files = {"ca-cert": "server.pem", "client-cert": "client.pem", "client-key": "client.key"}
    access = [f"--url=localhost:{port}", *(f"--{flag}={folder / name}" for flag, name in files.items())]

    def run(name, *flags):
        http = [f"--http-url=localhost:{port}"] if name in ("offline", "interfaces") else []
        status = cli.main(["bench", name, str(manifest), "-o", str(result), *access, *http, *flags])
        return None if status else result.read_text()

    with nginx_proxy(PROXY % (port, cached.grpc_url, cached.http_url), folder, port):
        yield run


@pytest.mark.parametrize(
    ("name", "flags", "rows"),
    [
        ("offline", ["--protocols=grpc,http", "--concurrency=1", "--seconds=1.5"], 2),
        ("streaming", BRIEF, 1),
        ("capacity", [*BRIEF, "--burst=1"], 2),
        ("interfaces", ["--lengths=1", "--repeats=1"], 8),
    ],
)
def test_a_measurement_passes_and_its_result_keeps_no_token(bench, name, flags, rows):
    result = bench(name, TOKEN, *flags)
    measured = [row for table in json.loads(result)["tables"].values() for row in table]
    assert len(measured) == rows and not any(row.get("error") or row.get("first_error") for row in measured)
    assert "s3cret" not in result


@pytest.mark.parametrize(
    ("flags", "cause"), [([], "refused access"), ([TOKEN, "--server-name=localhost"], "has no --server-name")]
)
def test_a_refusal_is_one_line(bench, capsys, flags, cause):
    assert bench("streaming", *BRIEF, *flags) is None
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
