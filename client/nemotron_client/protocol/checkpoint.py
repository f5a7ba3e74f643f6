"""Which checkpoint a model serves. Either ensemble answers with this when a request asks it to describe itself."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

DESCRIBE = "describe"  # the request's only parameter; its audio is empty


@dataclass(frozen=True)
class Checkpoint:
    name: str  # the hub's, or that of the file or folder
    sha256: str | None  # of the weights' file; of several files, the hash of their hashes
    revision: str | None  # the hub's commit
    backend: str
    precision: str

    def __str__(self) -> str:
        return f"{self.name} ({self.backend}, {self.precision}, sha256 {self.sha256 or 'unknown':.12})"

    @classmethod
    def from_wire(cls, result: Mapping[str, Any]) -> Self:
        return cls(**{each.name: result[each.name] for each in fields(cls)})
