"""The expected values of gaps under a mixture of dense elliptical components."""

import numpy as np
import torch
from torch import Tensor

from pyromix.data.rows import Rows, blocks
from pyromix.kernels.fused.compiling import entry_point
from pyromix.kernels.fused.dense import Dense
from pyromix.kernels.fused.dense_plan import DensePlan
from pyromix.kernels.fused.simd import aligned
from pyromix.kernels.fused.sweep import BLOCK, STRIDE
from pyromix.kernels.terms import Quadratic
from pyromix.kernels.threads import thread_map


def fill_gaps(x: Tensor, term: Quadratic, resp: Tensor) -> Tensor:
    """See `kernels.fill_gaps`."""
    with np.errstate(all="ignore"):
        plan = DensePlan(term, Rows(x, gaps=True), np.float64)
    filled, shares = x.clone(memory_format=torch.contiguous_format), resp.contiguous().numpy()

    def work(span: slice) -> None:
        logits = aligned((plan.k, STRIDE), np.float64)
        _fill(plan.kernel(slice(1), span), shares[span], logits, filled.numpy()[span])

    thread_map(work, list(blocks(len(x), 1, max(BLOCK, len(x) // 4 + 1))) if plan.most_gaps else [])
    return filled


@entry_point
def _fill(kernel: Dense, resp: np.ndarray, logits: np.ndarray, filled: np.ndarray) -> None:
    gaps = kernel.gaps
    for start in range(0, len(resp), BLOCK):
        kernel.read(start, min(BLOCK, len(resp) - start))
        gaps.solve(0, kernel.block, logits)
        for at in range(gaps.found[0]):
            row, hole, value = start + gaps.rows[at], gaps.holes[at], 0.0
            for c in range(len(logits)):
                value += resp[row, c] * (kernel.loc[0, c, 0, hole] + gaps.fills[at, c])
            filled[row, hole] = value
