"""Hashes of rows, and the distinct rows that they choose."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from pyromix import jit
from pyromix.data.rows import MOST_PIECES, Rows

GAP = math.pi * 1e300  # stands for every NaN
SALT = 0x2545F4914F6CDD1D


def hash_rows(x: Tensor, many: bool = False) -> Tensor:
    """A 64-bit hash `[n]` of the values in each row of `x [n, d]`, whatever their dtype.

    Only `many` rows are worth waiting for the compiler.
    """
    if x.is_cpu and many:
        cells = (x if x.dtype == torch.float32 else x.double()).numpy()
        return torch.from_numpy(_hash_cells(cells if cells.flags.forc else cells.copy("F")))
    bits = (x.double() + 0.0).nan_to_num_(GAP).view(torch.int64)  # adding 0 turns −0 into 0
    salt = torch.arange(1, x.shape[1] + 1, device=x.device) * SALT
    return _scramble(_scramble(bits + salt).sum(1))


@jit.cached
def _hash_cells(x: np.ndarray) -> np.ndarray:
    (n, d), hashes = x.shape, np.zeros(len(x), np.int64)
    if x.flags.c_contiguous and d >= 16:
        for i in range(n):
            total = 0
            for j in range(d):
                total += _hash_cell(x[i, j], j)
            hashes[i] = total
    else:
        for j in range(d):
            for i in range(n):
                hashes[i] += _hash_cell(x[i, j], j)
    for i in range(n):
        hashes[i] = _scramble(hashes[i])
    return hashes


@register_jitable
def _hash_cell(value: float, column: int) -> int:
    bits = np.float64(value + 0.0 if value == value else GAP).view(np.int64)
    return _scramble(bits + (column + 1) * SALT)


@register_jitable
def _scramble(bits: Any) -> Any:
    bits = (bits ^ (bits >> 32)) * 0x5851F42D4C957F2D
    bits = (bits ^ (bits >> 32)) * 0x14057B7EF767814F
    return bits ^ (bits >> 29)


def distinct_rows(pieces: Iterable[Rows], most: int | None) -> list[Rows]:
    """Distinct rows with their counts, by rising hash, as one table or none. Choosing by hash makes
    a sample that no order of the rows, and no way of cutting them up, can change."""
    kept: list[Rows] = []
    hashes: list[Tensor] = []
    for piece in pieces:
        new = hash_rows(piece.x, many=bool(kept))
        if kept and len(kept[0]) == most:
            wanted = (new <= hashes[0][-1]).nonzero()[:, 0]
            piece, new = piece.take(wanted), new[wanted]
        else:
            piece = piece.to(piece.device, copy=True)
        kept.append(piece)
        hashes.append(new)
        # Merging when the pieces outgrow what is merged takes linear time in all.
        outgrown = len(kept) == 1 or sum(map(len, kept[1:])) > len(kept[0])
        if outgrown or (most is not None and len(kept) > MOST_PIECES):
            kept, hashes = _merged(kept, hashes, most)
    return _merged(kept, hashes, most)[0] if len(kept) > 1 else kept


def _merged(
    tables: list[Rows], hashes: list[Tensor], most: int | None
) -> tuple[list[Rows], list[Tensor]]:
    rows, (unique, slot) = Rows.joined(tables), torch.cat(hashes).unique(return_inverse=True)
    first = torch.empty_like(unique).scatter_(0, slot, torch.arange(len(slot), device=slot.device))
    counts = rows.counts().new_zeros(len(unique)).index_add_(0, slot, rows.counts())
    return [Rows(rows.x.index_select(0, first[:most]), rows.gaps, counts[:most])], [unique[:most]]
