"""The recognizer's share of offline work: a batch of pieces that each fit one pass, to their tokens."""

from collections.abc import Sequence

from nemotron_client.protocol.errors import AsrError, InvalidArgumentError
from nemotron_client.protocol.options import SAMPLE_RATE, Options
from nemotron_server.engine.jobs import Job
from nemotron_server.engine.languages import Languages
from nemotron_server.engine.recognizer import Recognizer, require_finite
from nemotron_server.engine.tokens import Tokens
from nemotron_server.executors.batch import whole_window
from nemotron_server.offline.around_silence import recognize_recordings
from nemotron_server.units import HISTORY_SAMPLES, TAIL_SAMPLES, Samples


class OnePass:
    def __init__(self, recognizer: Recognizer, padded: bool = False) -> None:
        """`padded` is as for `whole_window`, and holds for every piece."""
        self._recognizer, self._config, self._padded = recognizer, recognizer.config, padded
        self._languages = Languages(self._config)
        silence = padded * HISTORY_SAMPLES + self._config.cache_aware * TAIL_SAMPLES
        self._longest = self._config.max_pass_seconds * SAMPLE_RATE + silence

    def recognize(self, pieces: Sequence[tuple[Samples, Options] | AsrError]) -> list[Tokens | AsrError]:
        """Return each piece's tokens, or the error that is its alone."""
        jobs = [piece if isinstance(piece, AsrError) else self._job(*piece) for piece in pieces]
        valid = [
            (job, piece[1])
            for job, piece in zip(jobs, pieces, strict=True)
            if isinstance(job, Job) and not isinstance(piece, AsrError)
        ]
        decoded = iter(self._in_their_scripts(valid))
        return [_finite(next(decoded)) if isinstance(job, Job) else job for job in jobs]

    def _in_their_scripts(self, requests: Sequence[tuple[Job, Options]]) -> list[Tokens]:
        """Only a piece that comes out in another script is heard again, and only those words change."""
        recognizer = self._recognizer
        results = recognize_recordings(recognizer, [job for job, _ in requests])
        strayed = [
            (index, script, job._replace(bias=recognizer.script_bias(options, insist=True)))
            for index, (job, options) in enumerate(requests)
            if (script := recognizer.scripts.of_request(options)) and script.foreign_runs(results[index].ids)
        ]
        insisted = recognize_recordings(recognizer, [job for _, _, job in strayed])
        for (index, script, _), tokens in zip(strayed, insisted, strict=True):
            results[index] = script.respelled(results[index], tokens)
        return results

    def _job(self, samples: Samples, options: Options) -> Job | AsrError:
        try:
            if len(samples) > self._longest:
                raise InvalidArgumentError("the audio is longer than one pass; send it to asr_offline")
            prompt = self._languages.resolve(options.language or "auto")
            phrases = self._recognizer.phrases.compile(options)
            window = whole_window(self._config, samples, prompt.slot, padded=self._padded)
            return Job([window], phrases=phrases, keep_silence=not options.recovers)
        except AsrError as error:
            return error


def _finite(tokens: Tokens) -> Tokens | AsrError:
    try:
        return require_finite(tokens)
    except AsrError as error:
        return error
