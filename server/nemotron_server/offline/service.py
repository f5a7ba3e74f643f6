"""The one owner of a recording, from its bytes to its result: it admits, decodes, cuts, stitches and rewrites."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import BinaryIO, NamedTuple

import numpy as np

from nemotron_client.protocol.errors import AsrError, Reason, UnavailableError
from nemotron_client.protocol.options import SAMPLE_RATE, Options
from nemotron_client.protocol.results import WireTranscript
from nemotron_server.config import ModelConfig
from nemotron_server.engine.languages import Languages
from nemotron_server.engine.phrases import PhraseCompiler
from nemotron_server.engine.tokens import Tokens
from nemotron_server.engine.vocabulary import Vocabulary
from nemotron_server.offline.admission import Admission, Place
from nemotron_server.offline.cutting import Cutter, Piece
from nemotron_server.offline.missed_speech import SecondListen
from nemotron_server.offline.recording import Recording
from nemotron_server.offline.stitching import Heard, combine, stitch, with_words, words_of
from nemotron_server.text.rewriting import Rewriter
from nemotron_server.text.writer import TranscriptWriter
from nemotron_server.units import FRAME_SAMPLES, TAIL_SAMPLES, Samples

Recognize = Callable[[Samples, Options], Tokens]  # blocks; many threads call it, and it batches their pieces
# Is told the seconds that have been heard, and about how many there are. It raises to stop the work.
Progress = Callable[[float, float], None]

_TRACK_BYTES = 2**23  # the samples that a long track holds while it is cut
_RETRY_SECONDS = 0.1


class Limits(NamedTuple):
    audio_seconds: float  # of one recording
    recordings: float  # held at once
    waiting_bytes: int  # held by long recordings and uploads
    pieces_in_flight: int  # of long recordings, at the recognizer: a short recording waits behind no more than these


class OfflineService:
    """Each recording has a thread of its caller's, which `transcribe` blocks. Only pieces ever wait in a queue."""

    def __init__(self, config: ModelConfig, recognize: Recognize, defaults: Options, limits: Limits) -> None:
        self._recognize, self._defaults, self._max_seconds = recognize, defaults, limits.audio_seconds
        self._pass_samples, self._cache_aware = int(config.max_pass_seconds * SAMPLE_RATE), config.cache_aware
        self._languages, self._vocabulary, self._rewriter = Languages(config), Vocabulary(config.pieces), Rewriter()
        self._admission = Admission(limits.recordings, limits.waiting_bytes)
        self._turns = threading.Semaphore(limits.pieces_in_flight)
        self._listeners = ThreadPoolExecutor(limits.pieces_in_flight)
        self._stopping = False
        self._phrases = PhraseCompiler(config.pieces)
        self.settle(Options())  # a wrong default stops the load

    def settle(self, asked: Options) -> Options:
        """Fill in the defaults, and refuse what cannot be done before any audio is read."""
        options = asked.over(self._defaults)
        self._languages.resolve(options.language or "auto")
        self._rewriter.prepare(options)
        return options

    def admit(self, held: ExitStack, upload_bytes: int = 0) -> Place:
        """Take a place for a recording, until `held` is closed. An upload's memory counts from the start."""
        place = held.enter_context(self._admission.admit())
        if upload_bytes:
            self._admission.reserve(place, upload_bytes + _TRACK_BYTES)
        return place

    def open(self, file: BinaryIO, options: Options) -> Recording:
        """Decode a recording's first pass. `options` are settled ones."""
        return Recording(file, options, self._pass_samples, self._max_seconds)

    def transcribe(self, recording: Recording, place: Place, file_bytes: int, progress: Progress) -> WireTranscript:
        """`file_bytes` is the memory that its file takes."""
        options = recording.options

        def report(heard: float, seconds: float) -> None:
            if self._stopping:
                raise UnavailableError("the model is being unloaded; try again", Reason.STOPPING)
            progress(heard, seconds)

        if recording.is_long:
            self._admission.reserve(place, file_bytes + _TRACK_BYTES * recording.tracks)
            tracks = self._hear_in_pieces(recording, report)
        else:
            tracks = [
                self._mended(piece.samples, self._hear(piece.samples, options), options)
                for _, piece in self._pieces(recording)
            ]
        result = combine(tracks, options)
        if rewrite := self._rewriter.prepare(options):
            result = rewrite.transcript(result, partial(report, result["duration"], result["duration"]))
        if left_out := self._phrases.left_out(options):
            result["boost_left_out"] = left_out
        return result

    def stop(self) -> None:
        """Make the recordings in progress fail at their next piece."""
        self._stopping = True
        self._rewriter.close()

    def close(self) -> None:
        """Call this once they have ended."""
        self._listeners.shutdown()

    def _pieces(self, recording: Recording) -> Iterator[tuple[int, Piece]]:
        """Yield each piece with its track."""
        cutters = [Cutter(self._pass_samples) for _ in range(recording.tracks)]
        for block in recording.blocks():
            for track, cutter in enumerate(cutters):
                yield from ((track, piece) for piece in cutter.push(block[:, track]))
        for track, cutter in enumerate(cutters):
            yield from ((track, piece) for piece in cutter.finish())

    def _hear(self, samples: Samples, options: Options) -> WireTranscript:
        writer = TranscriptWriter(self._vocabulary, options, live=False)
        if self._cache_aware and options.recovers:
            tokens = self._recognize(np.pad(samples, (0, TAIL_SAMPLES)), options)
            writer.add(tokens.no_later_than(len(samples) // FRAME_SAMPLES), 0)
        else:
            writer.add(self._recognize(samples, options), 0)
        writer.close_segment(len(samples))
        text, segments = writer.take()
        language = self._languages.resolve(options.language or "auto").language or writer.language
        return {"text": text, "language": language, "duration": len(samples) / SAMPLE_RATE, "segments": segments}

    def _hear_in_pieces(self, recording: Recording, report: Progress) -> list[WireTranscript]:
        options, seconds = recording.options, recording.checked_seconds()
        heard: list[list[Heard]] = [[] for _ in range(recording.tracks)]
        sent: list[tuple[int, Future[Heard]]] = []

        def collect(wait: bool) -> None:
            while sent and (wait or sent[0][1].done()):
                track, future = sent.pop(0)
                heard[track].append(future.result())
                ends = (each[-1].start / SAMPLE_RATE + each[-1].result["duration"] if each else 0 for each in heard)
                report(min(*ends, seconds), seconds)

        report(0, seconds)
        try:
            for track, piece in self._pieces(recording):
                self._turns.acquire()
                sent.append((track, self._listeners.submit(self._hear_piece, piece, options)))
                collect(wait=False)
            collect(wait=True)
        finally:
            futures.wait(future for _, future in sent)  # no piece outlives its recording
        return [stitch(pieces, options) for pieces in heard]

    def _hear_piece(self, piece: Piece, options: Options) -> Heard:
        try:
            result = self._hear_patiently(piece.samples, options)
            return Heard(piece.start, piece.cut, self._mended(piece.samples, result, options))
        finally:
            self._turns.release()

    def _hear_patiently(self, samples: Samples, options: Options) -> WireTranscript:
        """A burst of other requests must not undo the work that is done."""
        while True:
            try:
                return self._hear(samples, options)
            except AsrError as error:
                if error.reason is not Reason.QUEUE_FULL or self._stopping:
                    raise
            time.sleep(_RETRY_SECONDS)

    def _mended(self, samples: Samples, result: WireTranscript, options: Options) -> WireTranscript:
        if not options.recovers:
            return result
        words = words_of(result)
        mended = SecondListen(samples, lambda stretch: self._hear_patiently(stretch, options)).mend(words)
        return result if mended == words else with_words(result, mended, options)
