"""The chart and the Compose file, as their own tools read them."""

import json
import os
import re
import shlex
import subprocess
import sys
from urllib.request import urlopen

import pytest

from nemotron_client.cli.root import build_parser
from nemotron_perf.bench.gateway import running_gateway
from support.client_cases import COMMAND, ROOT, offline_text
from support.deploy_tools import CHART, balancer, render_chart, tool
from support.gateway_cases import CLIP, openai_client

EVERYTHING = {
    "autoscaling": {"enabled": True},
    "monitoring": {"enabled": True},
    "balancer": {"tlsSecret": "certificate", "verifyClients": True},
    "gateway": {"enabled": True, "apiKeySecret": "key", "tlsSecret": "own", "balancerSecret": "client"},
    "storage": {"sharedClaim": "shared"},
    "gpus": 2,
    "maxStreams": 1000,
    "modes": "streaming",
    "prefix": "hr_",
    "exportFlags": "--precision fp8",
    "tritonFlags": {"grpc-max-connection-age": 3_600_000},
}


def parsed(*arguments):
    return build_parser().parse_args(arguments)


def test_the_chart_lints_and_asks_for_an_image():
    subprocess.run([tool("helm"), "lint", "--strict", CHART, "--set=image=asr:1"], check=True)
    done = subprocess.run([tool("helm"), "template", CHART], capture_output=True, text=True)
    assert done.returncode == 1 and "deploy/Dockerfile" in done.stderr


