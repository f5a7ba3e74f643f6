"""`make finetune`. The cases that train need NeMo's environment, and run in `make test-real`."""

import json
import os
import re
import signal
import subprocess
import tarfile
import time

import numpy as np
import pytest
import soundfile
import torch
import yaml

from finetune.manifests import Clip, mixed, read_clips, within
from nemotron_client.protocol.errors import InvalidArgumentError
from nemotron_export.checkpoints import read_checkpoint
from reference.trained.speech import DIGITS, RATE, speak
from support.client_cases import ROOT
from support.nemo_cases import FIXTURES

GOOD = {"audio_filepath": "two-seconds.flac", "text": "Dobar dan."}


@pytest.fixture
def manifest(tmp_path):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, (88_200, 2))
    soundfile.write(tmp_path / "two-seconds.flac", noise, 44_100)
    (tmp_path / "cut.flac").write_bytes((tmp_path / "two-seconds.flac").read_bytes()[:100_000])
    (tmp_path / "words.wav").write_text("no audio")

    def written(*rows):
        (path := tmp_path / "rows.jsonl").write_text("\n".join(r if type(r) is str else json.dumps(r) for r in rows))
        return path

    return written


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("{", "not JSON"),
        ({"audio_filepath": "two-seconds.flac"}, 'its transcript in "text"'),
        (GOOD | {"text": 7}, "text must be a string"),
        (GOOD | {"text": "\ud800"}, "surrogates"),
        (GOOD | {"audio_filepath": "absent.wav"}, "No such file.*absent.wav"),
        (GOOD | {"audio_filepath": "words.wav"}, "NeMo cannot read .*words.wav"),
        (GOOD | {"audio_filepath": "cut.flac"}, "NeMo cannot read .*cut.flac"),
        (GOOD | {"offset": 1.5, "duration": 1}, "no audio from 1.5 to 2.5 s; the file lasts 2.00 s"),
        (GOOD | {"offset": 2}, "no audio from 2"),
    ],
)
def test_a_bad_row_is_named_with_its_line(manifest, row, cause):
    with pytest.raises(InvalidArgumentError, match=f"rows.jsonl, line 3: .*{cause}"):
        read_clips([manifest(GOOD, "", row)], ".")


def test_rows_get_their_true_lengths_and_lose_their_last_marks(manifest, tmp_path):
    rows = GOOD | {"duration": 0.5}, GOOD | {"offset": 0.5, "duration": 1.52, "text": "Da.\nNe, 5 % ?! "}
    path = str(tmp_path / "two-seconds.flac")
    assert read_clips([manifest(*rows)], ".?!") == [(path, 0, 2, "Dobar dan"), (path, 0.5, 1.5, "Da. Ne, 5 %")]


def test_clips_of_other_lengths_are_left_out_and_counted(capsys):
    clips = [Clip("a.wav", 0, seconds, "da") for seconds in (0.2, 0.3, 15, 15.1)]
    assert within(clips, 0.3, 15, "TRAIN") == clips[1:3]
    assert "2 left out" in capsys.readouterr().out
    with pytest.raises(InvalidArgumentError, match="TRAIN has no clip of 1 to 2 s"):
        within(clips, 1, 2, "TRAIN")


@pytest.mark.parametrize("diverse", [10, 10_000])
def test_the_last_phase_has_its_share_of_audio_however_much_other_speech_there_is(diverse):
    ours = [Clip(f"{n}.wav", 0, 7, "ours") for n in range(100)]
    clips = mixed(ours, [Clip(f"{n}.wav", 0, 2, "other") for n in range(diverse)], 0.7, seed=0)
    assert clips[:100] == ours
    assert sum(clip.duration for clip in clips) == pytest.approx(1000, abs=2)
    assert len(set(clips[100:])) == min(diverse, len(clips) - 100)


