"""The moments for diagonal and spherical covariances."""

import triton
import triton.language as tl

from pyromix.kernels.cuda.float32.tiles import load_rows, split


@triton.jit(do_not_specialize=["n"])
def diagonal_sums(
    x: tl.tensor,  # [n, d]
    lengths: tl.tensor,  # [stride]: |z|² if spherical, else None
    frame: tl.tensor,  # [2, width]: z = (x − frame[0]) frame[1]
    logits: tl.tensor,  # [height, stride]
    log_norm: tl.tensor,  # [stride]
    out: tl.tensor,  # [spans, height, 3, width]
    n: tl.tensor,
    d: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    stride: tl.tensor,
    span: tl.tensor,
    BOOST: tl.constexpr,
    ROWS: tl.constexpr,
    COMPONENTS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """BOOST rᵀ (z, z², 1) over one span of rows. If spherical, z² is its mean over the columns."""
    component = tl.program_id(0) * COMPONENTS + tl.arange(0, COMPONENTS)
    column, begin = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS), tl.program_id(2) * span
    centre, scale = tl.load(frame + column), tl.load(frame + width + column)
    mass, first = (
        tl.zeros((COMPONENTS, ROWS), tl.float32),
        tl.zeros((COMPONENTS, COLUMNS), tl.float32),
    )
    length, second = tl.zeros_like(mass), tl.zeros_like(first)
    for start in range(begin, tl.minimum(begin + span, stride), ROWS):
        row = start + tl.arange(0, ROWS)
        logit = tl.load(logits + component[:, None] * stride + row)
        resp = tl.exp(logit - tl.load(log_norm + row)) * BOOST
        z = (load_rows(x, row, column, n, d) - centre) * scale
        # Add outside the dot: its accumulator drifts.
        mass, first = mass + resp, first + _product(resp, z)
        if lengths is None:
            second += _product(resp, z * z)
        else:
            length += resp * tl.load(lengths + row)
    own = out + (tl.program_id(2) * height + component[:, None]) * 3 * width + column
    tl.store(own, first)
    tl.store(own + width, second + tl.sum(length, 1)[:, None] / d)  # one of the two is zero
    tl.store(own + 2 * width, tl.sum(mass, 1)[:, None])


@triton.jit
def _product(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    left_high, left_low = split(left, tl.float16)
    right_high, right_low = split(right, tl.float16)
    return tl.dot(left_high, right_high, tl.dot(left_high, right_low, tl.dot(left_low, right_high)))