@pytest.mark.parametrize(
    "setting",
    [
        "drainSeconds=15m",
        "drainSeconds=null",
        "maxStream=5",
        "balancer.tlsSecrets=a",
        "modes={offline}",
        "gateway.apiKey=a",
    ],
)
def test_the_chart_names_a_setting_that_it_would_misread(setting):
    command = [tool("helm"), "template", CHART, "--set=image=asr:1", f"--set={setting}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and re.search(r"(\w+)=", setting)[1] in done.stderr


@pytest.mark.parametrize(
    "values", [{}, EVERYTHING, {"prefix": None, "exportFlags": None}], ids=["defaults", "everything", "left empty"]
)
def test_the_chart_runs_commands_that_exist_and_outwaits_the_drain(values):
    pod = render_chart(values)["StatefulSet/asr"]["spec"]["template"]["spec"]
    (server,) = pod["containers"]
    environment = {entry["name"]: entry["value"] for entry in server["env"]}
    export = parsed("export", environment["MODEL"], "-o", "models", *shlex.split(environment["EXPORT_FLAGS"]))
    serve = parsed("serve", "models", *server["args"][1:])
    assert serve.triton == [f"{flag}={value}" for flag, value in values.get("tritonFlags", {}).items()]
    assert server["resources"]["limits"]["nvidia.com/gpu"] == values.get("gpus", 1)

    for kind in ("startupProbe", "readinessProbe", "livenessProbe"):
        probe = parsed(*server[kind]["exec"]["command"][1:])
        assert (probe.modes, probe.prefix) == (export.modes, export.prefix)
        assert probe.timeout < server[kind]["timeoutSeconds"]
    pause = int(server["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pod["terminationGracePeriodSeconds"] > pause + serve.drain_seconds


def gateway_of(chart):
    pod = chart["Deployment/asr-gateway"]["spec"]["template"]["spec"]
    return pod, pod["containers"][0]


def test_the_charts_gateway_needs_a_key_finds_its_secrets_and_outwaits_its_drain():
    assert not any("gateway" in name for values in ({}, {"gateway": None}) for name in render_chart(values))
    with pytest.raises(subprocess.CalledProcessError):
        render_chart({"gateway": {"enabled": True}})

    pod, container = gateway_of(chart := render_chart(EVERYTHING))
    args = parsed(*container["command"][1:])
    assert (args.url, args.prefix, args.allow_unauthenticated) == ("asr:8001", "hr_", False)
    secrets = {volume["name"]: volume["secret"]["secretName"] for volume in pod["volumes"]}
    mounted = {mount["mountPath"]: secrets[mount["name"]] for mount in container["volumeMounts"]}
    files = args.listen_cert, args.listen_key, args.ca_cert, args.client_cert, args.client_key
    assert [mounted[os.path.split(file)[0]] for file in files] == 2 * ["own"] + 3 * ["client"]
    assert [port["port"] for port in chart["Service/asr-gateway"]["spec"]["ports"]] == [args.port, args.riva_port]
    (scrape,) = chart["PodMonitor/asr-gateway"]["spec"]["podMetricsEndpoints"]
    assert scrape["authorization"]["credentials"] == container["env"][0]["valueFrom"]["secretKeyRef"]
    assert scrape["scheme"] == container["readinessProbe"]["httpGet"]["scheme"].lower() == "https"
    pause = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pod["terminationGracePeriodSeconds"] > pause + args.drain_seconds


def test_the_charts_gateway_works_through_the_charts_balancer(server, tmp_path):
    _, container = gateway_of(render_chart({"gateway": {"enabled": True, "allowUnauthenticated": True}}))
    replica = server("unified")
    ports = {"http": replica.http_url.rpartition(":")[2], "grpc": replica.grpc_url.rpartition(":")[2]}
    with (
        balancer(["127.0.0.1"], ports, tmp_path) as front,
        running_gateway(*container["command"][2:], "--host=127.0.0.1", f"--url={front.grpc_url}") as gateway,
        openai_client(gateway) as client,
    ):
        (model,) = client.models.list()
        assert model.id == "unified"
        assert client.audio.transcriptions.create(model=model.id, file=CLIP).text == offline_text(CLIP.stem)
        for probe in ("readinessProbe", "livenessProbe"):
            assert urlopen(gateway.http_url + container[probe]["httpGet"]["path"]).status == 200


def test_autoscaling_aims_at_a_share_of_every_gpus_capacity():
    chart = render_chart(EVERYTHING)
    (metric,) = chart["HorizontalPodAutoscaler/asr"]["spec"]["metrics"]
    assert (
        metric["pods"]["target"]["averageValue"] == "1200m"
        and metric["pods"]["metric"]["name"] == "nemotron_asr_occupancy"
    )
    assert "replicas" not in chart["StatefulSet/asr"]["spec"]  # or each upgrade would undo the autoscaler's choice


def test_the_charts_alerts_watch_their_own_release(tmp_path):
    (rules := tmp_path / "rules.yaml").write_text(json.dumps(render_chart(EVERYTHING)["PrometheusRule/asr"]["spec"]))
    subprocess.run([tool("promtool"), "check", "rules", rules], check=True)
    assert set(re.findall(r'job=\\"(.*?)\\"', rules.read_text())) == {"speech/asr"}


def test_compose_publishes_on_loopback_and_outwaits_the_drain():
    command = [tool("docker-compose"), "--file", ROOT / "deploy/compose.yaml", "config", "--format=json"]
    server = json.loads(subprocess.check_output(command, env={"MODES": "offline"}))["services"]["server"]
    assert {port["host_ip"] for port in server["ports"]} == {"127.0.0.1"}
    assert (ROOT / server["build"]["dockerfile"]).is_file()
    export = parsed("export", "-o", "models", *shlex.split(server["environment"]["EXPORT_FLAGS"]))
    assert parsed(*server["healthcheck"]["test"][2:]).modes == export.modes == ["offline"]
    minutes, seconds = map(int, re.findall(r"\d+", server["stop_grace_period"]))
    assert 60 * minutes + seconds > parsed("serve", "models", *server["command"][1:]).drain_seconds


def test_composes_gateway_is_published_apart_from_the_server_and_needs_the_key(gateway):
    compose = [tool("docker-compose"), "--file", ROOT / "deploy/compose.yaml"]
    assert subprocess.check_output([*compose, "config", "--services"], env={}, text=True).split() == ["server"]
    given = {"GATEWAY_LISTEN": "0.0.0.0", "NEMOTRON_GATEWAY_API_KEY": "key"}
    config = subprocess.check_output([*compose, "--profile=gateway", "config", "--format=json"], env=given)
    service, server = (json.loads(config)["services"][name] for name in ("gateway", "server"))
    args = parsed(*service["entrypoint"][1:])
    assert {(port["host_ip"], port["target"]) for port in service["ports"]} == {
        ("0.0.0.0", args.port),
        ("0.0.0.0", args.riva_port),
    }
    assert {port["host_ip"] for port in server["ports"]} == {"127.0.0.1"}
    assert service["environment"] == {"NEMOTRON_GATEWAY_API_KEY": "key"} and not args.allow_unauthenticated
    check = service["healthcheck"]["test"][-1].replace(f"http://127.0.0.1:{args.port}", gateway.http_url)
    assert gateway.http_url in check
    subprocess.run([sys.executable, "-c", check], check=True)


def test_the_image_does_not_settle_for_the_cpu_when_its_gpu_is_unusable(tmp_path):
    (tmp_path / "torch").mkdir()  # one that counts a GPU but cannot open it, as under an old driver
    (tmp_path / "torch/cuda.py").write_text("device_count = lambda: 1\nget_device_name = lambda _: exit('old driver')")
    (tmp_path / "torch/__init__.py").touch()
    environment = {"HOME": tmp_path, "PYTHONPATH": tmp_path, "PATH": f"{COMMAND.parent}:{os.defpath}"}
    done = subprocess.run([ROOT / "deploy/start.sh"], env=environment, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (1, "old driver\n")
    assert not (tmp_path / "exports").exists()
