"""Records the LAAL that NeMo's pipeline gives to random commits of words, in tests/fixtures/nemo-laal.jsonl."""

import json
import random
from pathlib import Path

from nemo.collections.asr.inference.utils.pipeline_eval import calculate_pipeline_laal
from omegaconf import OmegaConf

CONFIG = OmegaConf.create({"enable_nmt": True, "metrics": {"nmt": {"gt_text_attr_name": "answer"}}})


def case(draw):
    duration, reference_words = round(draw.uniform(1, 12), 2), draw.randint(1, 20)
    times = sorted(round(draw.uniform(0.1, 1.2 * duration), 2) for _ in range(draw.randint(1, 7)))
    commits = [[time, draw.randint(0 if index else 1, 4)] for index, time in enumerate(times)]
    segments = [(" word" * words, time) for time, words in commits]
    output = {0: {"audio_filepath": "clip", "translation_segments": segments}}
    manifest = [{"audio_filepath": "clip", "answer": "word " * reference_words}]
    laal_ms = calculate_pipeline_laal(output, {"clip": duration}, manifest, CONFIG)
    return {"duration": duration, "reference_words": reference_words, "commits": commits, "laal_ms": laal_ms}


if __name__ == "__main__":
    draw = random.Random(0)
    path = Path(__file__).parents[1] / "fixtures/nemo-laal.jsonl"
    path.write_text("".join(json.dumps(case(draw)) + "\n" for _ in range(40)))
