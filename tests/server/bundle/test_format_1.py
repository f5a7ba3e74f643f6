"""Repositories that commit 6b18c80 exported. Users have these, so these tests must pass in every later release."""

import errno
import tarfile

import pytest
import torch

from nemotron_client.protocol.errors import AsrError
from nemotron_export.export import build
from nemotron_export.repository.plan import Plan, find_bundles
from nemotron_server.bundle import migration, pbtxt
from nemotron_server.bundle.description import Description
from nemotron_server.engine.languages import Languages
from nemotron_server.launcher import Server, server
from support.client_cases import CLIPS, offline_text
from support.nemo_cases import FIXTURES, audio, cases, pcm, spaced, window_option
from support.stock_client import StockClient, edit_config, text


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(FIXTURES / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "backend", "prefix"), [("unified", "onnx", ""), ("cached", "onnx", ""), ("cached-prompt", "torch", "hr_")]
)
def test_it_is_served_with_nemos_text(stored, name, backend, prefix):
    with Server.on_free_ports(stored / f"{name}-{backend}") as started:
        client = StockClient(started, prefix=prefix)
        for case in cases(name, "offline"):
            result = client.transcribe(pcm(audio(case)), encoding="pcm_s16le", language=case["language"], recover=False)
            assert result["text"] == spaced(case["text"])
        for case in cases(name, "streaming")[:2]:
            options = {"language": case["language"], "recover": False, **window_option(case)}
            results = client.stream(pcm(audio(case)), 32_000, **options)
            assert text(results) == spaced(case["text"])


@pytest.mark.parametrize(
    ("folder", "slots"),
    [("cached-prompt-torch", {"pt-BR": 12, "pt": 13, "Japanese": 10}), ("unified-onnx", {"pt-BR": 13, "es-ES": 3})],
)
def test_its_locales_get_their_own_prompts_where_the_model_was_trained_with_them(stored, folder, slots):
    languages = Languages(Description.open(next((stored / folder).rglob("model.json")).parent).config)
    assert {language: languages.resolve(language).slot for language in slots} == slots


def configs(repository):
    return {path.parent.name: path.read_text() for path in repository.glob("*/config.pbtxt")}


@pytest.mark.parametrize("native", [False, True])
def test_build_migrates_it_to_the_tensors_and_steps_of_a_new_export(stored, native):
    repository = stored / ("unified-native" if native else "unified-onnx")
    build(repository)
    migrated = configs(repository)
    build(repository)
    assert configs(repository) == migrated

    (bundle,) = find_bundles(repository)
    (stored / "new/asr_encoder").mkdir(parents=True)  # export writes the bundle there first
    Plan(["offline", "streaming"], native=native).write_models(stored / "new", bundle, torch.device("cpu"))
    assert migrated.keys() == configs(stored / "new").keys()
    for model, new in configs(stored / "new").items():
        for field in ("platform", "input", "output", "ensemble_scheduling"):
            assert getattr(pbtxt.parse(migrated[model]), field) == getattr(pbtxt.parse(new), field), model


@pytest.mark.parametrize("writable", [True, False])
def test_serve_keeps_the_owners_edits(stored, monkeypatch, writable):
    repository = stored / "unified-onnx"
    unusual = """# output [ {\nparameters:{key:"max_segment_ms", value:<string_value:"1" '000'>}\n# Defaults for"""
    edits = [
        ("audio_frontend", "count: 2", "count: 1"),
        ("audio_frontend", "# Defaults for", unusual),
        ("offline_recognizer", "max_batch_size: 8", "max_batch_size: 3  # measured"),
        ("asr_offline", "max_batch_size: 1", "max_batch_size: 1\nversion_policy { all {} }"),
    ]
    for edit in edits:
        edit_config(repository, *edit)
    before = configs(repository)

    def read_only(_):
        raise OSError(errno.EROFS, "Read-only file system")

    if not writable:  # permissions would not stop root
        monkeypatch.setattr(server, "migrate", read_only)
    with Server.on_free_ports(repository) as started:
        client = StockClient(started)
        result = client.transcribe((CLIPS / "en-young-man.wav").read_bytes())
        assert client.triton.get_model_config("offline_recognizer").config.max_batch_size == 3
    assert result["text"] == offline_text("en-young-man")
    assert len(result["segments"]) > 1
    assert all(new in configs(repository)[model] for model, _, new in edits)
    assert (configs(repository) != before) == writable != migration.needs_migration(repository)


def test_a_stock_servers_load_error_names_the_migration(stored, monkeypatch):
    monkeypatch.setattr(server, "needs_migration", lambda _: False)
    with pytest.raises(AsrError, match="run `nemotron-asr build REPO`"), Server.on_free_ports(stored / "unified-onnx"):
        pass
