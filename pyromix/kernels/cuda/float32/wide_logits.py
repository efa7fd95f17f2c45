"""The E step for wide full covariances."""

import triton
import triton.language as tl

from pyromix.kernels.cuda.float32.tiles import add_product, load_rows, store_scores


@triton.jit(do_not_specialize=["n", "k"])
def wide_logits(
    x: tl.tensor,  # [n, d]
    loc: tl.tensor,  # [k, 2, WIDTH]: two float32 terms
    whiten: tl.tensor,  # [2, k, WIDTH, WIDTH]: bfloat16 halves
    bias: tl.tensor,  # [k]
    logits: tl.tensor,  # out: [k, stride]
    scores: tl.tensor,  # out: [2, stride]
    n: tl.tensor,
    d: tl.tensor,
    k: tl.tensor,
    stride: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Each mean is subtracted before any product, so offsets and distance cost no accuracy."""
    PART: tl.constexpr = min(WIDTH, 64)  # 128 columns go in two parts, to skip a zero quarter
    row, column = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, PART)
    # Adding 0 @ 0 moves x into the tensor cores' register layout once, not once per component.
    tall, flat = tl.zeros((ROWS, 16), tl.bfloat16), tl.zeros((16, PART), tl.bfloat16)
    left = tl.dot(tall, flat, load_rows(x, row, column, n, d))
    right = tl.dot(tall, flat, load_rows(x, row, column + PART, n, d))
    top, norm = tl.full((ROWS,), -1e30, tl.float32), tl.zeros((ROWS,), tl.float32)
    to_low = k * WIDTH * WIDTH
    for component in range(k):
        mean = loc + 2 * component * WIDTH + column
        matrix = whiten + (component * WIDTH + column) * WIDTH + column[:, None]
        z = left - tl.load(mean) - tl.load(mean + WIDTH)
        white = add_product(tl.zeros_like(z), z, matrix, to_low)
        logit = tl.load(bias + component) - 0.5 * tl.sum(white * white, 1)
        if PART < WIDTH:
            white = add_product(tl.zeros_like(z), z, matrix + PART * WIDTH, to_low)
            z = right - tl.load(mean + PART) - tl.load(mean + PART + WIDTH)
            white = add_product(white, z, matrix + PART * WIDTH + PART, to_low)
            logit -= 0.5 * tl.sum(white * white, 1)
        tl.store(logits + component * stride + row, logit)
        new_top = tl.maximum(top, logit)
        top, norm = new_top, norm * tl.exp(top - new_top) + tl.exp(logit - new_top)
    store_scores(scores, row, n, stride, top, norm)
