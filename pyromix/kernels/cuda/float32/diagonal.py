"""Diagonal or spherical covariance: two matrix products in z = (x − centre)/unit, where the centre
and unit are the whole mixture's. This expands the square, so it leans on the guards."""

import math

import torch
import triton
from torch import Tensor
from torch.nn.functional import pad

from pyromix.data.rows import Rows
from pyromix.kernels.cuda.float32.diagonal_logits import diagonal_logits
from pyromix.kernels.cuda.float32.diagonal_sums import diagonal_sums
from pyromix.kernels.cuda.float32.records import Gaussians, RawSums, round_up, row_blocks
from pyromix.kernels.cuda.float32.tiles import halves, tile_size, weigh

STEP = 256  # every tile of rows divides this
BOOST = 2**14  # responsibilities are scaled up, to use the range of float16


def raw_sums(rows: Rows, mixture: Gaussians) -> RawSums:
    """One run's pass."""
    (k, d), spherical = mixture.loc.shape, mixture.spherical
    # Rows, components and columns.
    logit_tile = 64 if k > 64 else 128, tile_size(k, 128), tile_size(d, 32)
    sum_tile = 32, tile_size(k, 64), tile_size(d, 128 if spherical else 64)
    height, width = round_up(k, logit_tile[1]), round_up(d, sum_tile[2])
    centre = (mixture.weights @ mixture.loc).float().double()
    scale = mixture.spread(centre).rsqrt().float().double()
    frame = pad(torch.stack([centre, scale]), (0, width - d)).float()
    coefficients = _coefficients(mixture, centre, scale, height, width)

    scores, total = centre.new_zeros(2), centre.new_zeros(height, 3, width)
    for x, weights in row_blocks(rows, max(height, d), STEP):
        n, stride = len(x), round_up(len(x), STEP)
        lengths = None
        if spherical:
            norms = torch.linalg.vector_norm(x - frame[0, :d], dim=1)
            lengths = pad((norms * frame[1, 0]).square(), (0, stride - n))
        inputs, sizes = (x, lengths, frame), (n, d, width, height, stride)
        logits, row_scores = x.new_empty(height, stride), x.new_empty(2, stride)
        kernel = diagonal_logits[(stride // logit_tile[0],)]
        kernel(
            *inputs, *coefficients, logits, row_scores, *sizes, *logit_tile, enable_fp_fusion=True
        )
        block_scores, log_norm = weigh(row_scores, n, weights)

        grid = height // sum_tile[1], width // sum_tile[2]
        span = round_up(triton.cdiv(stride, triton.cdiv(1056, math.prod(grid))), STEP)
        out = x.new_empty(triton.cdiv(stride, span), *total.shape)
        kernel = diagonal_sums[(*grid, len(out))]
        kernel(
            *inputs, logits, log_norm, out, *sizes, span, BOOST, *sum_tile, enable_fp_fusion=True
        )
        scores += block_scores
        total += out.sum(0, dtype=torch.float64)

    first, second, mass = (total[:k, :, :d] / BOOST).unbind(1)
    if spherical:  # only the total is known: give every column an equal share of the scatter
        of_mean = first.square() / mass.clamp(min=1e-300)
        second = of_mean + (second - of_mean.mean(1, keepdim=True))
    return RawSums(scores, centre, mass[:, 0], first / scale, second / scale.square())


def _coefficients(
    mixture: Gaussians, centre: Tensor, scale: Tensor, height: int, width: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Of 1, z and z² (or if spherical |z|²), padded with components that no row can have."""
    (k, d), away = mixture.loc.shape, (mixture.loc - centre) * scale
    precision, margins = (mixture.whiten / scale).square(), (0, width - d, 0, height - k)
    bias = mixture.bias - (precision * away.square()).sum(1) / 2
    linear, square = pad(precision * away, margins), pad(precision / -2, margins)
    return (
        pad(bias, (0, height - k), value=-math.inf).float(),
        halves(linear, torch.float16),
        square[:, 0].float().contiguous() if mixture.spherical else halves(square, torch.float16),
    )
