"""Batched greedy decoding for RNNT and TDT, token for token as NeMo's label-looping decoder."""

from collections.abc import Iterable, Sequence
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nemotron_server.config import ModelConfig
from nemotron_server.engine.plain_steps import PlainSteps
from nemotron_server.engine.stepping import GraphLoop, Loop, Step
from nemotron_server.engine.tokens import Tokens
from nemotron_server.executors.base import MAX_SEQUENCES, RECORD_FIELDS, Executor, Rows
from nemotron_server.executors.batch import DISCARD, FIRST_SLOT, START, int_table
from nemotron_server.executors.cuda import Lane
from nemotron_server.units import ceil_div

NO_BIAS, _MAX_BIASES = 0, 16
_STEPS_PER_GRAPH = 4


class Span(NamedTuple):
    """The frames of one sequence, and the rows of the state table that it resumes from and is saved to."""

    first: int
    end: int
    resume: int = START
    save: int = DISCARD
    bias: int = NO_BIAS  # from GreedyDecoder.add_bias


class Emitted(NamedTuple):
    """The tokens of several sequences, end to end."""

    bounds: list[int]  # where each sequence's begin, and the last one's end
    ids: NDArray[np.int64]
    frames: NDArray[np.int64]
    durations: NDArray[np.int64]
    confidences: NDArray[np.float64]

    def split_ids(self) -> list[list[int]]:
        return self._split(self.ids)

    def split(self, peeked: Iterable[Sequence[int]] = repeat(())) -> list[Tokens]:
        return list(map(Tokens, *map(self._split, self[1:]), peeked))

    def _split(self, column: Any) -> list[list[Any]]:
        values = column.tolist()
        return [values[first:end] for first, end in pairwise(self.bounds)]


class GreedyDecoder:
    def __init__(self, config: ModelConfig, executor: Executor, max_frames: int) -> None:
        self._config, self._executor = config, executor
        device = executor.device
        self.lane = Lane(device, urgent=True)  # many tiny kernels, which should not queue behind the encoder's
        with self.lane.active():
            self._steps = executor.fused_steps or PlainSteps(config, executor)
            self._frames = torch.zeros(max_frames, config.joint_width, device=device)
            aligned = ceil_div(config.blank + 1, 16) * 16  # so that a kernel reads whole vectors
            self._biases, self._last_bias = torch.zeros(_MAX_BIASES, aligned, device=device), NO_BIAS

            memory = torch.zeros(1, 2 * config.predictor_layers, config.predictor_width, device=device)
            blank = torch.full((1,), config.blank, dtype=torch.int32, device=device)
            predicted, memory = executor.predict(blank, memory)
            zero = torch.zeros(1, dtype=torch.int64, device=device)
            start = Rows(memory, predicted, zero, zero, zero, zero)
            self._rows = Rows(*(tensor.repeat_interleave(MAX_SEQUENCES, dim=0) for tensor in start))
            # The state table. Its time is how far a TDT jump went past the last span.
            self._table = [tensor.repeat_interleave(FIRST_SLOT + executor.slots, dim=0) for tensor in start.saved]

            self._loop = self.loop(self.step, RECORD_FIELDS, _STEPS_PER_GRAPH)
            if isinstance(self._loop, GraphLoop):
                self._loop.record_all()

    def add_bias(self, bias: NDArray[np.float32]) -> int:
        """Keep `bias` [pieces + 1], for the spans that name the number returned.

        It is added to the scores of the tokens and the blank, before the choice and its confidence. Minus infinity
        forbids a token.
        """
        if self._last_bias + 1 == _MAX_BIASES:
            raise ValueError(f"the decoder holds at most {_MAX_BIASES - 1} biases")
        self._last_bias += 1
        with self.lane.active():
            self._biases[self._last_bias, : self._config.blank + 1].copy_(torch.from_numpy(bias))
        return self._last_bias

    def decode(self, frames: Tensor, spans: Sequence[Span]) -> list[Tokens]:
        """Decode up to MAX_SEQUENCES spans of `frames` [n, joint width]. They may overlap."""
        return self.emit(frames, int_table(spans)).split()

    def emit(self, frames: Tensor, spans: NDArray[np.int64]) -> Emitted:
        """As `decode`, with a row of `spans` for each Span."""
        order = np.argsort(spans[:, 0] - spans[:, 1], kind="stable")  # longest first, so the batch narrows as it ends
        table = spans[order]
        with self.lane.active():
            _, save = self.load(frames, table, self._loop.size(len(spans)))
            records = self._loop.run(len(spans), int(table[0, 1] - table[0, 0]))
            self.store(save)
        return self.emitted(records[..., np.argsort(order)], spans[:, 0])

    def loop(self, step: Step, fields: int, steps_per_graph: int) -> Loop:
        if self._executor.fused_steps:
            return GraphLoop(step, fields, self._executor.device, self.lane, steps_per_graph)
        return Loop(step, fields, self._executor.device)

    def load(self, frames: Tensor, spans: NDArray[Any], size: int) -> tuple[Tensor, Tensor]:
        """Fill `size` working rows, the spare ones with empty spans. Returns the rows to resume from and to save to."""
        padded = np.concatenate([spans, np.tile(Span(0, 0), (size - len(spans), 1))])
        first, end, resume, save, bias = torch.from_numpy(padded.T.copy()).to(frames.device, non_blocking=True)
        rows = self.rows(size)
        self._frames[: len(frames)] = frames
        for working, stored in zip(rows.saved, self._table, strict=True):
            torch.index_select(stored, 0, resume, out=working)
        rows.time.add_(first)
        rows.end.copy_(end)
        rows.symbols.zero_()
        rows.bias.copy_(bias)
        return resume, save

    def store(self, save: Tensor) -> None:
        rows = self.rows(len(save))
        rows.time.sub_(rows.end)
        for working, stored in zip(rows.saved, self._table, strict=True):
            stored.index_copy_(0, save, working)

    def rows(self, size: int) -> Rows:
        return Rows(*(tensor[:size] for tensor in self._rows))

    def choose(self, rows: Rows, record: Tensor, scores: Tensor | None = None) -> Tensor:
        return self._steps.choose(self._frames, self._biases, rows, record, scores)

    def feed(self, labels: Tensor, rows: Rows) -> None:
        self._steps.feed(labels, rows)

    def step(self, record: Tensor) -> None:
        """Emit at most one token per sequence."""
        rows = self.rows(record.shape[1])
        self.feed(self.choose(rows, record), rows)

    def emitted(self, records: NDArray[Any], firsts: NDArray[Any]) -> Emitted:
        """Order the records [steps, fields, sequences] by sequence, dropping blanks."""
        sequences, steps = np.nonzero(self._config.blank > records[:, 0].T)
        ids, frames, durations = records[steps, :3, sequences].astype(np.int64).T
        classes = self._config.blank + 1
        confidences = np.maximum(classes * records[steps, 3, sequences].astype(np.float64) - 1, 0) / (classes - 1)
        bounds = np.searchsorted(sequences, np.arange(len(firsts) + 1)).tolist()
        return Emitted(bounds, ids, frames - firsts[sequences], durations, confidences)
