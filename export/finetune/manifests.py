"""Checks a user's manifests, and makes the rows that NeMo trains on."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import soundfile

from nemotron_client.manifest import Entry, naming, read_manifest
from nemotron_client.protocol.errors import InvalidArgumentError
from nemotron_client.text_files import to_json

_OVERRUN_SECONDS = 0.05  # that a part may reach past its file's end, as rounded times do


class Clip(NamedTuple):
    audio_filepath: str
    offset: float
    duration: float
    text: str


def read_clips(manifests: Sequence[Path], trailing_marks: str) -> list[Clip]:
    """Return every row, or raise an error that names the first bad line."""
    clips = []
    for manifest in manifests:
        for entry in read_manifest(manifest):
            with naming(entry.location):
                clips.append(_clip(entry, trailing_marks))
    return clips


def _clip(entry: Entry, trailing_marks: str) -> Clip:
    if entry.text is None:
        raise ValueError('a row must have its transcript in "text"')
    entry.text.encode()  # JSON can hold half a surrogate pair, and the tokenizer cannot
    text = " ".join(entry.text.split()).rstrip(trailing_marks + " ")
    return Clip(str(entry.path.absolute()), entry.offset or 0.0, _seconds(entry), text)


def _seconds(entry: Entry) -> float:
    """Measured with NeMo's own reader. NeMo would cut a whole file to a `duration` that is too short."""
    try:
        with entry.path.open("rb") as file, soundfile.SoundFile(file) as audio:
            length, offset = audio.frames / audio.samplerate, entry.offset or 0.0
            end = offset + entry.duration if entry.offset is not None and entry.duration else length
            if offset >= length or end > length + _OVERRUN_SECONDS:
                raise ValueError(f"there is no audio from {offset:g} to {end:g} s; the file lasts {length:.2f} s")
            end = min(end, length)
            audio.seek(max(0, round(end * audio.samplerate) - 1))  # fails in a file that was cut short
            audio.read(1)
    except soundfile.LibsndfileError as error:
        raise ValueError(f"NeMo cannot read {entry.path} ({error.error_string}); give it WAV or FLAC") from None
    return end - offset


def within(clips: Sequence[Clip], shortest: float, longest: float, name: str) -> list[Clip]:
    kept = [clip for clip in clips if shortest <= clip.duration <= longest]
    if not any(clip.text for clip in kept):
        raise InvalidArgumentError(f"{name} has no clip of {shortest:g} to {longest:g} s with a transcript")
    left_out = f"{len(clips) - len(kept)} left out, being under {shortest:g} or over {longest:g} s"
    print(f"{name}: {len(kept)} clips, {_total(kept) / 3600:.2f} hours; {left_out}")
    return kept


def mixed(in_domain: Sequence[Clip], diverse: Sequence[Clip], share: float, seed: int) -> list[Clip]:
    """All of `in_domain`, with enough of `diverse` that the former is `share` of the audio."""
    if not 0 < share <= 1:
        raise InvalidArgumentError(f"in_domain_share must be over 0 and at most 1, not {share}")
    clips, wanted, others = list(in_domain), _total(in_domain) * (1 - share) / share, _endless(diverse, seed)
    while wanted > 0:
        clips.append(next(others))
        wanted -= clips[-1].duration
    return clips


def _endless(clips: Sequence[Clip], seed: int) -> Iterator[Clip]:
    rng = random.Random(seed)
    while True:
        yield from rng.sample(clips, len(clips))


def _total(clips: Sequence[Clip]) -> float:
    return sum(clip.duration for clip in clips)


def as_manifest(clips: Sequence[Clip]) -> str:
    return "".join(to_json(clip._asdict()) + "\n" for clip in clips)
