"""The likelihood that components gain from repeated values, which are no evidence of narrowness.

A recorded value stands for an interval, and a density times that interval's width is a
probability. On a grid of such intervals, a narrow component's probabilities sum to more than 1.
Runs and numbers of components are ranked without that excess.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pyromix.data.medians import sorted_lines
from pyromix.data.profile import Profile
from pyromix.kernels.terms import Quadratic

NEIGHBOUR_MASS = 0.4  # a value's interval reaches other rows that weigh this much of its own
MAX_HEAPING = 2 / NEIGHBOUR_MASS  # in steps; a taller heap's interval reaches past its neighbours
MAX_FREE_RATIO = 2.0  # (width/sd)² below which the excess, at most 1e-4 nats a row, is ignored


class Intervals(NamedTuple):
    """The m sampled values of each of the t columns that repeat one."""

    columns: Tensor  # [t]
    values: Tensor  # [t, m]: in rising order
    mass: Tensor  # [t, m + 1]: the cumulative weight
    log_widths: Tensor  # [t, m + 1]: the cumulative weighted sum of the intervals' log widths


def compute_tie_gain(profile: Profile, term: Quadratic, count: Tensor) -> Tensor | None:
    """Return `[runs, k]`: the excess of components with `count` rows, or None without ties."""
    intervals = profile.remember("intervals", lambda: _measure_intervals(profile))
    if intervals is None:
        return None
    columns, loc = intervals.columns, term.loc
    sd = term.along_diagonal(term.covariance).sqrt().expand_as(loc)
    widths = _average_widths(intervals, loc[..., columns], sd[..., columns])
    if term.diagonal:
        ratios = widths.square() * term.precision[..., columns]
    else:  # a component may also collapse across the columns, as onto the rows where two are equal
        scaled = term.precision[..., columns[:, None], columns] * widths[..., None]
        scaled = (scaled * widths[..., None, :]).nan_to_num_(0, 0, 0)
        ratios = term.along_diagonal(scaled).clone()
        is_narrow = scaled.abs().sum(-1).amax(-1) > MAX_FREE_RATIO  # bounds the eigenvalues
        ratios[is_narrow] = torch.linalg.eigvalsh(scaled[is_narrow])
    # The sum of a Gaussian over a grid through its centre is Jacobi's theta function.
    log_ratios = (ratios.clamp(min=1e-3) / (2 * math.pi)).log()
    excess = log_ratios.clamp(min=0) / 2 + (2 * (-math.pi * log_ratios.abs().exp()).exp()).log1p()
    return excess.where(ratios > MAX_FREE_RATIO, 0).sum(-1) * count


def _average_widths(intervals: Intervals, loc: Tensor, sd: Tensor) -> Tensor:
    """Return `[runs, k, t]`: the geometric mean width of the values within 2 `sd` of `loc`."""
    low, high = ((loc + sign * sd).flatten(0, 1).T.contiguous() for sign in (-2, 2))
    start = torch.searchsorted(intervals.values, low)
    stop = torch.searchsorted(intervals.values, high, right=True)
    mass, total = (
        each.gather(1, stop) - each.gather(1, start)
        for each in (intervals.mass, intervals.log_widths)
    )
    return (total / mass).exp().where(mass > 0, 0).T.reshape(loc.shape)


def _measure_intervals(profile: Profile) -> Intervals | None:
    x, counts = profile.sample
    values, order = sorted_lines(x.T.contiguous())
    # 0.1 + 0.2 and 0.3 are the same recorded value.
    is_tied = values.diff() <= 1e-6 * profile.spread.resolution[:, None]
    is_repeated = (is_tied.any(1) | (counts.max() > 1)) & ~profile.spread.constant
    if not len(columns := is_repeated.nonzero()[:, 0]):
        return None
    weights = counts[order[columns]] * values[columns].isfinite()
    values, is_tied = values[columns].nan_to_num(torch.inf), is_tied[columns]
    mass = torch.nn.functional.pad(weights.cumsum(1), (1, 0))
    group = torch.nn.functional.pad((~is_tied).cumsum(1), (1, 0))
    group_mass = torch.zeros_like(weights).scatter_add_(1, group, weights)
    value_mass, stop = group_mass.gather(1, group), group_mass.cumsum(1).gather(1, group)
    total = mass[:, -1:]
    # A width reaches `neighbour_mass` on one side, or half of it on both.
    neighbour_mass = torch.minimum(NEIGHBOUR_MASS * value_mass, (total - value_mass) / 2) * (
        1 - 1e-6
    )
    reach = neighbour_mass.clamp(min=1e-10 * total) * total.new_tensor([0.5, 1])[:, None, None]
    padded = torch.nn.functional.pad(values, (1, 1), value=torch.inf)
    left_half, left, right_half, right = (
        (padded.gather(1, torch.searchsorted(mass, level)) - values).abs()
        for level in (*(stop - value_mass - reach), *(stop + reach))
    )
    widths = torch.maximum(left_half, right_half).minimum(left).minimum(right)
    step = profile.spread.resolution[columns, None] * math.sqrt(2 * math.pi)
    widths = widths.where(widths.isfinite() & (widths > 0), step)
    widths = widths.maximum(
        step * _measure_heaping(group_mass).clamp(max=MAX_HEAPING).gather(1, group)
    )
    log_widths = torch.nn.functional.pad((weights * widths.log()).cumsum(1), (1, 0))
    return Intervals(columns, values, mass, log_widths)


def _measure_heaping(mass: Tensor) -> Tensor:
    """Return `[t, m]`: how many times each distinct value's `mass` exceeds a flat neighbourhood's.

    That is p₀p₂/p₁², for the mass p₁ of the adjacent values and p₂ of the next. It is below 1 at
    a Gaussian's peak, and about 5 where ages are heaped on multiples of 5. At the ends it is 0.
    """
    far_left, left, _, right, far_right = (
        torch.nn.functional.pad(mass, (2, 2)).unfold(1, 5, 1).unbind(2)
    )
    near, far = (left + right) / 2, (far_left + far_right) / 2
    return (mass / near * (far / near).clamp(max=1)).where(far_left * far_right > 0, 0)
