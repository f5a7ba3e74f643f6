"""Checkpoints are read whole, safely, or not at all."""

import hashlib
import io
import json
import re
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import yaml
from huggingface_hub import constants
from safetensors.torch import load_file, save_file

from nemotron_client import Checkpoint
from nemotron_client.cli import main
from nemotron_export.checkpoints import read_checkpoint
from nemotron_export.errors import CheckpointError, HubError
from nemotron_export.repository.plan import find_bundles
from support.nemo_cases import FIXTURES


def repacked(tmp_path, edit_config=None, edit_tensors=None, mode="w", rename=str, name="unified"):
    path = tmp_path / "edited.nemo"
    with tarfile.open(FIXTURES / f"{name}.nemo") as original, tarfile.open(path, mode) as edited:
        for member in filter(tarfile.TarInfo.isfile, original):
            data = original.extractfile(member).read()
            if edit_config and member.name.endswith(".yaml"):
                edit_config(config := yaml.safe_load(data))
                data = yaml.safe_dump(config).encode()
            if edit_tensors and member.name.endswith(".ckpt"):
                edit_tensors(tensors := torch.load(io.BytesIO(data)))
                torch.save(tensors, buffer := io.BytesIO())
                data = buffer.getvalue()
            member.name, member.size = rename(Path(member.name).name), len(data)
            edited.addfile(member, io.BytesIO(data))
    return str(path)


@pytest.mark.parametrize("name", ["tdt", "cached", "cached-prompt"])
def test_both_formats_give_the_same_model(name):
    nemo, folder = (read_checkpoint(str(FIXTURES / (name + ending))) for ending in (".nemo", "-transformers"))
    assert nemo.config.max_pass_seconds == (15 if name == "cached" else 40)  # transformers does not record it
    assert folder.config == replace(nemo.config, max_pass_seconds=40)
    torch.testing.assert_close(folder.tensors, nemo.tensors, rtol=0, atol=1e-7)


def test_members_are_read_in_place_whatever_their_paths(tmp_path):
    (inner := tmp_path / "inner").mkdir()
    checkpoint = read_checkpoint(repacked(inner, mode="w:gz", rename=lambda name: f"../{name}"))
    assert checkpoint.config == read_checkpoint(str(FIXTURES / "unified.nemo")).config
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["edited.nemo", "inner"]


def test_a_pickle_is_never_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    with pytest.raises(CheckpointError, match="could run code"):
        read_checkpoint(repacked(tmp_path, edit_tensors=lambda tensors: tensors.update(extra=Payload())))
    assert not (tmp_path / "ran").exists()


def test_absent_keys_take_nemos_defaults(tmp_path):
    def edit(config):
        del config["encoder"]["xscaling"], config["model_defaults"]["num_prompts"]
        config["train_ds"] = {"max_duration": 15}

    expected = read_checkpoint(str(FIXTURES / "unified.nemo")).config
    assert (expected.scale_input, expected.attention_bias, expected.max_pass_seconds) == (True, True, 40)
    assert read_checkpoint(repacked(tmp_path, edit)).config == replace(expected, max_pass_seconds=15)


@pytest.mark.parametrize(
    ("name", "trained", "validated", "seconds"), [("tdt", 10, 40, 40), ("tdt", 10, None, 15), ("cached", 15, 40, 15)]
)
def test_only_a_model_known_for_short_clips_gets_short_passes(tmp_path, name, trained, validated, seconds):
    def edit(config):
        config.update(train_ds={"max_duration": trained}, validation_ds={"max_duration": validated})

    assert read_checkpoint(repacked(tmp_path, edit, name=name)).config.max_pass_seconds == seconds


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("target", "nemo.collections.asr.models.EncDecCTCModelBPE"),
        ("preprocessor.normalize", "all_features"),
        ("preprocessor.sample_rate", 8000),
        ("encoder.self_attention_model", "rel_pos_local_attn"),
        ("encoder.subsampling_factor", 4),
        ("encoder.reduction", "pooling"),
        ("encoder.brand_new_option", True),
        ("encoder.d_model", "${model.width}"),
        ("decoder.normalization_mode", "layer"),
        ("joint.jointnet.activation", "tanh"),
        ("joint.num_extra_outputs", 3),
        ("decoding.strategy", "beam"),
    ],
)
def test_an_unimplemented_setting_is_named(tmp_path, setting, value):
    def edit(config):
        *sections, key = setting.split(".")
        for section in sections:
            config = config[section]
        config[key] = value

    with pytest.raises(CheckpointError, match=re.escape(setting)):
        read_checkpoint(repacked(tmp_path, edit))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda tensors: tensors.update({"encoder.adapter.weight": torch.ones(2)}), "not implemented: encoder.adapter"),
        (lambda tensors: tensors.pop("prompt_kernel.2.bias"), "lacks .*prompt_kernel.2.bias"),
        (lambda tensors: tensors.update({"joint.enc.bias": torch.ones(3)}), r"joint.enc.bias has shape \(3,\)"),
        (lambda tensors: tensors["joint.pred.bias"].fill_(torch.nan), "joint.pred.bias holds NaN"),
    ],
)
def test_a_wrong_tensor_is_named(tmp_path, edit, message):
    with pytest.raises(CheckpointError, match=message):
        read_checkpoint(repacked(tmp_path, edit_tensors=edit))


