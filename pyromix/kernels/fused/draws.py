"""Many draws at once on a CPU. Each block of rows has its own generator, so threads can share
the blocks and a seed still gives the same rows."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pyromix.data.rows import blocks
from pyromix.kernels.fused.compiling import entry_point
from pyromix.kernels.fused.elementary import log_shifted, sine_and_cosine
from pyromix.kernels.fused.simd import if_above, load, sqrt, store, whole_registers, width
from pyromix.kernels.threads import thread_map


def choose(edges: Tensor, which: Tensor) -> Tensor:
    """For each of `which [n]`, a draw from that line of cumulative probabilities."""
    table, lines, chosen = _array(edges), which.numpy(), np.empty(len(which), np.int64)

    def draw(span: slice, random: np.random.Generator) -> None:
        _search(table, lines[span].copy(), random.random(span.stop - span.start), chosen[span])

    _by_block(draw, len(which), 1)
    return torch.from_numpy(chosen)


def normal_rows(loc: Tensor, root: Tensor, which: Tensor, scales: Tensor | None) -> Tensor:
    """See `kernels.draws.normal_rows`."""
    rows, owners = np.empty((len(which), loc.shape[1])), _array(which)
    params = _array(loc), _array(root if root.ndim == 3 else root[..., None])
    factors = np.empty(0) if scales is None else _array(scales)

    def draw(span: slice, random: np.random.Generator) -> None:
        own, size = owners[span], rows[span].size
        noise = random.random((2, whole_registers(-(-size // 2), np.float64)))
        _make_normal(noise)
        # Wide rows of one component go together, so that its factor stays in cache.
        order = own.argsort() if rows.shape[1] >= 32 else np.arange(len(own))
        white = noise.reshape(-1)[:size].reshape(len(own), -1)
        _colour(
            *params, own.view(np.uint64), factors[span], order.view(np.uint64), white, rows[span]
        )

    _by_block(draw, len(rows), min(rows.shape[1], 256))
    return torch.from_numpy(rows)


def _by_block(draw: Callable[[slice, np.random.Generator], None], n: int, d: int) -> None:
    seed = int(torch.randint(2**62, (), device="cpu"))

    def seeded(span: slice) -> None:
        draw(span, np.random.Generator(np.random.SFC64([seed, span.start])))

    thread_map(seeded, list(blocks(n, d, 2**16)))


def _array(tensor: Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.detach().numpy())


@entry_point
def _search(edges: np.ndarray, which: np.ndarray, points: np.ndarray, chosen: np.ndarray) -> None:
    """A binary search whose branches do not depend on the point, as they could not be predicted."""
    for i in range(len(which)):
        line, low, left = np.uint64(which[i]), 0, edges.shape[1]
        while left > 1:
            half = left // 2
            low += half * (edges[line, np.uint64(low + half - 1)] <= points[i])
            left -= half
        chosen[i] = low


@entry_point
def _make_normal(noise: np.ndarray) -> None:
    """Turn uniform `[2, n]` into standard normal by Box and Muller's method, which vectorises."""
    for i in range(0, noise.shape[1], width(noise)):
        squared = log_shifted(1 - load(noise, (0, i)), 0.0) * -2
        radius = sqrt(if_above(squared, 0, squared, 0))
        sine, cosine = sine_and_cosine((load(noise, (1, i)) - 0.5) * np.pi)  # of half the angle
        store(noise, (0, i), radius * (sine * cosine * 2))
        store(noise, (1, i), radius * (cosine * cosine - sine * sine))


@functools.partial(entry_point, fastmath={"reassoc", "contract"})
def _colour(
    loc: np.ndarray,
    root: np.ndarray,
    which: np.ndarray,
    scales: np.ndarray,
    order: np.ndarray,
    white: np.ndarray,
    rows: np.ndarray,
) -> None:
    """`loc + scale · root @ white`, four rows at a time. A diagonal `root` is `[m, d, 1]`."""
    (n, d), dense = rows.shape, root.shape[2] > 1
    for first in range(0, n, 4):
        b0, b1, b2, b3 = first, min(first + 1, n - 1), min(first + 2, n - 1), min(first + 3, n - 1)
        four = order[b0], order[b1], order[b2], order[b3]
        c0, c1, c2, c3 = which[four[0]], which[four[1]], which[four[2]], which[four[3]]
        for i in range(d):
            s0 = s1 = s2 = s3 = 0.0
            for j in range(i + 1 if dense else 1):
                column = j if dense else i
                s0 += root[c0, i, j] * white[b0, column]
                s1 += root[c1, i, j] * white[b1, column]
                s2 += root[c2, i, j] * white[b2, column]
                s3 += root[c3, i, j] * white[b3, column]
            for row, value in (four[0], s0), (four[1], s1), (four[2], s2), (four[3], s3):
                rows[row, i] = loc[which[row], i] + (value * scales[row] if len(scales) else value)
