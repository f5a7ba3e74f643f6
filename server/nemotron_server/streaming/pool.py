"""The only owner of stream state: it opens streams, steps them in batches, frees them and expires them."""

import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nemotron_client.audio.samples import Bytes
from nemotron_client.protocol.errors import AsrError, InvalidArgumentError, Reason, UnavailableError
from nemotron_client.protocol.options import SAMPLE_RATE, Options, asks_to_finalize, parse_parameters
from nemotron_client.protocol.results import WireStart, WireUpdate
from nemotron_server.engine.languages import Languages
from nemotron_server.engine.recognizer import Recognizer
from nemotron_server.engine.vocabulary import Vocabulary
from nemotron_server.executors.batch import FIRST_SLOT
from nemotron_server.streaming.capacity import WHOLE, Capacity
from nemotron_server.streaming.latencies import latencies_of
from nemotron_server.streaming.listener import start_together
from nemotron_server.streaming.stream import Step, Stream
from nemotron_server.text.held import HeldText, Slow
from nemotron_server.text.rewriting import Rewriter

StreamId = int | str
Answer = WireUpdate | Slow | AsrError

COUNTS = ("audio_seconds_total", "streams_opened_total", "streams_refused_total", "streams_expired_total")
_SLOW_BATCH_SECONDS = 1.0
_GROUP_CHUNKS = 128  # at least
REUSED = InvalidArgumentError(
    "two streams are using this id; give each its own, or wait for the answer to END", Reason.STREAM_ID_REUSED
)
_FAILED = AsrError("this stream failed on an earlier chunk; start a new one", Reason.STREAM_FAILED)


class Chunk(NamedTuple):
    stream_id: StreamId
    audio: Bytes
    parameters: str = "{}"  # JSON, as Triton gives it
    start: bool = False
    end: bool = False


class Part(NamedTuple):
    """A chunk that its stream has taken, or some of it."""

    stream_id: StreamId
    stream: Stream
    audio: Bytes
    start: bool
    last: bool  # of its utterance
    end: bool
    more: bool = False  # whether more of its chunk follows


def reused_ids(chunks: Sequence[Chunk]) -> set[StreamId]:
    """Triton batches one chunk of each sequence, so an id that is here twice stands for two of them."""
    return {stream_id for stream_id, uses in Counter(chunk.stream_id for chunk in chunks).items() if uses > 1}


