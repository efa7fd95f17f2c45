"""The scatter of the pilot's clusters: of all their rows, and fold by fold."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyromix.priors.covariances import Setting
from pyromix.priors.pilot import pilot
from pyromix.priors.structures import Structure

MAX_RADIUS = 3  # times the 90% quantile; a row's distance from its centre is clipped to this
MAX_FOLDS = 16
MIN_FOLDS = 4
MAX_CLUSTERS = 8  # that are scored; all are pooled
# Costs are sums of d³ over the eigendecompositions.
MAX_EXTRA_FOLD_COST = 2**19  # up to this, about a millisecond, there are more than `MIN_FOLDS`
MAX_FOLD_COST = 2**26  # past this, only some folds are scored
MAX_CLUSTER_COST = 2**27  # past this, only some clusters are


class Residuals(NamedTuple):
    """The sample's m rows, by cluster and then by their distance from its centre."""

    points: Tensor  # [m, v]: from the cluster's mean, in units of `scale`
    weights: Tensor  # [m]
    lengths: list[int]  # the number of rows of each cluster
    scale: Tensor  # [v]
    scatters: Tensor  # [k, v, v], or their diagonals
    counts: Tensor  # [k]: each cluster's weight
    pooling: Tensor  # [k]: the weight of each scatter in P
    distance_ratio: float  # the 5% quantile of the rows' squared distances, over their median


class Folds(NamedTuple):
    """Scatters `[fold, cluster, v, v]`, or their diagonals, about the training rows' mean."""

    train: Tensor
    test: Tensor
    train_count: Tensor  # [fold, cluster]
    test_count: Tensor
    pooled: Tensor  # [fold, v, v]: P, from the training rows


def compute_residuals(setting: Setting, columns: Tensor | None) -> Residuals:
    """Return the pilot's residuals in the v `columns`, or in all."""
    scale, points, weights, lengths = pilot(setting.profile, setting.k or 1)
    if columns is not None:
        scale, points = scale[columns], points[:, columns]
    if setting.profile.rows.gaps:
        points, weights = _fill_missing(points, weights)
    radius = points.square().mean(1)
    ordered, order = radius.sort()
    below = (weights[order] * (ordered > 0)).cumsum(0)
    levels = below[-1] * below.new_tensor([0.05, 0.5, 0.9]) * (1 - 1e-9)
    low, median, high = ordered[torch.searchsorted(below, levels)].clamp(min=1e-100).tolist()
    if setting.is_heavy_tailed:  # the row weights of a Student-t with 4 degrees of freedom
        factor = (4 + len(scale)) / (4 + len(scale) / median * radius)
    else:
        factor = (MAX_RADIUS**2 * high / radius).clamp(max=1)

    cluster = torch.repeat_interleave(torch.tensor(lengths, device=points.device))
    # This order, and so the folds, are independent of the units and of the rows' given order.
    order = radius.float().argsort(stable=True)
    order = order[cluster[order].argsort(stable=True)]
    points, weights = (points * factor.sqrt()[:, None])[order], weights[order]
    counts = cluster.bincount(weights).clamp(min=1e-12)
    sums = points.new_zeros(len(lengths), len(scale)).index_add_(
        0, cluster, weights[:, None] * points
    )
    points -= (sums / counts[:, None])[cluster]
    weighted = (points * weights.sqrt()[:, None]).split(lengths)
    scatters = torch.stack([setting.structure.compute_scatter(each) for each in weighted])

    # Each cluster counts as if it were of typical size, so that the widest does not set the shape.
    sizes = torch.ones_like(counts)
    if (setting.slot.k or 1) > 1:
        diagonals = setting.structure.get_diagonal(scatters)
        sizes = (diagonals / diagonals.sum(0)).nan_to_num().mean(1) / counts
    shares = counts * (sizes > 1e-20)
    typical = (torch.xlogy(shares, sizes).sum() / shares.sum()).exp()
    pooling = (typical / sizes / shares.sum()).where(shares > 0, 0)
    return Residuals(points, weights, lengths, scale, scatters, counts, pooling, low / median)


def pool_scatters(scatters: Tensor, pooling: Tensor, structure: Structure) -> Tensor:
    """Return P from `scatters [k, ...]`. A column that no cluster varies in keeps its scale."""
    pooled = torch.tensordot(pooling, scatters, 1)
    variances = structure.get_diagonal(pooled)
    variances.masked_fill_(variances < 1e-12, 1)
    return pooled


def split_folds(setting: Setting, residuals: Residuals, target_count: int) -> Folds:
    """Return as many folds and clusters as the costs allow for `target_count` targets.

    One copy of a repeated row is held out, and the others stay in the training rows.
    """
    structure, (points, weights, lengths, *_) = setting.structure, residuals
    d, k = points.shape[1], len(lengths)
    cost = target_count * (50 * d if structure.diagonal else (d + 8) ** 3)
    scored_count = min(setting.slot.k or 1, k, MAX_CLUSTERS, max(1, MAX_CLUSTER_COST // cost))
    cost *= scored_count
    fold_count = min(max(MIN_FOLDS, min(MAX_EXTRA_FOLD_COST // cost, MAX_FOLDS)), max(lengths))
    scored_fold_count = max(1, MAX_FOLD_COST // cost)

    held_out, pieces = weights.clamp(max=1), []
    roots = held_out.sqrt()[:, None]
    for rows in torch.cat([roots, points * roots], 1).split(lengths):
        padded = torch.nn.functional.pad(rows, (0, 0, 0, -len(rows) % fold_count))
        by_fold = padded.view(-1, fold_count, d + 1).transpose(0, 1)[:scored_fold_count]
        pieces.append(
            ((by_fold * by_fold[..., :1]).sum(1), structure.compute_scatter(by_fold[..., 1:]))
        )
    sums, test = map(torch.stack, zip(*pieces, strict=True))  # [cluster, fold, ...]
    test_count, sums = sums[..., 0], sums[..., 1:]
    train_count = residuals.counts[:, None] - test_count
    shift = sums / train_count.clamp(min=1e-9)[..., None]  # from the training mean to the whole's
    train = residuals.scatters[:, None] - test - structure.outer(shift, sums / 2)
    test = test + structure.outer(shift, sums + test_count[..., None] * shift / 2)
    # A cluster with no training rows left can be neither pooled nor scored.
    is_usable = train_count > 1e-6
    train[~is_usable], test[~is_usable], test_count = 0, 0, test_count * is_usable
    pooling = residuals.pooling * (residuals.counts.sum() / train_count.sum(0).mean())
    pooled = pool_scatters(train, pooling, structure)

    parts = [train, test, train_count, test_count]
    if (setting.slot.k or 1) == 1:
        parts = [each.sum(0, keepdim=True) for each in parts]
    elif scored_count < k:  # spread over the clusters' sizes
        ranks = (torch.arange(scored_count, device=points.device) * 2 + 1) * k // (2 * scored_count)
        index = residuals.counts.argsort(stable=True)[ranks]
        parts = [each[index] for each in parts]
    train, test, train_count, test_count = (each.transpose(0, 1) for each in parts)
    return Folds(train, test, train_count, test_count, pooled)


def _fill_missing(points: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Keep the complete rows if they are the majority; else rescale columns filled with zeros."""
    is_observed = points == points
    complete = weights * is_observed.all(1)
    if complete.sum() > weights.sum() * (0.5 + 1e-9):
        return points.nan_to_num(), complete
    share = weights @ is_observed.double() / weights.sum()
    return (points / share.sqrt()).nan_to_num(), weights
