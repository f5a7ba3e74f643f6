"""Transcribes a batch of recordings that each fit one pass."""

from collections.abc import Sequence

from nemotron_client.errors import AsrError, InvalidArgumentError
from nemotron_client.options import SAMPLE_RATE, Options, parse_parameters
from nemotron_client.results import Json
from nemotron_server.attempts import recognize_recordings
from nemotron_server.batch import whole_window
from nemotron_server.decoding import Tokens
from nemotron_server.languages import Languages, Prompt
from nemotron_server.recognizer import Job, Recognizer, require_finite
from nemotron_server.transcript import Transcript
from nemotron_server.units import Samples
from nemotron_server.vocabulary import Vocabulary


class OfflineTranscriber:
    def __init__(self, recognizer: Recognizer) -> None:
        self._recognizer, self._config = recognizer, recognizer.config
        self._languages = Languages(self._config)
        self._vocabulary = Vocabulary(self._config.pieces)

    def transcribe(self, requests: Sequence[tuple[Samples, str]]) -> list[Json | AsrError]:
        """Take samples with their parameters as JSON. Return each one's result, or the error that is its alone."""
        results: dict[int, Json | AsrError] = {}
        accepted, jobs = [], []
        for index, (samples, parameters) in enumerate(requests):
            try:
                options = parse_parameters(parameters)
                prompt = self._languages.resolve(options.language or "auto")
                phrases = self._recognizer.phrases.compile(options)
                if len(samples) > self._config.max_pass_seconds * SAMPLE_RATE:
                    raise InvalidArgumentError("the audio is longer than one pass; send it to asr_offline")
                jobs.append(Job([whole_window(self._config, samples, prompt.slot)], phrases=phrases))
                accepted.append((index, len(samples), options, prompt))
            except AsrError as error:
                results[index] = error

        decoded = recognize_recordings(self._recognizer, jobs)
        for (index, length, options, prompt), tokens in zip(accepted, decoded, strict=True):
            try:
                results[index] = self._result(require_finite(tokens), length, options, prompt)
            except AsrError as error:
                results[index] = error
        return [results[index] for index in range(len(requests))]

    def _result(self, tokens: Tokens, samples: int, options: Options, prompt: Prompt) -> Json:
        transcript = Transcript(self._vocabulary, options, live=False)
        transcript.add(tokens, 0)
        transcript.close_segment(samples)
        text, segments = transcript.take()
        language = prompt.language or transcript.language
        return {"text": text, "language": language, "duration": samples / SAMPLE_RATE, "segments": segments}
