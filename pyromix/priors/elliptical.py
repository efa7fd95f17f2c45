"""The prior of a Gaussian or other elliptical component: one on the centre, one on the spread."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pyromix.kernels.terms import Quadratic
from pyromix.priors.base import Evidence, Params, Prior
from pyromix.priors.covariances import CovariancePrior, Setting, WishartCovariance
from pyromix.priors.locations import ConjugateLocation, FlatLocation
from pyromix.priors.slot import Slot


@dataclass(frozen=True, eq=False)
class InverseWishart:
    """A prior on the covariance, with mode (scale + nS)/(df + n + d + 1).

    `scale` is a number (times the identity), a diagonal `[d]`, or a matrix `[d, d]` or
    `[k, d, d]`. With diagonal or spherical covariance, each variance has the one-column prior.
    """

    df: float
    scale: Any

    def on_covariance(self, setting: Setting) -> CovariancePrior:
        """This prior, for given data."""
        profile = setting.profile
        scale = setting.structure.read_scale(self.scale, profile.d, setting.k, profile.device)
        return WishartCovariance(setting, float(self.df), scale, inverse=True)


@dataclass(frozen=True, eq=False)
class NormalInverseWishart:
    """The conjugate prior: Σ ~ `InverseWishart(df, scale)` and μ ~ Normal(loc, Σ/shrinkage).

    `loc` broadcasts to `[d]`, or `[k, d]` in a mixture.
    """

    loc: Any
    shrinkage: float
    df: float
    scale: Any

    def __post_init__(self) -> None:
        if not 0 < float(self.shrinkage) < torch.inf:
            raise ValueError(f"shrinkage must be a positive number, not {self.shrinkage}.")

    def on_covariance(self, setting: Setting) -> CovariancePrior:
        """The covariance's half, for given data."""
        return InverseWishart(self.df, self.scale).on_covariance(setting)

    def on_loc(self, setting: Setting, slot: Slot, structure: str) -> ConjugateLocation:
        """The centre's half, for given data."""
        mean = slot.stack(slot.broadcast(self.loc, "The prior's loc", setting.profile.device))
        shrinkage = mean.new_tensor(float(self.shrinkage))
        return ConjugateLocation(slot.k, structure, setting.key, mean, shrinkage)


class EllipticalPrior(Prior):
    """Updates the centre given the old covariance, then the covariance given the new centre."""

    def __init__(self, loc: FlatLocation, covariance: CovariancePrior) -> None:
        self.loc, self.covariance = loc, covariance
        self.key, self.structure = covariance.setting.key, covariance.structure
        self.is_monotone = covariance.is_monotone

    def update(self, evidence: Evidence) -> Params:
        loc, scatter = self.recentred(evidence)
        pooled = self.structure.pool(*self.loc.inform(loc, scatter, evidence.count))
        return {"loc": loc, self.key: self.covariance.mode(*pooled, evidence.term)}

    def recentred(self, evidence: Evidence) -> tuple[Tensor, Tensor]:
        """The new centres, and each component's scatter about its own."""
        term, sums = evidence.term, evidence.sums
        shift = self.loc.shift(term, sums)
        midway = torch.addcmul(sums.first, sums.mass.unsqueeze(-1), shift, value=-0.5)
        return term.loc + shift, sums.second - self.structure.outer(midway, shift)

    def log_prob(self, params: Params, term: Quadratic) -> Tensor:
        return self.covariance.log_prob(term) + self.loc.log_prob(term)

    def sites(self) -> dict[str, Any]:
        return self.covariance.sites() | self.loc.sites()

    def confine(self, params: Params, safe: Params) -> Params:
        matrix = self.covariance.confine(params[self.key], safe[self.key])
        return params | {"loc": self.loc.project(params["loc"]), self.key: matrix}

    def overfit(self, params: Params, count: Tensor) -> Tensor | None:
        term = Quadratic(params["loc"], params[self.key], self.structure.diagonal)
        return self.covariance.overfit(term, count)

    def failure(self) -> str:
        return self.covariance.failure()


class FlatEllipticalPrior(EllipticalPrior):
    """The weighted mean, and a covariance that follows no prior either. It keeps the sites of the
    prior that it stands in for."""

    def __init__(self, masked: EllipticalPrior, covariance: CovariancePrior) -> None:
        super().__init__(FlatLocation(), covariance)
        self.masked = masked

    def sites(self) -> dict[str, Any]:
        return self.masked.sites()
