"""Reads the audio of a NeMo manifest: a JSON object a line, with `audio_filepath` relative to the manifest."""

import io
import json
import math
import wave
from importlib.resources import files
from pathlib import Path

import numpy as np

from nemotron_client.audio import Samples, decode_file
from nemotron_client.errors import InvalidArgumentError
from nemotron_client.options import SAMPLE_RATE
from nemotron_perf.load.endpoint import pcm16


def read_clips(manifest: Path | None, limit: int) -> list[Samples]:
    """Decode the first `limit` rows to 16 kHz mono. None stands for the packaged clips."""
    if manifest is None:
        return [_decode(path) for path in sorted(Path(str(files("nemotron_export")), "clips").glob("*.wav"))[:limit]]
    try:
        lines = manifest.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise InvalidArgumentError(f"{manifest} is not UTF-8 ({error.reason} at byte {error.start})") from None
    rows = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    if not rows:
        raise InvalidArgumentError(f"{manifest} has no rows")
    clips = []
    for number, line in rows[:limit]:
        try:
            clips.append(_clip(json.loads(line), manifest.parent))
        except json.JSONDecodeError as error:
            raise InvalidArgumentError(f"{manifest}, line {number}: not JSON ({error.msg})") from None
        except (OSError, ValueError) as error:
            raise InvalidArgumentError(f"{manifest}, line {number}: {error}") from None
    return clips


def wav_file(clip: Samples) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, SAMPLE_RATE, len(clip), "NONE", ""))
        writer.writeframes(pcm16(clip))
    return file.getvalue()


def _clip(row: object, folder: Path) -> Samples:
    if not isinstance(row, dict) or not isinstance(row.get("audio_filepath"), str):
        raise ValueError('a row must be an object with a path in "audio_filepath"')
    clip = _decode(folder / row["audio_filepath"])
    # Without an offset, a duration only describes the file.
    if row.get("offset") is not None:
        clip = clip[_samples(row["offset"], "offset") :]
        if row.get("duration"):
            clip = clip[: _samples(row["duration"], "duration")]
    if not len(clip):
        raise ValueError("there is no audio in this row")
    return clip.copy()  # a slice would keep the whole recording in memory


def _samples(seconds: object, name: str) -> int:
    if not isinstance(seconds, int | float) or not 0 <= seconds < math.inf:
        raise ValueError(f"{name} must be a number of seconds, not {seconds!r}")
    return round(seconds * SAMPLE_RATE)


def _decode(path: Path) -> Samples:
    with path.open("rb") as file:
        return np.concatenate(list(decode_file(file)))
