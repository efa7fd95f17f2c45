"""Medians of columns. NumPy's sort is several times quicker than torch's on a CPU."""

import numpy as np
import torch
from torch import Tensor


def middles(columns: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
    """`[d, 2]`: the lower and upper medians of `columns [d, n]`, whose entries count `counts [n]`
    times. NaN is left out."""
    lines = np.arange(len(columns))[:, None]
    if counts is None or counts.min() == counts.max():
        seen = columns.shape[1] - np.isnan(columns).sum(1, keepdims=True)
        return np.sort(columns)[lines, (seen - [1, 0]) // 2]
    order = _order(columns)
    ordered = columns[lines, order]
    below = (counts[order] * (ordered == ordered)).cumsum(1)
    halves = [(below < below[:, -1:] * half).sum(1) for half in (0.5 - 1e-12, 0.5 + 1e-12)]
    return ordered[lines, np.stack(halves, 1)]


def medians(columns: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`[d, 1]`. A tie gives the midpoint."""
    return middles(columns, counts).sum(1, keepdims=True) / 2


def by_column(x: Tensor) -> np.ndarray:
    """Rows `[n, d]` on any device as a contiguous array `[d, n]`."""
    return x.T.contiguous().cpu().numpy()


def sorted_lines(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each line of `x [m, n]` in rising order with NaN last, and that order."""
    order = torch.from_numpy(_order(x.cpu().numpy())).to(x.device)
    return x.gather(1, order), order


def _order(lines: np.ndarray) -> np.ndarray:
    return np.fmin(lines, np.inf).argsort()  # NaN would force a much slower sort
