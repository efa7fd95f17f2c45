"""The kernel for columns whose log density is linear in the value."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from pyromix.data.rows import Rows
from pyromix.kernels.fused.compiling import compiled_method
from pyromix.kernels.fused.layout import Cells
from pyromix.kernels.fused.plan import Plan
from pyromix.kernels.fused.simd import (
    aligned,
    if_above,
    load_strip,
    store,
    strip_width,
    total,
    zero_strip,
)
from pyromix.kernels.fused.sweep import STRIDE
from pyromix.kernels.terms import Linear, Totals

LOG_FACTORIALS = np.array([math.lgamma(count + 1) for count in range(1024)])


class Slopes(NamedTuple):
    x: Cells
    params: np.ndarray  # [runs, k, d, 2]: slopes and intercepts
    log_factorials: np.ndarray  # empty if the density has none
    block: np.ndarray  # [d, STRIDE]
    shared: np.ndarray  # [STRIDE]: the part of a row's log density that components share
    sums: np.ndarray  # [runs, k, d, 2]: observed and total

    @compiled_method
    def read(self, start: int, size: int) -> None:
        self.x.copy_block(start, size, self.block)
        table = self.log_factorials
        for b in range(size if table.size else 0):
            self.shared[b] = 0
            for j in range(len(self.block)):
                value = self.block[j, b]
                if value < len(table):
                    self.shared[b] -= table[int(value)]
                elif value == value:
                    self.shared[b] -= math.lgamma(value + 1)

    @compiled_method
    def score(self, run: int, size: int, logits: np.ndarray) -> None:
        for b in range(0, size, strip_width(logits)):
            for c in range(len(logits)):
                logit = load_strip(logits, (c, b)) + load_strip(self.shared, b)
                for j in range(len(self.block)):
                    value = load_strip(self.block, (j, b))
                    logit += if_above(value * value, 0, value * self.params[run, c, j, 0], 0)
                    logit += if_above(value, -np.inf, self.params[run, c, j, 1], 0)
                store(logits, (c, b), logit)

    @compiled_method
    def add(self, run: int, size: int, resp: np.ndarray) -> None:
        for c in range(len(resp)):
            for j in range(len(self.block)):
                observed = weighted = zero_strip(resp)
                for b in range(0, size, strip_width(resp)):
                    value, share = load_strip(self.block, (j, b)), load_strip(resp, (c, b))
                    observed += if_above(value, -np.inf, share, 0)
                    weighted += if_above(value, -np.inf, share * value, 0)
                self.sums[run, c, j, 0] += total(observed)
                self.sums[run, c, j, 1] += total(weighted)


class LinearPlan(Plan[Linear]):
    def __init__(self, term: Linear, rows: Rows, dtype: Any) -> None:
        super().__init__(term, rows, dtype)
        self.params = torch.stack([term.slope, term.intercept], -1).numpy()
        self.nanoseconds = 1 + term.slope.shape[-1] / 8

    def kernel(self, runs: slice, span: slice) -> Slopes:
        params = self.params[runs]
        scratch = aligned((params.shape[2] + 1, STRIDE), self.dtype)
        table = LOG_FACTORIALS if self.term.factorial else LOG_FACTORIALS[:0]
        x = self.laid_out(span)
        return Slopes(x, params, table, scratch[1:], scratch[0], np.zeros(params.shape))

    def finish(self, totals: np.ndarray) -> Totals:
        return Totals(*torch.from_numpy(totals).unbind(-1))
