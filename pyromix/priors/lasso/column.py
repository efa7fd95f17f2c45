"""The best column of W given the others: a small lasso, solved exactly by an active set.

Column j should minimise wᵀV⁻¹w over its box, V being W without row and column j. The answer
is w = Vβ for sparse slopes β: w touches the floor of the box where β > 0, and the ceiling where
β < 0. Given those signs, β takes one linear solve. Coordinate descent would crawl on strongly
correlated columns; this does not.
"""

from typing import NamedTuple

import numpy as np

from pyromix.priors.lasso import cholesky
from pyromix.priors.lasso.jit import kernel
from pyromix.priors.lasso.matrices import nonzeros


class ActiveSet(NamedTuple):
    """Buffers of length d, of which the first `size` entries are in use."""

    members: np.ndarray  # the columns with a slope
    slopes: np.ndarray
    signs: np.ndarray  # the sign that each slope must keep
    target: np.ndarray  # the slopes that would put every member on its wall
    factor: np.ndarray  # [d,d]: the Cholesky factor of W on the members


@kernel
def settle(active: ActiveSet, size: int, centre: np.ndarray, radius: np.ndarray) -> int:
    """Move the slopes to their optimum, dropping those that reach zero. Returns the new size."""
    members, slopes, signs, target, factor = active
    while True:
        for p in range(size):
            target[p] = centre[members[p]] - signs[p] * radius[members[p]]
        cholesky.solve(factor, target[:size])

        step, blocking = 1.0, -1
        for p in range(size):
            if target[p] * signs[p] < 0:
                reach = slopes[p] / (slopes[p] - target[p])
                if reach <= step:
                    step, blocking = max(reach, 0.0), p
        if blocking < 0:
            for p in range(size):
                slopes[p] = target[p]
            return size

        # Newcomers start at zero, so several can block at once.
        slopes[blocking] = 0
        for p in range(size - 1, -1, -1):
            if slopes[p] == 0 and target[p] * signs[p] < 0:
                cholesky.remove(factor, size, p)
                size -= 1
                for q in range(p, size):
                    members[q], slopes[q], signs[q] = members[q + 1], slopes[q + 1], signs[q + 1]
            else:
                slopes[p] += step * (target[p] - slopes[p])


@kernel
def admit(active: ActiveSet, size: int, excess: np.ndarray) -> int:
    """Add the columns that lie furthest outside the box. Returns the new size.

    `excess` is signed, and zero inside. Correlated columns leave the box together and come back
    together, so admitting them all would mean dropping most of them again.
    """
    outside = np.empty(len(excess), np.int64)
    outside = outside[: nonzeros(excess, outside)]
    quota = max(4, size // 2)
    if len(outside) > quota:
        outside = outside[_largest(np.abs(excess[outside]), quota)]
    for k in outside:
        active.members[size], active.slopes[size], active.signs[size] = k, 0, -np.sign(excess[k])
        size += 1
    return size


@kernel
def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """The positions of the `count` largest values, by insertion: most are turned away at once."""
    best, positions = np.full(count, -1.0), np.zeros(count, np.int64)
    for k, value in enumerate(values):
        if value > best[-1]:
            p = count - 1
            while p > 0 and best[p - 1] < value:
                best[p], positions[p] = best[p - 1], positions[p - 1]
                p -= 1
            best[p], positions[p] = value, k
    return positions
