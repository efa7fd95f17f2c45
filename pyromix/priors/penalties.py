"""Penalties on the precision Θ: ridge and the graphical lasso.

Each of k components has the prior exp(−nλ/(2k) · penalty), so that λ means the same for
equal-sized components as for one Gaussian.
"""

import math
import numbers
import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pyromix import linalg
from pyromix.distributions.lasso import LassoPrecision
from pyromix.kernels.terms import Quadratic
from pyromix.priors.covariances import CovariancePrior, Setting, WishartCovariance
from pyromix.priors.lasso import graphical_lasso
from pyromix.priors.ties import compute_tie_gain

GAP = 1e-8  # of each solve within EM


@dataclass(frozen=True)
class Ridge:
    """The penalty λ · tr Θ. The covariance of one Gaussian is then S + λI."""

    penalty: float

    def __post_init__(self) -> None:
        _check(self.penalty)

    def on_covariance(self, setting: Setting) -> CovariancePrior:
        """This prior, for given data."""
        structure, d = setting.structure, setting.profile.d
        columns_each = d if structure.diagonal and structure.shared else 1
        size = self.penalty * setting.rows_each * columns_each
        scale = structure.read_scale(size, d, setting.k, setting.profile.device)
        return WishartCovariance(setting, setting.block + 1, scale, inverse=False)


@dataclass(frozen=True)
class DiagonalLoading(Ridge):
    """S + λI for every component, whatever its size: scikit-learn's `reg_covar`.

    In a mixture that is the mode of no prior, so a pass can lower the objective. It is for the
    estimators only, and gives Pyro the ridge's sites.
    """

    def on_covariance(self, setting: Setting) -> CovariancePrior:
        """This update, for given data."""
        return LoadedCovariance(super().on_covariance(setting), self.penalty)


class LoadedCovariance(CovariancePrior):
    is_monotone = False

    def __init__(self, ridge: CovariancePrior, amount: float) -> None:
        super().__init__(ridge.setting)
        self.ridge, profile = ridge, ridge.setting.profile
        self.added = self.structure.read_scale(amount, profile.d, None, profile.device)

    def mode(self, scatter: Tensor, count: Tensor, term: Quadratic) -> Tensor:
        return scatter / count.clamp(min=1e-8) + self.added

    def log_prob(self, term: Quadratic) -> Tensor:
        return term.log_pivots.sum((1, 2)) * 0  # NaN for a run that has failed

    def sites(self) -> dict[str, Any]:
        return self.ridge.sites()

    def overfit(self, term: Quadratic, count: Tensor) -> Tensor | None:
        return compute_tie_gain(self.setting.profile, term, count)

    def confine(self, covariance: Tensor, safe: Tensor) -> Tensor:
        return safe  # a narrower one would score better, and so be taken


@dataclass(frozen=True)
class GraphicalLasso:
    """The penalty λ · Σ|Θij|, diagonal included, which makes the precision sparse."""

    penalty: float

    def __post_init__(self) -> None:
        _check(self.penalty)

    def on_covariance(self, setting: Setting) -> CovariancePrior:
        """This prior, for given data. On a diagonal precision it is the ridge."""
        if setting.structure.diagonal:
            return Ridge(self.penalty).on_covariance(setting)
        return LassoCovariance(setting, self.penalty * setting.rows_each)


class LassoCovariance(CovariancePrior):
    """log p = −strength/2 · Σ|Θij|, without its constant, which is not known."""

    def __init__(self, setting: Setting, strength: float) -> None:
        super().__init__(setting)
        self.strength = strength

    def mode(self, scatter: Tensor, count: Tensor, term: Quadratic) -> Tensor:
        count = count.clamp(min=1e-8)
        samples, starts = (scatter / count).flatten(0, 1), with_exact_zeros(term).flatten(0, 1)
        result = torch.full_like(samples, torch.nan)
        with warnings.catch_warnings():
            # A solve that stalls short of GAP has still improved on its start, as EM needs.
            warnings.filterwarnings("ignore", "the graphical lasso stalled")
            for i, rows in enumerate(count.flatten().tolist()):
                if (samples[i] + starts[i]).isfinite().all():
                    penalty = self.strength / rows
                    result[i] = graphical_lasso(
                        samples[i], penalty, tol=GAP, init=starts[i]
                    ).covariance
        return result.view_as(scatter)

    def log_prob(self, term: Quadratic) -> Tensor:
        return term.precision.abs().sum((1, 2, 3)) * (-self.strength / 2)

    def sites(self) -> dict[str, Any]:
        slot = self.setting.slot
        strength = torch.full(
            slot.public[:-2], self.strength, dtype=torch.float64, device=self.setting.profile.device
        )
        return {"precision": LassoPrecision(strength, slot.shape[0]).to_event()}

    def confine(self, covariance: Tensor, safe: Tensor) -> Tensor:
        return safe  # extrapolation would lose the zeros


def with_exact_zeros(term: Quadratic) -> Tensor:
    """A dense term's precision, with 0 for each entry that is within its own rounding error."""
    precision = linalg.symmetric(term.precision)
    diagonal = term.along_diagonal(precision)
    conditioning = (diagonal * term.along_diagonal(term.covariance)).sum(-1)[..., None, None]
    error = 64 * torch.finfo(precision.dtype).eps * conditioning
    size = (diagonal[..., None] * diagonal[..., None, :]).sqrt()
    return precision.masked_fill(precision.abs() < error.clamp(max=1e-6) * size, 0)


def _check(penalty: Any) -> None:
    if not isinstance(penalty, numbers.Real) or not 0 < float(penalty) < math.inf:
        raise ValueError(
            f'penalty must be a positive number, not {penalty!r}. For none, use method="mle".'
        )
