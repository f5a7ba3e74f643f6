"""Full-size models through the server, against NeMo's outputs. `make test-real` runs these."""

import json
import os
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jiwer
import pytest

from nemo_cases import FIXTURES, audio, cases, pcm, spaced
from nemotron_export.export import export
from nemotron_export.repository import Plan
from nemotron_server.launcher import Server
from stock_client import StockClient, text

pytestmark = pytest.mark.real_weights

ROOT = Path(__file__).parents[1]
MANIFEST = Path(os.environ.get("SPEECH_MANIFEST", ROOT.parent / "shared/speech/manifest.jsonl"))
STAND_IN = ROOT / "build/nemo/standin.nemo"


def rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def folded(sentence):
    kept = (c if c == "'" or not unicodedata.category(c).startswith("P") else " " for c in sentence.lower())
    return spaced("".join(kept))


def v3_transcripts(folder, backend, precision):
    """Returns the clips, our text for each through the server, and NeMo's in fp32."""
    if not MANIFEST.exists():
        pytest.skip("set SPEECH_MANIFEST to the 25-language speech set")
    export("nvidia/parakeet-tdt-0.6b-v3", folder / "v3", backend, precision, Plan(["offline"]))
    clips = rows(MANIFEST)
    with Server.on_free_ports(folder / "v3") as server, ThreadPoolExecutor(16) as pool:
        client, files = StockClient(server), [MANIFEST.parent / clip["audio_filepath"] for clip in clips]
        ours = list(pool.map(lambda file: client.transcribe(file.read_bytes())["text"], files))
    nemo = {row["audio_filepath"]: row["text"] for row in rows(FIXTURES / "v3-nemo-transcripts.jsonl")}
    return clips, ours, [spaced(nemo[clip["audio_filepath"]]) for clip in clips]


def wer(clips, texts, language=None):
    pairs = [(clip["text"], text) for clip, text in zip(clips, texts, strict=True) if language in (None, clip["lang"])]
    return jiwer.wer(*([folded(text) for text in side] for side in zip(*pairs, strict=True)))


def test_v3_is_as_accurate_as_nemo_in_25_languages(tmp_path):
    clips, ours, nemo = v3_transcripts(tmp_path, "auto", "auto")
    english, differing = wer(clips, ours, "en"), jiwer.wer(nemo, ours)
    print(f"English WER {english:.2%}; words unlike NeMo's, case and punctuation included: {differing:.2%}")
    assert english <= 0.037
    assert differing < 0.005


@pytest.mark.parametrize(("backend", "precision"), [("onnx", "int8"), ("torch", "fp8")])
def test_eight_bits_cost_under_two_percent_of_the_error_rate(tmp_path, backend, precision):
    clips, ours, nemo = v3_transcripts(tmp_path, backend, precision)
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