@pytest.fixture
def command(tmp_path):
    """The recipe on one-word clips, with its own loss, rates and augmentation."""
    with (rows := tmp_path / "digits.jsonl").open("w") as file:
        for word in DIGITS["hr"]:
            soundfile.write(tmp_path / f"{word}.wav", np.pad(speak(word, "hr"), RATE // 4), RATE)
            print(json.dumps({"audio_filepath": f"{word}.wav", "text": f"{word}."}), file=file)

    def made(*overrides, base="trained-en"):
        small = "trainer.accelerator=cpu workers=0 batch_size=5 phases.decoder.epochs=1 phases.whole.epochs=3"
        data = (f"{name}={rows}" for name in ("TRAIN", "IN_DOMAIN", "VALIDATION"))
        paths = f"BASE={FIXTURES / base}.nemo", f"OUT={tmp_path}/hr.nemo"
        keep = "--old-file=.venv-reference/installed"
        return ["make", "-C", ROOT, keep, "finetune", *paths, *data, f"ARGS={small} {' '.join(overrides)}"]

    return made


def member(path, name):
    with tarfile.open(path) as archive:
        file = archive.extractfile(f"./{name}")
        return yaml.safe_load(file) if name.endswith(".yaml") else torch.load(file)


def encoder_change(before, after):
    before, after = (member(path, "model_weights.ckpt") for path in (before, after))
    return max((after[key] - before[key]).abs().max() for key in before if key.startswith("encoder."))


@pytest.mark.real_weights
def test_the_recipe_resumes_after_a_kill_and_writes_what_export_takes(command, tmp_path):
    work = tmp_path / "hr.nemo.work"
    with subprocess.Popen(command(), start_new_session=True, stdout=subprocess.DEVNULL) as first:
        while not any(work.glob("whole/checkpoints/*epoch=1*")):
            assert first.poll() is None
            time.sleep(0.005)
        os.killpg(first.pid, signal.SIGKILL)
    assert not (work / "whole/best.nemo").exists()

    changed = subprocess.run(command("phases.whole.lr=1e-3"), capture_output=True, text=True)
    assert "holds a run that differs in phases.whole.lr;" in changed.stderr

    log = subprocess.check_output(command(), stderr=subprocess.STDOUT, text=True)
    assert re.findall(r"^Phase (\w+)", log, re.MULTILINE) == ["whole", "domain"]
    assert re.search(r"Restored all states from the checkpoint at \S+-last.ckpt", log)
    assert re.search(r"Epoch 2, global step 12: ", log)
    assert "Epoch 0, global step 4: " not in log
    assert "fastemit_lambda': 0.005" in log
    assert "Skipping augmentation" not in log

    assert encoder_change(FIXTURES / "trained-en.nemo", work / "decoder/best.nemo") == 0
    assert 0 < encoder_change(work / "decoder/best.nemo", work / "whole/best.nemo") < 1e-4  # a few steps of 1e-5
    assert str(tmp_path) not in str(member(tmp_path / "hr.nemo", "model_config.yaml"))
    config = read_checkpoint(str(tmp_path / "hr.nemo")).config
    assert [tuple(context) for context in config.look_aheads] == [(70, 13), (70, 6), (70, 1), (70, 0)]
    assert config.max_pass_seconds == 15
    assert "č" in "".join(config.pieces)
    assert "." not in config.pieces


@pytest.mark.real_weights
@pytest.mark.parametrize(
    ("override", "base", "cause"),
    [
        ("phases.whole.epoch=2", "trained-en", "Key 'epoch' is not in struct"),
        ("data.train=[README.md]", "trained-en", "README.md, line 1: not JSON"),
        ("", "cached-prompt", "is not a cache-aware RNNT model without language prompts"),
        ("", "absent", "absent.nemo"),
    ],
)
def test_a_mistake_stops_the_recipe_before_training(command, tmp_path, override, base, cause):
    failed = subprocess.run(command(override, base=base), capture_output=True, text=True)
    assert failed.returncode
    assert re.search(f"^error: .*{cause}", failed.stderr, re.MULTILINE)
    assert not any(tmp_path.glob("hr.nemo.work/*/"))
