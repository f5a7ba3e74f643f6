"""The interface between the recognizer and whatever runs the network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import torch
from torch import Tensor

from nemotron_server.executors.batch import Window
from nemotron_server.executors.cuda import Lane

MAX_WINDOWS = 1024  # in one encoder batch
MAX_SEQUENCES = 1024  # in one decoder batch
RECORD_FIELDS = 5  # of a decoder's step: label, frame, duration, probability, and the frames left

TileSize = Literal["small", "medium", "large"]


class Kernels(NamedTuple):
    """The parts that run in our fused kernels. Plain PyTorch does the rest, or an engine."""

    encoder: bool = True
    decoder: bool = True
    attention: TileSize = "medium"

    @classmethod
    def on(cls, device: torch.device, fused: "Kernels | bool | None" = None) -> "Kernels":
        """`fused` may stand for all or none, and by default is all on a GPU."""
        if isinstance(fused, Kernels):
            return fused
        every = device.type == "cuda" if fused is None else fused
        return cls(every, every)


class BatchEncoder(Protocol):
    lane: Lane

    def plan(self, frames: Sequence[int]) -> list[list[int]]:
        """Group windows of these lengths, by index, into batches that fit the frame budget."""

    def encode(self, windows: Sequence[Window]) -> tuple[Tensor, Sequence[int]]:
        """Start one batch. Returns rows [n, joint width], good until the next call, and each window's first row."""


class Rows(NamedTuple):
    """The decoder's working rows, one for each sequence."""

    memory: Tensor
    predicted: Tensor
    time: Tensor  # the frame to read next
    end: Tensor
    symbols: Tensor  # the tokens so far on that frame
    bias: Tensor  # a row of the biases; row 0 is all zeros

    @property
    def saved(self) -> tuple[Tensor, Tensor, Tensor]:
        """What a stream keeps from one span to the next."""
        return self.memory, self.predicted, self.time


class Steps(Protocol):
    """The two halves of a greedy step. Both work in place, and leave a row that has finished as it is."""

    def choose(
        self, frames: Tensor, biases: Tensor, rows: Rows, record: Tensor, scores: Tensor | None = None
    ) -> Tensor:
        """Return each row's next label, and move its time and symbols past it.

        Fills `record` [RECORD_FIELDS, B] and, for the unfinished rows, the chosen frame's `scores` [B, pieces + 1].
        """

    def feed(self, labels: Tensor, rows: Rows) -> None:
        """Give the labels that are not blank to the predictor."""


@dataclass(frozen=True)
class Executor:
    device: torch.device
    encoder: BatchEncoder
    predict: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]  # as network.transducer.Predictor
    join: Callable[[Tensor, Tensor], Tensor]  # as network.transducer.Joint
    slots: int  # the streams that it has room for
    fused_steps: Steps | None = None  # without them, the decoder steps through `predict` and `join`


def frame_budget(device: torch.device) -> int:
    """The most frames in one encoder batch: enough to keep the device busy, beyond which only memory grows."""
    return 8192 if device.type == "cuda" else 1024


def slice_frames(device: torch.device) -> int:
    """The frames of background work at a time. At full size they fill a GPU; a CPU gains nothing past one window."""
    return 2048 if device.type == "cuda" else 96
