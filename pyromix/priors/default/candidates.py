"""The covariance priors that cross-validation tries, and what each must gain to be chosen.

A candidate is a strength a and a target T = (1 − ρ) P + ρ D. P is the clusters' pooled covariance,
and D blends its diagonal with its mean variance.
"""

import itertools
import math
from typing import NamedTuple

from torch import Tensor

from pyromix.data.rows import is_fully_labelled
from pyromix.priors.covariances import Setting
from pyromix.priors.default.scatters import Residuals

RIDGE_SHARES: tuple[float, ...] = 1e-10, 1e-3, 1e-2, 0.1, 0.3, 1.0  # ρ
MIN_STRENGTH = 2.0  # a, in rows; below it the M step's tangent would be no lower bound
MAX_STRENGTH = 4  # a, in rows for each column; the pilot's clusters may not be the fit's
WEAK_STRENGTH_COUNT = 10  # below the safe strengths, each a quarter of the last
MIN_DISTANCE_RATIO = 0.2  # below this `Residuals.distance_ratio`, every component's size stays free

MIN_SPARSE_KURTOSIS = 20  # a column is sparse above this, if three rows hold most of its variance
SPARSE_ISOTROPIC_SHARE = 0.1  # of D, tried if some column is sparse
MIN_SPARSE_RIDGE_SHARE = 0.009  # the share of the mean variance in T that a sparse column needs
# If the columns share a unit, the dense ones' variances are above these shares of the mean.
MIN_VARIANCE_RATIO, MIN_DECILE_VARIANCE_RATIO = 1e-7, 1e-2

# In nats a column: what a candidate must gain over the safer choice.
ISOTROPIC_MARGIN = 0.01  # the mean variance does not follow each column's units
SPARSE_MARGIN = 5.0  # for each sparse column with too small a ridge; folds miss its extremes
FIXED_SIZE_MARGIN = 0.01  # it would widen a tight cluster
STRENGTH_MARGIN = 0.002  # of the strongest prior over the weakest
WEAK_STRENGTH_MARGIN = 0.3  # few rows make a direction look thinner than it is


class Target(NamedTuple):
    """ρ, and the share of the mean variance in D."""

    ridge_share: float
    isotropic_share: float


class Candidates(NamedTuple):
    """The grid of hyperparameters."""

    free_sizes: tuple[bool, ...]
    targets: list[Target]
    strengths: Tensor  # falling
    margins: Tensor  # [size × target, strength]


def is_single_gaussian(setting: Setting) -> bool:
    """Return whether there is one Gaussian covariance, which is then its own pooled one."""
    return (setting.slot.k or 1) == 1 and not setting.is_heavy_tailed


def list_ridge_shares(residuals: Residuals) -> tuple[float, ...]:
    """Return the values of ρ. Few distinct rows leave P singular, whatever their weights."""
    row_count, d = residuals.points.shape
    return RIDGE_SHARES if row_count >= d + len(residuals.lengths) else RIDGE_SHARES[2:]


def list_candidates(setting: Setting, residuals: Residuals, kurtosis: Tensor) -> Candidates:
    """Return the grid for columns of some `kurtosis [d]`, which is 0 where residuals all are."""
    d, total, is_single = len(kurtosis), float(residuals.weights.sum()), is_single_gaussian(setting)
    isotropic_shares, sparse_share = _list_isotropic_shares(residuals, kurtosis, total)
    if is_single:
        low, high = min(MIN_STRENGTH, (d + 2) ** 2 / (16 * total)), 2 * MAX_STRENGTH * d
    else:
        low, high = MIN_STRENGTH, MAX_STRENGTH * d
    values = [high * 0.5 ** (step / 2) for step in range(int(2 * math.log2(high / low)) + 1)]
    if is_single and not sparse_share:  # for smooth curves, such as spectra
        values += [low * 0.25**step for step in range(1, WEAK_STRENGTH_COUNT + 1)]
    strengths, free_sizes = kurtosis.new_tensor(values), _list_free_sizes(setting, residuals)
    ridge_shares = (1.0,) if is_single else list_ridge_shares(residuals)
    targets = [Target(*shares) for shares in itertools.product(ridge_shares, isotropic_shares)]

    grid = strengths.new_tensor([[free, *target] for free in free_sizes for target in targets])
    is_free, ridge_share, isotropic_share = grid.T[..., None]
    common = ridge_share * isotropic_share
    # A single Gaussian has no other component to take a row that its sparse columns rule out.
    lacks_ridge = common * strengths < 1 if is_single else common < MIN_SPARSE_RIDGE_SHARE
    margins = (
        FIXED_SIZE_MARGIN * (1 - is_free)
        + ISOTROPIC_MARGIN * (isotropic_share > 0)
        + SPARSE_MARGIN * sparse_share * lacks_ridge
        + STRENGTH_MARGIN * strengths / high
        + WEAK_STRENGTH_MARGIN * (strengths < low / 2)
    )
    return Candidates(free_sizes, targets, strengths, margins)


def _list_free_sizes(setting: Setting, residuals: Residuals) -> tuple[bool, ...]:
    if is_single_gaussian(setting):
        return (False,)
    # Rows very near their centre may be a tight cluster that the pilot has missed.
    has_labels = is_fully_labelled(setting.profile.rows)
    may_be_tight = residuals.distance_ratio < MIN_DISTANCE_RATIO and not has_labels
    must_be_free = may_be_tight or setting.is_heavy_tailed or setting.structure.diagonal
    return (True,) if must_be_free else (False, True)


def _list_isotropic_shares(
    residuals: Residuals, kurtosis: Tensor, total: float
) -> tuple[list[float], float]:
    """Return the shares to try, and the share of the columns that are sparse in a common unit."""
    variances = residuals.scale.square()
    is_dense = (kurtosis > 0) & (kurtosis < MIN_SPARSE_KURTOSIS)
    ratios = sorted((variances / variances.mean())[is_dense].tolist()) or [1.0]
    if ratios[0] < MIN_VARIANCE_RATIO:
        return [0.0], 0.0
    is_sparse = kurtosis > max(MIN_SPARSE_KURTOSIS, total / 3)
    if len(residuals.lengths) == 1:  # such a column varies only in rows outside the sample
        is_sparse |= kurtosis == 0
    if ratios[len(ratios) // 10] > MIN_DECILE_VARIANCE_RATIO and is_sparse.any():
        return [0.0, SPARSE_ISOTROPIC_SHARE, 1.0], float(is_sparse.sum()) / len(is_sparse)
    return [0.0, 1.0], 0.0
