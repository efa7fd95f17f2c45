"""The duality gap: how far, at most, a precision's objective lies above the minimum."""

import math

import numpy as np

from pyromix.priors.lasso.jit import kernel
from pyromix.priors.lasso.matrices import add_rows, eigenvalue_norm, nonzeros
from pyromix.priors.lasso.problem import Problem, box_row


@kernel
def duality_gap(
    problem: Problem, precision: np.ndarray, dual: np.ndarray, scratch: np.ndarray
) -> float:
    """Primal minus dual objective, for a positive definite Θ and a W in the box.

    Subtracting the two objectives would lose a small gap to rounding. With e the eigenvalues of
    ΘW − I, the same difference is a sum of terms that are never negative:

        Σ (λij·|Θij| − (Wij − Sij)·Θij)  +  Σ (e − log(1 + e))

    If r = ‖e‖ < 1, W is positive definite and the second sum is at most −r − log(1 − r). Both
    are r²/2 to leading order, and r takes only a sparse product. Further out the gap is infinite.
    """
    d = len(dual)
    support, values = np.empty(d, np.int64), np.empty(d)
    slack = 0.0
    for i in range(d):
        centre, radius = box_row(problem, i)
        size = nonzeros(precision[i], support)
        for p, j in enumerate(support[:size]):
            values[p] = precision[i, j]
            if j < i:
                wall = centre[j] + math.copysign(radius[j], values[p])
                slack += 2 * abs(values[p] * (wall - dual[i, j]))
        scratch[i] = 0
        add_rows(scratch[i], dual, support[:size], values)
        scratch[i, i] -= 1
    r = eigenvalue_norm(scratch)
    return slack - r - math.log1p(-r) if r < 1 else math.inf
