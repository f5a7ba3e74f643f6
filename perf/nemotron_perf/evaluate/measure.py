"""Runs the clips in each mode, and returns the result."""

import time
from argparse import Namespace
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from typing import TypeVar

from nemotron_client.batch.runner import BatchRunner, progress_bar
from nemotron_client.cli.connection_arguments import client_arguments
from nemotron_client.cli.option_arguments import chosen_options, report_left_out
from nemotron_client.cli.root import report
from nemotron_client.cli.translation_arguments import translation_settings
from nemotron_client.manifest import naming
from nemotron_client.protocol.errors import AsrError, InvalidArgumentError
from nemotron_client.protocol.languages import real_language
from nemotron_client.protocol.results import Update
from nemotron_client.sdk.async_client import AsyncClient
from nemotron_client.text_files import Json
from nemotron_client.translation.cascade import Cascade
from nemotron_client.translation.translator import AsyncTranslator
from nemotron_perf.evaluate.clips import Clip, read_clips
from nemotron_perf.evaluate.recognition import Heard, Mode, Recognition, unheard
from nemotron_perf.evaluate.scoring import Scorer
from nemotron_perf.evaluate.summary import Outcome, summarize
from nemotron_perf.evaluate.translation import Translated, translate

Item = TypeVar("Item")
T = TypeVar("T")

_PROBE = Update("1", "", None, 0.0, (), final=False)


class Measurement:
    def __init__(self, args: Namespace, scorer: Scorer) -> None:
        self._args, self._options, self._scorer = args, chosen_options(args, "evaluate"), scorer
        self._runner = BatchRunner(args.concurrency)
        settings = translation_settings(args)
        self._translator = AsyncTranslator(settings)
        self._target = real_language(args.translate_to) if settings else None
        self._clips = read_clips(args.manifests, args.language, self._target)
        if not any(clip.text.strip() for clip in self._clips):
            raise InvalidArgumentError('every row\'s "text" is empty, so there is nothing to score against')
        if args.normalizer == "leaderboard" and (unknown := sum(not clip.language for clip in self._clips)):
            report(f"rows with no language: {unknown}; give --language to have their numbers and spellings normalised")

    async def run(self, check: Callable[[Sequence[str]], object]) -> Json:
        """`check` is given the names of the runs before the first one starts."""
        args, target = self._args, self._target
        if target:
            self._check_translation()
        async with AsyncClient(**client_arguments(args)) as client, self._translator:
            recognition = Recognition(client, self._options, translating=bool(target))
            modes = await recognition.modes(args.latency_ms or ([] if args.context else ["offline"]), args.context)
            report_left_out(recognition.boost_left_out)
            if target:
                await self._probe_llm()
            checkpoint = await client.checkpoint("streaming" if modes[0].latency_ms else "offline")
            check([mode.name for mode in modes])
            runs = [await self._run(recognition, mode) for mode in modes]
        translation = target and {"target": str(target)} | asdict(self._translator.settings)
        return {
            "wer": runs[0]["wer"],
            "cer": runs[0]["cer"],
            "failed": sum(run["failed"] for run in runs),
            "checkpoint": checkpoint and asdict(checkpoint),
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "version": version("nemotron-asr-triton"),
            "scoring": asdict(self._scorer),
            "settings": {"manifests": list(map(str, args.manifests)), "url": args.url, "prefix": args.prefix}
            | {"concurrency": args.concurrency, **self._options, "boost_left_out": recognition.boost_left_out}
            | {"translation": translation and {k: v for k, v in translation.items() if k not in ("api_key", "url")}},
            "runs": runs,
        }

    async def _run(self, recognition: Recognition, mode: Mode) -> Json:
        clips, started = self._clips, time.perf_counter()
        answers = await _collect(self._runner, clips, lambda clip: recognition.hear(clip, mode), mode.name)
        heard = [
            unheard(clip, answer) if isinstance(answer, AsrError) else answer
            for clip, answer in zip(clips, answers, strict=True)
        ]
        seconds = time.perf_counter() - started
        outcomes = [
            Outcome(clip, item, self._scorer.score(clip.text, item.text, clip.language and clip.language.code), done)
            for clip, item, done in zip(clips, heard, await self._translate(heard, mode), strict=True)
        ]
        return summarize(mode, outcomes, seconds, self._target)

    async def _translate(self, heard: Sequence[Heard], mode: Mode) -> Sequence[Translated | None]:
        if not (target := self._target):
            return [None] * len(heard)
        answers = await _collect(
            BatchRunner(self._args.concurrency),  # what was heard is translated even if the server has since gone
            range(len(heard)),
            lambda index: translate(self._cascade(self._clips[index]), self._clips[index], heard[index], target),
            f"{mode.name}, translating",
        )
        return [
            Translated("", clip.translation or "", None, str(answer)) if isinstance(answer, AsrError) else answer
            for clip, answer in zip(self._clips, answers, strict=True)
        ]

    def _check_translation(self) -> None:
        if "offline" in self._args.latency_ms or not (self._args.latency_ms or self._args.context):
            raise InvalidArgumentError("translation is of streams; give --latency-ms or --context, without offline")
        for clip in {clip.language: clip for clip in reversed(self._clips)}.values():
            with naming(clip.entry.location):
                self._cascade(clip)

    async def _probe_llm(self) -> None:
        cascade = self._cascade(self._clips[0])
        cascade.hear(_PROBE)
        if (step := await cascade.step()) and step.error:
            raise step.error

    def _cascade(self, clip: Clip) -> Cascade:
        return self._translator.cascade(clip.language and str(clip.language), str(self._target))


async def _collect(
    runner: BatchRunner, items: Sequence[Item], work: Callable[[Item], Awaitable[T]], name: str
) -> list[T | AsrError]:
    outcomes: list[T | AsrError] = []
    with progress_bar(len(items), "clip", name) as progress:
        await runner.run(items, work, outcomes.append, progress)
    return outcomes
