"""A bundle's model.json. It is read without torch, which the front end does not load."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from nemotron_client.protocol.checkpoint import Checkpoint
from nemotron_client.protocol.errors import AsrError
from nemotron_server.config import Backend, ModelConfig, Precision

FORMAT = 2
MANIFEST = "model.json"


@dataclass(frozen=True)
class Description:
    path: Path  # of the bundle's folder
    name: str
    backend: Backend
    precision: Precision
    config: ModelConfig
    sha256: dict[str, str] = field(default_factory=dict)  # of the checkpoint's weight files, by name
    speeds: list[dict[str, Any]] = field(default_factory=list)  # of the backends that export chose among
    revision: str | None = None  # the hub's commit

    @property
    def checkpoint(self) -> Checkpoint:
        hashes = [self.sha256[file] for file in sorted(self.sha256)]
        whole = hashlib.sha256("".join(hashes).encode()).hexdigest() if len(hashes) > 1 else "".join(hashes)
        return Checkpoint(self.name, whole or None, self.revision, self.backend, self.precision)

    @classmethod
    def open(cls, path: Path) -> Self:
        manifest = json.loads((path / MANIFEST).read_bytes())
        if manifest["format"] > FORMAT:
            raise AsrError(f"the repository has format {manifest['format']}; upgrade nemotron-asr-triton to serve it")
        stored = {each.name: manifest[each.name] for each in fields(cls) if each.name in manifest}
        stored["config"] = ModelConfig(**stored["config"])
        return cls(path, **stored)

    def write(self) -> None:
        manifest = {"format": FORMAT} | {key: value for key, value in asdict(self).items() if key != "path"}
        (self.path / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
