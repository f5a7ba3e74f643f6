"""The PyTorch executor through a real tritonserver and gRPC, with one instance of each recognizer."""

import gc
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import torch

from nemotron_client import Client
from nemotron_client.protocol.errors import AsrError
from nemotron_client.protocol.options import Options
from nemotron_export.backends import write_bundle
from nemotron_export.repository.plan import Plan
from nemotron_export.speed.timing import step_seconds, stream_jobs
from nemotron_perf.bench.results import Row
from nemotron_perf.gpu_check.findings import Findings
from nemotron_perf.gpu_check.in_process import Subject
from nemotron_perf.gpu_check.runner import EXPECTED
from nemotron_perf.gpu_check.speech import require_alike, text_of, token_ids
from nemotron_perf.load.capacity import find_capacity
from nemotron_perf.load.endpoint import packets, pcm16
from nemotron_perf.load.offline import offline_throughput
from nemotron_perf.load.paced import paced_run
from nemotron_perf.load.target import Target
from nemotron_server.config import Precision
from nemotron_server.launcher import Server
from nemotron_server.streaming.latencies import choose_context
from nemotron_server.units import Samples

_TABLE = "through gRPC"
_OFFLINE_CLIPS = 128
_STREAMED_CLIPS = 8  # each is also streamed alone at every latency, to compare with
_TRIALS = 3
_SERVER_SHARE = 0.6  # of the in-process bound, as the first guess at capacity
_WORD_LIMIT = 0.5  # seeded weights amplify any rounding; corrupted audio or state gives nearly 1
_STREAM_GB, _RESERVED_GB = 0.0077, 12  # a cache-aware stream's rings, and room for all else


