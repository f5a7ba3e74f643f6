"""Full-size models through the server, against NeMo's outputs. `make test-real` runs these."""

import json
import os
import unicodedata
from pathlib import Path

import jiwer
import pytest

from nemo_cases import FIXTURES, audio, cases, pcm, spaced
from nemotron_export.export import export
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


@pytest.mark.skipif(not MANIFEST.exists(), reason="set SPEECH_MANIFEST to the 25-language speech set")
def test_v3_is_as_accurate_as_nemo_in_25_languages(tmp_path):
    export("nvidia/parakeet-tdt-0.6b-v3", tmp_path / "v3")
    clips = rows(MANIFEST)
    with Server.on_free_ports(tmp_path / "v3") as server:
        client = StockClient(server)
        ours = [client.transcribe((MANIFEST.parent / clip["audio_filepath"]).read_bytes())["text"] for clip in clips]
    (tmp_path / "transcripts.json").write_text(json.dumps(ours))

    english = [index for index, clip in enumerate(clips) if clip["lang"] == "en"]
    wer = jiwer.wer([folded(clips[index]["text"]) for index in english], [folded(ours[index]) for index in english])
    nemo = {row["audio_filepath"]: row["text"] for row in rows(FIXTURES / "v3-nemo-transcripts.jsonl")}
    differing = jiwer.wer([spaced(nemo[clip["audio_filepath"]]) for clip in clips], ours)
    print(f"English WER {wer:.2%}; words unlike NeMo's, case and punctuation included: {differing:.2%}")
    assert wer <= 0.037
    assert differing < 0.005


def test_the_full_size_stand_in_exports_serves_and_streams(tmp_path):
    export(str(STAND_IN), tmp_path / "stand-in")
    (offline,), (streaming,) = cases("standin", "offline"), cases("standin", "streaming")
    with Server.on_free_ports(tmp_path / "stand-in") as server:
        client = StockClient(server)
        assert client.transcribe(pcm(audio(offline)), encoding="pcm_s16le")["text"] == spaced(offline["text"])
        assert text(client.stream(pcm(audio(streaming)), latency_ms=1120)) == spaced(streaming["text"])
