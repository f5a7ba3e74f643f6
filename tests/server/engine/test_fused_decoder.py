"""The fused decoder against NeMo's tokens and the plain one. Without a GPU it runs in the kernels' interpreter."""

import tarfile
import weakref
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from triton.runtime.interpreter import InterpretedFunction

from nemotron_client.protocol.errors import AsrError
from nemotron_client.protocol.options import Context
from nemotron_export.repository.plan import find_bundles
from nemotron_server.bundle.selfcheck import VerificationError, verify
from nemotron_server.engine import boosting
from nemotron_server.engine.boosting import BoostedSpan
from nemotron_server.engine.decoding import Span
from nemotron_server.engine.jobs import Job
from nemotron_server.engine.recognizer import Recognizer, require_finite
from nemotron_server.executors.batch import FIRST_SLOT, START, Window
from nemotron_server.executors.fused_steps import FusedSteps
from nemotron_server.executors.kernels import joint
from nemotron_server.executors.kernels.product import Tile
from nemotron_server.executors.onnx_runtime import OnnxSession
from nemotron_server.executors.pytorch import torch_executor
from nemotron_server.network import DTYPES, Network
from nemotron_server.streaming.windows import BufferedWindows
from nemotron_server.units import FRAME_SAMPLES
from support.boosting_cases import SPEECH, compiled, model, near_misses
from support.nemo_cases import FIXTURES, audio, cases, source

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
both_heads = pytest.mark.parametrize("name", ["unified", "tdt"])
CPU, DEVICE = torch.device("cpu"), torch.device("cuda" if torch.cuda.is_available() else "cpu")


def build(name, precision="fp32", config=None, weights=None):
    """The plain encoder, which the interpreter would take long over, before the fused decoder."""
    config, weights = config or source(name).config, source(name).weights | (weights or {})
    network = Network.load(config, weights, device=DEVICE)
    encoder = torch_executor(source(name).features(DEVICE), network, fused=False).encoder
    steps = FusedSteps(config, network.decoder, network.joint, DTYPES[precision])
    return Recognizer(config, steps.executor(DEVICE, encoder, slots=2), precision)


fused = cache(build)


def assert_same(decoded, expected, tolerance=1e-4):
    assert [tokens[:3] for tokens in decoded] == [tokens[:3] for tokens in expected]
    for tokens, other in zip(decoded, expected, strict=True):
        np.testing.assert_allclose(tokens.confidences, other.confidences, atol=tolerance)


@both_heads
def test_offline_tokens_equal_nemos_in_one_mixed_batch(name):
    prompts = source(name).config.prompts
    expected = [case for case in cases(name, "offline") if case["samples"] < 45 * FRAME_SAMPLES][-6:]
    jobs = [Job([Window(audio(case), prompts.get(case["language"], 0))]) for case in expected]
    assert sum(len(case["tokens"]) for case in expected) > 10
    for tokens, case in zip(fused(name).recognize(jobs), expected, strict=True):
        assert (tokens.ids, tokens.frames) == (case["tokens"], case["frames"])
        assert tokens.durations == case.get("durations", [0] * len(tokens.ids))
        np.testing.assert_allclose(tokens.confidences, case["confidences"], atol=1e-3)


@both_heads
def test_a_stream_decoded_chunk_by_chunk_has_nemos_tokens(name):
    config, recognizer, context = source(name).config, fused(name), [70, 1, 3]
    (case,) = (case for case in cases(name, "streaming") if case["context"] == context)
    stream = BufferedWindows(config, Context(*context), config.prompts.get(case["language"], 0))
    timed, first, overshoots = [], 0, []
    for window in stream.push(audio(case), last=True)[0][:20]:
        (tokens,) = recognizer.recognize([Job([window], FIRST_SLOT if first else START, FIRST_SLOT)])
        timed += [(token, first + frame) for token, frame in zip(tokens.ids, tokens.frames, strict=True)]
        first += len(window.kept_frames)
        overshoots.append(int(recognizer.decoder.rows(1).time))
    assert len(timed) > 3
    assert timed == [
        (token, frame) for token, frame in zip(case["tokens"], case["frames"], strict=True) if frame < first
    ]
    assert (max(overshoots) > 1) == (name == "tdt")  # a jump past the whole of the next chunk


def test_a_row_in_fp16_does_not_depend_on_its_neighbours(monkeypatch):
    """Small tiles, so that the live rows fill several. Past 64 rows, the look-ahead is shorter too."""
    monkeypatch.setattr(joint, "_RNNT_TILE", Tile(16, 64, 32))
    (plain, frames), decoder = model("unified"), build("unified", "fp16").decoder
    spans = [Span(first, first + 1 + first % 7) for first in range(34, 43)]
    together = decoder.decode(frames, [*[Span(3, 3)] * 60, *spans])[60:]
    assert sum(len(tokens.ids) for tokens in together) > 8
    assert_same(together, plain.decoder.decode(frames, spans), 1e-2)
    assert_same(together[1:3], [decoder.decode(frames, [span])[0] for span in spans[1:3]], 1e-5)


