"""Runs the network on windows packed end to end, with fused kernels, from audio to frames in one CUDA graph."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor

from nemotron_server.batch import Layout, Window, audio_size, pack
from nemotron_server.cuda import Lane
from nemotron_server.executors.base import frame_budget
from nemotron_server.features import MelFeatures
from nemotron_server.kernels import PackedOps
from nemotron_server.network.encoder import Encoder

_ROWS_PER_SLOT = 16  # a graph has room for one window per this many rows


class PackedEncoder:
    """Without padding a batch has one size, its rows, so a few graphs serve any mix of lengths and latencies."""

    def __init__(self, features: MelFeatures, encoder: Encoder, device: torch.device) -> None:
        self.lane = Lane(device)
        self._features, self._encoder = features, encoder
        budget = frame_budget(device)
        self._sizes = [size for size in (96, 192, 288, 384, 512, 768, 1024) if size < budget]
        self._sizes += [*range(1536, budget, 512), budget]
        slots = budget // _ROWS_PER_SLOT
        with self.lane.active():
            self._audio = torch.zeros(audio_size(budget, slots), device=device)
            self._table = pack([], [0], slots, pinned=False)[1].to(device)
            self._frames = torch.empty(budget, encoder.head.out.out_features, device=device)
            # Largest first, so that the smaller graphs fit in the memory that it leaves in the pool.
            self._graphs = {rows: self.lane.capture(partial(self._run, rows)) for rows in reversed(self._sizes)}

    def plan(self, frames: Sequence[int]) -> list[list[int]]:
        batches: list[list[int]] = []
        room = 0
        for index, length in enumerate(frames):
            rows = max(length, _ROWS_PER_SLOT)
            if rows > room:
                batches.append([])
                room = self._sizes[-1]
            batches[-1].append(index)
            room -= rows
        return batches

    def encode(self, windows: Sequence[Window]) -> tuple[Tensor, Sequence[int]]:
        starts = [0, *accumulate(window.frames for window in windows)]
        rows = self._sizes[bisect_left(self._sizes, max(starts[-1], len(windows) * _ROWS_PER_SLOT))]
        audio, table = pack(windows, starts, rows // _ROWS_PER_SLOT, pinned=self._audio.is_cuda)
        self._audio[: len(audio)].copy_(audio, non_blocking=True)
        self._table[: len(table)].copy_(table, non_blocking=True)
        return self._graphs[rows](), starts

    def _run(self, rows: int) -> Tensor:
        slots = rows // _ROWS_PER_SLOT
        layout = Layout(self._table[:slots], rows)
        features = self._features(self._audio[: audio_size(rows, slots)], layout)
        head = self._encoder.head
        language_bias = head.language_bias[layout.prompts[layout.owners]] if head.prompted else None
        return self._frames[:rows].copy_(self._encoder.encode(features, language_bias, PackedOps(layout)))
