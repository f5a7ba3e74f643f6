"""`nemotron-asr bench` against a real server, and the arithmetic behind its verdicts."""

import hashlib
import json
import shutil
from collections import Counter

import numpy as np
import pytest

from nemotron_client import cli
from nemotron_client.protocol.errors import InvalidArgumentError
from nemotron_export.speech import read_clip
from nemotron_perf.bench.audio import read_clips
from nemotron_perf.bench.presets import preset_for
from nemotron_perf.load.callers import Log, Plan, schedule
from nemotron_perf.load.capacity import find_capacity, search
from nemotron_perf.load.endpoint import OperatingPoint, operating_points
from nemotron_perf.load.offline import Answered, offline_throughput, throughput
from nemotron_perf.load.paced import judge, paced_run
from nemotron_perf.load.target import Target
from support.client_cases import CLIPS
from support.nemo_cases import FIXTURES

ROW = '{"audio_filepath": "clip.wav"}'


@pytest.fixture
def cached(server):
    return server("cached", "torch")


@pytest.fixture
def manifest(tmp_path):
    shutil.copy(CLIPS / "en-young-man.wav", tmp_path / "clip.wav")
    path = tmp_path / "manifest.jsonl"
    path.write_text('{"audio_filepath": "clip.wav", "offset": 0, "duration": 2}\n')
    return path


@pytest.fixture
def bench(cached, manifest, tmp_path):
    def run(name, *arguments):
        output = tmp_path / f"{name}.json"
        assert cli.main(["bench", name, str(manifest), "--url", cached.grpc_url, "-o", str(output), *arguments]) == 0
        result, sha256 = (
            json.loads(output.read_text()),
            hashlib.sha256((FIXTURES / "cached.nemo").read_bytes()).hexdigest(),
        )
        served = {"name": "cached", "sha256": sha256, "revision": None, "backend": "torch", "precision": "fp32"}
        assert result["checkpoint"] == served
        return result

    return run


def test_manifest_as_windows_saves_it(manifest):
    part = '{"audio_filepath": "clip.wav", "offset": 0.5, "duration": 1}'
    manifest.write_bytes(f"\ufeff{ROW}\r\n\r\n{part}\r\n".encode())
    whole, cut = read_clips(manifest, 10)
    np.testing.assert_array_equal(whole, read_clip("en-young-man"))
    np.testing.assert_array_equal(cut, whole[8000:24000])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("{oops", "not JSON"),
        ('{"text": "hi"}', "audio_filepath"),
        ('{"audio_filepath": "gone.wav"}', "gone.wav"),
        ('{"audio_filepath": "manifest.jsonl"}', "cannot be decoded"),
        ('{"audio_filepath": "clip.wav", "offset": 99}', "no audio"),
    ],
)
def test_bad_row_is_named(manifest, row, cause):
    manifest.write_text(f"{ROW}\n\n{row}\n")
    with pytest.raises(InvalidArgumentError, match=f"line 3: .*{cause}"):
        read_clips(manifest, 10)


def test_presets_follow_the_gpu():
    chosen = [preset_for(capability) for capability in (None, "8.0", "8.9", "9.0", "10.0", "12.0")]
    assert chosen == ["cpu", "ampere", "ampere", "hopper", "blackwell", "blackwell"]


@pytest.mark.parametrize("guess", [1, 100, 5000])
@pytest.mark.parametrize("capacity", [0, 1, 7, 1400])
def test_search_brackets_the_capacity(capacity, guess):
    passed, failed = search(lambda level: level <= capacity, guess, 30)
    assert passed <= capacity < failed <= max(passed + 1, 1.05 * passed)


def test_search_stops_at_its_cap():
    assert search(lambda level: True, 10, 3) == (40, None)


