"""Pieces that the tensor-core kernels share.

A float32 is split into a high and a low 16-bit half, and three products of halves stand in for one
product. That is about twice as quick as Triton's own `tf32x3`.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad


@triton.jit
def split(value: tl.tensor, HALF: tl.constexpr) -> tl.tuple:
    """The high and low halves."""
    high = value.to(HALF)
    return high, (value - high.to(tl.float32)).to(HALF)


@triton.jit
def add_product(
    total: tl.tensor, left: tl.tensor, right: tl.tensor, to_low: tl.tensor
) -> tl.tensor:
    """total + left @ right, where `right` points at high halves, and low ones lie `to_low` on."""
    right_high = tl.load(right)
    high, low = split(left, right_high.dtype)
    total = tl.dot(high, tl.load(right + to_low), tl.dot(low, right_high, total))
    return tl.dot(high, right_high, total)


@triton.jit
def load_rows(
    x: tl.tensor, row: tl.tensor, column: tl.tensor, n: tl.tensor, d: tl.tensor
) -> tl.tensor:
    """A tile of `x [n, d]`. Rows past the end repeat the last, to stay in range for 16 bits."""
    return tl.load(x + tl.minimum(row, n - 1)[:, None] * d + column, column[None, :] < d, 0.0)


@triton.jit
def store_scores(
    scores: tl.tensor,
    row: tl.tensor,
    n: tl.tensor,
    stride: tl.tensor,
    top: tl.tensor,
    norm: tl.tensor,
) -> None:
    """Each row's log density and ambiguity. Padding gets +inf, and so no responsibility."""
    tl.store(scores + row, tl.where(row < n, top + tl.log(norm), float("inf")))
    tl.store(scores + stride + row, tl.log(norm))


def halves(value: Tensor, dtype: torch.dtype) -> Tensor:
    """`[2, ...]`: `split`, for parameters."""
    high = value.to(dtype)
    return torch.stack([high, (value - high).to(dtype)]).contiguous()


def tile_size(size: int, most: int) -> int:
    """A power of two that tensor cores accept, and that covers `size` if it can."""
    return min(most, max(16, triton.next_power_of_2(size)))


def weigh(scores: Tensor, n: int, weights: Tensor | None) -> tuple[Tensor, Tensor]:
    """The totals `[2]` of the rows' scores, and each row's `log_norm`, such that its weight times
    its responsibility is exp(logit − log_norm)."""
    if weights is None:
        return scores[:, :n].sum(1, dtype=torch.float64), scores[0]
    log_weights = pad(weights.log(), (0, scores.shape[1] - n))
    return (scores[:, :n] * weights).sum(1), (scores[0] - log_weights).float()
