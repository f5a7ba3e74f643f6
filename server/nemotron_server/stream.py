"""One live stream: its options, its unread audio and its open segment."""

from typing import NamedTuple

import numpy as np

from nemotron_client.errors import InvalidArgumentError
from nemotron_client.options import MAX_CHUNK_SECONDS, SAMPLE_RATE, Options
from nemotron_client.raw_audio import RawAudio
from nemotron_client.results import Json
from nemotron_server.batch import DISCARD, START
from nemotron_server.config import ModelConfig
from nemotron_server.decoding import Tokens
from nemotron_server.languages import Prompt
from nemotron_server.phrases import Phrases
from nemotron_server.recognizer import Job, kept_frames, require_finite
from nemotron_server.silence import NO_TOKENS, restore_times
from nemotron_server.text.held import HeldText
from nemotron_server.transcript import Transcript
from nemotron_server.units import FRAME_MS, FRAME_SAMPLES
from nemotron_server.vocabulary import Vocabulary
from nemotron_server.windows import choose_context, open_windows


class Step(NamedTuple):
    """What one chunk asks of the recognizer. Positions are samples from the start of the stream."""

    job: Job | None
    first: int
    powers: list[float]  # of the frames from `first` on
    times: list[int]  # as `restore_times` takes them
    received: int
    new_samples: int
    last: bool


class Stream:
    def __init__(
        self,
        config: ModelConfig,
        vocabulary: Vocabulary,
        options: Options,
        prompt: Prompt,
        phrases: Phrases | None,
        slot: int,
    ) -> None:
        if options.encoding == "file":
            raise InvalidArgumentError(
                "a stream takes raw samples; set encoding to pcm_s16le, pcm_f32le, mulaw or alaw"
            )
        if options.channels == "separate":
            raise InvalidArgumentError("a stream has one channel; leave channels out, and open a stream for each")
        self.held_text: HeldText | None = None  # with a text option
        self.slot = slot  # its row of the decoder's state table and of the encoder's caches
        self._config, self._prompt, self._context = config, prompt, choose_context(config, options)
        self.step_ms = self._context.chunk * FRAME_MS
        self.latency_ms = self.step_ms + self._context.right * FRAME_MS
        self._audio = RawAudio(options.encoding or "pcm_s16le", options.sample_rate)
        self._transcript = Transcript(vocabulary, options, live=True)
        self._tentative = ""
        self._phrases = phrases
        self._held: list[float] = []  # the powers of the frames that the decoder has yet to decide
        self._held_times: list[int] = []  # their places in `_held`, where that may count silence as well
        self._begin_utterance(0)

    def _begin_utterance(self, origin: int) -> None:
        self._origin = origin
        self._windows = open_windows(self._config, self._context, self._prompt.slot, self.slot)
        self._resume = START  # whatever an earlier stream left in the slot is never read

    def feed(self, data: bytes, last: bool) -> Step:
        """Take a chunk, or raise and change nothing. `last` ends the utterance; another may follow it."""
        if (seconds := self._audio.seconds(data)) > MAX_CHUNK_SECONDS:
            raise InvalidArgumentError(f"a chunk holds at most {MAX_CHUNK_SECONDS} s, not {seconds:.2f}; split it")
        samples = self._audio.push(data)
        if last:
            samples = np.concatenate([samples, self._audio.flush()])
        first = self._origin + self._windows.decoded
        windows, powers, times = self._windows.push(samples, last)
        job = None
        if windows or (self._held and (last or powers)):
            # Where a buffered stream falls silent, no frames follow soon, and a phrase on trial cannot wait for them.
            settle = not (self._config.cache_aware or (windows and windows[-1].keep.stop))
            peek = 0 if last or settle else self._context.right
            job = Job(windows, self._resume, DISCARD if last else self.slot, peek, self._phrases, settle)
            self._resume = self.slot
        step = Step(job, first, powers, times, self._origin + self._windows.received, len(samples), last)
        if last:
            self._begin_utterance(step.received)
        return step

    def _frame_times(self, step: Step) -> list[int]:
        """The true frame of each that was held or is new, from the first that was held."""
        assert step.job
        new = step.times or range(sum(len(kept_frames(window)) for window in step.job.windows))
        return [*(self._held_times or range(len(self._held))), *(len(self._held) + time for time in new)]

    def result(self, step: Step, tokens: Tokens | None) -> Json:
        if tokens is not None:
            first, powers = step.first - len(self._held) * FRAME_SAMPLES, self._held + step.powers
            decided = len(powers) - tokens.held
            if step.times or self._held_times:
                times = self._frame_times(step)
                tokens, held = restore_times(tokens, times), times[len(times) - tokens.held :]
                decided = held[0] if held else len(powers)
                self._held_times = [time - decided for time in held]
            self._transcript.add(require_finite(tokens), first, powers[:decided])
            self._held = powers[decided:]
            self._tentative = self._transcript.preview(tokens.peeked) if tokens.peeked else ""
        elif step.powers:  # digital silence, which is not decoded but still ends a turn
            self._transcript.add(NO_TOKENS, step.first, step.powers)
        if step.last:
            self._transcript.close_segment(step.received)
            self._tentative = ""
        delta, segments = self._transcript.take()
        result: Json = {"audio_end": step.received / SAMPLE_RATE}
        if delta:
            result["delta"] = delta
        if self._tentative:
            result["tentative"] = self._tentative
        if language := self._prompt.language or self._transcript.language:
            result["language"] = language
        if segments:
            result["segments"] = segments
        if endpoint := self._transcript.take_endpoint():
            result["endpoint"] = endpoint
        return result