def test_callers_are_staggered_and_paced():
    plan = Plan(Target(""), OperatingPoint(160, 160), [], streams=10, seconds=16, late_limit=0)
    callers, dues, leaving = map(np.array, zip(*schedule(plan, range(10)), strict=True))
    assert Counter(callers) == dict.fromkeys(range(10), 100)
    assert np.diff(dues).min() == pytest.approx(0.016)
    assert np.diff(dues[callers == 3]) == pytest.approx(0.16)
    assert leaving.sum() == len(set(dues[leaving] // 0.16)) == 10


@pytest.mark.parametrize(
    ("late", "changes", "verdict"),
    [
        (1, {}, "kept up"),
        (2, {}, "too slow"),
        (0, {"final": [1.0]}, "too slow"),
        (0, {"refused": 1}, "server full"),
        (2, {"refused": 1}, "server full"),
        (0, {"errors": ["INTERNAL"]}, "errors"),
        (0, {"busy": 0.99}, "kept up"),
        (2, {"busy": 0.99}, "load generator"),
        (2, {"overslept": [0.1]}, "load generator"),
    ],
)
def test_verdicts(late, changes, verdict):
    assert judge([Log(chunk=[0.2] * late + [0.1] * (1000 - late), **changes)], 0.16) == verdict


def test_rtfx_counts_until_the_last_answer():
    assert throughput(2, [[Answered(1, 2, 10)], [Answered(1, 5, 30)]]).rtfx == 10


def test_the_gateway_is_timed_on_the_same_chunks_as_the_sdk(bench):
    sdk, *routes = bench("gateway", "--streams=2", "--seconds=2", "--rounds=1", "--latency-ms=160")["tables"]["gateway"]
    assert [row["route"] for row in routes] == ["riva", "realtime"]
    for row in routes:
        assert row["chunks"] == sdk["chunks"] > 0 and row["chunk_ms.p50"] > 0 and row["gateway_busy"] > 0
        assert row["added_p95_ms"] == row["chunk_ms.p95"] - sdk["chunk_ms.p95"]


def test_latencies_are_discovered(cached):
    assert [point.latency_ms for point in operating_points(Target(cached.grpc_url))] == [1120, 560, 160, 80]


def test_offline_load(cached):
    clips = [read_clip("en-young-man")]
    found = offline_throughput(Target(cached.grpc_url), clips, concurrency=1, seconds=1)
    assert found.requests * len(clips[0]) / 16000 / found.rtfx >= 0.9
    with pytest.raises(InvalidArgumentError, match="prefix"):
        offline_throughput(Target(cached.grpc_url, "no_"), clips, concurrency=1, seconds=1)


def test_full_server_is_not_capacity_and_is_left_empty(cached):
    clips = [read_clip("en-young-man")]
    found = find_capacity(Target(cached.grpc_url), clips, 1120, seconds=2, guess=80, max_trials=1)
    assert (found.streams, found.best, found.failed_at, found.limit) == (0, None, 80, "server full")
    assert paced_run(Target(cached.grpc_url), clips, 1120, 64, seconds=2).refused_chunks == 0


def test_capacity_with_a_burst(bench):
    tables = bench("capacity", "--latency-ms=560", "--seconds=3", "--guess=3", "--max-trials=1", "--burst=2")["tables"]
    (trial,), (burst,) = tables["trials"], tables["burst"]
    assert tables["capacity"] == [{"latency_ms": 560, "capacity": "at least 3", "limit": "not reached"}]
    assert (trial["chunks"], trial["transcripts"], trial["differing_share"]) == (3 * 6, 3, 0)
    assert 0 < trial["chunk_ms.p50"] <= trial["chunk_ms.p99"] < 560
    assert trial["first_word_ms.p50"] > 0 and trial["final_ms.p50"] > 0
    assert burst["burst.offline.requests"] >= 2 and burst["burst.chunk_ms.p50"] > 0


def test_streaming_sweep_ends_at_a_full_server(bench):
    levels = ["--streams", "8", "200,400"]
    paced, full = bench("streaming", "--latency-ms=560", "--seconds=3", *levels)["tables"]["streaming"]
    assert paced["requests_per_second"] == pytest.approx(8 / 0.56, rel=0.2)
    assert "streams are in use" in full["error"]


def test_offline_sweep_and_its_report(bench, cached, tmp_path):
    result = bench("offline", "--http-url", cached.http_url, "--concurrency=2", "--seconds=2", "--label=<b>tiny")
    rows = result["tables"]["offline"]
    assert [row["protocol"] for row in rows] == ["grpc", "http"]
    assert all(row["rtfx"] == 2 * row["requests_per_second"] > 0 for row in rows)
    assert result["hardware"]["cores"] and "Version" in result["versions"]["perf_analyzer"]

    page = tmp_path / "report.html"
    assert cli.main(["bench", "report", str(tmp_path / "offline.json"), "-o", str(page)]) == 0
    assert (
        "&lt;b&gt;tiny; cached (torch, fp32, sha256 " in page.read_text()
        and page.read_text().count("data:image/png") == 1
    )


def test_report_refuses_other_files(manifest, tmp_path, capsys):
    assert cli.main(["bench", "report", str(manifest), "-o", str(tmp_path / "report.html")]) == 1
    assert "is not a result" in capsys.readouterr().err


def test_interfaces(bench, cached):
    rows = bench("interfaces", "--http-url", cached.http_url, "--lengths=3", "--repeats=1")["tables"]["interfaces"]
    assert [row["interface"] for row in rows] == ["SDK", "CLI", "gRPC", "HTTP"] * 2
    assert [row["rtfx"] * row["median_ms"] / 1000 for row in rows] == pytest.approx([3] * 4 + [2] * 4)
