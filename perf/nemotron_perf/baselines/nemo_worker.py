"""Times NeMo on the CPU for `NemoProcess`. It runs in NeMo's own Python, so it imports nothing of this project.

    python nemo_worker.py CHECKPOINT THREADS

Each line on stdin is a JSON list of a `Worker` method and its arguments, and is answered by one line of JSON.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch


class Worker:
    def __init__(self, checkpoint: str) -> None:
        from nemo.collections.asr.models import ASRModel
        from nemo.utils import logging

        logging.setLevel(logging.ERROR)
        self._model = model = ASRModel.restore_from(checkpoint, map_location="cpu").eval()
        model.cfg.decoding.strategy = "greedy_batch"
        model.change_decoding_strategy(model.cfg.decoding, verbose=False)
        self._offline_mask = model.encoder.att_context_size
        self._prompt: dict[str, torch.Tensor] = {}
        if hasattr(model, "prompt_kernel"):
            self._prompt["prompt_indices"] = torch.tensor([model.cfg.model_defaults.prompt_dictionary["auto"]])
        self._steps: Iterator[float] = iter(())

    def transcribe_seconds(self, samples_file: str) -> float:
        """The work of `transcribe`, without the data loader that it sets up on every call."""
        model, audio = self._model, torch.from_numpy(np.load(samples_file))[None]
        model.encoder.set_default_att_context_size(self._offline_mask)
        started = time.perf_counter()
        frames, lengths = model(input_signal=audio, input_signal_length=torch.tensor([audio.shape[1]]), **self._prompt)
        model.decoding.rnnt_decoder_predictions_tensor(encoder_output=frames, encoded_lengths=lengths)
        return time.perf_counter() - started

    def open_stream(self, samples_file: str, look_ahead: list[int]) -> None:
        from nemo.collections.asr.parts.utils.streaming_utils import CacheAwareStreamingAudioBuffer

        if self._prompt:
            self._model.set_inference_prompt("auto")
        self._model.encoder.set_default_att_context_size(look_ahead)
        buffer = CacheAwareStreamingAudioBuffer(self._model)
        buffer.append_audio(np.load(samples_file))
        self._steps = self._time_steps(buffer)

    def step_seconds(self, steps: int) -> list[float]:
        return list(islice(self._steps, steps))

    def _time_steps(self, buffer: Any) -> Iterator[float]:
        """The loop of NeMo's speech_to_text_cache_aware_streaming_infer.py, which computes the log-mel beforehand."""
        model = self._model
        attention_cache, convolution_cache, cached_frames = model.encoder.get_initial_cache_state(batch_size=1)
        tokens = hypotheses = None
        for step, (features, lengths) in enumerate(buffer):
            started = time.perf_counter()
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
            yield time.perf_counter() - started


def main() -> None:
    checkpoint, threads = sys.argv[1:]
    # Arithmetic on denormals is many times slower. The mode is per thread and inherited, so it precedes the pool.
    torch.set_flush_denormal(True)
    torch.set_num_threads(int(threads))
    # NeMo logs to stdout from the moment it is imported, which is why its imports wait until after this.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    worker = Worker(checkpoint)
    print(json.dumps("loaded"), file=answers, flush=True)
    with torch.inference_mode():
        for method, *arguments in map(json.loads, sys.stdin):
            print(json.dumps(getattr(worker, method)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
