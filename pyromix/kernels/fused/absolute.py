"""The kernel for independent Laplace columns."""

from typing import Any, NamedTuple

import numpy as np
import torch

from pyromix.data.rows import Rows
from pyromix.kernels.fused.compiling import compiled_method
from pyromix.kernels.fused.layout import Cells
from pyromix.kernels.fused.plan import Plan
from pyromix.kernels.fused.simd import aligned, if_above, load_strip, store, strip_width
from pyromix.kernels.fused.sweep import STRIDE
from pyromix.kernels.terms.absolute import BIN_SHIFT, BINS_EACH_SIDE, FIRST_BIN, Absolute, Histogram

# The entries of `Deviations.params`.
LOC, INVERSE_SCALE, LOG_WIDTH, FOCUS, INVERSE_UNIT = range(5)


class Deviations(NamedTuple):
    x: Cells
    params: np.ndarray  # [runs, k, d, 5]
    block: np.ndarray  # [d, STRIDE]
    sums: np.ndarray  # [runs, k, d, bins, 3]

    @compiled_method
    def read(self, start: int, size: int) -> None:
        self.x.copy_block(start, size, self.block)

    @compiled_method
    def score(self, run: int, size: int, logits: np.ndarray) -> None:
        params = self.params
        for b in range(0, size, strip_width(logits)):
            for c in range(len(logits)):
                logit = load_strip(logits, (c, b))
                for j in range(len(self.block)):
                    value = load_strip(self.block, (j, b))
                    z = (value - params[run, c, j, LOC]) * params[run, c, j, INVERSE_SCALE]
                    cell = if_above(z, 0, z, 0 - z) + params[run, c, j, LOG_WIDTH]
                    logit -= if_above(value, -np.inf, cell, 0)
                store(logits, (c, b), logit)

    @compiled_method
    def add(self, run: int, size: int, resp: np.ndarray) -> None:
        for c in range(len(resp)):
            for j in range(len(self.block)):
                focus, inverse = self.params[run, c, j, FOCUS], self.params[run, c, j, INVERSE_UNIT]
                for b in range(size):
                    away, share = self.block[j, b] - focus, resp[c, b]
                    if away == away:
                        bits = int(np.float64(abs(away * inverse)).view(np.int64))
                        steps = min(max((bits >> BIN_SHIFT) - FIRST_BIN, 0), BINS_EACH_SIDE - 1)
                        place = np.uint64(BINS_EACH_SIDE + (steps if away > 0 else -1 - steps))
                        self.sums[run, c, j, place, 0] += share
                        self.sums[run, c, j, place, 1] += share * away
                        self.sums[run, c, j, place, 2] += share * away * away


class AbsolutePlan(Plan[Absolute]):
    def __init__(self, term: Absolute, rows: Rows, dtype: Any) -> None:
        super().__init__(term, rows, dtype)
        entries = term.loc, 1 / term.scale, (2 * term.scale).log(), term.focus, 1 / term.unit
        self.params = torch.stack(entries, -1).numpy()
        self.nanoseconds = 1 + 1.5 * term.loc.shape[-1]

    def kernel(self, runs: slice, span: slice) -> Deviations:
        params = self.params[runs]
        block = aligned((params.shape[2], STRIDE), self.dtype)
        sums = np.zeros((*params.shape[:3], 2 * BINS_EACH_SIDE, 3))
        return Deviations(self.laid_out(span), params, block, sums)

    def finish(self, totals: np.ndarray) -> Histogram:
        return Histogram(torch.from_numpy(totals))
