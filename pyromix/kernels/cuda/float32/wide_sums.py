"""The moments for wide full covariances."""

import triton
import triton.language as tl

from pyromix.kernels.cuda.float32.tiles import split


@triton.jit
def wide_sums(
    x: tl.tensor,  # [n, d]
    loc: tl.tensor,  # [k, 2, WIDTH]: the first term is the centre
    cuts: tl.tensor,  # [k]
    logits: tl.tensor,  # [k, stride]
    log_norm: tl.tensor,  # [stride]
    lists: tl.tensor,  # scratch: [k, stride]
    out: tl.tensor,  # [spans, k, WIDTH + 2, WIDTH]: the second and first moments, and the mass
    d: tl.tensor,
    stride: tl.tensor,
    span: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """For one component and one span of rows: list those with log r above its cut, and sum them."""
    component, begin, column = tl.program_id(0), tl.program_id(1) * span, tl.arange(0, WIDTH)
    logits, listed = logits + component * stride, lists + component * stride + begin
    cut, kept = tl.load(cuts + component), 0
    for start in range(begin, tl.minimum(begin + span, stride), 16 * WIDTH):
        candidate = start + tl.arange(0, 16 * WIDTH)
        keep = (tl.load(logits + candidate) - tl.load(log_norm + candidate) > cut).to(tl.int32)
        tl.store(listed + kept + tl.cumsum(keep) - 1, candidate, keep > 0)
        kept += tl.sum(keep)
    tl.debug_barrier()  # other threads read the list below

    centre, mass = tl.load(loc + 2 * component * WIDTH + column), tl.zeros((ROWS,), tl.float32)
    first, second = tl.zeros((ROWS, WIDTH), tl.float32), tl.zeros((WIDTH, WIDTH), tl.float32)
    for start in range(0, kept, ROWS):
        slot = start + tl.arange(0, ROWS)
        row = tl.load(listed + slot, slot < kept, 0)
        log_resp = tl.load(logits + row) - tl.load(log_norm + row)
        root = tl.where(slot < kept, tl.exp(0.5 * log_resp), 0.0)
        cells = tl.load(x + row[:, None] * d + column, column[None, :] < d, 0.0)
        z = (cells - centre) * root[:, None]
        high, low = split(z, tl.bfloat16)
        # Two products do, as the host symmetrises. Add outside the dot: its accumulator drifts.
        second += tl.dot(high.T, high, tl.dot(high.T, low + low))
        mass, first = mass + root * root, first + z * root[:, None]
    out += (tl.program_id(1) * tl.num_programs(0) + component) * (WIDTH + 2) * WIDTH
    tl.store(out + column[:, None] * WIDTH + column, second)
    tl.store(out + WIDTH * WIDTH + column, tl.sum(first, 0))
    tl.store(out + WIDTH * WIDTH + WIDTH + column, tl.sum(mass))