@both_heads
def test_a_decoder_that_never_says_blank_moves_on_after_max_symbols(name):
    config, bias = replace(source(name).config, max_symbols=3), source(name).weights["joint.out.bias"].clone()
    bias[config.blank], bias[config.blank + 2 :] = -1e4, -1e4  # the blank, and every duration but 0
    (tokens,) = build(name, config=config, weights={"joint.out.bias": bias}).decoder.decode(
        model(name)[1], [Span(0, 2)]
    )
    assert tokens.frames == [0, 0, 0, 1, 1, 1]


@both_heads
def test_an_overflow_fails_its_own_sequence_alone(name):
    plain, frames = model(name)
    frames, spans = torch.cat([frames[:16], torch.full_like(frames[:1], torch.nan)]), [Span(16, 17), Span(8, 16)]
    broken, sound = fused(name).decoder.decode(frames, spans)
    with pytest.raises(AsrError, match="overflowed"):
        require_finite(broken)
    assert_same([sound], plain.decoder.decode(frames, spans[1:]))


@both_heads
def test_a_bias_holds_its_own_spans_to_their_tokens(name):
    plain, frames = source(name).plain_recognizer().decoder, model(name)[1]
    bias = np.zeros(source(name).config.blank + 1, np.float32)
    bias[:64] = -np.inf  # a whole tile
    (unbiased,), decoder = plain.decode(frames, [Span(8, 22)]), fused(name).decoder
    expected = plain.decode(frames, [Span(8, 22, bias=plain.add_bias(bias)), Span(8, 22)])
    assert min(unbiased.ids) < 64 <= min(expected[0].ids)
    assert_same(expected[1:], [unbiased])
    assert_same(decoder.decode(frames, [Span(8, 22, bias=decoder.add_bias(bias)), Span(8, 22)]), expected)


@both_heads
def test_boosting_equals_the_plain_decoders(name):
    plain, frames = model(name)
    phrases = compiled(plain, near_misses(name))
    batch = [BoostedSpan(Span(0, end), phrases) for end in (len(frames), 11)]
    expected = plain.boosted_decoder.decode(frames, batch)
    assert expected[0].ids != plain.decoder.decode(frames, [batch[0].span])[0].ids
    assert_same(fused(name).boosted_decoder.decode(frames, batch), expected)


@both_heads
def test_the_boosted_step_reads_no_value_on_the_host(name, monkeypatch):
    """A CUDA graph could not hold it otherwise."""
    greedy, boosted = fused(name).decoder, fused(name).boosted_decoder
    monkeypatch.setattr(InterpretedFunction, "run", lambda *arguments, **options: None)
    with greedy.lane.active(), FakeTensorMode(allow_non_fake_inputs=True):  # reading a value raises
        boosted._step(record := torch.empty(6, 4, device=DEVICE))
    assert record.shape == (6, 4)


def test_only_a_job_with_phrases_makes_the_boosted_decoder():
    recognizer, window = source("unified").plain_recognizer(), Window(SPEECH[:16_000])
    verify(recognizer, source("unified").reference)
    recognizer.recognize([Job([window])])
    assert "boosted_decoder" not in vars(recognizer)
    recognizer.recognize([Job([window], phrases=compiled(recognizer, ["the"]))])
    made = weakref.ref(vars(recognizer)["boosted_decoder"])
    del recognizer
    assert made() is None  # at once, as the one that verification makes must go


@both_heads
def test_verification_notices_a_boosted_decoder_that_cannot_go_back(name, monkeypatch):
    monkeypatch.setattr(boosting, "_copy_rows", lambda *arguments: None)
    with pytest.raises(VerificationError, match="boosted decoder"):
        verify(source(name).plain_recognizer(), source(name).reference)


def test_verification_notices_a_wrong_confidence(monkeypatch):
    recognizer = source("unified").plain_recognizer()
    choose = recognizer.decoder.choose

    def doubtful(rows, record, scores=None):
        labels = choose(rows, record, scores)
        record[3] *= 0.9
        return labels

    monkeypatch.setattr(recognizer.decoder, "choose", doubtful)
    with pytest.raises(VerificationError, match="confidence"):
        verify(recognizer, source("unified").reference)


@pytest.mark.parametrize("with_kernels", [False, True])
def test_a_format_1_tensorrt_bundle_verifies_with_the_weights_in_its_graphs(tmp_path, with_kernels):
    """Such a bundle has an ONNX one's files. ONNX Runtime stands in for the encoder's engine."""
    with tarfile.open(FIXTURES / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    bundle = replace(find_bundles(tmp_path / "unified-onnx")[0], backend="tensorrt")
    encoder = OnnxSession(bundle.graph_path("encoder"), CPU, threads=1)
    recognizer = bundle.recognizer(CPU, threads=1, encoder=encoder, fused=with_kernels)
    assert isinstance(recognizer.executor.fused_steps, FusedSteps) == with_kernels
    errors = verify(recognizer, bundle.reference())
    assert max(errors[part] for part in ("decoder", "joint", "tokens", "confidence", "boosted decoder")) < 1e-4
