"""Relative-position attention under the chunk mask, with an online softmax so that scores never reach memory."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from nemotron_server.batch import Layout
from nemotron_server.network.layers import Attention
from nemotron_server.units import MAX_PASS_FRAMES, ceil_div

BLOCK = 32  # queries in a tile, and keys in a step
LAUNCH = {"num_warps": 2, "num_stages": 2}


def tiles(layout: Layout) -> Tensor:
    """Cut each window's queries into tiles: [tiles, 6] of first row, frames, first query, left, chunk and right.

    Tiles start at their window's start, so rounding does not depend on the neighbours. Spare tiles lie past their end.
    """
    counts = ceil_div(layout.frame_lengths, BLOCK)
    firsts = counts.cumsum(0, dtype=torch.int32) - counts
    tile = torch.arange(layout.rows // BLOCK + len(counts), dtype=torch.int32, device=counts.device)
    owners = torch.searchsorted(firsts, tile, right=True) - 1
    columns = [layout.starts[owners], layout.frame_lengths[owners], (tile - firsts[owners]) * BLOCK]
    return torch.cat([torch.stack(columns, dim=1), layout.masks[owners]], dim=1)


@triton.jit
def _attend(
    qkv: tl.tensor,
    positions: tl.tensor,
    content_bias: tl.tensor,
    position_bias: tl.tensor,
    tiles: tl.tensor,
    out: tl.tensor,
    heads: tl.constexpr,
    head_width: tl.constexpr,
    max_frames: tl.constexpr,
    block: tl.constexpr,
) -> None:
    head = tl.program_id(0)
    tile = tiles + tl.program_id(1) * 6
    start, length, first = tl.load(tile), tl.load(tile + 1), tl.load(tile + 2)
    if first >= length:
        return
    left, chunk, right = tl.load(tile + 3), tl.load(tile + 4), tl.load(tile + 5)

    width: tl.constexpr = heads * head_width
    step = tl.arange(0, block)
    channel = tl.arange(0, head_width)[None, :]
    column = head * head_width + channel
    qkv += start * 3 * width
    positions += head * 2 * max_frames * head_width

    queries = (first + step)[:, None]
    query = tl.load(qkv + queries * 3 * width + column, queries < length, 0.0)
    content_query = query + tl.load(content_bias + column)
    position_query = query + tl.load(position_bias + column)
    chunk_start = queries // chunk * chunk
    # A block of keys spans 2 * block - 1 offsets from these queries; this picks each pair's own among them.
    diagonal = block - 1 - step[:, None] + step[None, :]

    peak = tl.full([block], -1e30, tl.float32)
    mass = tl.zeros([block], tl.float32)
    attended = tl.zeros([block, head_width], tl.float32)
    first_key = tl.maximum(first // chunk * chunk - left, 0)
    end_key = tl.minimum((first + block - 1) // chunk * chunk + chunk + right, length)
    for key_start in range(first_key, end_key, block):
        keys = key_start + step
        at = qkv + keys[:, None] * 3 * width + column
        key = tl.load(at + width, keys[:, None] < length, 0.0)
        offsets = (max_frames - block - first + key_start + tl.arange(0, 2 * block))[:, None]
        band = tl.load(positions + offsets * head_width + channel, (offsets >= 0) & (offsets < 2 * max_frames), 0.0)
        by_offset = tl.dot(position_query, tl.trans(band), input_precision="ieee")
        scores = tl.dot(content_query, tl.trans(key), input_precision="ieee") + tl.gather(by_offset, diagonal, 1)
        visible = (keys[None, :] >= chunk_start - left) & (keys[None, :] < chunk_start + chunk + right)
        scores = tl.where(visible & (keys[None, :] < length), scores, float("-inf"))

        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp(scores - new_peak[:, None])
        decay = tl.exp(peak - new_peak)
        value = tl.load(at + 2 * width, keys[:, None] < length, 0.0)
        attended = tl.dot(weights.to(value.dtype), value, attended * decay[:, None], input_precision="ieee")
        mass = mass * decay + tl.sum(weights, 1)
        peak = new_peak
    tl.store(out + (start + queries) * width + column, attended / mass[:, None], queries < length)


def attend(qkv: Tensor, tiles: Tensor, weights: Attention) -> Tensor:
    heads, head_width = weights.content_bias.shape
    out = qkv.new_empty(len(qkv), heads * head_width)
    _attend[(heads, len(tiles))](
        qkv,
        weights.positions,
        weights.content_bias,
        weights.position_bias,
        tiles,
        out,
        heads,
        head_width,
        MAX_PASS_FRAMES,
        BLOCK,
        **LAUNCH,
    )
    return out
