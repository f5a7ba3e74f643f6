"""Cache-aware streaming equals NeMo's masked pass over the whole utterance, tail included."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from tritonclient.utils import InferenceServerException

from nemotron_client.protocol.errors import AsrError
from nemotron_export.repository.plan import find_bundles
from nemotron_export.speech import read_clip
from nemotron_server.engine.jobs import Job
from nemotron_server.executors.batch import FIRST_SLOT, whole_window
from nemotron_server.executors.caches import Caches
from nemotron_server.streaming.windows import CachedWindows
from support.nemo_cases import CACHED, audio, cases, pcm, relative_error, source, spaced, tensors
from support.stock_client import StockClient, at_once, new_id, text, timed_words

CPU = torch.device("cpu")
SPEECH = np.concatenate([read_clip("en-young-man"), read_clip("en-dashwood")])


@pytest.fixture(params=["torch", "onnx"])
def recognizer(request, repository, name):
    if request.param == "torch":
        return source(name).plain_recognizer(slots=4)
    return find_bundles(repository(name))[0].recognizer(CPU, threads=1, slots=4)


@pytest.mark.parametrize("name", CACHED)
def test_streams_of_every_look_ahead_and_age_in_one_batch_equal_nemos_tensors(recognizer, name):
    config, random = recognizer.config, np.random.default_rng(0)
    auto = config.prompts.get("auto", 0)
    streams = [CachedWindows(mask, auto, FIRST_SLOT + index) for index, mask in enumerate(config.cached_masks)]
    cuts = [[0, *sorted(random.integers(len(SPEECH), size=60)), len(SPEECH)] for _ in streams]
    frames = [[] for _ in streams]
    for turn, bounds in enumerate(zip(*map(pairwise, cuts), strict=True)):
        due = [stream.push(SPEECH[a:b], last=turn == 60)[0] for stream, (a, b) in zip(streams, bounds, strict=True)]
        encoded = recognizer.encode([window for windows in due for window in windows])
        for kept, part in zip(frames, encoded.split([sum(w.frames for w in ws) for ws in due]), strict=True):
            kept.append(part)

    expected = [tensors(name)[f"masked/{left},{right}"] for left, right in config.look_aheads]
    for index, mask in enumerate(config.cached_masks):
        assert relative_error(torch.cat(frames[index]), expected[index]) < 1e-4
        assert relative_error(recognizer.encode([whole_window(config, SPEECH, auto, mask)]), expected[index]) < 1e-4
        assert relative_error(expected[index - 1], expected[index]) > 1e-3


@pytest.mark.parametrize("name", CACHED)
def test_tokens_equal_nemos(recognizer, name):
    config = recognizer.config
    masks = {80 * mask.chunk: mask for mask in config.cached_masks}
    for case in cases(name, "offline") + cases(name, "streaming"):
        prompt, mask = config.prompts.get(case["language"], 0), masks.get(case.get("latency_ms"))
        (tokens,) = recognizer.recognize([Job([whole_window(config, audio(case), prompt, mask)])])
        assert (tokens.ids, tokens.frames) == (case["tokens"], case["frames"])


@pytest.mark.parametrize(("name", "backend"), [*((name, "onnx") for name in CACHED), ("cached-prompt", "torch")])
@pytest.mark.parametrize("packet", [2560, 33_333])
def test_text_through_the_server_equals_nemos_at_every_latency(server, name, backend, packet):
    client, expected = StockClient(server(name, backend)), cases(name, "streaming")
    assert len({case["latency_ms"] for case in expected}) == 4

    def stream(case):
        options = {"language": case["language"], "latency_ms": case["latency_ms"], "recover": False}
        return client.stream(pcm(audio(case)), packet, **options)

    for results, case in zip(at_once(stream, expected), expected, strict=True):
        assert text(results) == spaced(case["text"]), case["latency_ms"]
        assert all(0 <= start < end <= case["samples"] / 16000 for _, start, end in timed_words(results))
        assert not any("tentative" in result for result in results)


def test_the_language_is_the_one_prompted_or_else_the_one_heard(server):
    client, heard = StockClient(server("cached-prompt")), set()
    for case in cases("cached-prompt", "offline"):
        if case["language"] == "auto":
            heard.add(expected := case["tags"][-1].strip("<>")[:2] if case["tags"] else None)
        else:
            expected = case["language"][:2]
        result = client.transcribe(pcm(audio(case)), encoding="pcm_s16le", language=case["language"], recover=False)
        assert result["language"] == expected
        if case["language"] == "auto":
            assert (
                client.stream(pcm(audio(case)), 50_000, latency_ms=320, recover=False)[-1].get("language") == expected
            )
    assert heard - {None}


def test_only_the_checkpoints_latencies_are_accepted(server):
    client = StockClient(server("cached"))
    assert client.send(new_id(), start=True, end=True)["latency_ms"] == 560
    for parameters in ({"latency_ms": 320}, {"context": "70,7,7"}):
        with pytest.raises(InferenceServerException, match="one of 1120, 560, 160, 80"):
            client.send(new_id(), start=True, end=True, **parameters)


def test_caches_that_do_not_fit_name_the_streams_that_would():
    with pytest.raises(AsrError, match=r"max_streams of [1-9]\d+ would fit"):
        Caches(source("cached").config, 10**9, torch.float32, CPU)
