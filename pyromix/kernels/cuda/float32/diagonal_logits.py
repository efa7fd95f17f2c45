"""The E step for diagonal and spherical covariances."""

import triton
import triton.language as tl

from pyromix.kernels.cuda.float32.tiles import add_product, load_rows, store_scores


@triton.jit(do_not_specialize=["n"])
def diagonal_logits(
    x: tl.tensor,  # [n, d]
    lengths: tl.tensor,  # [stride]: |z|² if spherical, else None
    frame: tl.tensor,  # [2, width]: z = (x − frame[0]) frame[1]
    bias: tl.tensor,  # [height]
    linear: tl.tensor,  # [2, height, width]: float16 halves
    square: tl.tensor,  # the same; or if spherical [height]
    logits: tl.tensor,  # out: [height, stride]
    scores: tl.tensor,  # out: [2, stride]
    n: tl.tensor,
    d: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    stride: tl.tensor,
    ROWS: tl.constexpr,
    COMPONENTS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """logit = bias + linear · z + square · z²."""
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    top, norm = tl.full((ROWS,), -1e30, tl.float32), tl.zeros((ROWS,), tl.float32)
    for first_component in range(0, height, COMPONENTS):
        component = first_component + tl.arange(0, COMPONENTS)
        logit = tl.zeros((ROWS, COMPONENTS), tl.float32)
        for first_column in range(0, width, COLUMNS):
            column = first_column + tl.arange(0, COLUMNS)
            centred = load_rows(x, row, column, n, d) - tl.load(frame + column)
            z, entry = (
                centred * tl.load(frame + width + column),
                column[:, None] + component * width,
            )
            logit = add_product(logit, z, linear + entry, height * width)
            if lengths is None:
                logit = add_product(logit, z * z, square + entry, height * width)
        if lengths is not None:
            logit += tl.load(lengths + row)[:, None] * tl.load(square + component)
        logit += tl.load(bias + component)
        tl.store(logits + component * stride + row[:, None], logit)
        new_top = tl.maximum(top, tl.max(logit, 1))
        norm = norm * tl.exp(top - new_top) + tl.sum(tl.exp(logit - new_top[:, None]), 1)
        top = new_top
    store_scores(scores, row, n, stride, top, norm)
