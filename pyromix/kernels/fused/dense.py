"""The kernel for full covariances.

Rows are centred on each component before any product, so that float32 loses nothing to an offset.
Both halves work on tiles of four columns, which keeps their running sums in registers.
"""

from typing import Any, NamedTuple

import numpy as np

from pyromix.kernels.fused.compiling import compiled, compiled_method
from pyromix.kernels.fused.layout import Cells
from pyromix.kernels.fused.quadratic import weigh_rows
from pyromix.kernels.fused.simd import (
    Vector,
    add_totals,
    load,
    load_strip,
    sqrt,
    store,
    strip_width,
    width,
    zero,
    zero_strip,
)

Four = tuple[Vector, Vector, Vector, Vector]


class Dense(NamedTuple):
    """`D` is at least d, and a multiple of four."""

    x: Cells
    loc: np.ndarray  # [runs, k, 2, D]: rounded, and what the rounding lost
    whiten: np.ndarray  # [runs, k, D, d]
    radial: Any
    gaps: Any
    sparse: Any
    block: np.ndarray  # [D, STRIDE]
    centred: np.ndarray  # [D, STRIDE]
    weight: np.ndarray  # [STRIDE]
    sums: np.ndarray  # [runs, k, D + 2, D]: the lower second moments, the first, the mass

    @compiled_method
    def read(self, start: int, size: int) -> None:
        self.x.copy_block(start, size, self.block)
        self.gaps.find(self.block, size)
        self.sparse.hold(self.block, size)

    @compiled_method
    def score(self, run: int, size: int, logits: np.ndarray) -> None:
        d, centred = self.x.d, self.centred
        self.gaps.solve(run, self.block, logits)
        for c in range(len(logits)):
            if _ruled_out(logits, c, size):
                continue
            centre(self, run, c, size, False)
            for b in range(0, size, strip_width(centred)):
                q = zero_strip(centred)
                for i in range(0, d, 4):
                    z0, z1, z2, z3 = whiten_four(self, run, c, i, b)
                    q = q + z0 * z0 + z1 * z1 + z2 * z2 + z3 * z3
                store(
                    logits, (c, b), load_strip(logits, (c, b)) + self.radial.falloff(run, c, b, q)
                )

    @compiled_method
    def add(self, run: int, size: int, resp: np.ndarray) -> None:
        self.gaps.add_uncertainty(run, resp, self.sums)
        self.sparse.note(size, resp)
        for c in range(len(resp)):
            if weigh_rows(self, run, c, size, resp) > 0:
                add_moments(self, run, c, size, resp)


@compiled
def _ruled_out(logits: np.ndarray, c: int, size: int) -> bool:
    """Whether labels, or a weight of 0, keep every row of the block from a component."""
    b = 0
    while b < size and logits[c, b] == -np.inf:
        b += 1
    return b == size


@compiled
def whiten_four(kernel: Dense, run: int, c: int, i: int, b: int) -> Four:
    """Coordinates i to i + 3 of a strip of the centred rows, whitened."""
    d, centred, whiten = kernel.x.d, kernel.centred, kernel.whiten
    z0 = z1 = z2 = z3 = zero_strip(centred)
    for j in range(i + 2 if i + 2 < d else d):
        value = load_strip(centred, (j, b))
        z0 += value * whiten[run, c, i, j]
        z1 += value * whiten[run, c, i + 1, j]
        z2 += value * whiten[run, c, i + 2, j]
        z3 += value * whiten[run, c, i + 3, j]
    for j in range(i + 2, i + 4 if i + 4 < d else d):  # the rest of it is 0
        value = load_strip(centred, (j, b))
        z2 += value * whiten[run, c, i + 2, j]
        z3 += value * whiten[run, c, i + 3, j]
    return z0, z1, z2, z3


@compiled
def centre(kernel: Dense, run: int, c: int, size: int, scaled: bool) -> None:
    """Centre the block on one component. If `scaled`, multiply each row by `kernel.weight`."""
    for j in range(kernel.x.d):
        rounded, lost = kernel.loc[run, c, 0, j], kernel.loc[run, c, 1, j]
        for b in range(0, size, strip_width(kernel.block)):
            value = load_strip(kernel.block, (j, b)) - rounded - lost
            store(kernel.centred, (j, b), value * load_strip(kernel.weight, b) if scaled else value)
    kernel.gaps.fill(c, kernel.centred, kernel.weight, scaled)


@compiled
def add_moments(kernel: Dense, run: int, c: int, size: int, resp: np.ndarray) -> None:
    """Add the block to one component's moments, under `kernel.weight`."""
    if not kernel.sparse.took(run, c, size, resp, kernel.weight):
        _add_gram(kernel, run, c, size)


@compiled
def _add_gram(kernel: Dense, run: int, c: int, size: int) -> None:
    """With each row scaled by the root of its weight, the second moment is a plain Gram matrix."""
    centred, root, sums = kernel.centred, kernel.weight, kernel.sums
    for b in range(0, size, strip_width(root)):
        store(root, b, sqrt(load_strip(root, b)))
    centre(kernel, run, c, size, True)
    nothing = zero(centred)
    blank = nothing, nothing, nothing, nothing
    for i in range(0, len(centred), 4):
        first = s0 = s1 = s2 = s3 = blank
        for b in range(0, size, width(centred)):  # a tile on the diagonal needs half its products
            own = load_four(centred, i, b)
            first, s3 = multiply_add(first, load(root, b), own), multiply_add(s3, own[3], own)
            s0 = s0[0] + own[0] * own[0], nothing, nothing, nothing
            s1 = s1[0] + own[1] * own[0], s1[1] + own[1] * own[1], nothing, nothing
            s2 = multiply_add(s2, own[2], own)
        add_totals(sums, (run, c, sums.shape[3], i), first)
        _add_tile(sums, run, c, i, i, (s0, s1, s2, s3))
        for j in range(0, i, 4):
            s0 = s1 = s2 = s3 = blank
            for b in range(0, size, width(centred)):
                own, values = load_four(centred, i, b), load_four(centred, j, b)
                s0, s1 = multiply_add(s0, own[0], values), multiply_add(s1, own[1], values)
                s2, s3 = multiply_add(s2, own[2], values), multiply_add(s3, own[3], values)
            _add_tile(sums, run, c, i, j, (s0, s1, s2, s3))


@compiled
def _add_tile(sums: np.ndarray, run: int, c: int, i: int, j: int, tile: tuple[Four, ...]) -> None:
    add_totals(sums, (run, c, i, j), tile[0])
    add_totals(sums, (run, c, i + 1, j), tile[1])
    add_totals(sums, (run, c, i + 2, j), tile[2])
    add_totals(sums, (run, c, i + 3, j), tile[3])


@compiled
def load_four(array: np.ndarray, j: int, b: int) -> Four:
    return (
        load(array, (j, b)),
        load(array, (j + 1, b)),
        load(array, (j + 2, b)),
        load(array, (j + 3, b)),
    )


@compiled
def multiply_add(sums: Four, factor: Vector, values: Four) -> Four:
    return (
        sums[0] + factor * values[0],
        sums[1] + factor * values[1],
        sums[2] + factor * values[2],
        sums[3] + factor * values[3],
    )
