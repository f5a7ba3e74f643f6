"""Transcribes a batch of whole recordings."""

from collections.abc import Sequence
from itertools import islice, pairwise

import numpy as np

from nemotron_client.errors import AsrError
from nemotron_client.options import SAMPLE_RATE, Options, parse_parameters
from nemotron_server.batch import whole_window
from nemotron_server.decoding import Tokens
from nemotron_server.languages import Languages, Prompt
from nemotron_server.recognizer import Job, Recognizer, require_finite
from nemotron_server.transcript import Json, Transcript
from nemotron_server.units import FRAME_SAMPLES, Samples
from nemotron_server.vocabulary import Vocabulary

_PAUSE_FRAMES = 4


class OfflineTranscriber:
    def __init__(self, recognizer: Recognizer, defaults: Options) -> None:
        self._recognizer, self._defaults = recognizer, defaults
        self._languages = Languages(recognizer.config)
        self._vocabulary = Vocabulary(recognizer.config.pieces)
        self._languages.resolve(defaults.language or "auto")  # a wrong default stops the load
        self._max_samples = int(recognizer.config.max_pass_seconds * SAMPLE_RATE)

    def transcribe(self, requests: Sequence[tuple[Samples, str]]) -> list[Json | AsrError]:
        """Take samples with their parameters as JSON. Return each one's result, or the error that is its alone."""
        results: dict[int, Json | AsrError] = {}
        accepted, jobs = [], []
        for index, (samples, parameters) in enumerate(requests):
            try:
                options = parse_parameters(parameters).over(self._defaults)
                prompt = self._languages.resolve(options.language or "auto")
            except AsrError as error:
                results[index] = error
                continue
            pieces = list(pairwise(cut_points(samples, self._max_samples))) if len(samples) >= FRAME_SAMPLES else []
            accepted.append((index, options, prompt, pieces))
            jobs += [
                Job([whole_window(self._recognizer.config, samples[start:end], prompt.slot)]) for start, end in pieces
            ]

        decoded = iter(self._recognizer.recognize(jobs))
        for index, options, prompt, pieces in accepted:
            try:
                timed = list(zip(pieces, islice(decoded, len(pieces)), strict=True))
                results[index] = self._result(timed, len(requests[index][0]), options, prompt)
            except AsrError as error:
                results[index] = error
        return [results[index] for index in range(len(requests))]

    def _result(
        self, pieces: Sequence[tuple[tuple[int, int], Tokens]], samples: int, options: Options, prompt: Prompt
    ) -> Json:
        transcript = Transcript(self._vocabulary, options, live=False)
        for (start, _), tokens in pieces:
            transcript.add(require_finite(tokens), start)
            transcript.end_word()
        transcript.close_segment(samples)
        text, segments = transcript.take()
        language = prompt.language or transcript.language
        return {"text": text, "language": language, "duration": samples / SAMPLE_RATE, "segments": segments}


def cut_points(samples: Samples, max_samples: int) -> list[int]:
    """Return the bounds of the pieces: one if the recording fits a pass, else cut at its quietest moments."""
    if len(samples) <= max_samples:
        return [0, len(samples)]
    # Models drop more speech near the longest input that they were trained on, so pieces stay well short of it.
    longest = max_samples * 3 // 4 // FRAME_SAMPLES
    frames = samples[: len(samples) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
    loudness = np.convolve(np.einsum("ij,ij->i", frames, frames), np.ones(_PAUSE_FRAMES), "same")
    cuts = [0]
    while len(frames) - cuts[-1] > longest:
        earliest, latest = cuts[-1] + longest // 2, min(cuts[-1] + longest, len(frames) - longest // 4)
        cuts.append(earliest + int(loudness[earliest:latest].argmin()))
    return [cut * FRAME_SAMPLES for cut in cuts] + [len(samples)]
