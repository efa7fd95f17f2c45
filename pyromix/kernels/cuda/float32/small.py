"""Full covariance on at most 8 columns: the whole pass in registers, about each mean."""

from typing import no_type_check

import torch
import triton
import triton.language as tl

from pyromix.data.rows import Rows
from pyromix.kernels.cuda.float32.records import Gaussians, RawSums, round_up, row_blocks


def raw_sums(rows: Rows, mixture: Gaussians) -> RawSums:
    """One run's pass."""
    (k, d), centre = mixture.loc.shape, mixture.loc.float().double()
    residue = (mixture.whiten * (centre - mixture.loc)[:, None]).sum(2)  # of rounding the mean
    parts = mixture.bias[:, None], centre, residue, mixture.whiten.flatten(1)
    packed = torch.cat(parts, 1).float().contiguous()
    components = triton.next_power_of_2(k)
    tile_rows = (512 if d <= 4 else 128) // components
    total = centre.new_zeros(k, 2 + (d + 1) ** 2)
    for x, weights in row_blocks(rows, d, tile_rows):
        # No float32 sum is longer than 256 terms.
        span = min(256 * tile_rows, round_up(len(x) // 2048 + 1, tile_rows))
        out = x.new_empty(triton.cdiv(len(x), span), *total.shape)
        sizes = len(x), k, span, d, components, tile_rows
        small_pass[(len(out),)](x, weights, packed, out, *sizes, enable_fp_fusion=True)
        total += out.sum(0, dtype=torch.float64)
    moments = total[:, 2:].unflatten(1, (d + 1, d + 1))
    return RawSums(total[0, :2], centre, moments[:, 0, 0], moments[:, 0, 1:], moments[:, 1:, 1:])


@triton.jit(do_not_specialize=["n", "k", "span"])
@no_type_check  # its tuples grow at compile time
def small_pass(
    x: tl.tensor,  # [n, D]
    weights: tl.tensor,  # [n], or None
    packed: tl.tensor,  # [k, ...]: the bias, centre [D], residue [D] and whiten [D, D]
    out: tl.tensor,  # [programs, k, ...]: the two scores, and the sum of r (1, z) (1, z)ᵀ
    n: tl.tensor,
    k: tl.tensor,
    span: tl.tensor,  # the rows of each program
    D: tl.constexpr,
    COMPONENTS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Vectors are tuples of `[ROWS, COMPONENTS]` tiles, which are reduced once, at the end."""
    component, lane = tl.arange(0, COMPONENTS)[None, :], tl.arange(0, ROWS)[:, None]
    real = component < k
    own = ()
    for i in tl.static_range(1 + 2 * D + D * D):
        own += (tl.load(packed + component * (1 + 2 * D + D * D) + i, real, 0.0),)
    sums = (tl.zeros((ROWS, COMPONENTS), tl.float32),) * (2 + (D + 1) * (D + 2) // 2)
    begin = tl.program_id(0).to(tl.int64) * span
    x, size = x + begin * D, tl.minimum(n - begin, span).to(tl.int32)
    for start in range(0, size, ROWS):
        row = start + lane
        z, logit, live = (1.0,), tl.where(real, own[0], -float("inf")), row < size
        for i in tl.static_range(D):
            z += (tl.load(x + row * D + i, live, 0.0) - own[1 + i],)
            white = own[1 + D + i]
            for j in tl.static_range(i + 1):
                white += own[1 + 2 * D + i * D + j] * z[1 + j]
            logit -= 0.5 * white * white
        top = tl.max(logit, 1, keep_dims=True)
        resp = tl.exp(logit - top)
        norm = tl.sum(resp, 1, keep_dims=True)
        resp, ambiguity = tl.where(live, resp / norm, 0.0), tl.where(live, tl.log(norm), 0.0)
        log_prob = tl.where(live, top, 0.0) + ambiguity
        if weights is not None:
            weight = tl.load(weights + begin + row, live, 0.0).to(tl.float32)
            resp, ambiguity, log_prob = resp * weight, ambiguity * weight, log_prob * weight
        updated = (sums[0] + log_prob, sums[1] + ambiguity)
        for i in tl.static_range(D + 1):  # the lower triangle
            for j in tl.static_range(i + 1):
                updated += (sums[2 + i * (i + 1) // 2 + j] + resp * z[i] * z[j],)
        sums = updated
    out = out + (tl.program_id(0) * k + component) * (2 + (D + 1) * (D + 1))
    for i in tl.static_range(2):
        tl.store(out + i, tl.sum(sums[i], 0, keep_dims=True), real)
    for i in tl.static_range(D + 1):
        for j in tl.static_range(i + 1):
            total = tl.sum(sums[2 + i * (i + 1) // 2 + j], 0, keep_dims=True)
            tl.store(out + 2 + i * (D + 1) + j, total, real)
            tl.store(out + 2 + j * (D + 1) + i, total, real)
