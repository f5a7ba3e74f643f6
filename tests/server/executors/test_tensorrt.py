"""TensorRT for RTX builds real engines without a GPU, but cannot run them. ONNX Runtime runs their graphs instead."""

import shutil
import tarfile
from dataclasses import replace

import pytest
import torch

from nemotron_client.protocol.errors import AsrError
from nemotron_client.protocol.options import Context
from nemotron_export import export
from nemotron_export.engines import build_engines, profiles
from nemotron_export.errors import ExportError
from nemotron_export.onnx_graphs import write_graphs
from nemotron_export.repository.plan import find_bundles
from nemotron_export.speech import all_speech, read_clip
from nemotron_server.bundle.graph_weights import read_subsampler
from nemotron_server.bundle.selfcheck import verify
from nemotron_server.engine.jobs import Job
from nemotron_server.executors.base import frame_budget
from nemotron_server.executors.batch import FIRST_SLOT, Window, whole_window
from nemotron_server.executors.bucketed import BucketedEncoder, buckets
from nemotron_server.executors.padded import batch_classes, plan_padded
from nemotron_server.network import DTYPES
from nemotron_server.streaming.windows import CachedWindows
from support import engine_stand_in
from support.engine_stand_in import Engine
from support.nemo_cases import FIXTURES, audio, cases, relative_error, source, tensors
from support.stock_client import edit_config

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")  # the interpreter's

CPU, GPU = torch.device("cpu"), torch.device("cuda")
AMPERE, BLACKWELL = (8, 0), (12, 0)


@pytest.mark.parametrize(
    ("name", "precision", "target"),
    [
        ("unified", "fp16", AMPERE),
        ("unified-en", "bf16", BLACKWELL),
        ("unified-plain", "fp8", BLACKWELL),
        ("tdt", "fp32", BLACKWELL),
        ("cached-prompt", "fp16", AMPERE),
    ],
)
def test_engines_build(repository, tmp_path, name, precision, target):
    bundle = find_bundles(repository(name))[0]
    if precision != bundle.precision:
        bundle = replace(bundle, path=tmp_path, precision=precision)
        write_graphs(bundle, source(name).weights_for(precision))
    layers_only = name != "tdt"  # the native layout's engine is the complete one
    build_engines(bundle, tmp_path, 512, layers_only, [target])
    weights = bundle.graph_path("encoder").with_suffix(".onnx.data")
    assert (tmp_path / ("layers.plan" if layers_only else "encoder.plan")).stat().st_size > weights.stat().st_size

    read = read_subsampler(bundle.config, bundle.graph_path("encoder"), DTYPES[precision], CPU).state_dict()
    for key in read.keys() - {"out.weight", "out.bias"}:
        assert read[key].equal(source(name).weights[f"encoder.subsampler.{key}"].to(DTYPES[precision])), key


@pytest.mark.parametrize("name", ["unified", "cached"])
def test_every_planned_batch_and_bucket_fits_a_profile_and_every_profile_the_budget(name):
    config = source(name).config
    boxes = [profile["subsampled"].max[:2] for profile in profiles(config, 512, layers_only=True)]
    assert all(count * frames <= frame_budget(GPU) for count, frames in boxes)

    lengths = [*range(1, 513), *[84] * 500, *[97] * 200, *[512] * 40, *[1] * 3000]
    batches = plan_padded(lengths, batch_classes(config, GPU), max_padding=768)
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    shapes = [(len(batch), max(lengths[index] for index in batch)) for batch in batches]
    for slots in (0, 1, 10_000):
        captured = buckets(config, GPU, slots)
        assert 0 < len(captured) <= 50  # each takes a context, and time at load
        shapes += captured
    for windows, longest in shapes:
        assert any(windows <= count and longest <= frames for count, frames in boxes)


def test_more_streams_than_a_tensor_can_hold_are_refused():
    with pytest.raises(ExportError, match=r"at most \d+ streams"):
        profiles(source("cached").config, 10**7, layers_only=True)


@pytest.fixture
def as_tensorrt(monkeypatch):
    """Relabels an ONNX repository, which has the same files, and gives it an engine."""
    engine_stand_in.stand_in(monkeypatch)
    monkeypatch.setattr(export, "device_for", lambda _: CPU)

    def relabelled(repository, streams, layers_only=True):
        bundle = replace(find_bundles(repository)[0], backend="tensorrt")
        bundle.write()
        bundle.engines_path(CPU).mkdir(parents=True)
        engine_stand_in.build_engines(bundle, bundle.engines_path(CPU), streams, layers_only)
        return bundle

    return relabelled


