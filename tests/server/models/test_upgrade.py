"""An upgrade and a rollback as docs/upgrading.md gives them, and a reload that does not wait for its streams."""

import sys

import numpy as np
import pytest

from nemotron_client import Client, Reason, UnavailableError
from nemotron_export.export import export
from nemotron_export.repository.plan import Plan
from support.client_cases import streaming_case
from support.deploy_tools import metrics, wait_for
from support.fleet_cases import running_fleet
from support.nemo_cases import FIXTURES

SAMPLES, LANGUAGE, TEXT = streaming_case((70, 7, 7))
FIRST, REST = np.array_split(SAMPLES, 2)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with running_fleet(tmp_path_factory.mktemp("upgrade")) as running:
        yield running


def install(fleet, prefix):
    plan = Plan(["streaming"], prefix, python_env=sys.prefix)
    export(str(FIXTURES / "unified.nemo"), fleet.repository, "torch", plan=plan)
    fleet.triton.load_model(f"{prefix}asr_streaming")


def begin(client):
    stream = client.stream(language=LANGUAGE).__enter__()
    stream.push(FIRST)
    return stream


def finish(stream):
    stream.push(REST)
    stream.end()
    return "".join(update.delta for update in stream)


def retire(fleet, prefix):
    wait_for(lambda: metrics(fleet.server.metrics_url, f"{prefix}streaming_recognizer")["open_streams"] == 0)
    fleet.triton.unload_model(f"{prefix}asr_streaming", unload_dependents=True)


def test_an_upgrade_and_its_rollback_lose_no_word(fleet):
    url = fleet.server.grpc_url
    install(fleet, "v1_")
    with Client(url, prefix="v1_", retries=0) as old, Client(url, prefix="v2_", retries=0) as new:
        before_upgrade = begin(old)
        install(fleet, "v2_")
        before_rollback = begin(new)
        assert finish(before_upgrade) == TEXT
        after_rollback = begin(old)
        assert finish(before_rollback) == TEXT
        retire(fleet, "v2_")
        wait_for(lambda: not any(name.startswith("v2_") for name in fleet.loaded()))
        assert finish(after_rollback) == TEXT


def test_a_stream_that_is_cut_off_says_why(fleet):
    def assert_cut_off(stream):
        with pytest.raises(UnavailableError, match="reloaded or unloaded") as raised:
            finish(stream)
        assert raised.value.reason is Reason.RELOADED

    with Client(fleet.server.grpc_url, prefix="v1_", retries=0) as client:
        stream = begin(client)
        install(fleet, "v1_")
        assert_cut_off(stream)
        stream = begin(client)
        fleet.triton.unload_model("v1_asr_streaming", unload_dependents=True)
        assert_cut_off(stream)
