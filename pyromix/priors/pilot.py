"""A rough clustering that tells the default priors how wide a cluster is.

The spread of whole columns would smear tight clusters. No random numbers are used here, so the
result follows the data's units and not its order.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyromix.data.medians import by_column, medians
from pyromix.data.profile import Profile
from pyromix.data.rows import blocks, is_fully_labelled

MAD_TO_SD = 1.4826
LLOYD_PASSES = 10


class Pilot(NamedTuple):
    """The sample's spread within cells."""

    scale: Tensor  # [d]: a robust standard deviation
    residuals: Tensor  # [m, d]: from each cell's median, in units of `scale`; NaN if missing
    counts: Tensor  # [m]
    lengths: list[int]  # the rows come cell by cell; this is the number in each


def pilot(profile: Profile, k: int) -> Pilot:
    """The spread within `k` cells."""
    return profile.remember(("pilot", k), lambda: _pilot(profile, k))


def column_medians(profile: Profile) -> Tensor:
    """`[d]`, of the sample."""

    def compute() -> Tensor:
        x, counts = profile.sample
        middle = x.new_tensor(medians(by_column(x), counts.cpu().numpy())[:, 0])
        return middle.where(middle == middle, profile.spread.mean)

    return profile.remember("medians", compute)


def principal_scores(points: Tensor, weights: Tensor, passes: int) -> Tensor:
    """`[..., n]`: where `points [n, f]` lie along the first principal axis under each set of
    `weights [..., n]`, from its mean. The power method starts at the farthest point."""
    share, across = weights / weights.sum(-1, keepdim=True), points.T
    mean = share @ points
    reach = points.square().sum(1) - 2 * mean @ across + mean.square().sum(-1, keepdim=True)
    axis = points[reach.masked_fill(weights == 0, -torch.inf).argmax(-1)] - mean
    # Over the total variance, a pass shrinks the axis by at most f, so it needs no normalising.
    pull = share / (share * reach.abs()).sum(-1, keepdim=True).clamp(min=1e-30)
    for _ in range(passes):
        axis = (axis @ across - (axis * mean).sum(-1, keepdim=True)).mul_(pull) @ points
    return axis @ across - (axis * mean).sum(-1, keepdim=True)


def _pilot(profile: Profile, k: int) -> Pilot:
    (x, counts, cells), spread = _partition_sample(profile, k), profile.spread
    order = np.concatenate(cells)
    columns, weights = by_column(x).take(order, 1), counts.cpu().numpy()[order]
    rounding = 1e-15 * abs(columns)
    for end, members in zip(np.cumsum([len(cell) for cell in cells]), cells, strict=True):
        own = slice(end - len(members), end)
        columns[:, own] -= medians(columns[:, own], weights[own])
    distances = abs(columns)
    # Without the zeros, a column that is mostly one value still gets a scale.
    typical = medians(np.where(distances > rounding, distances, np.nan), weights)[:, 0]
    scale = (MAD_TO_SD * x.new_tensor(typical)).nan_to_num().clamp(spread.resolution, spread.sd)
    residuals = torch.from_numpy(columns).to(x.device).T / scale
    return Pilot(scale, residuals, x.new_tensor(weights), [len(cell) for cell in cells])


def _partition_sample(profile: Profile, k: int) -> tuple[Tensor, Tensor, list[np.ndarray]]:
    """Return the sample's rows and counts, and each cell's rows. Known classes are the cells."""
    if k > 1 and is_fully_labelled(profile.rows):
        rows = profile.distinct(profile.get_sample_size(k), with_labels=True)
        return rows.x[:, :-1], rows.counts(), _group_rows(rows.x[:, -1].long().cpu() + 1)
    x, counts = profile.sample_for(k)
    if k == 1:
        return x, counts, [np.arange(len(x))]
    points = ((x - column_medians(profile)) / profile.spread.sd).nan_to_num_()
    with torch.inference_mode():
        return x, counts, _cells(points.cpu(), counts.cpu(), k)


def _cells(points: Tensor, counts: Tensor, k: int) -> list[np.ndarray]:
    """The rows of each cell. Split the one with the largest sum of squares until there are k, then
    move the borders."""

    def described(members: Tensor) -> tuple[float, Tensor, Tensor, Tensor]:
        own, weights = points.index_select(0, members), counts[members]
        own -= weights @ own / weights.sum()
        return float((weights @ own.square()).sum()), members, own, weights

    cells = [described(torch.arange(len(points), device="cpu"))]
    sizes = [cells[0][0]]
    while len(cells) < k and max(sizes) > 0:
        at = sizes.index(max(sizes))
        _, members, centred, weights = cells[at]
        scores = principal_scores(centred, weights, passes=10)
        beyond = scores > 1e-9 * scores.max()
        halves = [described(half) for half in (members[beyond], members[~beyond]) if len(half)]
        cells[at : at + 1] = halves
        sizes[at : at + 1] = [half[0] for half in halves] if len(halves) == 2 else [0.0]

    cell = torch.empty_like(counts, dtype=torch.long)
    for index, (_, members, _, _) in enumerate(cells):
        cell[members] = index
    weighted = counts[:, None] * points
    for _ in range(LLOYD_PASSES if len(cells) > 1 else 0):
        totals = cell.bincount(counts)
        sums = points.new_zeros(len(totals), points.shape[1]).index_add_(0, cell, weighted)
        before, cell = cell, _nearest(points, (sums / totals[:, None])[totals > 0])
        if torch.equal(before, cell):
            break
    return _group_rows(cell)


def _group_rows(cell: Tensor) -> list[np.ndarray]:
    ends = cell.bincount().cumsum(0).unique().numpy()
    return [each for each in np.split(cell.numpy().argsort(stable=True), ends) if len(each)]


def _nearest(points: Tensor, centres: Tensor) -> Tensor:
    lengths, spans = centres.square().sum(1), blocks(len(points), len(centres))
    scores = (torch.addmm(lengths, points[span], centres.T, alpha=-2) for span in spans)
    return torch.from_numpy(np.concatenate([each.numpy().argmin(1) for each in scores]))
