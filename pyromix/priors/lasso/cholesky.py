"""The Cholesky factor of a submatrix whose variables come and go.

The factor L lives in the lower triangle of the top left corner of a larger buffer. Loops run
from zero over slices, because that is the form Numba turns into vector instructions.
"""

import math

import numpy as np

from pyromix.priors.lasso.jit import kernel


@kernel
def extend(factor: np.ndarray, matrix: np.ndarray, members: np.ndarray, known: int) -> None:
    """Grow the factor of `matrix` on `members[:known]` into that on all of `members`."""
    size = len(members)
    for i in range(known, size):
        source = matrix[members[i]]
        for j in range(i + 1):
            factor[i, j] = source[np.uintp(members[j])]
    for j in range(size):
        if j >= known:
            factor[j, j] = math.sqrt(factor[j, j] - _dot(factor[j], factor[j], j))
        scale = 1 / factor[j, j]
        first = max(j + 1, known)
        rest = size - (size - first) % 4
        # Four rows at a time share the loads of row j.
        for i in range(first, rest, 4):
            a = b = c = d = 0.0
            for k in range(j):
                shared = factor[j, k]
                a += shared * factor[np.uintp(i), k]
                b += shared * factor[np.uintp(i + 1), k]
                c += shared * factor[np.uintp(i + 2), k]
                d += shared * factor[np.uintp(i + 3), k]
            factor[i, j] = (factor[i, j] - a) * scale
            factor[i + 1, j] = (factor[i + 1, j] - b) * scale
            factor[i + 2, j] = (factor[i + 2, j] - c) * scale
            factor[i + 3, j] = (factor[i + 3, j] - d) * scale
        for i in range(rest, size):
            factor[i, j] = (factor[i, j] - _dot(factor[i], factor[j], j)) * scale


@kernel
def remove(factor: np.ndarray, size: int, position: int) -> None:
    """Delete one variable: close up the rows, then rotate them back into a triangle."""
    for i in range(position, size - 1):
        for j in range(i + 2):
            factor[i, j] = factor[i + 1, j]
    for j in range(position, size - 1):
        length = math.sqrt(factor[j, j] ** 2 + factor[j, j + 1] ** 2)
        cos, sin = factor[j, j] / length, factor[j, j + 1] / length
        for i in range(j, size - 1):
            left, right = factor[i, j], factor[i, j + 1]
            factor[i, j] = cos * left + sin * right
            factor[i, j + 1] = cos * right - sin * left


@kernel
def solve(factor: np.ndarray, x: np.ndarray) -> None:
    """Overwrite x with (LLᵀ)⁻¹x."""
    for i in range(len(x)):
        x[i] = (x[i] - _dot(factor[i], x, i)) / factor[i, i]
    for i in range(len(x) - 1, -1, -1):
        value = x[i] = x[i] / factor[i, i]
        row = factor[i]
        for k in range(i):
            x[k] -= value * row[k]


@kernel
def _dot(a: np.ndarray, b: np.ndarray, length: int) -> float:
    total = 0.0
    for k in range(length):
        total += a[k] * b[k]
    return total
