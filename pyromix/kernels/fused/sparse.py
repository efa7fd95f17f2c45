"""Moments from only the rows that matter to a component.

Most responsibilities are negligible. When a row fills a register or more, it pays to list the
others and add their outer products, with the columns along the SIMD lanes.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from pyromix.kernels.fused.compiling import compiled, compiled_method
from pyromix.kernels.fused.layout import transpose
from pyromix.kernels.fused.simd import (
    add_lanes,
    entry,
    if_above,
    lanes_above,
    load,
    load_strip,
    sqrt,
    store,
    strip_width,
    total,
    width,
    zero,
    zero_strip,
)

TILE = 8  # lines of the second moment that are summed at once
ALWAYS_COLUMNS = 128
# A row is negligible if its probability of a component is below this share of the average row's.
# Its weight in the moments cannot tell: a far row may have little, and yet add much.
FLOAT32_SHARE, FLOAT64_SHARE = 1e-5, 1e-14


class AllRows(NamedTuple):
    """For rows with gaps, which always take the dense sums. Their kernel compiles sooner so."""

    unused: int = 0

    @compiled_method
    def hold(self, block: np.ndarray, size: int) -> None:
        pass

    @compiled_method
    def note(self, size: int, resp: np.ndarray) -> None:
        pass

    @compiled_method
    def took(self, run: int, c: int, size: int, resp: np.ndarray, weight: np.ndarray) -> bool:
        return False


class LiveRows(NamedTuple):
    """`D` is d rounded up to whole tiles and registers. With empty arrays it takes no rows, so that
    narrow and wide rows share one compiled kernel."""

    loc: np.ndarray  # [runs, k, 2, D]: rounded, and what the rounding lost
    block: np.ndarray  # [BLOCK, D]
    panels: np.ndarray  # [panels, BLOCK, a strip or fewer]: the live rows, cut to stay in cache
    roots: np.ndarray  # [BLOCK]: of the live rows' weights
    wholes: np.ndarray  # [STRIDE]
    live: np.ndarray  # [BLOCK] row numbers
    sums: np.ndarray  # [runs, k, D + 2, D]

    @compiled_method
    def hold(self, block: np.ndarray, size: int) -> None:
        transpose(block, 0, len(block) if self.block.size else 0, size, self.block, 0)

    @compiled_method
    def note(self, size: int, resp: np.ndarray) -> None:
        """Find each row's own weight, which its responsibilities sum to."""
        for b in range(0, size if self.block.size else 0, strip_width(resp)):
            whole = zero_strip(resp)
            for c in range(len(resp)):
                whole += load_strip(resp, (c, b))
            store(self.wholes, b, whole)

    @compiled_method
    def took(self, run: int, c: int, size: int, resp: np.ndarray, weight: np.ndarray) -> bool:
        """Add one component's moments, if few enough rows can change them."""
        if not self.block.size:
            return False
        own = whole = counts = zero_strip(resp)
        for b in range(0, size, strip_width(resp)):
            own, whole = own + load_strip(resp, (c, b)), whole + load_strip(self.wholes, b)
        share = FLOAT32_SHARE if resp.itemsize == 4 else FLOAT64_SHARE
        least = resp.dtype.type(share * total(own) / total(whole))
        for b in range(0, size, strip_width(resp)):
            counts += if_above(load_strip(resp, (c, b)), load_strip(self.wholes, b) * least, 1, 0)
        # The dense sums are quicker beyond about half of narrow rows, but never for wide ones.
        d = self.block.shape[1]
        if d < ALWAYS_COLUMNS and total(counts) > size * d / (d + 20):
            return False
        kept = 0
        for b in range(0, size, strip_width(resp)):
            bits = lanes_above(load_strip(resp, (c, b)), load_strip(self.wholes, b) * least)
            while bits:
                row = np.uint64(b + trailing_zeros(bits))
                self.live[np.uint64(kept)], self.roots[np.uint64(kept)] = row, weight[row]
                kept, bits = kept + 1, bits & (bits - 1)
        _add_first(self, run, c, kept, weight)
        _add_second(self, run, c, kept)
        return True


@functools.cache
def no_live_rows(dtype: Any) -> LiveRows:
    """For narrow rows, which always take the dense sums."""
    loc, block, panels, roots = (np.empty((0,) * axes, dtype) for axes in (4, 2, 3, 1))
    return LiveRows(loc, block, panels, roots, roots, np.empty(0, np.uint32), np.empty((0,) * 4))


@compiled
def _add_first(rows: LiveRows, run: int, c: int, kept: int, weight: np.ndarray) -> None:
    """Also list the live rows, centred and scaled by the root of their weight."""
    columns, roots = rows.block.shape[1], rows.roots
    for t in range(0, kept, width(roots)):
        store(roots, t, sqrt(load(roots, t)))
    for j in range(0, columns, width(weight)):
        rounded, lost = load(rows.loc, (run, c, 0, j)), load(rows.loc, (run, c, 1, j))
        first, (panel, at) = zero(weight), _place(rows, j)
        for t in range(kept):
            scaled = (load(rows.block, (rows.live[t], j)) - rounded - lost) * roots[t]
            store(rows.panels, (panel, t, at), scaled)
            first += scaled * roots[t]
        add_lanes(rows.sums, (run, c, columns, j), first)


@compiled
def _add_second(rows: LiveRows, run: int, c: int, kept: int) -> None:
    """Whole panels below the diagonal take wide tiles, and those on it narrow ones."""
    panels, columns = rows.panels, rows.block.shape[1]
    for other in range(len(panels)):
        left = other * strip_width(panels)
        right = left + strip_width(panels) if left + strip_width(panels) < columns else columns
        for i in range(left, right, TILE):
            for j in range(0, i - left + TILE, width(panels)):
                s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = zero(panels)
                for t in range(kept):
                    value, own = load(panels, (other, t, j)), (other, t, i - left)
                    s0, s1 = s0 + value * entry(panels, own, 0), s1 + value * entry(panels, own, 1)
                    s2, s3 = s2 + value * entry(panels, own, 2), s3 + value * entry(panels, own, 3)
                    s4, s5 = s4 + value * entry(panels, own, 4), s5 + value * entry(panels, own, 5)
                    s6, s7 = s6 + value * entry(panels, own, 6), s7 + value * entry(panels, own, 7)
                tile = s0, s1, s2, s3, s4, s5, s6, s7
                for row in range(TILE):
                    add_lanes(rows.sums, (run, c, i + row, left + j), tile[row])
        for i in range(right, columns, 4):
            w0 = w1 = w2 = w3 = zero_strip(panels)
            panel, at = _place(rows, i)
            for t in range(kept):
                strip, own = load_strip(panels, (other, t, 0)), (panel, t, at)
                w0, w1 = w0 + strip * entry(panels, own, 0), w1 + strip * entry(panels, own, 1)
                w2, w3 = w2 + strip * entry(panels, own, 2), w3 + strip * entry(panels, own, 3)
            wide = w0, w1, w2, w3
            for row in range(4):
                add_lanes(rows.sums, (run, c, i + row, left), wide[row])


@compiled
def _place(rows: LiveRows, column: int) -> tuple[int, int]:
    size = strip_width(rows.panels)
    return column // size, column % size
