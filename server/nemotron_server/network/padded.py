"""Row operations on a padded batch [B, T, width] in plain PyTorch: what ONNX holds, and the kernels' reference."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nemotron_server.network.layers import Attention, Convolution, Subsampler
from nemotron_server.units import MAX_PASS_FRAMES, MELS_PER_FRAME

_MASKED_SCORE = -1e4  # finite, because a fully masked row of -inf becomes NaN and then reaches real frames


class PaddedOps:
    def __init__(self, mel_lengths: Tensor, context: Tensor, frames: int) -> None:
        """`mel_lengths` is [B] and `context` is [B, 3], both int32: lengths computed in floats go wrong in engines."""
        self._mel_lengths = mel_lengths
        time = torch.arange(frames, dtype=torch.int32, device=context.device)
        self._real = time * MELS_PER_FRAME < mel_lengths[:, None]
        left, chunk, right = context[:, 0:1], context[:, 1:2], context[:, 2:3]
        chunk_start = time - time % chunk  # a division would be exported in floats
        in_context = (time >= (chunk_start - left)[..., None]) & (time < (chunk_start + chunk + right)[..., None])
        self._visible = (in_context & self._real[:, None])[:, None]  # [B, 1, query, key]

    def subsample(self, features: Tensor, subsampler: Subsampler) -> Tensor:
        maps = self._zero_padding(features[:, None].to(subsampler.first.weight.dtype), 1)
        maps = self._zero_padding(F.relu(subsampler.first(maps)), 2)
        maps = self._zero_padding(_pointwise(subsampler.depthwise1(maps), subsampler.pointwise1), 4)
        maps = _pointwise(subsampler.depthwise2(maps), subsampler.pointwise2)
        return maps.permute(0, 2, 3, 1).flatten(2)

    def _zero_padding(self, maps: Tensor, stride: int) -> Tensor:
        time = torch.arange(maps.shape[2], dtype=torch.int32, device=maps.device)
        real = time * stride < self._mel_lengths[:, None]
        return maps * real[:, None, :, None].to(maps.dtype)

    def add_norm(
        self, residual: Tensor, branch: Tensor, norm: nn.LayerNorm, residual_norm: nn.LayerNorm | None = None
    ) -> tuple[Tensor, Tensor]:
        residual = residual + branch.float()
        if residual_norm is not None:
            residual = residual_norm(residual)
        return residual, norm(residual).to(branch.dtype)

    def expand(self, rows: Tensor, linear: nn.Linear) -> Tensor:
        return F.silu(linear(rows))

    def attend(self, qkv: Tensor, attention: Attention) -> Tensor:
        frames = qkv.shape[1]
        query, key, value = (part.unflatten(2, attention.content_bias.shape) for part in qkv.chunk(3, dim=2))
        scores = (query + attention.content_bias).transpose(1, 2) @ key.permute(0, 2, 3, 1)

        positions = attention.positions.narrow(1, MAX_PASS_FRAMES - frames, 2 * frames)
        by_offset = (query + attention.position_bias).transpose(1, 2) @ positions.transpose(1, 2)
        # Query i needs columns T-1-i onwards. Reading rows of 2T as rows of 2T-1 shifts each by just that much.
        shifted = by_offset.flatten(2).narrow(2, frames - 1, frames * (2 * frames - 1))
        scores = scores + shifted.unflatten(2, (frames, 2 * frames - 1)).narrow(3, 0, frames)

        weights = torch.where(self._visible, scores, _MASKED_SCORE).softmax(dim=3)
        return (weights @ value.transpose(1, 2)).transpose(1, 2).flatten(2)

    def convolve(self, expanded: Tensor, convolution: Convolution) -> Tensor:
        size, width = convolution.taps.shape
        gated = torch.where(self._real[..., None], F.glu(expanded.float()), 0.0)
        # As a 2-D convolution, because runtimes have fast depthwise kernels only for those.
        taps = convolution.taps.T[:, None, None]
        maps = F.conv2d(gated.transpose(1, 2)[:, :, None], taps, convolution.shift, 1, (0, size // 2), groups=width)
        return F.silu(maps.squeeze(2).transpose(1, 2)).to(expanded.dtype)


def _pointwise(maps: Tensor, linear: nn.Linear) -> Tensor:
    return F.relu(F.conv2d(maps, linear.weight[..., None, None], linear.bias))
