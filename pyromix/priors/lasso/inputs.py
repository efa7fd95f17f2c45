"""Check the caller's arguments and turn them into float64 arrays, without changing them."""

from typing import Any

import numpy as np
import torch

from pyromix.priors.lasso.matrices import asymmetry, symmetrize
from pyromix.priors.lasso.problem import Problem

# Wide enough for a matrix that was computed in float32, whatever its dtype is now.
SYMMETRY_TOLERANCE = 1e-5
# Less asymmetry than this, which `np.corrcoef` leaves, is not worth a copy.
LAST_BIT = 5e-16


def read_problem(sample: Any, penalty: Any, penalize_diagonal: bool) -> Problem:
    sample = read_symmetric(sample, "S")
    d = len(sample)
    if np.ndim(penalty) == 0:
        penalty = np.full((1, d), _read_finite(penalty, "penalty")[0])
        diagonal = penalty[0]
    else:
        penalty = read_symmetric(penalty, "penalty", d)
        diagonal = penalty.diagonal()
    if penalty.min() < 0:
        raise ValueError(f"penalty must not be negative, but holds {penalty.min():g}.")

    variances = sample.diagonal() + penalize_diagonal * diagonal
    if variances.min() <= 0:
        column = variances.argmin()
        raise ValueError(
            f"the graphical lasso has no solution: column {column} has variance "
            f"{sample[column, column]:g}, and the penalty on the diagonal does not make it "
            "positive. Drop constant columns, or penalise the diagonal."
        )
    return Problem(sample, penalty, variances)


def read_symmetric(value: Any, name: str, d: int | None = None) -> np.ndarray:
    """A symmetric matrix, [d,d] if d is given. It may share the caller's memory."""
    matrix, epsilon = _read_finite(value, name)
    if matrix.ndim != 2 or not 0 < len(matrix) == matrix.shape[1]:
        raise ValueError(f"{name} must be a square matrix, but has shape {matrix.shape}.")
    if d is not None and len(matrix) != d:
        raise ValueError(f"{name} must have the shape of S, {(d, d)}, but has {matrix.shape}.")
    error = asymmetry(matrix)
    if error > max(SYMMETRY_TOLERANCE, 4 * epsilon):
        raise ValueError(
            f"{name} is not symmetric: it differs from its transpose by a relative {error:.2g}. "
            "If that is only noise, average it with its transpose."
        )
    if error > LAST_BIT:
        matrix = matrix.copy()
        symmetrize(matrix)
    return matrix


def _read_finite(value: Any, name: str) -> tuple[np.ndarray, float]:
    """The value in float64, and the rounding error of the dtype that it came in."""
    if isinstance(value, torch.Tensor):
        epsilon = torch.finfo(value.dtype).eps if value.is_floating_point() else 0.0
        array = (value if value.is_complex() else value.double()).numpy(force=True)
    else:
        array = np.asarray(value)
        epsilon = float(np.finfo(array.dtype).eps) if array.dtype.kind == "f" else 0.0
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, but has dtype {array.dtype}.")
    # Numba would compile every kernel again for a strided or read-only array.
    array = array.astype(np.float64, order="C", copy=not array.flags.writeable)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but holds NaN or infinity. Replace those values.")
    return array, epsilon
