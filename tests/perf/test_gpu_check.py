"""`make gpu-check`: its stages, what a failure costs, and what its timings and its check of the decoder see."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from nemotron_client.protocol.options import Options
from nemotron_export.backends import Source
from nemotron_export.speed.timing import step_seconds, streamed_speech
from nemotron_perf.gpu_check.decoder_graphs import batch_sizes, check_decoder
from nemotron_perf.gpu_check.runner import run_stage, summary
from nemotron_perf.seeded import seeded_checkpoint
from nemotron_server.bundle.selfcheck import VerificationError
from nemotron_server.engine.jobs import Job
from nemotron_server.engine.timeline import Timeline
from nemotron_server.executors.batch import FIRST_SLOT, START
from nemotron_server.streaming.latencies import choose_context
from nemotron_server.streaming.utterance import open_utterance
from support.nemo_cases import FIXTURES, source

ABSENT = "av babel grpc huggingface_hub onnxruntime polygraphy safetensors sentencepiece tritonclient yaml nemo"
STAGE = """
import os, sys, time
from pathlib import Path
from nemotron_perf.gpu_check.findings import Findings
findings = Findings(Path(sys.argv[1]))
for name, work in {
    "first": lambda: {"process": os.getpid()},
    "raises": lambda: {}["absent"],
    "dies": lambda: os._exit(7),
    "last": lambda: {"process": os.getpid()},
}.items():
    findings.measure("rows", {"name": name}, work)
"""


def gpu_check(out, *options, **settings):
    command = [sys.executable, "-m", "nemotron_perf.gpu_check", "--out", out, *options]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | settings)


def rows_of(path):
    return json.loads(path.read_bytes())["rows"]


def test_with_only_torch_it_verifies_every_family_and_names_what_it_skips(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({ABSENT.split()}))")
    options = ["--cpu", "--narrow", "--layers", "1", "--clips", "1", "--stages", "verify", "served", "nemo", "tensorrt"]
    done = gpu_check(tmp_path, *options, PYTHONPATH=str(tmp_path))
    assert done.returncode == 0, done.stderr
    rows = rows_of(tmp_path / "verify.json")
    assert [row["labels"]["model"] for row in rows] == ["unified-1", "cached-1", "tdt-1"]
    assert all(row["figures"]["boosted tokens share"] < 0.02 for row in rows)
    assert all(
        f"SKIPPED {name}" in done.stdout for name in ("tensorrt", "the NeMo baseline", "the figures through gRPC")
    )


def test_a_timed_checkpoint_gets_a_profile_and_strict_fails_on_a_skip(tmp_path):
    options = ["--cpu", "--clips", "2", "--model", FIXTURES / "cached.nemo", "--strict", "--stages", "speed", "nemo"]
    done = gpu_check(tmp_path, *options)
    timed, profiled = rows_of(tmp_path / "speed.json")
    assert timed["figures"].keys() >= {"encoder off by", "offline RTFx", "one step ms"}
    assert profiled["figures"]["offline"]["kernels"]
    assert (done.returncode, "FAILED" in done.stdout, "SKIPPED" in done.stdout) == (1, False, True)


@pytest.mark.skipif(torch.cuda.is_available(), reason="describes a machine without a GPU")
def test_it_fails_without_a_gpu(tmp_path):
    done = gpu_check(tmp_path)
    assert (done.returncode, done.stderr) == (1, "gpu-check: PyTorch sees no GPU\n")


def test_a_row_that_raises_or_ends_the_process_costs_no_other(tmp_path):
    path = tmp_path / "stage.json"
    rows = run_stage([sys.executable, "-c", STAGE, path], path, 200)
    assert [row["status"] for row in rows] == ["passed", "failed", "failed", "passed"]
    assert rows[0]["figures"] != rows[3]["figures"]
    assert "FAILED rows dies: its process ended with status 7" in summary(rows)


@pytest.mark.parametrize(("program", "reason"), [("exit(3)", "status 3"), ("import time; time.sleep(60)", "stopped")])
def test_a_stage_that_dies_or_hangs_outside_a_row_fails(tmp_path, program, reason):
    (row,) = run_stage([sys.executable, "-c", program], tmp_path / "stage.json", 60 if "exit" in program else 0.5)
    assert row["status"] == "failed"
    assert reason in row["reason"]


@pytest.mark.parametrize("name", ["unified", "cached"])
def test_the_timed_steps_are_those_of_a_real_stream(name, monkeypatch):
    recognizer, steps = source(name).plain_recognizer(slots=2), []
    recognize = recognizer.recognize
    monkeypatch.setattr(recognizer, "recognize", lambda jobs: steps.append(recognize(jobs)))
    step_seconds(recognizer, 1120, streams=2)
    context = choose_context(recognizer.config, Options(latency_ms=1120))
    for stream, samples in enumerate(streamed_speech(context, 2)):
        prompt = recognizer.config.prompts.get("auto", 0)
        utterance = open_utterance(recognizer.config, context, prompt, FIRST_SLOT, Timeline())
        (whole,) = recognize([Job(utterance.push(samples, last=False))])
        expected = np.array(whole.ids)[np.array(whole.frames) < len(steps) * context.chunk].tolist()
        assert expected
        assert [token for step in steps for token in step[stream].ids] == expected


@pytest.fixture(scope="module")
def seeded():
    return Source(seeded_checkpoint(1, torch.device("cpu"), narrow=True))


def test_batch_sizes_reach_every_graph():
    sizes = batch_sizes(1024)
    assert (sizes[0], sizes[-1]) == (1, 1024)
    assert max(np.diff(np.log(sizes[3:]))) <= np.log(1.25) + 1e-9


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda jobs: jobs[::-1] if len(jobs) == 3 else jobs, "plain tokens in batches of 3"),
        (lambda jobs: [job._replace(phrases=None) for job in jobs], "boosted tokens in batches of 1"),
        (lambda jobs: [job._replace(resume=START) for job in jobs], "resumed streams"),
    ],
)
def test_the_decoder_check_names_the_graph_that_is_wrong(seeded, spoil, named, monkeypatch):
    recognizer, yardstick = (seeded.plain_recognizer(slots=8) for _ in range(2))
    recognize = recognizer.recognize
    monkeypatch.setattr(recognizer, "recognize", lambda jobs: recognize(spoil(jobs)))
    with pytest.raises(VerificationError, match=named):
        check_decoder(recognizer, yardstick, 3)
