"""Empirical Bayes: the covariance prior under which the pilot's clusters predict held-out rows.

In the eigenvectors of a cluster's scatter relative to a target T, every strength costs only O(d).
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pyromix.distributions.embedding import Embedding
from pyromix.priors.covariances import Setting
from pyromix.priors.default.candidates import (
    MIN_STRENGTH,
    RIDGE_SHARES,
    Candidates,
    Target,
    is_single_gaussian,
    list_candidates,
    list_ridge_shares,
)
from pyromix.priors.default.scatters import Folds, Residuals, split_folds
from pyromix.priors.structures import Structure

MIN_INFLATION, MAX_INFLATION = 1.05, 1.6  # ignoring the first costs under 0.001 nats a column
ROWS_PER_COLUMN = 40  # with more in each cluster, no choice could gain 0.01 nats a column
MAX_USUAL_KURTOSIS = 6  # twice a Gaussian's; a higher one needs more rows in proportion
SIZE_ITERATIONS = 10


class Choice(NamedTuple):
    """The hyperparameters, with Ψ = `pooled_weight` P + `ridge_weight` D."""

    strength: float
    pooled_weight: float
    ridge_weight: float
    isotropic_share: float
    has_free_size: bool


def choose_prior(setting: Setting, residuals: Residuals, embedding: Embedding | None) -> Choice:
    """Return the hyperparameters with the best cross-validated likelihood."""
    structure, points, weights = setting.structure, residuals.points, residuals.weights
    d, total = points.shape[1], float(weights.sum())
    # Only about n/kurtosis rows tell a column's variance.
    squares = points.square()
    kurtosis = (total * (weights @ squares.square()) / (weights @ squares).square()).nan_to_num()
    enough_rows = ROWS_PER_COLUMN * (d + 2) * max(1, float(kurtosis.max()) / MAX_USUAL_KURTOSIS)
    if setting.profile.rows.total / (setting.slot.k or 1) > enough_rows:
        return _choose_weak_prior(setting, d, list_ridge_shares(residuals)[0])
    if not setting.uses_prior or (structure.diagonal and structure.shared) or len(points) < 3:
        return _choose_weak_prior(setting, d, 1.0)

    candidates, is_single = (
        list_candidates(setting, residuals, kurtosis),
        is_single_gaussian(setting),
    )
    # The number of targets depends on the units, and the folds must not.
    target_count = 2 * len({each.ridge_share for each in candidates.targets})
    folds = split_folds(setting, residuals, target_count)
    spectra = _diagonalize(structure, residuals, folds, candidates.targets, embedding)
    distance, logdet = _score_candidates(folds, candidates, *spectra)
    # Few rows underestimate how far new ones lie, which a wider covariance makes up for.
    inflation = (distance / MIN_INFLATION).clamp(1, MAX_INFLATION if is_single else 1)
    loss = (logdet + inflation.log() + distance / inflation) / 2 + candidates.margins
    loss = loss.where(loss.isfinite(), torch.inf)
    best = int(loss.amin(1).argmin())
    # The average over the strengths' posterior is steadier on few rows than its mode.
    posterior = (loss[best] * (-d * folds.test_count.sum())).softmax(0)
    strength = float((posterior @ candidates.strengths.log()).exp())
    if not math.isfinite(strength):  # no cluster has two rows
        return _choose_weak_prior(setting, d, 1.0)

    size_index, target_index = divmod(best, len(candidates.targets))
    share, isotropic_share = candidates.targets[target_index]
    if not is_single:
        is_free = candidates.free_sizes[size_index]
        return Choice(strength, strength * (1 - share), strength * share, isotropic_share, is_free)
    # Pseudo-rows of P turn the mode into `factor` (m P + a D)/(m + a), for m training rows.
    factor, m = float(posterior @ inflation[best].nan_to_num()), float(folds.train_count.mean())
    added = max(1.0, (factor - 1) * m)
    factor *= (m + strength + added) / (m + strength)
    ridge_weight = max(factor * strength, RIDGE_SHARES[0] * setting.profile.rows.total)
    return Choice(strength + added, (factor - 1) * m, ridge_weight, isotropic_share, False)


def _choose_weak_prior(setting: Setting, d: int, ridge_share: float) -> Choice:
    if is_single_gaussian(
        setting
    ):  # the ridge keeps collinear columns above the scatter's rounding
        ridge_weight = max(ridge_share, RIDGE_SHARES[0] * setting.profile.rows.total)
        return Choice(1.0, 1 - ridge_share, ridge_weight, 0.0, False)
    strength = max(MIN_STRENGTH, d)
    return Choice(strength, strength * (1 - ridge_share), strength * ridge_share, 0.0, True)


def make_ridge(residuals: Residuals, variances: Tensor, isotropic_share: float) -> Tensor:
    """Return the diagonal `[..., d]` of D, from that of P. Both are in the pilot's units."""
    if not isotropic_share:
        return variances
    units = residuals.scale.square()
    return variances.lerp((variances * units).mean(-1, keepdim=True) / units, isotropic_share)


