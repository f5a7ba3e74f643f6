"""GLU, the depthwise filter over time and SiLU in one kernel."""

import triton
import triton.language as tl
from torch import Tensor

from nemotron_server.network.layers import Convolution

ROWS, COLUMNS = 16, 64
LAUNCH = {"num_warps": 4}


@triton.jit
def _convolve(
    expanded: tl.tensor,
    taps: tl.tensor,
    shift: tl.tensor,
    places: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    width: tl.constexpr,
    size: tl.constexpr,
    block_rows: tl.constexpr,
    block_columns: tl.constexpr,
) -> None:
    row = tl.program_id(1) * block_rows + tl.arange(0, block_rows)[:, None]
    column = tl.program_id(0) * block_columns + tl.arange(0, block_columns)[None, :]
    time = tl.load(places + row * 3, row < rows, 0)
    length = tl.load(places + row * 3 + 1, row < rows, 0)
    total = tl.zeros([block_rows, block_columns], tl.float32) + tl.load(shift + column, column < width, 0.0)
    for tap in tl.static_range(size):
        offset = tap - size // 2
        real = (time + offset >= 0) & (time + offset < length) & (column < width)
        at = expanded + (row + offset) * 2 * width + column
        gated = tl.load(at, real, 0.0).to(tl.float32) * tl.sigmoid(tl.load(at + width, real, 0.0).to(tl.float32))
        total += gated * tl.load(taps + tap * width + column, column < width, 0.0)
    tl.store(out + row * width + column, total * tl.sigmoid(total), (row < rows) & (column < width))


def convolve(expanded: Tensor, places: Tensor, weights: Convolution) -> Tensor:
    size, width = weights.taps.shape
    rows = len(expanded)
    out = expanded.new_empty(rows, width)
    grid = (triton.cdiv(width, COLUMNS), triton.cdiv(rows, ROWS))
    _convolve[grid](expanded, weights.taps, weights.shift, places, out, rows, width, size, ROWS, COLUMNS, **LAUNCH)
    return out
