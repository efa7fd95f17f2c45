"""The problem, its dual, and its split into independent blocks.

    primal:  minimise tr(SΘ) − logdet Θ + Σ λij·|Θij|
    dual:    maximise logdet W + d  over the box |Wij − Sij| ≤ λij

At the optimum W = Θ⁻¹, and Wij = Sij + λij·sign(Θij) wherever Θij is not zero.
"""

from typing import NamedTuple

import numpy as np

from pyromix.priors.lasso.jit import kernel
from pyromix.priors.lasso.matrices import submatrix


class Problem(NamedTuple):
    """Float64 arrays in C order. Only `variances` speaks for the diagonal.

    The matrices are symmetric but for their last bit; there the lower triangle counts.
    """

    sample: np.ndarray  # S, [d,d]
    penalty: np.ndarray  # λ, [d,d]; or [1,d] when all rows are alike, which saves a matrix
    variances: np.ndarray  # Sii + λii, [d]: the diagonal of W, known in advance

    def restricted(self, columns: np.ndarray) -> "Problem":
        """The problem on these columns alone."""
        if len(self.penalty) == 1:
            penalty = self.penalty[:, : len(columns)]
        else:
            penalty = submatrix(self.penalty, columns)
        return Problem(submatrix(self.sample, columns), penalty, self.variances[columns])


@kernel
def box_row(problem: Problem, i: int) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the radius of the box around row i of W."""
    return problem.sample[i], problem.penalty[i % len(problem.penalty)]


@kernel
def clip(value: float, centre: float, radius: float) -> float:
    return min(max(value, centre - radius), centre + radius)


@kernel
def penalized_trace(problem: Problem, precision: np.ndarray) -> float:
    """tr(SΘ) + Σ λij·|Θij|: the primal objective without its logdet."""
    total = 0.0
    for i, row in enumerate(precision):
        centre, radius = box_row(problem, i)
        total += problem.variances[i] * row[i]
        for j in range(i):
            total += 2 * (centre[j] * row[j] + radius[j] * abs(row[j]))
    return total


def split(problem: Problem) -> tuple[np.ndarray, list[np.ndarray]]:
    """The isolated columns of the graph |Sij| > λij, and its other components, largest first.

    The solution is block diagonal on exactly these: between two of them Wij = 0 is in the box.
    """
    order, bounds = _breadth_first(problem)
    alone = bounds[1:] - bounds[:-1] == 1
    blocks = [np.sort(order[bounds[b] : bounds[b + 1]]) for b in (~alone).nonzero()[0]]
    return order[bounds[:-1][alone]], sorted(blocks, key=len, reverse=True)


@kernel
def _breadth_first(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The columns grouped by component, and the bounds of those groups."""
    d = len(problem.sample)
    order, bounds = np.empty(d, np.int64), [0]
    seen = np.zeros(d, np.bool_)
    head = tail = 0
    for root in range(d):
        if seen[root]:
            continue
        seen[root], order[tail] = True, root
        tail += 1
        while head < tail:
            centre, radius = box_row(problem, order[head])
            head += 1
            for j in range(d):
                if abs(centre[j]) > radius[j] and not seen[j]:
                    seen[j], order[tail] = True, j
                    tail += 1
        bounds.append(tail)
    return order, np.array(bounds)
