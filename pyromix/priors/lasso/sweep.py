"""Block coordinate ascent on the dual: each column of W in turn moves to its best value."""

import math
from concurrent.futures import CancelledError
from threading import Event

import numpy as np

from pyromix.priors.lasso import cholesky
from pyromix.priors.lasso.column import ActiveSet, admit, settle
from pyromix.priors.lasso.jit import kernel
from pyromix.priors.lasso.matrices import STRIP, add_rows, nonzeros
from pyromix.priors.lasso.problem import Problem, box_row, clip

# On the scale of correlations, anything smaller is rounding.
ROUNDING = 4e-15
# An active set settles in a few rounds, unless rounding makes it cycle.
MAX_ROUNDS = 100


def sweep(
    problem: Problem,
    dual: np.ndarray,
    precision: np.ndarray,
    scratch: np.ndarray,
    relaxation: float,
    cancelled: Event,
) -> float:
    """Update W and Θ in place, going `relaxation` times as far as each column's optimum.

    Returns the squared change of W on the scale of correlations, or NaN if W proved not to be
    positive definite. Each row of Θ comes from its own step, so Θ is not left symmetric.
    """
    change = 0.0
    # Python only sees Ctrl-C between compiled calls.
    for first in range(0, len(dual), STRIP):
        if cancelled.is_set():
            raise CancelledError
        change += _sweep_strip(problem, dual, precision, scratch, relaxation, first)
        if math.isnan(change):
            break
    return change


@kernel
def _sweep_strip(
    problem: Problem,
    dual: np.ndarray,
    precision: np.ndarray,
    scratch: np.ndarray,
    relaxation: float,
    first: int,
) -> float:
    d = len(dual)
    last = min(first + STRIP, d)
    active = ActiveSet(np.empty(d, np.int64), np.empty(d), np.empty(d), np.empty(d), scratch)
    best, excess = np.empty(d), np.empty(d)
    scales = 1 / np.sqrt(problem.variances)
    change = 0.0
    for j in range(first, last):
        centre, radius = box_row(problem, j)
        size, known = _resume(active, precision[j], j), 0
        for _ in range(MAX_ROUNDS):
            for p in range(known, size):
                _catch_up(dual, active.members[p], first, j)
            cholesky.extend(scratch, dual, active.members[:size], known)
            size = known = settle(active, size, centre, radius)
            best[:] = 0
            add_rows(best, dual, active.members[:size], active.slopes)
            for p, k in enumerate(active.members[:size]):
                best[k] = centre[k] - active.signs[p] * radius[k]
            best[j] = centre[j]
            if not _find_excess(excess, best, centre, radius, scales, ROUNDING / scales[j]):
                break
            size = admit(active, size, excess)

        variance = dual[j, j]
        if not _write_precision(precision[j], j, active, known, best, variance):
            return math.nan
        _catch_up(dual, j, first, j)
        dual[j, j] = centre[j]
        change += _move(dual[j], best, centre, radius, scales, relaxation) * scales[j] ** 2
        dual[j, j] = variance
    for k in range(d):
        _catch_up(dual, k, first, last)
    return change


@kernel
def _catch_up(dual: np.ndarray, k: int, first: int, last: int) -> None:
    """Copy to row k its entries from the newly written rows `first` to `last`.

    Writing a column misses the cache on every row. So a step writes only its row, and the
    columns of a whole strip follow together, or sooner in those rows that are needed.
    """
    for j in range(k + 1 if first <= k < last else first, last):
        # Unsigned indices spare Numba its test for negative ones.
        dual[np.uintp(k), np.uintp(j)] = dual[np.uintp(j), np.uintp(k)]


@kernel
def _resume(active: ActiveSet, row: np.ndarray, j: int) -> int:
    """Take the slopes out of row j of Θ, leaving it zero. Returns their number."""
    diagonal, row[j] = row[j], 0
    size = nonzeros(row, active.members)
    for p in range(size):
        active.slopes[p] = -row[active.members[p]] / diagonal
        active.signs[p] = np.sign(active.slopes[p])
        row[active.members[p]] = 0
    return size


@kernel
def _find_excess(
    excess: np.ndarray,
    column: np.ndarray,
    centre: np.ndarray,
    radius: np.ndarray,
    scales: np.ndarray,
    negligible: float,
) -> bool:
    """Write how far each entry lies outside the box, and say whether any does."""
    outside = 0
    for k in range(len(column)):
        distance = (column[k] - clip(column[k], centre[k], radius[k])) * scales[k]
        excess[k] = distance if abs(distance) > negligible else 0.0
        outside += abs(distance) > negligible
    return outside > 0


@kernel
def _write_precision(
    row: np.ndarray, j: int, active: ActiveSet, size: int, column: np.ndarray, variance: float
) -> bool:
    """Row j of Θ is (1, −β) over the variance that β leaves. Says whether any is left."""
    residual = variance
    for p in range(size):
        residual -= active.slopes[p] * column[active.members[p]]
    row[j] = 1 / residual
    for p in range(size):
        row[active.members[p]] = -active.slopes[p] / residual
    return residual > ROUNDING * variance


@kernel
def _move(
    row: np.ndarray,
    best: np.ndarray,
    centre: np.ndarray,
    radius: np.ndarray,
    scales: np.ndarray,
    relaxation: float,
) -> float:
    """Move a row of W to `best` and beyond, within the box. Returns the squared distance to it."""
    change = 0.0
    for k in range(len(row)):
        step = best[k] - row[k]
        change += (step * scales[k]) ** 2
        row[k] = clip(best[k] + (relaxation - 1) * step, centre[k], radius[k])
    return change
