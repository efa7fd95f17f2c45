"""Points in the box from which to start the dual ascent."""

from threading import Event

import numpy as np
from scipy import linalg

from pyromix.priors.lasso.jit import kernel
from pyromix.priors.lasso.problem import Problem, box_row, clip, penalized_trace
from pyromix.priors.lasso.sweep import sweep

# A correlation matrix with an eigenvalue below this is singular, for all that float64 can tell.
SINGULAR = 1e-13
MAX_STAGES = 200
SWEEPS_PER_STAGE = 4


def nearest_start(problem: Problem, covariance: np.ndarray | None) -> np.ndarray:
    """The point of the box nearest to a covariance, or to zero. It may not be positive definite."""
    dual = np.zeros(problem.sample.shape) if covariance is None else covariance.copy()
    _project(problem, dual)
    return dual


@kernel
def _project(problem: Problem, dual: np.ndarray) -> None:
    for i, row in enumerate(dual):
        centre, radius = box_row(problem, i)
        for j in range(len(row)):
            row[j] = clip(row[j], centre[j], radius[j])
        row[i] = problem.variances[i]


@kernel
def is_sparse(problem: Problem) -> bool:
    """Whether the box holds zero in nearly all entries, so that zero is a good guess."""
    outside = 0
    for i in range(len(problem.sample)):
        centre, radius = box_row(problem, i)
        for j in range(i):
            outside += abs(centre[j]) > radius[j]
    return outside < problem.sample.size // 32


def shrunk_start(problem: Problem) -> np.ndarray:
    """S, shrunk towards its diagonal as far as the box allows.

    It is positive definite whenever S is a covariance and the penalties are positive.
    """
    dual = problem.sample * _least_multiple(problem)
    np.fill_diagonal(dual, problem.variances)
    return dual


@kernel
def _least_multiple(problem: Problem) -> float:
    """The smallest t for which t·S is in the box, off the diagonal."""
    multiple = 0.0
    for i in range(len(problem.sample)):
        centre, radius = box_row(problem, i)
        for j in range(i):
            if multiple * abs(centre[j]) < abs(centre[j]) - radius[j]:
                multiple = 1 - radius[j] / abs(centre[j])
    return multiple


def definite_start(problem: Problem, cancelled: Event) -> np.ndarray:
    """A positive definite point of the box. The problem has a solution just if there is one.

    Inflate the diagonal until W is positive definite, let the ascent push its smallest
    eigenvalue up, take back part of the inflation, and repeat until none is needed.
    """
    dual, precision = shrunk_start(problem), np.diag(1 / problem.variances)
    scratch, scales = np.empty_like(dual), 1 / np.sqrt(problem.variances)
    inflation = None
    for _ in range(MAX_STAGES):
        values, vectors = linalg.eigh(dual * scales * scales[:, None], subset_by_index=(0, 0))
        smallest, direction = values[0], vectors[:, 0] * scales
        if smallest > SINGULAR:
            return dual
        # The objective falls without end along a direction that costs nothing.
        if penalized_trace(problem, np.outer(direction, direction)) < SINGULAR:
            break
        margin = 0.1 if inflation is None else (smallest + inflation) / 2
        if margin < SINGULAR:
            break
        inflation = margin - smallest
        np.fill_diagonal(dual, problem.variances * (1 + inflation))
        changes = (
            sweep(problem, dual, precision, scratch, 1.0, cancelled)
            for _ in range(SWEEPS_PER_STAGE)
        )
        if any(np.isnan(change) for change in changes):
            break
        np.fill_diagonal(dual, problem.variances)
    raise ValueError(
        "the graphical lasso has no solution: S is singular or indefinite, and no positive "
        "definite matrix lies within the penalty of it. Raise the penalty, and penalise the "
        "diagonal."
    )
