"""The English clips joined into one recording, on real weights, against the same clips one by one."""

import jiwer
import numpy as np
import pytest

from nemo_cases import FIXTURES
from nemotron_client import Client
from speech_set import folded, rows, samples_of, speech_set, wer

pytestmark = pytest.mark.real_weights


def joined(clips, gap_seconds, swing_db):
    gap = np.zeros(int(gap_seconds * 16_000), np.float32)
    levels = [10 ** (-swing_db * (n % 2) / 20) for n in range(len(clips))]
    return np.concatenate([np.append(samples_of(clip) * level, gap) for clip, level in zip(clips, levels, strict=True)])


@pytest.mark.parametrize(("gap_seconds", "swing_db"), [(0, 0), (1, 0), (0, 40)])
def test_joined_clips_score_within_a_point_of_the_clips_alone(v3_server, gap_seconds, swing_db):
    clips = speech_set("en")
    nemo = {row["audio_filepath"]: row["text"] for row in rows(FIXTURES / "v3-nemo-transcripts.jsonl")}
    alone = wer(clips, [nemo[clip["audio_filepath"]] for clip in clips])
    with Client(v3_server.grpc_url) as client:
        heard = client.transcribe(joined(clips, gap_seconds, swing_db))
    score = jiwer.process_words(folded(" ".join(clip["text"] for clip in clips)), folded(heard.text))
    print(f"{heard.duration:.0f} s: WER {score.wer:.2%}, {score.deletions} words deleted; alone {alone:.2%}")
    assert score.wer <= alone + 0.01
