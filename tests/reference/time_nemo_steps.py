"""Times NeMo's cache-aware streaming step on the CPU, for one stream of real speech.

For each line `LATENCY_MS STEPS` on stdin, prints one JSON line: a list of each step's seconds. The model stays loaded
between lines, so that a caller can take turns with it and see the same machine load.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from cases import CLIPS, SAMPLE_RATE, read_clip

WARM_UP_STEPS = 5  # untimed, at the start of the stream; the first has a shape of its own


def load(checkpoint: Path):
    import nemo_model
    from nemo.collections.asr.parts.submodules.rnnt_decoding import RNNTDecodingConfig

    model = nemo_model.restore(checkpoint)
    model.change_decoding_strategy(RNNTDecodingConfig(fused_batch_size=-1), verbose=False)  # greedy, as in the script
    if hasattr(model, "prompt_kernel"):
        model.set_inference_prompt("auto")
    return model


def step_seconds(model, latency_ms: int, audio: np.ndarray) -> Iterator[float]:
    """The loop of NeMo's speech_to_text_cache_aware_streaming_infer.py, which computes the log-mel beforehand."""
    from nemo.collections.asr.parts.utils.streaming_utils import CacheAwareStreamingAudioBuffer
    from nemo_inference import cache_context

    model.encoder.set_default_att_context_size(list(cache_context(model, latency_ms)))
    buffer = CacheAwareStreamingAudioBuffer(model)
    buffer.append_audio(audio)
    attention_cache, convolution_cache, cached_frames = model.encoder.get_initial_cache_state(batch_size=1)
    tokens = hypotheses = None
    for step, (features, lengths) in enumerate(buffer):
        start = time.perf_counter()
        with torch.inference_mode():
            tokens, _, attention_cache, convolution_cache, cached_frames, hypotheses = model.conformer_stream_step(
                processed_signal=features,
                processed_signal_length=lengths,
                cache_last_channel=attention_cache,
                cache_last_time=convolution_cache,
                cache_last_channel_len=cached_frames,
                keep_all_outputs=buffer.is_buffer_empty(),
                previous_hypotheses=hypotheses,
                previous_pred_out=tokens,
                drop_extra_pre_encoded=model.encoder.streaming_cfg.drop_extra_pre_encoded if step else 0,
                return_transcription=True,
            )
        yield time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="a cache-aware .nemo file")
    arguments = parser.parse_args()
    # NeMo logs to stdout from the moment it is imported, which is why its imports wait until after this.
    results = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    model = load(arguments.checkpoint)
    speech = np.concatenate([read_clip(stem) for stem in CLIPS])
    for line in filter(str.strip, sys.stdin):
        latency_ms, steps = map(int, line.split())
        end = WARM_UP_STEPS + steps
        audio = np.resize(speech, (end + 1) * latency_ms * SAMPLE_RATE // 1000)  # no timed step is the short last one
        seconds = list(islice(step_seconds(model, latency_ms, audio), WARM_UP_STEPS, end))
        print(json.dumps(seconds), file=results, flush=True)


if __name__ == "__main__":
    main()
