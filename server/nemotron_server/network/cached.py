"""Row operations of a cache-aware model on a padded batch: causal, and continuing from each stream's rings."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from nemotron_server.network.layers import Subsampler
from nemotron_server.network.padded import PaddedOps
from nemotron_server.units import HISTORY_FRAMES, MELS_PER_FRAME


class CachedOps(PaddedOps):
    def __init__(
        self, mel_lengths: Tensor, context: Tensor, frames: int, places: Tensor, rings: Sequence[Tensor], left: int
    ) -> None:
        """`places` is [B, 2], slot and position. `rings` are those of `Caches`, and attention's hold `left` frames."""
        self._slots, self._positions = places[:, 0:1], places[:, 1:2]
        self._rings, self._left = iter(rings), left
        self.new_rows: list[Tensor] = []  # for each ring; writing to a graph's input would copy all of it
        super().__init__(mel_lengths, context, frames, left)

    def _is_real(self, time: Tensor, stride: int) -> Tensor:
        # Each causal stage gives one row more than half of its input. Before a stream's start there is nothing.
        mel = time * stride + (HISTORY_FRAMES * MELS_PER_FRAME if stride == MELS_PER_FRAME else 0)
        started = mel + self._positions * MELS_PER_FRAME >= HISTORY_FRAMES * MELS_PER_FRAME
        return started & (mel < self._mel_lengths[:, None] + (stride - 1))

    def _strided(self, maps: Tensor, convolution: torch.nn.Conv2d) -> Tensor:
        return convolution(F.pad(maps, (2, 1, 2, 0)))  # NeMo pads frequency as it does time

    def subsample(self, features: Tensor, subsampler: Subsampler) -> Tensor:
        return super().subsample(features, subsampler)[:, HISTORY_FRAMES:]

    def _keys_and_values(self, rows: Tensor) -> Tensor:
        return self._after_ring(rows, self._left)

    def _gated(self, expanded: Tensor, size: int) -> Tensor:
        return F.glu(self._after_ring(expanded, size - 1).float())

    def _after_ring(self, rows: Tensor, size: int) -> Tensor:
        """Put the stream's last `size` frames before `rows`. Frames before its start read row 0, which is all zeros."""
        self.new_rows.append(rows)
        shifted = self._positions + torch.arange(size, dtype=torch.int32, device=rows.device)  # the frame, plus size
        index = torch.where(shifted >= size, self._slots * size + shifted % size, 0)
        return torch.cat([F.embedding(index, next(self._rings)), rows], dim=1)
