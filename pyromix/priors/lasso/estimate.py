"""The public function: split the problem into blocks, solve them, and join the answers."""

import functools
import warnings
from dataclasses import dataclass
from threading import Event
from typing import Any

import numpy as np
import torch

from pyromix.kernels.threads import thread_map
from pyromix.priors.lasso.inputs import read_problem, read_symmetric
from pyromix.priors.lasso.matrices import submatrix
from pyromix.priors.lasso.problem import Problem, split
from pyromix.priors.lasso.solver import Solution, solve_block

# A smaller block spends its time in Python, where threads only queue for the GIL.
THREADED_BLOCK = 64


@dataclass(frozen=True, eq=False)
class GraphicalLassoResult:
    """A sparse precision matrix, and how close to optimal it is proven to be.

    Attributes:
        precision: `[d, d]` float64, exactly symmetric, with exact zeros.
        covariance: `[d, d]` float64, the inverse of the precision.
        gap: the duality gap: the objective lies at most this far above its minimum.
    """

    precision: torch.Tensor
    covariance: torch.Tensor
    gap: float

    @functools.cached_property
    def edges(self) -> list[tuple[int, int]]:
        """The pairs (i, j), i < j, with a nonzero precision, in sorted order."""
        pairs = self.precision.nonzero()
        return [(i, j) for i, j in pairs[pairs[:, 0] < pairs[:, 1]].tolist()]


def graphical_lasso(
    S: Any,
    penalty: Any,
    *,
    penalize_diagonal: bool = True,
    tol: float = 1e-4,
    init: Any = None,
) -> GraphicalLassoResult:
    """The precision Θ that minimises tr(SΘ) − logdet Θ + Σ penalty_ij·|Θij|.

    Args:
        S: a symmetric [d,d] tensor, array or nested list, usually a sample covariance. It may
            be singular.
        penalty: a number or a symmetric [d,d] matrix, not negative.
        penalize_diagonal: if false, the penalty on the diagonal is zero.
        tol: the largest duality gap to accept.
        init: an earlier result or a precision matrix to start from. The result's objective is
            never above its objective.

    Raises:
        ValueError: if an argument is invalid, or the problem has no solution.

    Warns:
        RuntimeWarning: if the gap stalls above `tol`. The result holds the gap reached.
    """
    problem = read_problem(S, penalty, penalize_diagonal)
    d = len(problem.sample)
    if not 0 < tol < np.inf:
        raise ValueError(f"tol must be positive and finite, but is {tol}.")
    if isinstance(init, GraphicalLassoResult):
        init = init.precision
    if init is not None:
        init = read_symmetric(init, "init", d)

    isolated, blocks = split(problem)
    solutions = _solve_blocks(problem, blocks, tol, init)
    if blocks and len(blocks[0]) == d:
        precision, covariance = solutions[0].precision, solutions[0].covariance
    else:
        precision, covariance = np.zeros((d, d)), np.zeros((d, d))
        precision[isolated, isolated] = 1 / problem.variances[isolated]
        covariance[isolated, isolated] = problem.variances[isolated]
        for columns, solution in zip(blocks, solutions, strict=True):
            precision[columns[:, None], columns] = solution.precision
            covariance[columns[:, None], columns] = solution.covariance

    gap = float(sum(solution.gap for solution in solutions))
    if gap > tol:
        warnings.warn(
            f"the graphical lasso stalled at a duality gap of {gap:.2g}, above tol={tol:g}. "
            "Raise tol or the penalty, or standardise the columns.",
            RuntimeWarning,
            stacklevel=2,
        )
    device = S.device if isinstance(S, torch.Tensor) else "cpu"
    return GraphicalLassoResult(
        torch.from_numpy(precision).to(device), torch.from_numpy(covariance).to(device), gap
    )


def _solve_blocks(
    problem: Problem, blocks: list[np.ndarray], tol: float, init: np.ndarray | None
) -> list[Solution]:
    """The solution of each block. They come largest first, so the threads finish together."""
    connected = sum(map(len, blocks))
    cancelled = Event()

    def solve(columns: np.ndarray) -> Solution:
        # Gaps add up, so each block gets its share of the tolerance.
        share = tol * len(columns) / connected
        start = None if init is None else submatrix(init, columns)
        return solve_block(problem.restricted(columns), share, start, cancelled)

    large = [columns for columns in blocks if len(columns) >= THREADED_BLOCK]
    try:
        solutions = thread_map(solve, large) if large else []
        return solutions + [solve(columns) for columns in blocks[len(large) :]]
    finally:
        # Ctrl-C or an error ends only this thread's wait; the workers must be told.
        cancelled.set()
