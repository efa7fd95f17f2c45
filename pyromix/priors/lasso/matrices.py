"""Loops over square matrices that NumPy would run slowly, or only with a temporary copy."""

import math

import numpy as np

from pyromix.priors.lasso.jit import kernel

# A matrix is compared with its transpose in strips this wide, so that both stay in the cache.
STRIP = 16
# Zeros are skipped in runs this long, which vector instructions test at once.
RUN = 64


def submatrix(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The rows and columns at these sorted positions; no copy is made if that is all of them."""
    return matrix if len(columns) == len(matrix) else matrix[columns[:, None], columns]


@kernel
def nonzeros(row: np.ndarray, positions: np.ndarray) -> int:
    """Write the positions of the nonzero entries to `positions`, and count them."""
    count = 0
    for first in range(0, len(row), RUN):
        run = row[first : first + RUN]
        found = 0
        for k in range(len(run)):
            found += run[k] != 0
        if found:
            for k in range(len(run)):
                if run[k] != 0:
                    positions[count] = first + k
                    count += 1
    return count


@kernel
def add_rows(out: np.ndarray, matrix: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> None:
    """out += Σ weights[p]·matrix[rows[p]]."""
    rest = len(rows) - len(rows) % 4
    # Four rows at a time share each load and store of `out`.
    for p in range(0, rest, 4):
        a, b, c, d = matrix[rows[p]], matrix[rows[p + 1]], matrix[rows[p + 2]], matrix[rows[p + 3]]
        wa, wb, wc, wd = weights[p], weights[p + 1], weights[p + 2], weights[p + 3]
        for k in range(len(out)):
            out[k] += wa * a[k] + wb * b[k] + wc * c[k] + wd * d[k]
    for p in range(rest, len(rows)):
        a, wa = matrix[rows[p]], weights[p]
        for k in range(len(out)):
            out[k] += wa * a[k]


@kernel
def symmetrize(matrix: np.ndarray) -> None:
    """Average a matrix with its transpose, in place."""
    for first in range(0, len(matrix), STRIP):
        for i in range(first, len(matrix)):
            for j in range(first, min(first + STRIP, i)):
                if matrix[i, j] != matrix[j, i]:
                    matrix[i, j] = matrix[j, i] = (matrix[i, j] + matrix[j, i]) / 2


@kernel
def asymmetry(matrix: np.ndarray) -> float:
    """The largest |Mij − Mji|, relative to the size of those entries and their diagonals."""
    units = np.sqrt(np.abs(np.diag(matrix)))
    worst = 0.0
    for first in range(0, len(matrix), STRIP):
        for i in range(first, len(matrix)):
            for j in range(first, min(first + STRIP, i)):
                below, above = matrix[i, j], matrix[j, i]
                size = max(units[i] * units[j], abs(below), abs(above))
                if abs(below - above) > worst * size:
                    worst = abs(below - above) / size
    return worst


@kernel
def eigenvalue_norm(matrix: np.ndarray) -> float:
    """√tr(M²): the length of the vector of eigenvalues, if those are real."""
    total = 0.0
    for first in range(0, len(matrix), STRIP):
        for i in range(first, len(matrix)):
            for j in range(first, min(first + STRIP, i + 1)):
                total += (1 if i == j else 2) * matrix[i, j] * matrix[j, i]
    return math.sqrt(abs(total))
