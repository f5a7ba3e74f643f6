"""GPU kernels, in the Triton language, for a batch packed end to end. `network.padded` is their plain reference."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nemotron_server.batch import Layout
from nemotron_server.kernels import attention, convolution, norm, subsampler
from nemotron_server.network.layers import Attention, Convolution, Subsampler


class PackedOps:
    """Row operations on [rows, width]. No kernel reads across a window's edge, and spare rows may hold anything."""

    def __init__(self, layout: Layout) -> None:
        self._tiles = attention.tiles(layout)
        # By row: its frame within its window, and that window's length in frames and in mel frames.
        self._places = torch.stack(
            [layout.times, layout.frame_lengths[layout.owners], layout.mel_lengths[layout.owners]], dim=1
        )

    def subsample(self, features: Tensor, weights: Subsampler, /) -> Tensor:
        maps = weights.pointwise1(subsampler.first_two(features, self._places, weights.first, weights.depthwise1))
        maps = weights.pointwise2(subsampler.third(maps, self._places, weights.depthwise2))
        return F.relu(maps, inplace=True).flatten(1)

    add_norm = staticmethod(norm.add_norm)

    def expand(self, rows: Tensor, linear: nn.Linear) -> Tensor:
        return F.silu(linear(rows), inplace=True)

    def attend(self, qkv: Tensor, weights: Attention, /) -> Tensor:
        return attention.attend(qkv, self._tiles, weights)

    def convolve(self, expanded: Tensor, weights: Convolution, /) -> Tensor:
        return convolution.convolve(expanded, self._places, weights)
