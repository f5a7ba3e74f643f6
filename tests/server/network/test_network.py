"""The network, the features and the decoder against NeMo's tensors and tokens, on each executor that runs here."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from nemotron_client.protocol.options import Context
from nemotron_export.repository.plan import find_bundles
from nemotron_export.speech import all_speech, read_clip
from nemotron_server.engine.jobs import Job
from nemotron_server.engine.recognizer import Recognizer
from nemotron_server.executors.batch import Layout, Window, pack
from nemotron_server.executors.pytorch import torch_executor
from nemotron_server.network import Network
from nemotron_server.streaming.windows import BufferedWindows
from support.nemo_cases import BUFFERED, audio, cases, relative_error, source, tensors

CPU = torch.device("cpu")
SENTENCE = read_clip("en-young-man")


@pytest.fixture(scope="module", params=["torch", "onnx"])
def recognizer(request, repository):
    @cache
    def loaded(name):
        if request.param == "torch":
            return source(name).plain_recognizer()
        return find_bundles(repository(name))[0].recognizer(CPU, threads=1)

    return loaded


def prompt(name, language):
    return source(name).config.prompts.get(language, 0)


def test_features_equal_nemos():
    window = Window(SENTENCE)
    samples, table = pack([window], [0, window.frames], 1, pinned=False)
    features = source("unified").features(CPU)(samples, Layout(table, window.frames, causal=False)).flatten(0, 1)
    expected = tensors("unified")["features"]
    assert relative_error(features[: len(expected)], expected) < 1e-5
    assert not features[len(expected) :].any()


@pytest.mark.parametrize("name", BUFFERED)
def test_encoder_equals_nemos_under_every_prompt_and_mask(recognizer, name):
    windows = {}
    for key in tensors(name):
        kind, _, setting = key.partition("/")
        if kind == "offline":
            windows[key] = Window(SENTENCE, prompt(name, setting))
        elif kind == "masked":
            windows[key] = Window(SENTENCE, prompt(name, "auto"), Context(*map(int, setting.split(","))))
    assert len(windows) == {"tdt": 1, "unified-en": 4}.get(name, 6)
    for key, window in windows.items():
        frames = recognizer(name).encode([window])
        assert relative_error(frames, tensors(name)[key]) < 1e-4, key
        for wrong in windows.keys() - {key}:
            assert relative_error(frames, tensors(name)[wrong]) > 1e-3, f"{key} cannot be told from {wrong}"


@pytest.mark.parametrize("name", BUFFERED)
def test_offline_tokens_equal_nemos_in_one_mixed_batch(recognizer, name):
    expected = cases(name, "offline")
    jobs = [Job([Window(audio(case), prompt(name, case["language"]))]) for case in expected]
    for tokens, case in zip(recognizer(name).recognize(jobs), expected, strict=True):
        assert (tokens.ids, tokens.frames) == (case["tokens"], case["frames"])
        assert tokens.durations == case.get("durations", [0] * len(tokens.ids))
        np.testing.assert_allclose(tokens.confidences, case["confidences"], atol=1e-3)


@pytest.mark.parametrize("name", BUFFERED)
def test_streaming_tokens_equal_nemos(recognizer, name):
    for case in cases(name, "streaming"):
        stream = BufferedWindows(source(name).config, Context(*case["context"]), prompt(name, case["language"]))
        (tokens,) = recognizer(name).recognize([Job(stream.push(audio(case), last=True)[0])])
        assert (tokens.ids, tokens.frames) == (case["tokens"], case["frames"]), case["context"]


def test_padding_does_not_reach_real_frames(recognizer):
    speech = all_speech()
    # Every remainder of mel frames, since each stage of the subsampler rounds its length up.
    windows = [Window(speech[: 160 * mels + 77]) for mels in range(81, 90)]
    assert len(recognizer("unified").executor.encoder.plan([window.frames for window in windows])) == 1
    alone = torch.cat([recognizer("unified").encode([window]) for window in windows])
    assert relative_error(recognizer("unified").encode(windows), alone) < 1e-5


@pytest.mark.parametrize("name", ["unified", "tdt"])
def test_a_decoder_that_never_says_blank_moves_on_after_max_symbols(name):
    model = source(name)
    config, bias = replace(model.config, max_symbols=3), model.weights["joint.out.bias"].clone()
    bias[config.blank] = -1e4
    bias[config.blank + 2 :] = -1e4  # every duration but 0
    network = Network.load(config, model.weights | {"joint.out.bias": bias})
    recognizer = Recognizer(config, torch_executor(model.features(CPU), network), "fp32")
    (tokens,) = recognizer.recognize([Job([Window(SENTENCE[: 11 * 1280])])])
    assert tokens.frames == [frame for frame in range(11) for _ in range(3)]


def test_more_jobs_and_frames_than_the_decoder_holds_come_back_in_order():
    recognizer, speech = source("unified").plain_recognizer(), all_speech()
    jobs = [Job([Window(speech[start : start + 6000 + start // 9])]) for start in range(0, 70_000, 10_000)]
    expected = [recognizer.recognize([job])[0].ids for job in jobs]
    assert [tokens.ids for tokens in recognizer.recognize(jobs * 160)] == expected * 160
