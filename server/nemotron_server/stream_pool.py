"""The only owner of stream state: it opens streams, steps them in batches, frees them and expires them."""

import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nemotron_client.errors import AsrError, InvalidArgumentError, UnavailableError
from nemotron_client.options import Options, parse_parameters
from nemotron_server.decoding import FIRST_SLOT
from nemotron_server.languages import Languages
from nemotron_server.recognizer import Recognizer
from nemotron_server.stream import Step, Stream
from nemotron_server.transcript import Json, Vocabulary

StreamId = int | str


class Chunk(NamedTuple):
    stream_id: StreamId
    audio: bytes
    parameters: str = "{}"  # JSON, as Triton gives it
    start: bool = False
    end: bool = False


class StreamPool:
    def __init__(
        self,
        recognizer: Recognizer,
        defaults: Options,
        max_streams: int,
        idle_seconds: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`recognizer` must have `max_streams` slots. `idle_seconds` is Triton's own limit on a silent sequence."""
        self._recognizer, self._defaults, self._clock = recognizer, defaults, clock
        self._max_streams, self._idle_seconds = max_streams, idle_seconds
        self._languages = Languages(recognizer.config)
        self._vocabulary = Vocabulary(recognizer.config.pieces)
        self._free_slots = list(range(FIRST_SLOT, FIRST_SLOT + max_streams))
        # A stream that was refused, or that failed, is kept as its error until it ends.
        self._streams: dict[StreamId, Stream | AsrError] = {}
        self._last_heard: OrderedDict[StreamId, float] = OrderedDict()  # oldest first
        self._free_slots.append(self._open(defaults).slot)  # a wrong default stops the load

    @property
    def open_streams(self) -> int:
        return self._max_streams - len(self._free_slots)

    def step(self, chunks: Sequence[Chunk]) -> list[Json | AsrError]:
        """Answer a batch that holds at most one chunk of each stream."""
        self._touch(chunks)
        self._expire()
        fed = [self._feed(chunk) for chunk in chunks]
        try:
            jobs = [item[1].job for item in fed if not isinstance(item, AsrError) and item[1].job]
            decoded = iter(self._recognizer.recognize(jobs))
        except Exception:
            # Their audio is spent, so going on would leave a silent hole in their text.
            for chunk, item in zip(chunks, fed, strict=True):
                if not isinstance(item, AsrError):
                    self._fail(chunk, AsrError("this stream failed on an earlier chunk; start a new one"))
            raise

        results: list[Json | AsrError] = []
        for chunk, item in zip(chunks, fed, strict=True):
            if isinstance(item, AsrError):
                results.append(item)
                continue
            stream, step = item
            try:
                result = stream.result(step, next(decoded) if step.job else None)
            except AsrError as error:
                results.append(self._fail(chunk, error))
                continue
            if chunk.start:
                result |= {"step_ms": stream.step_ms, "latency_ms": stream.latency_ms}
                result["idle_timeout_ms"] = round(1000 * self._idle_seconds)
            results.append(result)
        self._touch([chunk for chunk in chunks if not chunk.end])  # a slow batch is not its clients' idleness
        return results

    def _feed(self, chunk: Chunk) -> tuple[Stream, Step] | AsrError:
        try:
            if chunk.start:
                self._release(chunk.stream_id)
                self._streams[chunk.stream_id] = self._open(parse_parameters(chunk.parameters).over(self._defaults))
            stream = self._streams.get(chunk.stream_id)
            if stream is None:
                raise InvalidArgumentError(f"the stream expired after {self._idle_seconds:g} s idle; start a new one")
            if isinstance(stream, AsrError):
                return stream
            return stream, stream.feed(chunk.audio, chunk.end or bool(parse_parameters(chunk.parameters).finalize))
        except AsrError as error:
            return self._fail(chunk, error) if chunk.start else error
        finally:
            if chunk.end:
                self._forget(chunk.stream_id)

    def _open(self, options: Options) -> Stream:
        prompt = self._languages.resolve(options.language or "auto")
        if not self._free_slots:
            raise UnavailableError(f"all {self._max_streams} streams are in use; try again, or raise max_streams")
        stream = Stream(self._recognizer.config, self._vocabulary, options, prompt, self._free_slots[-1])
        self._free_slots.pop()
        return stream

    def _fail(self, chunk: Chunk, error: AsrError) -> AsrError:
        self._release(chunk.stream_id)
        if not chunk.end:
            self._streams[chunk.stream_id] = type(error)(str(error))  # a traceback would keep the batch's audio alive
        return error

    def _release(self, stream_id: StreamId) -> None:
        if isinstance(stream := self._streams.pop(stream_id, None), Stream):
            self._free_slots.append(stream.slot)

    def _forget(self, stream_id: StreamId) -> None:
        self._release(stream_id)
        self._last_heard.pop(stream_id, None)

    def _touch(self, chunks: Sequence[Chunk]) -> None:
        now = self._clock()
        for chunk in chunks:
            self._last_heard[chunk.stream_id] = now
            self._last_heard.move_to_end(chunk.stream_id)

    def _expire(self) -> None:
        """Triton drops an idle sequence without telling the model. Do the same, late enough never to be the first."""
        cutoff = self._clock() - 1.25 * self._idle_seconds
        while self._last_heard:
            stream_id, heard = next(iter(self._last_heard.items()))
            if heard > cutoff:
                break
            self._forget(stream_id)
