"""The kernel for diagonal and spherical covariances."""

from typing import Any, NamedTuple

import numpy as np
import torch

from pyromix.data.rows import Rows
from pyromix.kernels.fused.compiling import compiled, compiled_method
from pyromix.kernels.fused.layout import Cells
from pyromix.kernels.fused.quadratic import LEAST_SHARE, QuadraticPlan, weigh_rows
from pyromix.kernels.fused.simd import (
    Vector,
    add_totals,
    aligned,
    if_above,
    load_strip,
    store,
    strip_width,
    zero_strip,
)
from pyromix.kernels.fused.sweep import STRIDE
from pyromix.kernels.terms import Moments, Quadratic

# The lines of `Diagonal.params`.
ROUNDED_LOC, LOST_LOC, WHITEN, LOG_WHITEN, VARIANCE = range(5)


class Diagonal(NamedTuple):
    """`D` is d rounded up to a multiple of four."""

    x: Cells
    params: np.ndarray  # [runs, k, 5, D]
    radial: Any
    gaps: bool
    block: np.ndarray  # [D, STRIDE]
    missing: np.ndarray  # [STRIDE]: each row's number of gaps
    weight: np.ndarray  # [STRIDE]
    sums: np.ndarray  # [runs, k, 3, D]: the second moments, the first, the mass

    @compiled_method
    def read(self, start: int, size: int) -> None:
        self.x.copy_block(start, size, self.block)
        for b in range(0, size if self.gaps else 0, strip_width(self.block)):
            missing = zero_strip(self.block)
            for j in range(self.x.d):
                missing += if_above(load_strip(self.block, (j, b)), -np.inf, 0, 1)
            store(self.missing, b, missing)

    @compiled_method
    def score(self, run: int, size: int, logits: np.ndarray) -> None:
        params = self.params
        # The components are the inner loop, so that a strip of rows stays in the fastest cache.
        for b in range(0, size, strip_width(logits)):
            for c in range(len(logits)):
                q, logit = zero_strip(logits), load_strip(logits, (c, b))
                for j in range(self.x.d):
                    value = load_strip(self.block, (j, b))
                    z = value - params[run, c, ROUNDED_LOC, j] - params[run, c, LOST_LOC, j]
                    z *= params[run, c, WHITEN, j]
                    if self.gaps:
                        z = if_above(value, -np.inf, z, 0)
                        logit -= if_above(value, -np.inf, 0, params[run, c, LOG_WHITEN, j])
                    q += z * z
                store(logits, (c, b), logit + self.radial.falloff(run, c, b, q))

    @compiled_method
    def add(self, run: int, size: int, resp: np.ndarray) -> None:
        for c in range(len(resp)):
            if weigh_rows(self, run, c, size, resp) > 0:
                for j in range(0, len(self.block), 4):
                    f0, s0 = _column_moments(self, run, c, j, size, resp)
                    f1, s1 = _column_moments(self, run, c, j + 1, size, resp)
                    f2, s2 = _column_moments(self, run, c, j + 2, size, resp)
                    f3, s3 = _column_moments(self, run, c, j + 3, size, resp)
                    add_totals(self.sums, (run, c, 0, j), (s0, s1, s2, s3))
                    add_totals(self.sums, (run, c, 1, j), (f0, f1, f2, f3))


@compiled
def _column_moments(
    kernel: Diagonal, run: int, c: int, j: int, size: int, resp: np.ndarray
) -> tuple[Vector, Vector]:
    params = kernel.params
    first = second = zero_strip(resp)
    for b in range(0, size, strip_width(resp)):
        value = load_strip(kernel.block, (j, b))
        centred = value - params[run, c, ROUNDED_LOC, j] - params[run, c, LOST_LOC, j]
        if kernel.gaps:
            centred = if_above(value, -np.inf, centred, 0)
            variance = if_above(value, -np.inf, 0, params[run, c, VARIANCE, j])
            second += variance * load_strip(resp, (c, b))
        weighted = centred * load_strip(kernel.weight, b)
        first += weighted
        second += weighted * centred
    return first, second


class DiagonalPlan(QuadraticPlan):
    def __init__(self, term: Quadratic, rows: Rows, dtype: Any) -> None:
        super().__init__(term, rows, dtype)
        self.estimate(4 * self.d)
        self.params = self.centres(5, self.fours)
        self.params[:, :, WHITEN, : self.d] = term.whiten.numpy()
        if rows.gaps:
            self.params[:, :, LOG_WHITEN, : self.d] = term.log_pivots.numpy()
            self.params[:, :, VARIANCE, : self.d] = term.covariance.numpy()

    def trusts_float32(self, sums: Moments) -> bool:
        """As for `DensePlan`, a column at a time."""
        mass, first, second = sums.mass.numpy()[..., None], sums.first.numpy(), sums.second.numpy()
        scatter = second - first**2 / mass + 1e-6 * mass * self.term.covariance.numpy()
        lost = (scatter < LEAST_SHARE * second) & (mass > 2 * self.d)
        return not (lost | np.isinf(second)).any()

    def kernel(self, runs: slice, span: slice) -> Diagonal:
        params, scratch = self.params[runs], aligned((self.fours + 2, STRIDE), self.dtype)
        sums = np.zeros((len(params), self.k, 3, self.fours))
        radial, buffers = (
            self.falloff(runs, scratch[0], sums),
            (scratch[2:], scratch[0], scratch[1], sums),
        )
        return Diagonal(self.laid_out(span), params, radial, self.rows.gaps, *buffers)

    def finish(self, totals: np.ndarray) -> Moments:
        second, first = totals[:, :, 0, : self.d], totals[:, :, 1, : self.d]
        parts = totals[:, :, -1, 0], first, second, totals[:, :, -1, 1:3]
        return Moments(*map(torch.from_numpy, parts))
