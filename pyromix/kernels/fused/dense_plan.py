"""Laying out a `Quadratic` term for the dense kernel."""

import functools
from typing import Any

import numpy as np
import torch

from pyromix.data.rows import Rows, blocks
from pyromix.kernels.fused.dense import Dense
from pyromix.kernels.fused.gaps import Gaps, NoGaps
from pyromix.kernels.fused.plan import padded
from pyromix.kernels.fused.quadratic import LEAST_SHARE, QuadraticPlan
from pyromix.kernels.fused.simd import STRIP_BYTES, aligned, whole_registers
from pyromix.kernels.fused.sparse import ALWAYS_COLUMNS, TILE, AllRows, LiveRows, no_live_rows
from pyromix.kernels.fused.sweep import BLOCK, STRIDE
from pyromix.kernels.terms import Moments, Quadratic


class DensePlan(QuadraticPlan):
    def __init__(self, term: Quadratic, rows: Rows, dtype: Any) -> None:
        super().__init__(term, rows, dtype)
        self.estimate(self.d * (self.d + 8))
        spread = whole_registers(self.d + -self.d % TILE, dtype)
        self.sparse = not rows.gaps and self.d >= (
            max(12, 0.7 * spread) if self.k > 1 else ALWAYS_COLUMNS
        )
        self.tiled = spread if self.sparse else self.fours
        self.loc = self.centres(2, self.tiled)
        self.whiten = padded(term.whiten, (self.runs, self.k, self.fours, self.d), dtype)
        self.most_gaps = self._most_gaps() if rows.gaps else 0
        if self.most_gaps:
            self.loc_by_lane = self._by_lane(self.loc[..., : self.d])
            self.precision_by_lane = self._by_lane(term.precision.numpy())

    def trusts_float32(self, sums: Moments) -> bool:
        """Rounding errors scale with the raw moments, so the scatter must not be far below them."""
        mass, first, second = sums.mass.numpy()[..., None], sums.first.numpy(), sums.second.numpy()
        outer = first[..., None] * (first / mass)[..., None, :]
        scatter = second - outer + 1e-6 * mass[..., None] * self.term.covariance.numpy()
        root, failed = torch.linalg.cholesky_ex(torch.from_numpy(scatter))
        pivots, raw = root.numpy().diagonal(0, -2, -1) ** 2, second.diagonal(0, -2, -1)
        lost = (pivots < LEAST_SHARE * raw) | (failed.numpy()[..., None] > 0)
        # A handful of rows has a flat scatter in any precision; the prior decides for those.
        return not ((lost & (mass > 2 * self.d)) | np.isinf(raw)).any()

    def kernel(self, runs: slice, span: slice) -> Dense:
        x, loc, tiled = self.laid_out(span), self.loc[runs], self.tiled
        sums = np.zeros((len(loc), self.k, tiled + 2, tiled))
        scratch = aligned((2 * self.fours + 4, STRIDE), self.dtype)
        missing, weight = scratch[0], scratch[1]
        gaps = self._gaps(runs, missing) if self.most_gaps else NoGaps()
        sparse: Any = AllRows() if self.most_gaps else no_live_rows(self.dtype)
        if self.sparse:
            strip, held = STRIP_BYTES // loc.itemsize, aligned((BLOCK, tiled), self.dtype)
            panels = aligned((-(-tiled // strip), BLOCK, min(tiled, strip)), self.dtype)
            live = np.empty(BLOCK, np.uint32)
            sparse = LiveRows(loc, held, panels, scratch[2], scratch[3], live, sums)
        buffers = scratch[4 : 4 + self.fours], scratch[4 + self.fours :], weight
        radial = self.falloff(runs, missing, sums)
        return Dense(x, loc, self.whiten[runs], radial, gaps, sparse, *buffers, sums)

    def finish(self, totals: np.ndarray) -> Moments:
        second = totals.reshape(len(totals), self.k, -1).take(_mirror(self.d, self.tiled), -1)
        parts = totals[:, :, -1, 0], totals[:, :, -2, : self.d], second, totals[:, :, -1, 1:3]
        return Moments(*map(torch.from_numpy, parts))

    def _gaps(self, runs: slice, missing: np.ndarray) -> Gaps:
        d, m = self.d, self.most_gaps
        lanes, k = whole_registers(1, self.dtype), whole_registers(self.k, self.dtype)
        rows, holes = np.empty((2, BLOCK * m + 1), np.uint32)
        shapes = (BLOCK * m, k), (m, m, lanes), (d, lanes), (m, lanes), (BLOCK, k), (d, d, k)
        buffers = [aligned(shape, self.dtype) for shape in shapes]
        params = self.loc_by_lane[runs], self.precision_by_lane[runs]
        return Gaps(*params, missing, np.zeros(1, np.int64), rows, holes, *buffers)

    def _by_lane(self, values: np.ndarray) -> np.ndarray:
        """`[runs, k, ...]` as `[runs, ..., K]`. Spare lanes repeat a component, to stay finite."""
        lanes, moved = whole_registers(self.k, self.dtype), np.moveaxis(values, 1, -1)
        array = aligned((*moved.shape[:-1], lanes), self.dtype)
        array[..., : self.k], array[..., self.k :] = moved, moved[..., :1]
        return array

    def _most_gaps(self) -> int:
        key = "most gaps", self.term.columns
        if key not in self.rows.derived:
            parts = (self.cells(span, None) for span in blocks(len(self.rows), self.d))
            self.rows.derived[key] = max((int(np.isnan(x).sum(1).max()) for x in parts), default=0)
        return self.rows.derived[key]


@functools.lru_cache(8)
def _mirror(d: int, tiled: int) -> np.ndarray:
    """Where each entry of a symmetric matrix lies in its flattened lower triangle."""
    i, j = np.indices((d, d))
    return np.maximum(i, j) * tiled + np.minimum(i, j)
