"""`nemotron-asr transcribe`: several recordings in flight, their results in order."""

import asyncio
import os
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from nemotron_client.batch.runner import BatchRunner, NotTriedError, failing_alone, progress_bar
from nemotron_client.batch.sources import Source, find_sources, output_paths
from nemotron_client.cli.connection_arguments import client_arguments
from nemotron_client.cli.option_arguments import chosen_options, report_left_out
from nemotron_client.cli.root import report
from nemotron_client.protocol.errors import AsrError, InvalidArgumentError
from nemotron_client.protocol.options import Options
from nemotron_client.protocol.results import Transcript
from nemotron_client.sdk.async_client import AsyncClient, AudioInput
from nemotron_client.subtitles.formats import to_srt, to_text, to_vtt
from nemotron_client.text_files import to_json

_LISTED_FAILURES = 20
_FORMATS: dict[str, tuple[str, Callable[[Source, Transcript], str]]] = {
    "text": (".txt", lambda _, transcript: to_text(transcript)),
    "json": (".json", lambda source, transcript: _to_json(source, transcript)),
    "srt": (".srt", lambda _, transcript: to_srt(transcript)),
    "vtt": (".vtt", lambda _, transcript: to_vtt(transcript)),
}


def run(args: Namespace) -> int:
    if args.skip_existing and not args.output_dir:
        raise InvalidArgumentError("--skip-existing looks in the output folder; give --output-dir")
    sources, failed = [], False
    skipped: list[Path] = []
    for path in args.files:
        try:
            sources += find_sources(path, skipped, raw=args.encoding not in (None, "file"))
        except (AsrError, OSError) as error:
            report(str(error))
            failed = True
    if len(sources) > 1 and args.format in ("srt", "vtt") and not args.output_dir:
        raise InvalidArgumentError(f"the subtitles of {len(sources)} recordings need a file each; give --output-dir")
    if sources:
        failed |= asyncio.run(_Batch(args, sources).run()) > 0
    if skipped:
        kinds = Counter(path.suffix.lower() or "without a suffix" for path in skipped).most_common(5)
        listed = ", ".join(f"{count} {kind}" for kind, count in kinds)
        report(f"files skipped as not audio or video: {len(skipped)} ({listed})")
    return int(failed)


class _Batch:
    def __init__(self, args: Namespace, sources: Sequence[Source]) -> None:
        self._args, self._sources, self._options = args, sources, chosen_options(args, "transcribe")
        self._client = AsyncClient(**client_arguments(args))
        suffix, self._render = _FORMATS[args.format]
        self._outputs: list[Path] = []
        if args.output_dir:
            args.output_dir.mkdir(parents=True, exist_ok=True)
            self._outputs = output_paths(sources, args.output_dir, suffix)
        self._due = [i for i in range(len(sources)) if not (args.skip_existing and self._outputs[i].is_file())]
        names = max(len(sources), len(args.files)) > 1 if args.names is None else args.names
        self._names = names and args.format == "text"
        self._turns = iter(self._due)  # outcomes come in this order
        self._failed: list[Source] = []
        self._untried = 0
        self._told_left_out = False
        self._progress = progress_bar(len(self._due), "file")

    async def run(self) -> int:
        """Return the number of recordings that failed."""
        runner = BatchRunner(self._args.concurrency)
        with self._progress:
            async with self._client:
                await runner.run(self._due, self._work, self._show, self._progress)
        if self._failed and len(self._due) > 1:
            listed = ", ".join(source.name for source in self._failed[:_LISTED_FAILURES])
            more = ", and the others above" * (len(self._failed) > _LISTED_FAILURES)
            report(f"{len(self._failed)} of {len(self._due)} recordings failed: {listed}{more}")
        if self._untried:
            report(f"the server is unavailable; {self._untried} more recordings were not tried")
        return len(self._failed)

    async def _work(self, index: int) -> str:
        with failing_alone(self._sources[index]):
            return await self._transcribe(index)

    async def _transcribe(self, index: int) -> str:
        """Return what to print."""
        source, options = self._sources[index], self._options.copy()
        if source.offset is not None and self._args.channels == "separate":
            raise InvalidArgumentError("a row with an offset is mixed to mono; it cannot have separate channels")
        audio: AudioInput = source.path
        if source.entry and source.offset is not None:  # decoded here, and sent as samples
            reading = {name: options.pop(name) for name in ("encoding", "sample_rate", "allow_truncated")}
            audio = await asyncio.to_thread(source.entry.samples, Options(**reading))
        if source.entry and not options["language"]:
            options["language"] = source.entry.language
        transcript = await self._client.transcribe(audio, progress=partial(self._show_progress, source), **options)
        if transcript.boost_left_out and not self._told_left_out:
            self._told_left_out = True
            with self._progress.external_write_mode():
                report_left_out(transcript.boost_left_out)
        text = self._render(source, transcript)
        if not self._outputs:
            return "".join(f"{source.name}\t{line}\n" for line in text.split("\n")[:-1]) if self._names else text
        output = self._outputs[index]
        try:
            output.parent.mkdir(parents=True, exist_ok=True)
            # Whole or not at all, or --skip-existing would keep what an interrupted run had begun.
            (staged := output.with_name(f".{os.getpid()}-{index}.partial")).write_text(text, encoding="utf-8")
            staged.replace(output)
        except OSError as error:
            raise AsrError(f"cannot write {output}: {error.strerror}") from None
        return ""

    def _show_progress(self, source: Source, heard: float, seconds: float) -> None:
        clock = self._progress.format_interval
        self._progress.set_postfix_str(f"{source.path.name}: {clock(heard)} of {clock(seconds)}" * (heard < seconds))

    def _show(self, outcome: str | AsrError) -> None:
        source = self._sources[next(self._turns)]
        if isinstance(outcome, NotTriedError):
            self._untried += 1
            return
        with self._progress.external_write_mode():
            if isinstance(outcome, AsrError):
                self._failed.append(source)
                report(str(outcome))
            else:
                print(outcome, end="", flush=True)


def _to_json(source: Source, transcript: Transcript) -> str:
    part = {} if source.offset is None else {"offset": source.offset}
    return to_json({"file": str(source.path)} | part | asdict(transcript)) + "\n"