@pytest.fixture
def format_1(tmp_path):
    with tarfile.open(FIXTURES / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.mark.parametrize("old", [False, True])
def test_our_front_and_the_layers_give_nemos_tensors_in_a_graph_or_not(
    repository, format_1, as_tensorrt, monkeypatch, old
):
    folder = format_1 / "unified-onnx" if old else shutil.copytree(repository("unified"), format_1 / "new")
    monkeypatch.setattr(Engine, "capturable", not old)  # as TensorRT for RTX
    bundle, sentence = as_tensorrt(folder, 0), read_clip("en-young-man")
    recognizer, prompts = bundle.recognizer(CPU, threads=1), bundle.config.prompts
    assert isinstance(recognizer.executor.encoder, BucketedEncoder)
    masked = next(key for key in tensors("unified") if key.startswith("masked/"))
    mask = Context(*map(int, masked.partition("/")[2].split(",")))
    windows = [Window(sentence, prompts["auto"], mask), Window(sentence, prompts["fr"]), Window(sentence[:32_100])]
    expected = [tensors("unified")[masked], tensors("unified")["offline/fr"]]
    expected.append(source("unified").plain_recognizer().encode(windows[2:]))
    found = recognizer.encode(windows).split([window.frames for window in windows])
    assert Engine.last_run == ((False, 3, 38) if old else (True, 4, 64))
    assert max(map(relative_error, found, expected)) < 1e-4


def test_streams_in_graphs_give_nemos_tokens_and_keep_their_rings_apart(repository, tmp_path, as_tensorrt):
    bundle = as_tensorrt(shutil.copytree(repository("cached-prompt"), tmp_path / "copy"), streams=4)
    config, speech = bundle.config, all_speech()
    ours, plain = bundle.recognizer(CPU, threads=1, slots=4), source("cached-prompt").plain_recognizer(slots=4)
    mask = max(config.cached_masks, key=lambda mask: mask.chunk)
    step = mask.chunk * 1280
    old, young = (CachedWindows(mask, prompt, FIRST_SLOT + prompt) for prompt in range(2))
    steps = [  # a backlog that wraps the ring, and then steps that read what the one before wrote
        (False, old.push(speech[: 6 * step], last=False)[0]),
        (True, old.push(speech[6 * step : 7 * step], last=False)[0] + young.push(speech[:step], last=False)[0]),
        (True, young.push(speech[step : 2 * step], last=False)[0] + [whole_window(config, speech[:3000], 9)]),
        (True, old.push(speech[7 * step : 7 * step + 5001], last=True)[0]),
    ]
    for captured, windows in steps:
        assert relative_error(ours.encode(windows), plain.encode(windows)) < 1e-4
        assert Engine.last_run[0] == captured
    case = min(cases("cached-prompt", "offline"), key=lambda case: len(audio(case)) if case["tokens"] else 1e9)
    (tokens,) = ours.recognize([Job([whole_window(config, audio(case), config.prompts[case["language"]])])])
    assert tokens.ids == case["tokens"]


@pytest.mark.parametrize("name", ["unified", "cached"])
def test_a_format_1_engine_is_kept_and_runs_as_it_did(format_1, as_tensorrt, name):
    bundle = as_tensorrt(format_1 / f"{name}-onnx", streams=15_000, layers_only=False)
    export.build(format_1 / f"{name}-onnx", if_missing=True)
    assert [path.name for path in bundle.engines_path(CPU).iterdir()] == ["encoder.plan"]
    recognizer = bundle.recognizer(CPU, threads=1, slots=100)
    recognizer.executor.encoder.warm_up()
    verify(recognizer, bundle.reference())


def test_a_raised_max_streams_names_build_which_then_covers_it(format_1, as_tensorrt):
    folder = format_1 / "cached-onnx"
    bundle = as_tensorrt(folder, streams=1)
    export.build(folder)
    bundle.recognizer(CPU, threads=1, slots=64)
    edit_config(folder, "streaming_recognizer", '"64"', '"65"')
    with pytest.raises(AsrError, match=r"max_streams is 65, .* built for 64; run `nemotron-asr build REPO`"):
        bundle.recognizer(CPU, threads=1, slots=65)
    export.build(folder, if_missing=True)
    verify(bundle.recognizer(CPU, threads=1, slots=65), bundle.reference())
