"""Solve one connected block: sweep until the duality gap is small enough."""

import math
from collections.abc import Iterator
from threading import Event
from typing import NamedTuple

import numpy as np

from pyromix.priors.lasso.gap import duality_gap
from pyromix.priors.lasso.inverse import invert
from pyromix.priors.lasso.matrices import symmetrize
from pyromix.priors.lasso.problem import Problem, penalized_trace
from pyromix.priors.lasso.start import definite_start, is_sparse, nearest_start, shrunk_start
from pyromix.priors.lasso.sweep import sweep

# An ascent has stalled when this many sweeps in a row have not halved its change.
PATIENCE = 200
MAX_RELAXATION = 1.8


class Solution(NamedTuple):
    precision: np.ndarray
    covariance: np.ndarray
    logdet: float  # of the precision
    gap: float

    def objective(self, problem: Problem) -> float:
        return penalized_trace(problem, self.precision) - self.logdet


def solve_block(
    problem: Problem, tol: float, init: np.ndarray | None, cancelled: Event
) -> Solution:
    """The first solution with a gap within `tol`, or else the closest; never worse than `init`."""
    warm = None if init is None else _read_init(init)
    best = None
    for solution in _attempts(problem, tol, warm, cancelled):
        if solution is not None and (best is None or solution.gap < best.gap):
            best = solution
            if best.gap <= tol:
                break
    if best is None:
        raise ValueError(
            "the graphical lasso cannot be solved in float64: S is too nearly singular for so "
            "small a penalty. Raise the penalty, or standardise the columns."
        )
    if warm is not None and (lead := best.objective(problem) - warm.objective(problem)) > 0:
        return warm._replace(gap=max(best.gap - lead, 0.0))
    return best


def _read_init(init: np.ndarray) -> Solution:
    precision, covariance = (init + init.T) / 2, np.empty_like(init)
    logdet = invert(precision, covariance)
    if math.isnan(logdet):
        raise ValueError("init is not positive definite. Pass a precision matrix, or None.")
    return Solution(precision, covariance, logdet, math.inf)


def _attempts(
    problem: Problem, tol: float, warm: Solution | None, cancelled: Event
) -> Iterator[Solution | None]:
    """Ways to solve the problem, quickest first.

    Neither an unchecked start nor over-relaxation is sure to keep W positive definite. They
    nearly always do, and the gap cannot be fooled, so only the last ascent pays for certainty.
    """
    if not problem.penalty.any():
        # The box is a single point.
        yield _from_dual(problem, definite_start(problem, cancelled), support=True)
        return

    def ascend(dual: np.ndarray, relax: bool) -> Iterator[Solution | None]:
        precision = np.diag(1 / problem.variances) if warm is None else warm.precision.copy()
        yield _ascend(problem, dual, precision, tol, relax, cancelled)
        # Near singularity each row of Θ has its own rounding error, and the rows disagree.
        yield _from_dual(problem, dual, support=precision != 0)

    if warm is not None:
        yield from ascend(nearest_start(problem, warm.covariance), relax=True)
    elif is_sparse(problem):
        yield from ascend(nearest_start(problem, None), relax=True)
    yield from ascend(shrunk_start(problem), relax=True)
    yield from ascend(definite_start(problem, cancelled), relax=False)


def _from_dual(problem: Problem, dual: np.ndarray, support: np.ndarray | bool) -> Solution | None:
    """Take Θ to be the inverse of W on the support, and zero elsewhere."""
    precision, scratch = np.empty_like(dual), np.empty_like(dual)
    symmetrize(dual)  # a sweep that broke down may have left a strip half written
    if math.isnan(invert(dual, precision)):
        return None
    precision = np.where(support & np.transpose(support), precision, 0.0)
    return _certified(precision, scratch, duality_gap(problem, precision, dual, scratch))


def _ascend(
    problem: Problem,
    dual: np.ndarray,
    precision: np.ndarray,
    tol: float,
    relax: bool,
    cancelled: Event,
) -> Solution | None:
    """Sweep until the gap is within `tol` or progress stalls. None if the ascent breaks down."""
    scratch = np.empty_like(dual)
    changes: list[float] = []
    relaxation, check_below = 1.0, 100 * tol
    milestone, idle = math.inf, 0
    while True:
        change = sweep(problem, dual, precision, scratch, relaxation, cancelled)
        if math.isnan(change):
            return None
        changes.append(change)
        milestone, idle = (change, 0) if change < milestone / 2 else (milestone, idle + 1)
        stalled = idle == PATIENCE
        # The gap costs as much as a sweep. It falls in step with the change, which is free.
        if change <= check_below or stalled:
            symmetrize(precision)
            gap = duality_gap(problem, precision, dual, scratch)
            if gap <= tol or stalled:
                return _certified(precision, scratch, gap)
            check_below = change * max(2 * tol / gap, 1e-3)
        if relax:
            relaxation = _tuned(relaxation, changes)


def _tuned(relaxation: float, changes: list[float]) -> float:
    """Young's best over-relaxation for the rate seen at the present one, once that is steady."""
    if len(changes) < 3 or not changes[-3] > changes[-2] > changes[-1] > 0:
        return relaxation
    before, rate = math.sqrt(changes[-2] / changes[-3]), math.sqrt(changes[-1] / changes[-2])
    if rate <= relaxation - 1 or abs(rate - before) > 0.3 * (1 - rate):
        return relaxation
    plain_rate = (rate + relaxation - 1) ** 2 / (rate * relaxation**2)
    return min(2 / (1 + math.sqrt(max(1 - plain_rate, 0))), MAX_RELAXATION)


def _certified(precision: np.ndarray, buffer: np.ndarray, gap: float) -> Solution | None:
    """The gap only means something if Θ is positive definite, which inverting it proves."""
    logdet = invert(precision, buffer)
    return Solution(precision, buffer, logdet, gap) if math.isfinite(logdet + gap) else None
