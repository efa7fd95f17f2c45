"""Priors on the centre of an elliptical component."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor

from pyromix import gaussian, linalg
from pyromix.data.profile import Profile
from pyromix.kernels.terms import Moments, Quadratic
from pyromix.priors.base import TINY, Params
from pyromix.priors.slot import Slot, broadcast
from pyromix.priors.structures import STRUCTURES, Structure
from pyromix.priors.subspace import Subspace


class FlatLocation:
    """No prior: the weighted mean."""

    def shift(self, term: Quadratic, sums: Moments) -> Tensor:
        """`[runs, k, d]`: the step from `term.loc` to the best centre."""
        return sums.first / sums.mass.clamp(min=TINY).unsqueeze(-1)

    def inform(self, loc: Tensor, scatter: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        """The scatter and count, with what this prior adds about the covariance."""
        return scatter, count

    def log_prob(self, term: Quadratic) -> Tensor | float:
        """The log density `[runs]`."""
        return 0.0

    def project(self, loc: Tensor) -> Tensor:
        """Return the nearest centres that this prior allows."""
        return loc

    def sites(self) -> dict[str, Any]:
        """The sample site."""
        return {}


class NormalLocation(FlatLocation):
    """A Gaussian that is independent of the covariance. The update alternates between the two."""

    def __init__(self, slot: Slot, mean: Tensor, covariance: Tensor) -> None:
        """`mean` has the slot's public shape. `covariance` has too, or is a matrix for each."""
        self.slot, self.mean, self.covariance = slot, slot.stack(mean), covariance
        self.form = STRUCTURES["diag" if covariance.shape == mean.shape else "full"]
        stacked = self.form.slot(mean.shape[-1], slot.k).stack(covariance)
        self.precision = self.form.invert(stacked)
        logdet = (stacked.log() if self.form.diagonal else linalg.compute_logdet(stacked)).sum()
        self.constant = -(logdet + mean.numel() * gaussian.LOG_2PI) / 2

    @classmethod
    def default(cls, slot: Slot, profile: Profile) -> "NormalLocation":
        """Normal(column mean, (10 column sd)²)."""
        mean, variance = profile.spread.mean, (10 * profile.spread.sd).square()
        return cls(slot, mean.expand(slot.public), variance.expand(slot.public))

    @classmethod
    def given(cls, slot: Slot, prior: Any, device: torch.device) -> "NormalLocation":
        """From a user's `Normal` or `MultivariateNormal`."""
        mean = slot.broadcast(prior.loc, "loc_prior", device)
        if isinstance(prior, torch.distributions.Normal):
            return cls(slot, mean, slot.broadcast(prior.scale, "loc_prior", device).square())
        root = broadcast(prior.scale_tril, (*slot.public, *slot.shape), "loc_prior", device)
        return cls(slot, mean, root @ root.mT)

    def shift(self, term: Quadratic, sums: Moments) -> Tensor:
        form = STRUCTURES["diag" if term.diagonal else "full"]
        pull = self.form.times(self.precision, self.mean - term.loc)
        gradient, hessian = form.times(term.precision, sums.first) + pull, self.hessian(term, sums)
        if hessian.ndim == gradient.ndim:
            return gradient / hessian
        return linalg.solve(hessian, gradient.unsqueeze(-1)).squeeze(-1)

    def hessian(self, term: Quadratic, sums: Moments) -> Tensor:
        """The centre's posterior precision: a diagonal if both precisions are."""
        if term.diagonal and self.form.diagonal:
            return torch.addcmul(self.precision, sums.mass.unsqueeze(-1), term.precision)
        own = torch.diag_embed(term.precision) if term.diagonal else term.precision
        return torch.addcmul(self._dense_precision, sums.mass[..., None, None], own)

    @cached_property
    def _dense_precision(self) -> Tensor:
        return self.form.dense(self.precision, self.mean.shape[-1])

    def log_prob(self, term: Quadratic) -> Tensor:
        away = term.loc - self.mean
        distance = (self.form.times(self.precision, away) * away).sum((1, 2))
        return torch.add(self.constant, distance, alpha=-0.5)

    def sites(self) -> dict[str, Any]:
        return {"loc": self.make_distribution(self.slot.unstack(self.mean), self.covariance)}

    def make_distribution(self, mean: Tensor, covariance: Tensor) -> Any:
        """Return the site's distribution with another `mean` and `covariance`, in public shapes."""
        return normal_law(mean, covariance)

    def restrict(self, covariance: Tensor) -> Tensor:
        """Return the part of a centre's `covariance` on which this prior has a density."""
        return covariance

    def zero_fixed_part(self, covariance: Tensor) -> Tensor:
        """Return a centre's `covariance` with 0 in the directions that this prior fixes."""
        return covariance


