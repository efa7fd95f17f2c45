"""Missing values for the dense kernel.

With P the precision, h a row's holes and c the centred row with zeros in them, the holes have
conditional mean −(Pₕₕ)⁻¹(Pc)ₕ and covariance (Pₕₕ)⁻¹. The row completed by that mean has the
Mahalanobis distance of its observed part, so the dense kernel runs on it unchanged. Every row may
have its own pattern, so here it is the components that lie along the SIMD lanes.
"""

from typing import NamedTuple

import numpy as np

from pyromix.kernels.fused.compiling import compiled, compiled_method
from pyromix.kernels.fused.elementary import log_shifted
from pyromix.kernels.fused.layout import transpose
from pyromix.kernels.fused.simd import Vector, load, store, width, zero


class NoGaps(NamedTuple):
    """For complete rows."""

    unused: int = 0

    @compiled_method
    def find(self, block: np.ndarray, size: int) -> None:
        pass

    @compiled_method
    def solve(self, run: int, block: np.ndarray, logits: np.ndarray) -> None:
        pass

    @compiled_method
    def fill(self, c: int, centred: np.ndarray, scale: np.ndarray, scaled: bool) -> None:
        pass

    @compiled_method
    def add_uncertainty(self, run: int, resp: np.ndarray, sums: np.ndarray) -> None:
        pass


class Gaps(NamedTuple):
    """`K` is k rounded up to whole registers, and `m` the most gaps in any row."""

    loc: np.ndarray  # [runs, 2, d, K]: rounded, and what the rounding lost
    precision: np.ndarray  # [runs, d, d, K]
    missing: np.ndarray  # [STRIDE]: each row's number of gaps
    found: np.ndarray  # [1]: the block's number of gaps
    rows: np.ndarray  # [BLOCK·m + 1]: each gap's row
    holes: np.ndarray  # [BLOCK·m + 1]: each gap's column
    fills: np.ndarray  # [BLOCK·m, K]
    inverse: np.ndarray  # [m, m, lanes]: the lower triangle of −(Pₕₕ)⁻¹
    centred: np.ndarray  # [d, lanes]
    pull: np.ndarray  # [m, lanes]
    lanes: np.ndarray  # [BLOCK, K]
    uncertainty: np.ndarray  # [d, d, K]

    @compiled_method
    def find(self, block: np.ndarray, size: int) -> None:
        """List the gaps of rows with one, then two and so on, which keeps branches predictable."""
        d, found = len(self.centred), 0
        for b in range(size):
            self.missing[b] = 0
        for j in range(d):
            for b in range(size):
                self.missing[b] += block[j, b] != block[j, b]
        for m in range(1, len(self.inverse) + 1):
            for b in range(size):
                if self.missing[b] == m:
                    for j in range(d):
                        self.rows[found], self.holes[found] = b, j
                        found += block[j, b] != block[j, b]
        self.found[0] = found

    @compiled_method
    def solve(self, run: int, block: np.ndarray, logits: np.ndarray) -> None:
        """Find the conditional means, and add −½ log det Pₕₕ to the logits."""
        d, centred, holes = len(self.centred), self.centred, self.holes
        for c in range(0, len(logits), width(block)):
            at, logdet = 0, zero(block)
            while at < self.found[0]:
                b = self.rows[at]
                m = int(self.missing[b])
                if not _repeats_pattern(self, at, m):
                    logdet = _invert(self, run, c, at, m)
                store(self.lanes, (b, c), logdet)
                for j in range(d):
                    value = block[j, b] - load(self.loc, (run, 0, j, c))
                    store(centred, (j, 0), value - load(self.loc, (run, 1, j, c)))
                for i in range(m):
                    store(centred, (holes[at + i], 0), zero(block))
                for i in range(m):
                    pull = zero(block)
                    for j in range(d):
                        entry = load(self.precision, (run, holes[at + i], j, c))
                        pull += entry * load(centred, (j, 0))
                    store(self.pull, (i, 0), pull)
                for i in range(m):
                    fill = zero(block)
                    for j in range(m):
                        fill += _entry(self.inverse, i, j) * load(self.pull, (j, 0))
                    store(self.fills, (at + i, c), fill)
                at += m
        for c in range(len(logits)):
            for b in range(len(self.lanes)):
                logits[c, b] -= self.lanes[b, c] / 2 if self.missing[b] > 0 else 0

    @compiled_method
    def fill(self, c: int, centred: np.ndarray, scale: np.ndarray, scaled: bool) -> None:
        """Write one component's conditional means into its centred block."""
        for at in range(self.found[0]):
            b, fill = self.rows[at], self.fills[at, c]
            centred[self.holes[at], b] = fill * scale[b] if scaled else fill

    @compiled_method
    def add_uncertainty(self, run: int, resp: np.ndarray, sums: np.ndarray) -> None:
        """Add the conditional covariances to the second moments."""
        holes, uncertainty = self.holes, self.uncertainty
        transpose(resp, 0, len(resp), len(self.lanes), self.lanes, 0)
        for c in range(0, len(resp), width(resp)):
            at = 0
            while at < self.found[0]:
                b = self.rows[at]
                m, share = int(self.missing[b]), load(self.lanes, (b, c))
                if not _repeats_pattern(self, at, m):
                    _invert(self, run, c, at, m)  # cheaper than keeping every row's inverse
                for i in range(m):
                    for j in range(i + 1):
                        cell = holes[at + i], holes[at + j], c
                        part = share * load(self.inverse, (i, j, 0))
                        store(uncertainty, cell, load(uncertainty, cell) - part)
                at += m
        for i in range(len(uncertainty)):
            for j in range(i + 1):
                for c in range(len(resp)):
                    sums[run, c, i, j] += uncertainty[i, j, c]
                    uncertainty[i, j, c] = 0


@compiled
def _repeats_pattern(gaps: Gaps, at: int, m: int) -> bool:
    """Whether a row with several holes has those of the row before. For one, asking costs more."""
    if m == 1 or at == 0 or gaps.missing[gaps.rows[at - 1]] != m:
        return False
    same = True
    for i in range(at, at + m):
        same &= gaps.holes[i] == gaps.holes[i - m]
    return same


@compiled
def _entry(lower: np.ndarray, i: int, j: int) -> Vector:
    return load(lower, (i, j, 0) if i > j else (j, i, 0))


@compiled
def _invert(gaps: Gaps, run: int, c: int, at: int, m: int) -> Vector:
    """Set `gaps.inverse` by the symmetric sweep operator. Returns log det Pₕₕ."""
    matrix, column, logdet = gaps.inverse, gaps.pull, zero(gaps.inverse)
    for i in range(m):
        for j in range(i + 1):
            entry = load(gaps.precision, (run, gaps.holes[at + i], gaps.holes[at + j], c))
            store(matrix, (i, j, 0), entry)
    for p in range(m):
        pivot = load(matrix, (p, p, 0))
        logdet += log_shifted(pivot, 0.0)
        reciprocal = 1 / pivot
        for i in range(m):
            store(column, (i, 0), _entry(matrix, i, p))
        for i in range(m):
            factor = load(column, (i, 0)) * reciprocal
            for j in range(i + 1):
                store(matrix, (i, j, 0), load(matrix, (i, j, 0)) - factor * load(column, (j, 0)))
        for i in range(m):
            store(matrix, (i, p, 0) if i > p else (p, i, 0), load(column, (i, 0)) * reciprocal)
        store(matrix, (p, p, 0), 0 - reciprocal)
    return logdet
