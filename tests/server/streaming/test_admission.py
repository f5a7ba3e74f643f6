"""A stream counts by its cost, against what was measured."""

import json

import numpy as np
import pytest
import torch
from tritonclient.utils import InferenceServerException

from nemotron_client.protocol.errors import Reason
from nemotron_client.protocol.options import Context, Options
from nemotron_export.export import build
from nemotron_export.repository.plan import find_bundles
from nemotron_export.speed.capacity import measure_capacity, streams_on_time
from nemotron_perf.budgets.device import simulated_recognizer
from nemotron_perf.budgets.served import write_repository
from nemotron_server.bundle.bundle import Bundle
from nemotron_server.launcher import Server
from nemotron_server.streaming.capacity import WHOLE, Capacity
from nemotron_server.streaming.pool import Chunk, StreamPool
from support.deploy_tools import metrics
from support.nemo_cases import source
from support.stock_client import StockClient, edit_config, new_id

STREAMS = {2080: 40, 1120: 30, 560: 12, 320: 6, 240: 6, 160: 6}


@pytest.fixture
def capacity():
    return Capacity(source("unified").config, STREAMS, {latency: 3 * count for latency, count in STREAMS.items()})


def test_a_slower_device_or_a_longer_lone_step_keeps_fewer_streams_on_time():
    assert streams_on_time(0.08, 0.001, 0.001) == 64
    assert streams_on_time(0.08, 0.001, 0.002) == 32
    assert streams_on_time(0.08, 0.02, 0.0009) == 22
    assert streams_on_time(0.08, 0.05, 0.001) == 1


def test_the_measure_never_passes_what_a_simulated_device_can_encode():
    recognizer = simulated_recognizer(source("cached").config, slots=4, device_us=5000)  # 200 times real time
    streams = measure_capacity(recognizer).streams
    assert streams.keys() == {mask.chunk * 80 for mask in recognizer.config.cached_masks}
    assert all(1 <= count <= 0.8 * 200 for count in streams.values()) and max(streams.values()) > 1


@pytest.mark.parametrize(
    ("context", "streams"),
    [
        ((70, 7, 7), 30),
        ((154, 7, 7), 15),
        ((35, 7, 7), 45),
        ((0, 7, 7), 90),
        ((0, 7, 0), 90),
        ((255, 1, 0), 6 * 72 / 256),
    ],
)
def test_a_context_costs_by_its_frames(capacity, context, streams):
    assert WHOLE / capacity.share(Context(*context)) == pytest.approx(streams)


def test_a_stored_capacity_without_the_small_windows_times_gives_them_no_discount(capacity, tmp_path):
    (path := tmp_path / "capacity.json").write_text(json.dumps(STREAMS))
    assert WHOLE / Capacity.read(capacity.config, path).share(Context(10, 7, 7)) == pytest.approx(30)


def test_a_shorter_left_context_is_measured_to_buy_streams(monkeypatch):
    recognizer = simulated_recognizer(source("unified").config, slots=4)

    def device_seconds_of_a_full_step(_, steps):
        return np.diff([recognizer.executor.encoder.busy_seconds for _ in steps]).max()

    monkeypatch.setattr("nemotron_export.speed.capacity.mean_step_seconds", device_seconds_of_a_full_step)
    measured, frame_seconds, request_seconds = measure_capacity(recognizer), 30e-6 * 0.08, 70e-6
    expected = 0.8 * 0.56 / (49 * frame_seconds + request_seconds)
    assert WHOLE / measured.share(Context(35, 7, 7)) == pytest.approx(expected, rel=0.01)


def test_a_context_costs_by_its_steps_a_second(capacity):
    assert WHOLE / capacity.share(Context(44, 26, 26)) == pytest.approx(2 * STREAMS[2080])


def test_shares_come_back_however_a_stream_goes_and_an_idle_pool_takes_any_one(capacity):
    now = [0]
    pool = StreamPool(simulated_recognizer(capacity.config, 64), Options(), 64, 60, lambda: now[0], capacity)

    def start(ids, parameters="{}"):
        return [getattr(answer, "reason", None) for answer in pool.step([Chunk(i, b"", parameters, True) for i in ids])]

    assert start(range(31)) == [None] * 30 + [Reason.STREAMS_FULL]
    assert start([0]) == [None]  # a second START takes its own stream's place
    pool.step([Chunk(index, b"", end=True) for index in range(15)])
    assert pool.occupancy == pytest.approx(0.5)
    now[0] = 61
    assert start([1, 2], '{"context": "250,1,5"}') == [None, Reason.STREAMS_FULL]
    pool.step([Chunk(1, b"", end=True)])
    assert pool.occupancy == 0


def test_a_served_gpu_refuses_one_stream_too_many_and_reports_its_occupancy(capacity, tmp_path):
    (bundle,) = find_bundles(write_repository(tmp_path, capacity.config, ["streaming"]))
    capacity.write(bundle.capacity_path(torch.device("cpu")))  # where the simulated device runs
    with Server.on_free_ports(tmp_path) as server:
        client = StockClient(server)
        for latency_ms in [160] * 3 + [1120] * 14:
            client.send(new_id(), start=True, latency_ms=latency_ms)
        assert metrics(server.metrics_url)["occupancy"] == pytest.approx(3 / 6 + 14 / 30, abs=1e-5)
        with pytest.raises(InferenceServerException, match=r"UNAVAILABLE: .* 160 ms .* the 17 .*\[streams_full\]"):
            client.send(new_id(), start=True, latency_ms=160)
        client.send(new_id(), start=True, latency_ms=1120)
        assert metrics(server.metrics_url)["streams_refused_total"] == 1
        server.kill()


def test_instances_on_one_device_share_its_capacity(capacity, tmp_path):
    (bundle,) = find_bundles(write_repository(tmp_path, capacity.config, ["streaming"]))
    capacity.write(bundle.capacity_path(torch.device("cpu")))
    edit_config(tmp_path, "streaming_recognizer", "count: 1", "count: 2")
    with Server.on_free_ports(tmp_path) as server:
        client = StockClient(server)
        for _ in range(STREAMS[160]):
            client.send(new_id(), start=True, latency_ms=160)
        with pytest.raises(InferenceServerException, match="streams_full"):
            client.send(new_id(), start=True, latency_ms=160)
        server.kill()


def test_build_measures_each_kind_of_gpu_unless_max_streams_is_a_number(capacity, tmp_path, monkeypatch):
    gpu, measured = ["first"], []
    monkeypatch.setattr("nemotron_export.export.device_for", lambda backend: torch.device("cuda"))
    monkeypatch.setattr("nemotron_server.bundle.bundle.device_name", lambda device: gpu[0])
    monkeypatch.setattr(Bundle, "recognizer", lambda self, device, threads, slots: gpu[0])
    monkeypatch.setattr("nemotron_export.speed.capacity.measure_capacity", lambda on: measured.append(on) or capacity)
    (bundle,) = find_bundles(write_repository(tmp_path, capacity.config, ["streaming"]))
    for gpu[0], if_missing in [("first", True), ("first", True), ("second", True), ("second", False)]:
        build(tmp_path, if_missing)
    assert Capacity.read(capacity.config, bundle.capacity_path(torch.device("cuda"))) == capacity
    edit_config(tmp_path, "streaming_recognizer", 'string_value: "auto" } }\n# A stream', 'string_value: "9" } }\n#')
    build(tmp_path)
    assert measured == ["first", "second", "second"]
