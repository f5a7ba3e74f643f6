"""Reads a checkpoint without NeMo or transformers, and without running anything in it."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nemotron_export.checkpoints.checkpoint import Checkpoint
from nemotron_export.errors import CheckpointError


def read_checkpoint(model: str, languages: Sequence[str] | None = None, revision: str | None = None) -> Checkpoint:
    """`model` is a .nemo file, a transformers folder or a hub name. `languages` narrows the prompts served.

    `revision` is a branch, tag or commit on the hub.
    """
    # Imported here because seeded checkpoints are made on hosts that have none of these readers' libraries.
    from nemotron_export.checkpoints.hub import commit_of, fetch
    from nemotron_export.checkpoints.nemo_format import read_nemo
    from nemotron_export.checkpoints.transformers_format import read_transformers, weight_files

    path, commit = Path(model), None
    if path.exists():
        if revision:
            raise CheckpointError(f"{model} is on this machine, and --revision is only for a hub name")
        name = path.resolve().name.removesuffix(".nemo")
    elif model.count("/") == 1 and not model.startswith(("/", ".")) and not model.endswith(".nemo"):
        name, path = model, fetch(model, revision)
        commit = commit_of(path)
    else:
        raise CheckpointError(f"{model} does not exist; give a .nemo file, a transformers folder or a hub name")
    read, files = (read_transformers, weight_files(path)) if path.is_dir() else (read_nemo, [path])
    return replace(read(path, name, languages), sha256={file.name: _sha256(file) for file in files}, revision=commit)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
