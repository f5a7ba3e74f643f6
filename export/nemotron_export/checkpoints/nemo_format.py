"""Reads a .nemo archive in place. Nothing is extracted, and only tensors are unpickled."""

import pickle
import tarfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any

import torch
import yaml
from sentencepiece import SentencePieceProcessor
from torch import Tensor

from nemotron_export.checkpoints.checkpoint import Checkpoint
from nemotron_export.checkpoints.nemo_config import parse_config
from nemotron_export.checkpoints.section import Section
from nemotron_export.checkpoints.vocabulary import piece_text
from nemotron_export.errors import CheckpointError


def read_nemo(path: Path, name: str, languages: Sequence[str] | None) -> Checkpoint:
    try:
        with tarfile.open(path) as archive:
            root = Section("", yaml.safe_load(_member(archive, "model_config.yaml")))
            tokenizer = root.section("tokenizer")
            tokenizer.require("type", "bpe")  # NeMo's name for any one SentencePiece model
            model_file = tokenizer.get("model_path", str).removeprefix("nemo:")
            config = parse_config(root, _pieces(_member(archive, model_file).read()), languages)
            tensors = _tensors(_member(archive, "model_weights.ckpt"))
    except (tarfile.TarError, EOFError, zlib.error, yaml.YAMLError, RuntimeError) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise CheckpointError(f"{path.name} is not a whole, readable .nemo archive: {reason}") from None
    if root.get("aux_ctc", dict, {}):  # a second head that helps training; NeMo's transducer never reads it
        tensors = {key: tensor for key, tensor in tensors.items() if not key.startswith("ctc_decoder.")}
    return Checkpoint(name, config, tensors)


def _member(archive: tarfile.TarFile, name: str) -> IO[bytes]:
    for member in archive.getmembers():
        if member.isfile() and PurePosixPath(member.name).name == PurePosixPath(name).name:
            file = archive.extractfile(member)
            assert file is not None
            return file
    raise CheckpointError(f"the archive has no {name}")


def _pieces(model: bytes) -> list[str]:
    tokenizer = SentencePieceProcessor(model_proto=model)
    return [
        piece_text(tokenizer.id_to_piece(token), tokenizer.is_unknown(token), tokenizer.is_control(token))
        for token in range(tokenizer.get_piece_size())
    ]


def _tensors(file: IO[bytes]) -> dict[str, Tensor]:
    try:
        stored: Any = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        stored = None
    if not isinstance(stored, dict) or not all(isinstance(tensor, Tensor) for tensor in stored.values()):
        raise CheckpointError("model_weights.ckpt holds more than tensors, and loading it could run code")
    # The joint's last layer is number 1 when no dropout precedes it.
    return {
        name.replace("joint_net.1.", "joint_net.2."): tensor.float()
        for name, tensor in stored.items()
        if not name.endswith(".num_batches_tracked")
    }
