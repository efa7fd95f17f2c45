"""Full covariance on at most 128 columns: one kernel for the logits, and one for the sums."""

import torch
import triton
from torch.nn.functional import pad

from pyromix.data.rows import Rows
from pyromix.kernels.cuda.float32.records import Gaussians, RawSums, round_up, row_blocks
from pyromix.kernels.cuda.float32.tiles import halves, tile_size, weigh
from pyromix.kernels.cuda.float32.wide_logits import wide_logits
from pyromix.kernels.cuda.float32.wide_sums import wide_sums

STEP = 2048  # every tile of rows divides this
NEGLIGIBLE = 1e-8  # a responsibility below this is skipped


def raw_sums(rows: Rows, mixture: Gaussians) -> RawSums:
    """One run's pass."""
    (k, d), centre = mixture.loc.shape, mixture.loc.float()
    width, bias = tile_size(d, 128), mixture.bias.float()
    loc = pad(halves(mixture.loc, torch.float32).transpose(0, 1), (0, width - d)).contiguous()
    whiten = halves(pad(mixture.whiten, (0, width - d, 0, width - d)), torch.bfloat16)
    least = NEGLIGIBLE * (k * mixture.weights).clamp(max=1)  # lower for a light component
    cut = (least if rows.weights is None else least * rows.weights.mean()).log().float()
    tile_rows, warps = 64 if width == 64 else 128, width // 16

    scores, total = mixture.loc.new_zeros(2), mixture.loc.new_zeros(k, width + 2, width)
    for x, weights in row_blocks(rows, max(k, d), STEP):
        n, stride = len(x), round_up(len(x), STEP)
        logits, row_scores = x.new_empty(k, stride), x.new_empty(2, stride)
        tensors = x, loc, whiten, bias, logits, row_scores
        wide_logits[(stride // tile_rows,)](
            *tensors,
            n,
            d,
            k,
            stride,
            width,
            tile_rows,
            num_warps=max(4, warps),
            enable_fp_fusion=True,
        )
        block_scores, log_norm = weigh(row_scores, n, weights)

        span = round_up(triton.cdiv(stride, triton.cdiv(4096, k)), STEP)
        lists = torch.empty_like(logits, dtype=torch.int32)
        out = x.new_empty(triton.cdiv(stride, span), *total.shape)
        buffers = x, loc, cut, logits, log_norm, lists, out
        wide_sums[k, len(out)](
            *buffers,
            d,
            stride,
            span,
            width,
            32,
            num_warps=warps,
            num_stages=5,
            enable_fp_fusion=True,
        )
        scores += block_scores
        total += out.sum(0, dtype=torch.float64)
    second = (total[:, :d, :d] + total[:, :d, :d].mT) / 2
    return RawSums(scores, centre.double(), total[:, width + 1, 0], total[:, width, :d], second)