class Served:
    def __init__(self, findings: Findings, subject: Subject, precision: Precision, seconds: float) -> None:
        """`seconds` is the length of a trial."""
        self._findings, self._subject, self._precision, self._seconds = findings, subject, precision, seconds
        self._running, self._server = ExitStack(), ""
        self._max_streams, self._gigabytes = 2, 0.0

    def measure_load(self) -> None:
        if not (expected := self._row("in process", partial(self._in_process, timed=True), EXPECTED)):
            return
        guesses = [max(1, int(_SERVER_SHARE * expected[key])) for key in ("streams 1120 ms", "streams lowest ms")]
        self._max_streams, cache_aware = 2 + 2 * guesses[0], self._subject.source.config.cache_aware
        if cache_aware and self._subject.device.type == "cuda":
            self._max_streams = max(
                1, min(self._max_streams, int((self._free_gigabytes() - _RESERVED_GB) / _STREAM_GB))
            )
        with self._running:
            if not self._hears(expected):
                return
            found = [
                self._row(f"streams at {latency_ms} ms", partial(self._capacity, latency_ms, guess))
                for latency_ms, guess in zip(self._subject.latencies, guesses, strict=True)
            ]
            if not cache_aware:
                self._row("chunk p99 ms in an offline burst", partial(self._burst, found[0].get("figure", 0) // 2))
        if cache_aware:
            self._max_streams, self._server = 1, ""
            with self._running:
                self._row("GPU GB, one stream", self._memory)

    def measure_recordings(self) -> None:
        if expected := self._row("in process", partial(self._in_process, timed=False), EXPECTED):
            with self._running:
                self._hears(expected)

    def _hears(self, expected: Row) -> bool:
        """No figure is taken from a server that does not hear what the verified recognizer does."""
        if not (
            self._row("GPU GB", self._memory)
            and self._row("words unlike in process, streamed", partial(self._streamed, expected["streamed"]))
            and self._row("words unlike in process, offline", partial(self._transcribed, expected["offline"]))
        ):
            return False
        self._row("offline RTFx", self._offline)
        return True

    def _row(self, what: str, measurement: Callable[[], Row], table: str = _TABLE) -> Row:
        labels = {"model": self._subject.name, "precision": self._precision, "measured": what}
        return self._findings.measure(table, labels, measurement)

    def _in_process(self, timed: bool) -> Row:
        subject = self._subject
        recognizer, row = subject.load("torch", self._precision)
        config, streamed = recognizer.config, []
        context = choose_context(config, Options(latency_ms=1120))
        for clip in subject.speech.clips[:_STREAMED_CLIPS]:
            steps = stream_jobs(config, context, clip[None])
            streamed.append(
                text_of(config, [id_ for jobs in steps for ids in token_ids(recognizer, jobs) for id_ in ids])
            )
        # One at a time, as they will be sent, since rounding depends on the batch.
        offline = [subject.texts(recognizer, [clip])[0] for clip in self._transcribed_clips]
        row |= {"streamed": streamed, "offline": offline}
        return row | (subject.streaming(partial(step_seconds, recognizer)) if timed else {})

    @property
    def _transcribed_clips(self) -> list[Samples]:
        speech = self._subject.speech
        return speech.clips if speech.texts else speech.clips[:_STREAMED_CLIPS]

    @property
    def _url(self) -> str:
        """The first row to ask starts the server, which verifies the model again."""
        if not self._server:
            subject = self._subject
            plan, root = (
                Plan(("offline", "streaming"), max_streams=self._max_streams),
                subject.scratch / f"serving-{self._max_streams}",
            )
            bundle = write_bundle(subject.source, plan.bundle_path(root), "torch", self._precision, subject.device)
            plan.write_models(root, bundle, subject.device)
            free = self._free_gigabytes()
            self._server = self._running.enter_context(Server.on_free_ports(root)).grpc_url
            self._gigabytes = free - self._free_gigabytes()
        return self._server

    def _memory(self) -> Row:
        assert self._url
        return {"figure": self._gigabytes, "note": f"offline and streaming; room for {self._max_streams} streams"}

    def _streamed(self, expected: list[str]) -> Row:
        with Client(self._url) as client:
            clips = self._subject.speech.clips[:_STREAMED_CLIPS]
            # The recognizer in process does not listen again.
            streams = (
                client.transcribe_stream(packets(pcm16(clip), 160), latency_ms=1120, recover=False) for clip in clips
            )
            return self._compare(["".join(update.delta for update in stream) for stream in streams], expected)

    def _transcribed(self, expected: list[str]) -> Row:
        with Client(self._url) as client:
            return self._compare(
                [client.transcribe(clip, recover=False).text for clip in self._transcribed_clips], expected
            )

    def _compare(self, heard: list[str], expected: list[str]) -> Row:
        found, wanted = ([text.split() for text in texts] for texts in (heard, expected))
        share = require_alike("words against the same model's in process", found, wanted, _WORD_LIMIT)
        notes = [f"{name} {rate}" for name, rate in self._subject.speech.error_rate(heard).items()]
        return {"figure": f"{share:.2%}", "note": "; ".join([*notes, f"{heard[0]!r:.60}"])}

    def _offline(self) -> Row:
        clips = self._subject.clips
        done = offline_throughput(
            Target(self._url), clips[:_OFFLINE_CLIPS], concurrency=max(1, len(clips) // 2), seconds=self._seconds / 2
        )
        return {"figure": round(done.rtfx), "note": f"{done.concurrency} requests in flight"}

    def _capacity(self, latency_ms: int, guess: int) -> Row:
        clips, guess = self._subject.clips[:_STREAMED_CLIPS], min(guess, self._max_streams)
        found = find_capacity(
            Target(self._url), clips, latency_ms, seconds=self._seconds, guess=guess, max_trials=_TRIALS
        )
        if errors := [trial.first_error for trial in found.trials if trial.verdict == "errors"]:
            raise AsrError(f"a stream failed: {errors[0]}")
        return {"figure": found.streams, "note": ", ".join(f"{t.streams}: {t.verdict}" for t in found.trials)}

    def _burst(self, streams: int) -> Row:
        clips, streams = self._subject.clips, max(1, streams)
        trial = paced_run(
            Target(self._url),
            clips[:_STREAMED_CLIPS],
            1120,
            streams,
            seconds=self._seconds,
            burst=max(1, len(clips) // 16),
        )
        during = trial.burst
        assert during and during.chunk_ms and during.chunk_ms_before, "no chunk fell in the burst; raise --seconds"
        note = f"{streams} streams; {during.chunk_ms_before.p99:.0f} before; burst RTFx {during.offline.rtfx:.0f}"
        return {"figure": during.chunk_ms.p99, "note": note}

    def _free_gigabytes(self) -> float:
        if self._subject.device.type != "cuda":
            return 0.0
        gc.collect()
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(self._subject.device)[0] / 1e9
