"""The inverse of a positive definite matrix, making use of its zeros.

Read as a Gaussian's precision, the matrix regresses each variable on its neighbours. Variables
with few neighbours are eliminated one by one, LAPACK inverts the dense core that is left, and
the regressions then give the covariances of the eliminated variables, last first.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from pyromix.priors.lasso.jit import kernel
from pyromix.priors.lasso.matrices import add_rows, nonzeros, submatrix

# With more neighbours than this, or than a sixteenth of those left, LAPACK is quicker.
FEW_NEIGHBOURS = 24


class Regressions(NamedTuple):
    """Step s regresses `order[s]` on `neighbours[bounds[s] : bounds[s + 1]]`."""

    order: np.ndarray
    pivots: np.ndarray  # one over each residual variance
    bounds: np.ndarray
    neighbours: np.ndarray
    slopes: np.ndarray


def invert(matrix: np.ndarray, out: np.ndarray) -> float:
    """Write the inverse to `out`. Returns logdet(matrix), or NaN if it is not positive definite."""
    out[:] = matrix
    regressions, core, logdet = _eliminate(out)
    if len(core) and not math.isnan(logdet):
        # The transpose is in Fortran order, so LAPACK works in place.
        factor, failed = lapack.dpotrf(submatrix(out, core).T, lower=True, overwrite_a=True)
        if failed:
            return math.nan
        logdet += 2 * float(np.log(factor.diagonal()).sum())
        inverse, _ = lapack.dpotri(factor, lower=True, overwrite_c=True)
        _scatter_upper(inverse.T, core, out)
    _substitute(regressions, core, out)
    return logdet


@kernel
def _eliminate(matrix: np.ndarray) -> tuple[Regressions, np.ndarray, float]:
    """The regressions, the core, and the logdet so far. The core's precision is left in place.

    Taking the variable with the fewest neighbours first creates the fewest new ones.
    """
    d = len(matrix)
    capacity = d * max(FEW_NEIGHBOURS, d // 16)
    order, pivots, bounds = np.empty(d, np.int64), np.empty(d), np.zeros(d + 1, np.int64)
    neighbours, slopes = np.empty(capacity, np.int64), np.empty(capacity)
    degrees = np.empty(d, np.int32)
    for i in range(d):
        degrees[i] = nonzeros(matrix[i], neighbours) - 1
    eliminated = 2 * d  # a degree that is never the least
    for step in range(d):
        i = int(degrees.argmin())
        if degrees[i] > max(FEW_NEIGHBOURS, (d - step) // 16):
            break
        pivot = matrix[i, i]
        if not pivot > 0:
            return Regressions(order[:0], pivots, bounds, neighbours, slopes), order[:0], math.nan
        order[step], pivots[step], matrix[i, i], degrees[i] = i, pivot, 0, eliminated
        first = bounds[step]
        bounds[step + 1] = first + nonzeros(matrix[i], neighbours[first:])
        for p in range(first, bounds[step + 1]):
            j = neighbours[p]
            slopes[p], matrix[j, i] = -matrix[i, j] / pivot, 0
            degrees[j] -= 1
            matrix[j, j] += slopes[p] * matrix[i, j]
            for k in neighbours[first:p]:
                before = matrix[j, k]
                matrix[j, k] = matrix[k, j] = before + slopes[p] * matrix[i, k]
                filled = int(before == 0) - int(matrix[j, k] == 0)
                degrees[j] += filled
                degrees[k] += filled
    core = np.flatnonzero(degrees != eliminated)
    steps = d - len(core)
    regressions = Regressions(order[:steps], pivots, bounds, neighbours, slopes)
    return regressions, core, np.log(pivots[:steps]).sum()


@kernel
def _scatter_upper(block: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """Write a symmetric block, given by its upper triangle, to these rows and columns."""
    for p, i in enumerate(columns):
        for q, j in enumerate(columns):
            out[i, j] = block[min(p, q), max(p, q)]


@kernel
def _substitute(regressions: Regressions, core: np.ndarray, covariance: np.ndarray) -> None:
    """Extend the covariance from the core to each eliminated variable.

    A new row is only right in the columns already known; later steps overwrite the others.
    """
    order, pivots, bounds, neighbours, slopes = regressions
    for step in range(len(order) - 1, -1, -1):
        i, first, last = order[step], bounds[step], bounds[step + 1]
        row = covariance[i]
        row[:] = 0
        add_rows(row, covariance, neighbours[first:last], slopes[first:last])
        row[i] = 1 / pivots[step]
        for p in range(first, last):
            row[i] += slopes[p] * row[neighbours[p]]
        for known in (core, order[step + 1 :]):
            for k in known:
                covariance[k, i] = row[k]
