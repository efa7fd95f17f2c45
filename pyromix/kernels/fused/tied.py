"""The kernel for a covariance that the components share.

A row is whitened once and enters one second moment, however many components there are. For that
the rows are centred on one origin, which costs digits when the components lie far apart; the plan
chooses the precision, or the dense kernel, by how many.
"""

from typing import Any, NamedTuple

import numpy as np
import torch

from pyromix.data.rows import Rows
from pyromix.kernels.fused.compiling import compiled_method
from pyromix.kernels.fused.dense import (
    Dense,
    add_moments,
    centre,
    load_four,
    multiply_add,
    whiten_four,
)
from pyromix.kernels.fused.dense_plan import DensePlan
from pyromix.kernels.fused.plan import padded
from pyromix.kernels.fused.quadratic import QuadraticPlan, weigh_rows
from pyromix.kernels.fused.simd import (
    STRIP_BYTES,
    add_totals,
    aligned,
    load,
    load_strip,
    store,
    strip_width,
    width,
    zero,
    zero_strip,
)
from pyromix.kernels.fused.sweep import STRIDE
from pyromix.kernels.terms import Moments, Quadratic

LEAST_COLUMNS = 8
LEAST_WORK = 2**25  # rows × k × d²; less is not worth waiting for the compiler
FLOAT32_REACH, FLOAT64_REACH = 20, 1000  # rounding errors grow with the square of the reach


class Tied(NamedTuple):
    """`D` is d rounded up to a multiple of four."""

    shared: Dense  # one component at the origin, which takes every row's whole weight
    loc: np.ndarray  # [runs, k, D]: from the origin, and whitened
    radial: Any
    white: np.ndarray  # [D, one strip]
    weight: np.ndarray  # [STRIDE]
    merged: np.ndarray  # [1, STRIDE]: `shared.weight`, as its one line of responsibilities
    sums: np.ndarray  # [runs, k, 2, D]: the first moments about the origin, and the mass

    @compiled_method
    def read(self, start: int, size: int) -> None:
        self.shared.read(start, size)

    @compiled_method
    def score(self, run: int, size: int, logits: np.ndarray) -> None:
        d, white = self.shared.x.d, self.white
        centre(self.shared, run, 0, size, False)
        for b in range(0, size, strip_width(white)):
            for i in range(0, d, 4):
                four = whiten_four(self.shared, run, 0, i, b)
                for line in range(4):
                    store(white, (i + line, 0), four[line])
            for c in range(len(logits)):
                q = zero_strip(white)
                for j in range(d):
                    z = load_strip(white, (j, 0)) - self.loc[run, c, j]
                    q += z * z
                logit = load_strip(logits, (c, b)) + self.radial.falloff(run, c, b, q)
                store(logits, (c, b), logit)

    @compiled_method
    def add(self, run: int, size: int, resp: np.ndarray) -> None:
        centred, whole = self.shared.centred, self.shared.weight
        for b in range(0, size, strip_width(whole)):
            store(whole, b, zero_strip(whole))
        for c in range(len(resp)):
            if weigh_rows(self, run, c, size, resp) > 0:
                for b in range(0, size, strip_width(whole)):
                    store(whole, b, load_strip(whole, b) + load_strip(self.weight, b))
                for j in range(0, len(centred), 4):
                    first = zero(whole), zero(whole), zero(whole), zero(whole)
                    for b in range(0, size, width(whole)):
                        first = multiply_add(first, load(self.weight, b), load_four(centred, j, b))
                    add_totals(self.sums, (run, c, 0, j), first)
        self.shared.sparse.note(size, self.merged)
        add_moments(self.shared, run, 0, size, self.merged)


class TiedPlan(QuadraticPlan):
    def __init__(self, term: Quadratic, rows: Rows, dtype: Any) -> None:
        super().__init__(term, rows, dtype)
        self.estimate(self.d * (4 + self.d / self.k))
        centred = term.at(term.loc.mean(1, keepdim=True))
        self.shared, self.away = DensePlan(centred, rows, dtype), term.loc - centred.loc
        self.loc = padded(self.away @ term.whiten[:, 0].mT, (self.runs, self.k, self.fours), dtype)

    @staticmethod
    def takes(term: Quadratic, rows: Rows) -> bool:
        """Whether the term is tied, and this kernel is both quicker and accurate."""
        _, k, d = term.loc.shape
        tied = term.covariance.shape[1] < k and not (term.diagonal or rows.gaps)
        large = d >= LEAST_COLUMNS and len(rows) * k * d * d >= LEAST_WORK
        return tied and large and _reach(term) < FLOAT64_REACH

    @staticmethod
    def suits_float32(term: Quadratic) -> bool:
        return QuadraticPlan.suits_float32(term) and _reach(term) < FLOAT32_REACH

    def trusts_float32(self, sums: Moments) -> bool:
        """The scatter must not be far below the covariance, by which the reach was judged."""
        mass, first = sums.mass[..., None], sums.first
        scatter = sums.second.sum(1) - (first / mass).mT @ first
        root, failed = torch.linalg.cholesky_ex(scatter / mass.sum(1, keepdim=True))
        shrinkage = root.diagonal(0, -2, -1) * self.term.log_pivots[:, 0].exp()
        return not failed.any() and bool(((shrinkage > 0.1) & (shrinkage < 10)).all())

    def kernel(self, runs: slice, span: slice) -> Tied:
        shared, loc = self.shared.kernel(runs, span), self.loc[runs]
        sums, scratch = (
            np.zeros((len(loc), self.k, 2, self.shared.tiled)),
            aligned((2, STRIDE), self.dtype),
        )
        white = aligned((self.fours, STRIP_BYTES // loc.itemsize), self.dtype)
        return Tied(
            shared,
            loc,
            self.falloff(runs, scratch[0], sums),
            white,
            scratch[1],
            shared.weight[None],
            sums,
        )

    def collect(self, kernel: Tied) -> np.ndarray:
        own = kernel.sums.reshape(len(kernel.sums), -1, self.shared.tiled)
        return np.concatenate([own, kernel.shared.sums[:, 0]], 1)

    def finish(self, totals: np.ndarray) -> Moments:
        """Move the moments from the origin to each centre. The second ones are shared equally."""
        own = torch.from_numpy(totals[:, : 2 * self.k]).unflatten(1, (self.k, 2))
        mass, about_origin = own[:, :, 1, 0], own[:, :, 0, : self.d]
        first = about_origin - mass[..., None] * self.away
        moved = self.away.mT @ (about_origin + first) / 2
        second = self.shared.finish(totals[:, None, 2 * self.k :]).second
        second = (second - (moved + moved.mT)[:, None]) / self.k
        return Moments(mass, first, second.expand(-1, self.k, -1, -1), own[:, :, 1, 1:3])


def _reach(term: Quadratic) -> float:
    """How far a centre lies from the origin in some column, in that column's sd given the rest."""
    away = (term.loc - term.loc.mean(1, keepdim=True)).abs().amax(1, keepdim=True)
    return float((away * term.whiten.square().sum(-2).sqrt()).max())
