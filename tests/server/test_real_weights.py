"""Full-size models through the server, against NeMo's outputs. `make test-real` runs these."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jiwer
import pytest

from nemotron_export.export import export
from nemotron_export.repository.plan import Plan
from nemotron_server.launcher import Server
from support.nemo_cases import audio, cases, pcm, spaced
from support.speech_set import V3, is_our_set, nemo_texts, path_of, speech_set, wer
from support.stock_client import StockClient, text

pytestmark = pytest.mark.real_weights

STAND_IN = Path(__file__).parents[2] / "build/nemo/standin.nemo"


def transcripts(server):
    """Returns the clips, our text for each through the server, and NeMo's in fp32."""
    clips, client = speech_set(), StockClient(server)
    with ThreadPoolExecutor(16) as pool:
        ours = list(pool.map(lambda clip: client.transcribe(path_of(clip).read_bytes(), recover=False)["text"], clips))
    return clips, ours, list(map(spaced, nemo_texts(clips)))


def test_v3_is_as_accurate_as_nemo_in_25_languages(v3_server):
    clips, ours, nemo = transcripts(v3_server)
    english, differing = wer(clips, ours, "en"), jiwer.wer(nemo, ours)
    print(f"English WER {english:.2%}; words unlike NeMo's, case and punctuation included: {differing:.2%}")
    assert english <= (0.037 if is_our_set() else wer(clips, nemo, "en") + 0.0012)  # NeMo has 3.58 % on ours
    assert differing < 0.005


@pytest.mark.parametrize(("backend", "precision"), [("onnx", "int8"), ("torch", "fp8")])
def test_eight_bits_cost_under_two_percent_of_the_error_rate(tmp_path, backend, precision):
    export(V3, tmp_path / "v3", backend, precision, Plan(["offline"]))
    with Server.on_free_ports(tmp_path / "v3") as server:
        clips, ours, nemo = transcripts(server)
    print(
        f"{precision}: WER {wer(clips, ours):.2%}, fp32 {wer(clips, nemo):.2%}; English {wer(clips, ours, 'en'):.2%}; "
        f"words unlike fp32's {jiwer.wer(nemo, ours):.2%}"
    )
    assert wer(clips, ours) <= 1.02 * wer(clips, nemo)


def test_the_full_size_stand_in_exports_serves_and_streams(tmp_path):
    export(str(STAND_IN), tmp_path / "stand-in")
    (offline,), (streaming,) = cases("standin", "offline"), cases("standin", "streaming")
    with Server.on_free_ports(tmp_path / "stand-in") as server:
        client = StockClient(server)
        assert client.transcribe(pcm(audio(offline)), encoding="pcm_s16le")["text"] == spaced(offline["text"])
        assert text(client.stream(pcm(audio(streaming)), latency_ms=1120)) == spaced(streaming["text"])