class StreamPool:
    def __init__(
        self,
        recognizer: Recognizer,
        defaults: Options,
        max_streams: int,
        idle_seconds: float,
        clock: Callable[[], float] = time.monotonic,
        capacity: Capacity | None = None,
    ) -> None:
        """`recognizer` must have `max_streams` slots. A stream that sends nothing for `idle_seconds` is freed.

        With a `capacity`, streams are also admitted only while their shares of it add up to no more than the whole.
        """
        self._capacity, self._load = capacity, 0
        self._recognizer, self._defaults, self._clock = recognizer, defaults, clock
        self.max_streams, self._idle_seconds = max_streams, idle_seconds
        self.counts: dict[str, float] = defaultdict(float)  # of COUNTS, for the caller to take and clear
        self._languages = Languages(recognizer.config)
        self._vocabulary = Vocabulary(recognizer.config.pieces)
        self._latencies = sorted(latencies_of(recognizer.config), reverse=True)
        self._prompts = sorted(recognizer.config.prompts)
        self._rewriter = Rewriter()
        self._free_slots = list(range(FIRST_SLOT, FIRST_SLOT + max_streams))
        # A stream that was refused, or that failed, is kept as its error until it ends.
        self._streams: dict[StreamId, Stream | AsrError] = {}
        self._last_heard: OrderedDict[StreamId, float] = OrderedDict()  # oldest first; none that is owed an answer
        self._stalled = 0.0  # seconds in slow batches: chunks may have been queued then, so they are nobody's idleness
        self._free(self._open(defaults))  # a wrong default stops the load

    @property
    def open_streams(self) -> int:
        return self.max_streams - len(self._free_slots)

    @property
    def occupancy(self) -> float:
        """From 0 to 1: of the slots or of the capacity, whichever is fuller."""
        return max(self.open_streams / self.max_streams, min(self._load / WHOLE, 1.0))

    @property
    def has_live_stream(self) -> bool:
        return any(isinstance(stream, Stream) and stream.pace.live for stream in self._streams.values())

    def close(self) -> None:
        self._rewriter.close()

    def step(self, chunks: Sequence[Chunk]) -> list[Answer]:
        """Answer a batch of chunks whole, however long that takes. A server has a `Scheduler` do it in parts."""
        self.expire()
        reused = reused_ids(chunks)
        taken = [self.fail(chunk, REUSED) if chunk.stream_id in reused else self.take(chunk) for chunk in chunks]
        answers = iter(self.run([part for part in taken if isinstance(part, Part)]))
        return [next(answers) if isinstance(item, Part) else item for item in taken]

    def take(self, chunk: Chunk, refusal: AsrError | None = None) -> Part | AsrError:
        """Check a chunk, which must then be `run` before its stream's next. `refusal` is the answer to a START."""
        stream_id = chunk.stream_id
        try:
            if chunk.start:
                if refusal:
                    return self.fail(chunk, refusal)
                self._release(stream_id)
                self._streams[stream_id] = self._open(parse_parameters(chunk.parameters).over(self._defaults))
                self.counts["streams_opened_total"] += 1
            stream = self._streams.get(stream_id)
            if stream is None:
                raise InvalidArgumentError(
                    f"the stream expired after {self._idle_seconds:g} s without a chunk; start a new one, "
                    "and send empty chunks during a pause",
                    Reason.STREAM_EXPIRED,
                )
            if isinstance(stream, AsrError):
                self._answered(stream_id, chunk.end)
                return stream
            last = chunk.end or asks_to_finalize(chunk.parameters)
            stream.check(chunk.audio)
        except AsrError as error:
            if chunk.start:
                return self.fail(chunk, error)
            self._answered(stream_id, chunk.end)
            return error.with_message(str(error))
        self._last_heard.pop(stream_id, None)
        return Part(stream_id, stream, chunk.audio, chunk.start, last, chunk.end)

    def run(self, parts: Sequence[Part]) -> list[Answer]:
        """Answer parts of different streams. The device runs one group while the host is at the next and the last."""
        started = self._clock()
        try:
            answers: list[Answer] = []
            finish: Callable[[], list[Answer]] = list
            for group in self._groups(parts):
                finish, finish_last = self._start(group), finish
                answers += finish_last()
            return answers + finish()
        except Exception:
            for part in parts:  # their audio is spent, so going on would leave a silent hole in their text
                self._fail(part.stream_id, _FAILED)
            raise
        finally:
            self._stalled += max(0.0, self._clock() - started - _SLOW_BATCH_SECONDS)
            for part in parts:  # only now: a stream's last window still reads its slot
                if not part.more or self._streams[part.stream_id] is not part.stream:
                    self._answered(part.stream_id, part.end)

    def _groups(self, parts: Sequence[Part]) -> list[Sequence[Part]]:
        """Each group costs a run of the decoder, so it must be large enough to fill the device."""
        frames = sum(part.stream.pace.step_frames for part in parts)
        count = max(1, min(len(parts) // _GROUP_CHUNKS, frames // self._recognizer.slice_frames))
        return [parts[len(parts) * index // count : len(parts) * (index + 1) // count] for index in range(count)]

    def _start(self, parts: Sequence[Part]) -> Callable[[], list[Answer]]:
        steps = [part.stream.feed(part.audio, part.last) for part in parts]
        self.counts["audio_seconds_total"] += sum(step.new_samples for step in steps) / SAMPLE_RATE
        wait = start_together(self._recognizer, [step.jobs for step in steps])

        def finish() -> list[Answer]:
            wait()
            return [self._answer(part, step) for part, step in zip(parts, steps, strict=True)]

        return finish

    def fail(self, chunk: Chunk, error: AsrError) -> AsrError:
        """Make `error` the answer to this chunk, and to the rest of its stream."""
        error = self._fail(chunk.stream_id, error)
        self._answered(chunk.stream_id, chunk.end)
        return error

    def _answered(self, stream_id: StreamId, end: bool) -> None:
        if end or stream_id not in self._streams:
            self._forget(stream_id)
        else:
            self._last_heard[stream_id] = self._clock() - self._stalled
            self._last_heard.move_to_end(stream_id)

    def _answer(self, part: Part, step: Step) -> Answer:
        stream = part.stream
        try:
            result = stream.result(step)
            if part.start:
                result = self._with_terms(result, stream)
            return stream.held_text.rewrite(result) if stream.held_text else result
        except AsrError as error:
            return self._fail(part.stream_id, error)

    def _with_terms(self, result: WireUpdate, stream: Stream) -> WireStart:
        terms: WireStart = {
            **result,  # type: ignore[typeddict-item]
            "step_ms": stream.step_ms,
            "latency_ms": stream.latency_ms,
            "idle_timeout_ms": round(1000 * self._idle_seconds),
            "latencies_ms": self._latencies,
            "languages": self._prompts,
        }
        if stream.boost_left_out:
            terms["boost_left_out"], stream.boost_left_out = stream.boost_left_out, []
        return terms

    def _open(self, options: Options) -> Stream:
        prompt = self._languages.resolve(options.language or "auto")
        phrases = self._recognizer.phrases.compile(options)
        if not self._free_slots:
            raise self._full(f"all {self.max_streams} streams are in use; try again, or raise max_streams")
        bias = self._recognizer.script_bias(options, insist=False)
        stream = Stream(self._recognizer.config, self._vocabulary, options, prompt, phrases, bias, self._free_slots[-1])
        if self._load and self._load + self._share(stream) > WHOLE:  # an idle server takes any one stream
            raise self._full(
                f"the GPU cannot keep a stream at {stream.latency_ms} ms on time beside the {self.open_streams} that "
                "are open; try again, or set max_streams to a number"
            )
        if rewrite := self._rewriter.prepare(options):
            stream.hold_text(HeldText(rewrite))
        stream.boost_left_out = self._recognizer.phrases.left_out(options)
        self._free_slots.pop()
        self._load += self._share(stream)
        return stream

    def _full(self, message: str) -> AsrError:
        self.counts["streams_refused_total"] += 1
        return UnavailableError(message, Reason.STREAMS_FULL)

    def _share(self, stream: Stream) -> int:
        return self._capacity.share(stream.pace.context) if self._capacity else 0

    def _free(self, stream: Stream) -> None:
        self._free_slots.append(stream.slot)
        self._load -= self._share(stream)

    def _fail(self, stream_id: StreamId, error: AsrError) -> AsrError:
        self._release(stream_id)
        # A traceback would keep the batch's audio alive.
        self._streams[stream_id] = error = error.with_message(str(error))
        return error

    def _release(self, stream_id: StreamId) -> None:
        if isinstance(stream := self._streams.pop(stream_id, None), Stream):
            self._free(stream)

    def _forget(self, stream_id: StreamId) -> None:
        self._release(stream_id)
        self._last_heard.pop(stream_id, None)

    def expire(self) -> None:
        """Free the streams that have fallen silent. Triton never tells a model that a client has gone."""
        now = self._clock() - self._stalled
        while self._last_heard:
            stream_id, heard = next(iter(self._last_heard.items()))
            if now - heard <= self._idle_seconds:
                break
            self.counts["streams_expired_total"] += isinstance(self._streams[stream_id], Stream)
            self._forget(stream_id)