@pytest.mark.parametrize("size", [0, 100, 300_000])
def test_a_truncated_archive_is_an_error(tmp_path, size):
    (path := tmp_path / "cut.nemo").write_bytes((FIXTURES / "unified.nemo").read_bytes()[:size])
    with pytest.raises(CheckpointError, match="not a whole, readable"):
        read_checkpoint(str(path))


def test_a_missing_file_is_not_looked_for_on_the_hub():
    with pytest.raises(CheckpointError, match="does not exist"):
        read_checkpoint("models/absent.nemo")


def test_a_hub_revision_is_exported_and_recorded(tmp_path, monkeypatch):
    """The hub's own client, offline, on a cache that holds two commits of one model."""
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    old, new, model = 40 * "a", 40 * "b", tmp_path / "models--team--asr"
    (model / "refs").mkdir(parents=True)
    for reference, commit in (("v1", old), ("main", new)):
        (model / "refs" / reference).write_text(commit)
        (model / "snapshots" / commit).mkdir(parents=True)
    shutil.copy(FIXTURES / "tdt.nemo", model / "snapshots" / old)
    shutil.copytree(FIXTURES / "cached-transformers", model / "snapshots" / new, dirs_exist_ok=True)

    for revision, commit in ((None, new), (old, old)):
        checkpoint = read_checkpoint("team/asr", revision=revision)
        assert (checkpoint.revision, checkpoint.config.cache_aware) == (commit, commit == new)
    with pytest.raises(HubError, match="team/asr at v2"):
        read_checkpoint("team/asr", revision="v2")
    with pytest.raises(CheckpointError, match="only for a hub name"):
        read_checkpoint(str(FIXTURES / "tdt.nemo"), revision="v1")

    monkeypatch.setattr("signal.signal", lambda number, handler: handler)  # the command's would outlive this test
    flags = ["--revision=v1", "--backend=torch", "--precision=fp32", "--modes=offline"]
    assert main(["export", "team/asr", "-o", str(tmp_path / "repository"), *flags]) == 0
    sha256 = hashlib.sha256((FIXTURES / "tdt.nemo").read_bytes()).hexdigest()
    assert find_bundles(tmp_path / "repository")[0].checkpoint == Checkpoint("team/asr", sha256, old, "torch", "fp32")


def test_a_fine_tune_chooses_its_languages():
    config = read_checkpoint(str(FIXTURES / "unified.nemo"), ["ja-JP", "de"]).config
    assert config.prompts == {"ja-JP": 10, "de": 9, "auto": 127}
    with pytest.raises(CheckpointError, match="no prompt xx"):
        read_checkpoint(str(FIXTURES / "unified.nemo"), ["xx"])


def test_a_transformers_folder_with_unknown_parts_is_refused(tmp_path):
    folder = shutil.copytree(FIXTURES / "tdt-transformers", tmp_path / "folder")
    save_file(load_file(folder / "model.safetensors") | {"ctc_head.weight": torch.ones(1)}, tmp_path / "more")
    (tmp_path / "more").replace(folder / "model.safetensors")
    with pytest.raises(CheckpointError, match=r"not implemented: ctc_head\.weight"):
        read_checkpoint(str(folder))
    config = json.loads((folder / "config.json").read_bytes())
    config["encoder_config"]["hidden_act"] = "gelu"
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(CheckpointError, match=r"encoder_config\.hidden_act = 'gelu'"):
        read_checkpoint(str(folder))


def test_durations_without_a_head_for_them_are_refused(tmp_path):
    folder = shutil.copytree(FIXTURES / "cached-transformers", tmp_path / "folder")
    config = json.loads((folder / "config.json").read_bytes())
    (folder / "config.json").write_text(json.dumps(config | {"durations": [0, 1]}))
    with pytest.raises(CheckpointError, match=r"durations = \[0, 1\]"):
        read_checkpoint(str(folder))
