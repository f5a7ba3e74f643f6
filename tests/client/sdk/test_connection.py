"""TLS, headers, deadlines and retries, with a real nginx before the real server."""

import asyncio
import re
import socket
import subprocess
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from nemotron_client import AsrError, AsyncClient, Client, DeadlineError, InvalidArgumentError, Tls, UnavailableError
from nemotron_client.cli import main
from support.client_cases import CLIPS, COMMAND, offline_text, streaming_case
from support.deploy_tools import free_port, make_certificate, nginx_proxy, wait_for

CLIP = CLIPS / "en-young-man.wav"
TOKEN = {"Authorization": "Bearer s3cret"}
# A call's `x-route` header makes the proxy act as a server that is down. Each call is a line in the log.
PROXY = """
log_format calls "$http_x_test $http_x_test$uri";
server {
  listen 127.0.0.1:%d ssl;
  http2 on;
  access_log calls.log calls;
  ssl_certificate server.pem; ssl_certificate_key server.key;
  ssl_client_certificate client.pem; ssl_verify_client optional;
  if ($ssl_client_verify != SUCCESS) { return 403; }
  if ($http_authorization != "Bearer s3cret") { return 401; }
  if ($http_x_route = down) { return 503; }
  location / { grpc_pass %s; }
}
"""


