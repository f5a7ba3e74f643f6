"""What `transcribe` is given, as a list of recordings, and a distinct name for the transcript of each."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nemotron_client.audio import holds_sound
from nemotron_client.headerless import SUFFIXES
from nemotron_client.manifest import Entry, read_manifest
from nemotron_client.protocol.errors import InvalidArgumentError

_MANIFEST_SUFFIXES = (".json", ".jsonl", ".manifest", ".ndjson")
_MEDIA_SUFFIXES = (
    ".3gp .aac .ac3 .aif .aifc .aiff .amr .ape .asf .au .avi .caf .flac .flv .m2ts .m4a .m4b .m4v .mka .mkv .mov .mp2 "
    ".mp3 .mp4 .mpeg .mpg .mpga .mts .mxf .oga .ogg .ogv .opus .sph .spx .ts .w64 .wav .wave .weba .webm .wma .wmv .wv"
)


class Source(NamedTuple):
    path: Path
    folder: Path  # its transcript's name keeps at least the folders below this one
    entry: Entry | None = None

    @property
    def offset(self) -> float | None:
        return self.entry.offset if self.entry else None

    @property
    def name(self) -> str:
        return str(self.path) if self.offset is None else f"{self.path}@{self.offset:.3f}"

    def __str__(self) -> str:
        return f"{self.entry.location}: {self.path}" if self.entry else str(self.path)


def find_sources(path: Path, skipped: list[Path], raw: bool = False) -> list[Source]:
    """Return a manifest's rows, the audio and video at any depth in a folder, or else the file itself.

    A folder's other files are added to `skipped`. `raw` says that an encoding was given.
    """
    if path.is_dir():
        found = []
        for file in _walk(path):
            if _is_recording(file, raw):
                found.append(Source(file, path))
            else:
                skipped.append(file)
        if not found:
            raise InvalidArgumentError(f"{path} holds no audio or video files")
        return found
    if path.suffix.lower() in _MANIFEST_SUFFIXES:
        return [Source(entry.path, entry.path.parent, entry) for entry in read_manifest(path)]
    return [Source(path, path.parent)]


def output_paths(sources: Sequence[Source], folder: Path, suffix: str) -> list[Path]:
    """Mirror the sources' folders in `folder`. Where names would clash, keep the audio's suffix, and then count."""
    root = os.path.commonpath({_absolute(source.folder) for source in sources})
    files = [folder / _absolute(source.path).relative_to(root) for source in sources]
    # Names are compared in lower case, as some file systems do.
    stems = Counter(str(file.with_suffix("")).lower() for file in set(files))
    manifests = {source.entry.manifest for source in sources if source.entry}
    uses = Counter(str(_absolute(manifest)).lower() for manifest in manifests)  # never overwrite an input
    paths = []
    for source, file in zip(sources, files, strict=True):
        name = file.stem if stems[str(file.with_suffix("")).lower()] == 1 else file.name
        if source.offset is not None:
            name += f"@{source.offset:09.3f}"
        path = plain = _absolute(file.with_name(name + suffix))
        while uses[str(path).lower()]:
            uses[str(plain).lower()] += 1
            path = plain.with_name(f"{name}-{uses[str(plain).lower()]}{suffix}")
        uses[str(path).lower()] += 1
        paths.append(path)
    return paths


def _is_recording(path: Path, raw: bool) -> bool:
    suffix = path.suffix.lower()
    if suffix in _MEDIA_SUFFIXES.split() or suffix in SUFFIXES or os.path.isdir(path):  # noqa: PTH112 - as in _walk
        return True
    unnamed = not suffix or suffix[1:].isdecimal()  # a call's id, such as 1700000000.42, is no suffix
    if raw:
        return unnamed or suffix in (".raw", ".pcm")
    return unnamed and os.path.isfile(path) and holds_sound(path)  # noqa: PTH113


def _absolute(path: Path) -> Path:
    """Remove `..` but follow no link: a dataset's files are often links into a store of unnamed blobs."""
    return Path(os.path.normpath(path.absolute()))


def _walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Unlike rglob, this follows links. A subfolder that cannot be read is yielded, to fail as a bad file does."""
    if (real := folder.resolve()) in above:
        return
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError:
        if not above:
            raise
        yield folder
        return
    for path in paths:
        if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises where it may not look
            yield from _walk(path, above | {real})
        else:
            yield path
