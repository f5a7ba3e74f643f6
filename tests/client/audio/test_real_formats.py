"""What a file's format does to the text, with real weights. `make test-real` runs these."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nemotron_export.speech import read_clip
from support.audio_files import FORMATS, LOSSLESS, encoded
from support.speech_set import nemo_texts, samples_of, speech_set, wer
from support.stock_client import StockClient

pytestmark = pytest.mark.real_weights


def test_every_lossless_format_gives_the_same_text(v3_server):
    clip, wav = read_clip("en-young-man"), FORMATS["wav-16"]
    files = {name: encoded(clip, format) for name, format in LOSSLESS.items()}
    files |= {f"{rate} Hz": encoded(clip, wav._replace(rate=rate)) for rate in (44_100, 96_000)}
    files["piped"] = encoded(clip, wav, piped=True)
    files["opposite phase"] = encoded(np.stack([clip, -clip], axis=1), wav)
    client = StockClient(v3_server)
    texts = {name: client.transcribe(file)["text"] for name, file in files.items()}
    print(f"{len(texts)} files: {set(texts.values())}")
    assert "young man" in texts["wav-16"]
    assert texts == dict.fromkeys(files, texts["wav-16"])


@pytest.mark.parametrize("name", ["mp3", "ogg-vorbis", "webm", "m4a"])
def test_a_lossy_format_costs_under_a_point_of_wer(v3_server, name):
    clips, client = speech_set("en"), StockClient(v3_server)
    files = [encoded(samples_of(clip), FORMATS[name]) for clip in clips]
    with ThreadPoolExecutor(8) as pool:
        ours = wer(clips, [result["text"] for result in pool.map(client.transcribe, files)])
    original = wer(clips, nemo_texts(clips))
    print(f"{name}: WER {ours:.2%}; NeMo on the original files {original:.2%}")
    assert abs(ours - original) < 0.01
