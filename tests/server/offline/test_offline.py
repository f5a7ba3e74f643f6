"""asr_offline on the real server, through stock clients."""

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from nemotron_export.speech import CLIPS, all_speech
from support.nemo_cases import BUFFERED, CACHED, audio, cases, pcm, spaced
from support.stock_client import StockClient, at_once, timed_words, words

WAV = (CLIPS / "en-dashwood.wav").read_bytes()


def transcribe_case(client, case, **options):
    return client.transcribe(pcm(audio(case)), encoding="pcm_s16le", language=case["language"], **options)


@pytest.mark.parametrize(("name", "backend"), [*((name, "onnx") for name in BUFFERED + CACHED), ("unified", "torch")])
def test_text_equals_nemos_alone_and_in_a_mixed_batch(server, name, backend):
    client, expected = StockClient(server(name, backend)), cases(name, "offline")
    recover = name not in CACHED  # these would hear silence after the end, which NeMo's did not
    alone = [transcribe_case(client, case, recover=recover) for case in expected]
    assert [result["text"] for result in alone] == [spaced(case["text"]) for case in expected]

    before = client.batch_sizes("offline_recognizer")
    together = at_once(lambda case: transcribe_case(client, case, recover=recover), expected * 2)
    assert [timed_words([result]) for result in together] == [timed_words([result]) for result in alone] * 2
    after = client.batch_sizes("offline_recognizer")
    assert any(size > 1 and count > before.get(size, 0) for size, count in after.items()), "nothing was batched"


def test_http_equals_grpc(server):
    over_http = StockClient(server("unified"), "http").transcribe(WAV, language="German", endpoint_ms="400")
    assert over_http == StockClient(server("unified")).transcribe(WAV, language="de", endpoint_ms=400)
    assert over_http["text"]
    assert (over_http["language"], over_http["duration"]) == ("de", 7.1)


@pytest.mark.parametrize("name", ["unified", "tdt"])
def test_words_have_nemos_times_and_confidences(server, name):
    case = max(cases(name, "offline"), key=lambda case: case["samples"])
    result = transcribe_case(StockClient(server(name)), case)
    assert result["text"] == " ".join(segment["text"] for segment in result["segments"])
    assert result["text"] == " ".join(word["word"] for word in words([result]))
    for word in words([result]):
        assert 0 <= word["start"] < word["end"] <= result["duration"]
        frame = round(word["start"] / 0.08)
        assert frame in case["frames"]
        during = [
            c for f, c in zip(case["frames"], case["confidences"], strict=True) if frame <= f < word["end"] / 0.08
        ]
        assert min(abs(word["confidence"] - confidence) for confidence in during) < 1e-3
    assert len({word["confidence"] for word in words([result])}) > 10


@pytest.mark.parametrize("samples", [0, 1, 319, 1279])
def test_audio_under_80_ms_gives_empty_text(server, samples):
    result = StockClient(server("unified")).transcribe(pcm(all_speech()[8000:][:samples]), encoding="pcm_s16le")
    assert result == {"text": "", "language": None, "duration": samples / 16000, "segments": []}


BAD_REQUESTS = [
    (b"", {}, "audio is empty"),
    (b"not audio at all" * 100, {}, "cannot be decoded"),
    (WAV, {"language": "ja-JP"}, "use one of auto, bg, cs, da, de, el, en, es,"),
    (WAV, {"langauge": "de"}, "unknown parameter 'langauge'"),
    (WAV, {"encoding": "mp3"}, "encoding must be one of"),
    (WAV, {"endpoint_ms": "soon"}, "endpoint_ms must be a whole number"),
    (b"\0" * 3001, {"encoding": "pcm_s16le"}, "not a whole number of pcm_s16le samples"),
    (np.full(3000, np.nan, "<f4").tobytes(), {"encoding": "pcm_f32le"}, "NaN or infinite"),
    (np.full(3000, 9000, "<f4").tobytes(), {"encoding": "pcm_f32le"}, "scale float samples"),
]


def test_bad_requests_fail_alone_with_their_cause(server):
    client = StockClient(server("unified"))
    expected = client.transcribe(WAV)["text"]

    def check(request):
        data, parameters, cause = request
        if cause is None:
            assert client.transcribe(data)["text"] == expected
            return
        with pytest.raises(InferenceServerException, match=f"INVALID_ARGUMENT: .*{cause}") as failure:
            client.transcribe(data, **parameters)
        assert failure.value.status() == "StatusCode.INVALID_ARGUMENT"
        assert ".py" not in failure.value.message()

    at_once(check, [request for bad in BAD_REQUESTS for request in (bad, (WAV, {}, None))])