class SubspaceLocation(NormalLocation):
    """The default Gaussian, on the `subspace` where the table varies."""

    def __init__(
        self, slot: Slot, profile: Profile, subspace: Subspace, structure: Structure
    ) -> None:
        default = NormalLocation.default(slot, profile)
        self.subspace, self.structure = subspace, structure
        super().__init__(slot, self.project(slot.unstack(default.mean)), default.covariance)
        variances = structure.of_variances(self.covariance.flatten()[: profile.d])
        each = (
            structure.compute_logdet(self.restrict(variances))
            + subspace.loc.rank * gaussian.LOG_2PI
        )
        self.constant = -each * (slot.k or 1) / 2

    def shift(self, term: Quadratic, sums: Moments) -> Tensor:
        return self.project(term.loc + super().shift(term, sums)) - term.loc

    def project(self, loc: Tensor) -> Tensor:
        return self.subspace.loc.project(loc)

    def restrict(self, covariance: Tensor) -> Tensor:
        return self.subspace.covariance.inv(covariance)

    def zero_fixed_part(self, covariance: Tensor) -> Tensor:
        return self.subspace.covariance.extend(self.restrict(covariance))

    def sites(self) -> dict[str, Any]:
        covariance = self.covariance if self.structure.diagonal else self.covariance.diag_embed()
        return {"loc": self.make_distribution(self.slot.unstack(self.mean), covariance)}

    def make_distribution(self, mean: Tensor, covariance: Tensor) -> Any:
        reduced = normal_law(self.subspace.loc.inv(mean), self.restrict(covariance))
        return dist.TransformedDistribution(reduced, [self.subspace.loc])


def normal_law(mean: Tensor, covariance: Tensor) -> Any:
    """One event. The covariance is shaped like the mean, or is a matrix for each."""
    if covariance.shape == mean.shape:
        return dist.Normal(mean, covariance.sqrt()).to_event()
    return dist.MultivariateNormal(mean, scale_tril=torch.linalg.cholesky(covariance)).to_event()


@dataclass
class ConjugateLocation(FlatLocation):
    """Normal(mean, covariance / shrinkage). It counts as `shrinkage` rows at `mean`."""

    k: int | None  # None if there is no mixture
    covariance: str  # the name of its structure
    key: str  # the covariance's site
    mean: Tensor  # [k, d]
    shrinkage: Tensor  # [] or [k]

    @property
    def structure(self) -> Structure:
        """The covariance's."""
        return STRUCTURES[self.covariance]

    @property
    def slot(self) -> Slot:
        """The centre's."""
        return Slot(self.mean.shape[-1:], dist.constraints.real, self.k)

    def __repr__(self) -> str:
        mean = self.slot.unstack(self.mean).tolist()
        return f"Normal({mean}, {self.key} / {self.shrinkage.tolist()})"

    def shift(self, term: Quadratic, sums: Moments) -> Tensor:
        pulled = sums.first + self.shrinkage * (self.mean - term.loc)
        return pulled / (sums.mass + self.shrinkage).unsqueeze(-1)

    def inform(self, loc: Tensor, scatter: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        away = loc - self.mean
        return scatter + self.structure.outer(away, self.shrinkage / 2 * away), count + 1

    def distance(self, term: Quadratic) -> Tensor:
        """`[runs, k]`: each centre's squared distance from the mean, in this prior's units."""
        return term.distance((self.mean - term.loc).unsqueeze(-2)).squeeze(-1) * self.shrinkage

    def log_prob(self, term: Quadratic) -> Tensor:
        constant = self.mean.shape[-1] * (self.shrinkage.log() - gaussian.LOG_2PI)
        return (term.log_pivots.sum(-1) + (constant - self.distance(term)) / 2).sum(-1)

    def sites(self) -> dict[str, Any]:
        return {"loc": self}

    def __call__(self, sites: Params) -> Any:
        """The distribution of `loc`, given the covariance's value."""
        axes = 1 if self.structure.diagonal else 2
        covariance = self.structure.slot(self.mean.shape[-1], self.slot.k).stack(sites[self.key])
        covariance = covariance / self.shrinkage.view(-1, *[1] * axes)
        if self.slot.k is None:
            covariance = covariance.squeeze(-1 - axes)
        mean, events = self.slot.unstack(self.mean), len(self.slot.public)
        if self.structure.diagonal:
            return dist.Normal(mean, covariance.sqrt()).to_event(events)
        root = torch.linalg.cholesky(covariance)
        return dist.MultivariateNormal(mean, scale_tril=root).to_event(events - 1)
