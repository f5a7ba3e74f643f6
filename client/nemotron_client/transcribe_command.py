"""`nemotron-asr transcribe`: several files in flight, their results in order."""

import asyncio
import json
from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from nemotron_client.async_client import AsyncClient
from nemotron_client.cli import report
from nemotron_client.connection_arguments import client_arguments
from nemotron_client.errors import AsrError
from nemotron_client.results import Transcript
from nemotron_client.subtitles import to_srt, to_vtt

_FILES_IN_FLIGHT = 8  # enough for the server to batch; each is held in memory
_FORMATS: dict[str, Callable[[Path, Transcript], str]] = {
    "text": lambda _, transcript: f"{transcript.text}\n",
    "json": lambda file, transcript: json.dumps({"file": str(file)} | asdict(transcript), ensure_ascii=False) + "\n",
    "srt": lambda _, transcript: to_srt(transcript),
    "vtt": lambda _, transcript: to_vtt(transcript),
}


def run(args: Namespace) -> int:
    return asyncio.run(_transcribe_all(args))


async def _transcribe_all(args: Namespace) -> int:
    client = AsyncClient(**client_arguments(args))
    in_flight = asyncio.Semaphore(_FILES_IN_FLIGHT)

    async def transcribe(file: Path) -> Transcript | str:
        """Return the transcript, or why there is none."""
        async with in_flight:
            try:
                return await client.transcribe(file, language=args.language, endpoint_ms=args.endpoint_ms)
            except AsrError as error:
                return str(error)
            except OSError as error:
                return error.strerror or str(error)

    status = 0
    async with client:
        tasks = [asyncio.create_task(transcribe(file)) for file in args.files]
        try:
            for file, task in zip(args.files, tasks, strict=True):
                outcome = await task
                if isinstance(outcome, Transcript):
                    print(_FORMATS[args.format](file, outcome), end="", flush=True)
                else:
                    report(f"{file}: {outcome}")
                    status = 1
        finally:
            for task in tasks:
                task.cancel()
    return status