@pytest.fixture(scope="module")
def proxy(server, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("proxy"), free_port()
    for name in ("server", "client"):
        make_certificate(folder, name, f"DNS:{name}.test")
    files = {"ca": folder / "server.pem", "certificate": folder / "client.pem", "key": folder / "client.key"}

    def client(headers=TOKEN, retries=3, timeout=60, **tls):
        tls = Tls(**files | {"server_name": "server.test"} | tls)
        return Client(f"127.0.0.1:{port}", tls=tls, headers=headers, retries=retries, timeout=timeout)

    def calls(name):
        return Counter((folder / "calls.log").read_text().split())[name]

    with nginx_proxy(PROXY % (port, server("unified").grpc_url), folder, port):
        yield SimpleNamespace(folder=folder, url=f"127.0.0.1:{port}", client=client, calls=calls)


def offline(client):
    assert client.transcribe(CLIP).text == offline_text(CLIP.stem)


def streamed(client):
    samples, language, expected = streaming_case((70, 7, 7))
    assert "".join(update.delta for update in client.transcribe_stream([samples], language=language)) == expected


both_calls = pytest.mark.parametrize("call", [offline, streamed])


@both_calls
def test_a_call_passes_with_a_client_certificate_and_a_token(proxy, call):
    with proxy.client() as client:
        call(client)


@both_calls
@pytest.mark.parametrize("wrong", [{"headers": {}}, {"certificate": None, "key": None}], ids=["token", "certificate"])
def test_refused_access_is_named_and_not_unavailable(proxy, call, wrong):
    with proxy.client(**wrong) as client, pytest.raises(AsrError, match="refused access") as raised:
        call(client)
    assert not isinstance(raised.value, UnavailableError)


@pytest.mark.parametrize("wrong", [{"ca": None}, {"server_name": "other.test"}], ids=["authority", "name"])
def test_a_server_that_is_not_the_expected_one_is_sent_nothing(proxy, wrong):
    with (
        proxy.client(TOKEN | {"x-test": "stranger"}, retries=0, **wrong) as client,
        pytest.raises(UnavailableError, match=r"(?i)verif"),
    ):
        offline(client)
    assert proxy.calls("stranger") == 0


@both_calls
def test_an_unavailable_server_is_tried_again_with_fresh_headers(proxy, call):
    routes, name = ["down", "down", "up"], f"again-{call.__name__}"
    with proxy.client(lambda: TOKEN | {"x-test": name, "x-route": routes.pop(0)}) as client:
        call(client)
    method = "ModelInfer" if call is offline else "ModelStreamInfer"
    assert wait_for(lambda: proxy.calls(f"{name}/inference.GRPCInferenceService/{method}") == 3, seconds=10)


def test_a_streams_refusal_is_told_rightly_however_soon_it_comes(proxy):
    for headers, kind in (({}, AsrError), (TOKEN | {"x-route": "down"}, UnavailableError)):
        with proxy.client(headers, retries=0) as client:
            for _ in range(50):
                with pytest.raises(AsrError) as raised:
                    list(client.transcribe_stream([]))
                assert type(raised.value) is kind and ("refused access" in str(raised.value)) == (not headers)


def test_retries_end_at_their_count_or_the_deadline_and_spare_bad_input(proxy):
    down = TOKEN | {"x-route": "down"}
    with proxy.client(down | {"x-test": "count"}, retries=2) as client, pytest.raises(UnavailableError):
        offline(client)
    started = time.monotonic()
    with proxy.client(down, retries=100, timeout=0.5) as client, pytest.raises(UnavailableError):
        offline(client)
    assert time.monotonic() - started < 3
    with proxy.client(TOKEN | {"x-test": "bad"}) as client, pytest.raises(InvalidArgumentError):
        client.transcribe(b"not audio")
    assert wait_for(lambda: (proxy.calls("count"), proxy.calls("bad")) == (3, 1), seconds=10)


@both_calls
def test_a_call_past_its_deadline_is_not_sent_again(call):
    tries = []
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"127.0.0.1:{silent.getsockname()[1]}"
        with Client(url, timeout=0.3, headers=lambda: tries.append(1) or {}) as client, pytest.raises(DeadlineError):
            call(client)
    assert len(tries) == 1


@pytest.mark.parametrize("command", ["transcribe", "stream"])
def test_the_commands_take_files_as_windows_saves_them(proxy, tmp_path, capsys, command):
    ca, both, headers = tmp_path / "ca.pem", tmp_path / "both.pem", tmp_path / "headers.txt"
    client = "".join((proxy.folder / name).read_text() for name in ("client.pem", "client.key"))
    texts = {ca: (proxy.folder / "server.pem").read_text(), both: client, headers: "Authorization: Bearer s3cret\n\n"}
    for path, text in texts.items():
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    flags = [f"--ca-cert={ca}", f"--client-cert={both}", "--server-name=server.test", f"--header=@{headers}"]
    assert main([command, str(CLIP), f"--url={proxy.url}", "--timeout=60", *flags]) == 0
    assert capsys.readouterr().out.strip()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--ca-cert=missing.pem"], "No such file.*missing.pem"),
        (["--ca-cert=client.key"], "client.key holds no PEM certificate"),
        (["--client-key=client.key"], "needs its certificate"),
        (["--client-cert=client.pem", "--client-key=server.key"], "server.key its key"),
        (["--header=Bearer s3cret"], "NAME: VALUE"),
        (["--header=Bearer s3cret:"], "name must be"),
        (["--header=token: s3cret\r\nx: y"], "token must be one line"),
        (["--url=https://127.0.0.1:1"], "no scheme"),
        (["--timeout=0"], "positive"),
    ],
)
def test_a_wrong_flag_is_one_line_that_quotes_no_secret(proxy, monkeypatch, capsys, flags, cause):
    monkeypatch.chdir(proxy.folder)
    assert main(["transcribe", str(CLIP), f"--url={proxy.url}", *flags]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert re.search(cause, line) and "s3cret" not in line


@both_calls
def test_a_closed_client_says_so(server, call):
    with Client(server("unified").grpc_url) as client:
        pass
    with pytest.raises(AsrError, match="client is closed"):
        call(client)
    client.close()


def test_closing_a_client_fails_the_call_in_flight():
    async def close_during_a_call(url):
        async with AsyncClient(url) as client:
            call = asyncio.create_task(client.transcribe(b"audio"))
            await asyncio.sleep(0.1)
        await call

    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(AsrError, match="client is closed"):
        asyncio.run(close_during_a_call(f"127.0.0.1:{silent.getsockname()[1]}"))


def test_a_proxy_for_downloads_is_not_asked_for_this_machine(server):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        environment = {"https_proxy": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        subprocess.run([COMMAND, "probe", f"--url={server('unified').grpc_url}"], env=environment, check=True)
