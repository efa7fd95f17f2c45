"""What the plans of the dense, diagonal and tied kernels share."""

import functools
from typing import Any

import numpy as np
import torch

from pyromix.data.rows import Rows
from pyromix.gaussian import LOG_2PI
from pyromix.kernels.fused.compiling import compiled
from pyromix.kernels.fused.falloffs import GaussianFalloff, LaplaceFalloff, StudentFalloff
from pyromix.kernels.fused.plan import Plan
from pyromix.kernels.fused.simd import aligned, load_strip, store, strip_width, total, zero_strip
from pyromix.kernels.fused.sweep import STRIDE
from pyromix.kernels.terms import Quadratic
from pyromix.kernels.terms.radial import LaplaceRadial, StudentRadial

LEAST_SHARE = 1e-4  # of a raw moment, that must be left of it for float32 to have sufficed


class QuadraticPlan(Plan[Quadratic]):
    """A kernel's `sums` are `[runs, k, lines, D]`. The last two lines are the first moments, and
    the mass followed by the radial's derivatives."""

    def __init__(self, term: Quadratic, rows: Rows, dtype: Any) -> None:
        super().__init__(term, rows, dtype)
        self.runs, self.k, self.d = term.loc.shape
        self.fours = self.d + -self.d % 4
        self.offsets = np.add.reduce(term.log_pivots.numpy(), -1)
        if term.radial.is_gaussian:
            self.offsets -= self.d * LOG_2PI / 2
            return
        observed = _observed_counts(self.d, rows.gaps)
        constants = term.radial.log_constant(observed)
        self.offsets = self.offsets + constants.numpy()[..., 0]
        if isinstance(term.radial, StudentRadial):
            derivatives = term.radial.constant_derivatives(observed)
            self.constants = torch.cat([constants[..., None], derivatives], -1).numpy()

    @staticmethod
    def suits_float32(term: Quadratic) -> bool:
        # Whitening correlated columns cancels digits, and squares of extreme units leave the range.
        sd = np.sqrt(np.abs(term.along_diagonal(term.covariance).numpy()))
        cancels = not term.diagonal and (np.abs(term.whiten.numpy() * sd[..., None, :]) > 50).any()
        return not (cancels or (sd < 1e-8).any() or (sd > 1e12).any())

    def estimate(self, operations: float) -> None:
        """Set `nanoseconds`, from the arithmetic for one complete row and one component."""
        work = operations * (3 if self.rows.gaps else 1) + 30
        self.nanoseconds = work * np.dtype(self.dtype).itemsize / 400

    def centres(self, lines: int, columns: int) -> np.ndarray:
        """`[runs, k, lines, columns]`: `loc` rounded, then what the rounding lost, then zeros."""
        array, loc = (
            np.zeros((self.runs, self.k, lines, columns), self.dtype),
            self.term.loc.numpy(),
        )
        array[:, :, 0, : self.d] = loc
        if self.dtype != np.float64:
            array[:, :, 1, : self.d] = loc - array[:, :, 0, : self.d]
        return array

    def falloff(self, runs: slice, missing: np.ndarray, sums: np.ndarray) -> Any:
        """The radial's compiled form."""
        radial = self.term.radial
        if isinstance(radial, StudentRadial):
            df = np.ascontiguousarray(radial.df.numpy()[runs, :, 0])
            buffers = aligned((2, self.k, STRIDE), self.dtype), aligned((STRIDE,), self.dtype)
            constants = self.constants[runs]
            return StudentFalloff(self.d, self.rows.gaps, df, constants, missing, *buffers, sums)
        if isinstance(radial, LaplaceRadial):
            return LaplaceFalloff(aligned((self.k, STRIDE), self.dtype))
        return GaussianFalloff(missing)


@compiled
def weigh_rows(kernel: Any, run: int, c: int, size: int, resp: np.ndarray) -> float:
    """Set `kernel.weight` to each row's weight in one component's moments, and add up the mass."""
    mass = zero_strip(resp)
    for b in range(0, size, strip_width(resp)):
        weight = kernel.radial.weigh(run, c, b, load_strip(resp, (c, b)))
        store(kernel.weight, b, weight)
        mass += weight
    kernel.sums[run, c, -1, 0] += total(mass)
    return total(mass)


@functools.lru_cache(64)
def _observed_counts(d: int, gaps: bool) -> torch.Tensor:
    """The number of observed columns in a row with 0, 1, ... gaps."""
    return torch.arange(d, -1 if gaps else d - 1, -1, dtype=torch.float64, device="cpu")
