"""One live stream: its options, its unread audio and its open segment."""

from typing import NamedTuple

import numpy as np

from nemotron_client.audio.raw import RawAudio
from nemotron_client.audio.samples import Bytes
from nemotron_client.protocol.errors import InvalidArgumentError
from nemotron_client.protocol.options import MAX_CHUNK_SECONDS, SAMPLE_BYTES, SAMPLE_RATE, Options
from nemotron_client.protocol.results import WireUpdate
from nemotron_server.config import ModelConfig
from nemotron_server.engine.jobs import Job
from nemotron_server.engine.languages import LanguagePrompt
from nemotron_server.engine.phrases import Phrases
from nemotron_server.engine.recognizer import require_finite
from nemotron_server.engine.timeline import Timeline
from nemotron_server.engine.vocabulary import Vocabulary
from nemotron_server.streaming.latencies import choose_context
from nemotron_server.streaming.listener import Jobs, Listener
from nemotron_server.streaming.pace import Pace
from nemotron_server.streaming.utterance import open_utterance
from nemotron_server.text.held import HeldText
from nemotron_server.text.writer import TranscriptWriter
from nemotron_server.units import FRAME_MS, FRAME_SAMPLES


class Step(NamedTuple):
    """What one chunk asks of the recognizer."""

    jobs: Jobs
    listener: Listener  # of its utterance, which `last` has ended by the time of the result
    received: int  # samples from the start of the stream
    new_samples: int
    last: bool


class Stream:
    def __init__(
        self,
        config: ModelConfig,
        vocabulary: Vocabulary,
        options: Options,
        prompt: LanguagePrompt,
        phrases: Phrases | None,
        bias: int,
        slot: int,
    ) -> None:
        if options.encoding and options.encoding not in SAMPLE_BYTES:
            raise InvalidArgumentError(
                "a stream takes raw samples; set encoding to pcm_s16le, pcm_f32le, mulaw or alaw"
            )
        if options.channels == "separate":
            raise InvalidArgumentError("a stream has one channel; leave channels out, and open a stream for each")
        self.held_text: HeldText | None = None  # with a text option
        self.boost_left_out: list[str] = []  # until START is answered
        self.slot = slot  # its row of the decoder's state table and of the encoder's caches
        self._config, self._prompt, self._context = config, prompt, choose_context(config, options)
        self.step_ms = self._context.chunk * FRAME_MS
        self.latency_ms = self.step_ms + self._context.right * FRAME_MS
        self._audio = RawAudio(options.encoding or "pcm_s16le", options.sample_rate)
        self.pace = Pace(config, self._context, self._audio.sample_rate * self._audio.sample_bytes)
        self._transcript = TranscriptWriter(vocabulary, options, live=True)
        self._tentative = ""
        self._vocabulary, self._recovers = vocabulary, options.recovers
        self._job = Job((), save=slot, peek=self._context.right, phrases=phrases, bias=bias)
        self._begin_utterance(0)

    def hold_text(self, held: HeldText) -> None:
        self.held_text, self._transcript.on_late = held, held.add_late

    def _begin_utterance(self, origin: int) -> None:
        self._origin, timeline, config = origin, Timeline(origin), self._config
        self._utterance = open_utterance(config, self._context, self._prompt.slot, self.slot, timeline, self._recovers)
        # A cache-aware model was trained to stream, and its windows hold no earlier sound to hear again.
        self._listener = Listener(self._job, timeline, self._vocabulary, self._recovers and not config.cache_aware)

    def check(self, data: Bytes) -> None:
        """Raise if this cannot be the next chunk."""
        if (seconds := self._audio.seconds(data)) > MAX_CHUNK_SECONDS:
            raise InvalidArgumentError(f"a chunk holds at most {MAX_CHUNK_SECONDS} s, not {seconds:.2f}; split it")
        self._audio.check(data)

    def feed(self, data: Bytes, last: bool) -> Step:
        """Take a checked chunk, or the next part of one. `last` ends the utterance; another may follow it."""
        samples = self._audio.push(data)
        if last:
            samples = np.concatenate([samples, self._audio.flush()])
        jobs = self._listener.hear(self._utterance.push(samples, last), last)
        step = Step(jobs, self._listener, self._origin + self._utterance.received, len(samples), last)
        if last:
            self._begin_utterance(step.received)
        return step

    def result(self, step: Step) -> WireUpdate:
        """Follow each `feed` with its jobs and then this, before the next."""
        if settled := step.listener.settled:
            for tokens, origin, powers in settled:
                if step.last:
                    tokens = tokens.no_later_than((step.received - origin) // FRAME_SAMPLES)
                self._transcript.add(require_finite(tokens), origin, powers)
            self._tentative = self._transcript.preview(tokens.peeked) if tokens.peeked else ""
            settled.clear()
        if step.last:
            self._transcript.close_segment(step.received)
            self._tentative = ""
        delta, segments = self._transcript.take()
        result: WireUpdate = {"audio_end": step.received / SAMPLE_RATE}
        if delta:
            result["delta"] = delta
            if (segment_delta := self._transcript.take_segment_delta(delta)) is not None:
                result["segment_delta"] = segment_delta
        if self._tentative:
            result["tentative"] = self._tentative
        if language := self._prompt.language or self._transcript.language:
            result["language"] = language
        if segments:
            result["segments"] = segments
        if endpoint := self._transcript.take_endpoint():
            result["endpoint"] = endpoint
        return result
