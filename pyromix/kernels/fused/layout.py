"""Turning rows onto the SIMD lanes, and back."""

from typing import NamedTuple

import numpy as np

from pyromix.kernels.fused.compiling import compiled_apart, compiled_method
from pyromix.kernels.fused.simd import store, transpose_square, width, zero_strip


@compiled_apart
def transpose(
    source: np.ndarray, start: int, rows: int, columns: int, target: np.ndarray, at: int
) -> None:
    """`target[at + j, i] = source[start + i, j]`, for i below `rows` and j below `columns`."""
    side = width(source)
    if rows < side or columns < side:
        for j in range(columns):
            for i in range(rows):
                target[np.uint64(at + j), i] = source[np.uint64(start + i), j]
        return
    for top in range(0, rows, side):
        i = top if top + side < rows else rows - side  # the last squares overlap the ones before
        for left in range(0, columns, side):
            j = left if left + side < columns else columns - side
            transpose_square(source, (start + i, j), target, (at + j, i))


class Cells(NamedTuple):
    """A job's rows, laid out as the user holds them: arrays by row, frames by column."""

    values: np.ndarray  # [n, d], or [d, first + n or more]
    by_column: bool
    first: int
    d: int

    @compiled_method
    def copy_block(self, start: int, size: int, block: np.ndarray) -> None:
        """Copy some rows to the columns of `block [d, STRIDE]`, and pad them with zeros."""
        if not self.by_column:
            transpose(self.values, start, size, self.d, block, 0)
        for j in range(self.d):
            for b in range(size if self.by_column else 0):
                block[j, b] = self.values[j, np.uint64(self.first + start + b)]
            store(block, (j, size), zero_strip(block))