def _diagonalize(
    structure: Structure,
    residuals: Residuals,
    folds: Folds,
    targets: list[Target],
    embedding: Embedding | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the training and test scatters `[target, fold, cluster, r]` in the coordinates where
    the target is the identity and the training scatter is diagonal, and each log det T."""
    train, test, pooled = folds.train, folds.test, folds.pooled
    variances = structure.get_diagonal(pooled)
    ridges = {
        share: make_ridge(residuals, variances, share)
        for share in {each.isotropic_share for each in targets}
    }
    ridge = torch.stack([ridges[target.isotropic_share] for target in targets])
    shares = ridge.new_tensor([target.ridge_share for target in targets]).view(-1, 1, 1)
    if structure.diagonal:
        target = pooled.lerp(ridge, shares)[:, :, None]
        return train / target, test / target, target.log().sum(-1)
    basis = None if embedding is None else embedding.dual_basis
    if basis is None and targets[0].ridge_share == 1:  # every target is diagonal
        units = ridge.rsqrt()[:, :, None, :, None]
        values, vectors = torch.linalg.eigh((train * units * units.mT).nan_to_num_(0, 0, 0))
        vectors *= units
        return values.clamp(min=0), (test @ vectors * vectors).sum(-2), ridge.log().sum(-1, True)
    target = pooled.lerp(torch.diag_embed(ridge), shares[..., None])[:, :, None]
    if basis is not None:
        basis = basis * residuals.scale[:, None]
        train, test, target = (basis.T @ each @ basis for each in (train, test, target))
    root, failed = torch.linalg.cholesky_ex(target)
    identity = torch.eye(root.shape[-1], dtype=root.dtype, device=root.device)
    whiten = torch.linalg.solve_triangular(root, identity, upper=False)
    values, vectors = torch.linalg.eigh((whiten @ train @ whiten.mT).nan_to_num_(0, 0, 0))
    vectors = whiten.mT @ vectors
    logdet = 2 * root.diagonal(0, -2, -1).log().sum(-1).masked_fill(failed > 0, torch.nan)
    return values.clamp(min=0), (test @ vectors * vectors).sum(-2), logdet


def _score_candidates(
    folds: Folds, candidates: Candidates, train: Tensor, test: Tensor, logdet: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the held-out rows' mean squared distance and mean log det Σ, for each column."""
    sizes, strengths = candidates.free_sizes, candidates.strengths
    fixed = strengths[:, None, None, None].expand(-1, *train.shape[:-1])
    rows = folds.train_count + fixed
    ridges = torch.stack([_solve_sizes(train, rows, fixed) if free else fixed for free in sizes])
    variances = (train + ridges[..., None]) / rows[..., None]
    distance = (test / variances).sum((-3, -2, -1))
    logdet = ((variances.log_().sum(-1) + logdet) * folds.test_count).sum((-2, -1))
    total = folds.test_count.sum() * train.shape[-1]
    return distance.mT.flatten(0, 1) / total, logdet.mT.flatten(0, 1) / total


def _solve_sizes(eigenvalues: Tensor, rows: Tensor, strengths: Tensor) -> Tensor:
    """Return the multiple of T that a `ShapeWishart` adds to each scatter, at its fixed point."""
    fixed = 1 + 1 / eigenvalues.shape[-1]
    free = strengths - fixed
    ridges = (strengths * eigenvalues.mean(-1) + 1) / rows
    for _ in range(SIZE_ITERATIONS):
        size = (eigenvalues + ridges[..., None]).reciprocal_().mean(-1).mul_(rows)
        ridges = (free / size).add_(size.rsqrt_(), alpha=fixed)
    return ridges
