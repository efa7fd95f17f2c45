"""Variational posteriors for proportions and rates."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints

from pyromix.distributions import dirichlet
from pyromix.kernels.terms import Lookup, Term
from pyromix.priors.base import Evidence, Params, Posterior
from pyromix.priors.proportions import CategoriesPrior, CoinsPrior, both_sides
from pyromix.priors.rates import RatePrior


class DirichletPosterior:
    """Dirichlets on the last axis, kept as their means and their total concentrations."""

    def __init__(self, prior: Tensor) -> None:
        self.prior, self.constant = prior, dirichlet.log_normaliser(prior).sum()

    def update(self, counts: Tensor) -> tuple[Tensor, Tensor]:
        """The means, and the totals `[..., 1]`."""
        concentration = counts + self.prior
        total = concentration.sum(-1, keepdim=True)
        return concentration / total, total

    def expected_log(self, mean: Tensor, total: Tensor) -> Tensor:
        """E log p; −inf in the padding."""
        return torch.where(self.prior > 0, (mean * total).digamma() - total.digamma(), -torch.inf)

    def divergence(self, mean: Tensor, total: Tensor) -> Tensor:
        """KL(posterior ‖ prior) `[runs]`."""
        concentration = mean * total
        gained = (concentration - self.prior) * self.expected_log(mean, total)
        own = dirichlet.log_normaliser(concentration) + gained.where(self.prior > 0, 0).sum(-1)
        return own.reshape(len(own), -1).sum(1) - self.constant


class CategoriesPosterior(Posterior):
    def __init__(self, prior: CategoriesPrior) -> None:
        total = replace(
            prior.slot, shape=(*prior.slot.shape[:-1], 1), constraint=constraints.positive
        )
        super().__init__(prior, {"total": total})
        self.law, self.dirichlet = prior.law, DirichletPosterior(prior.proportions.concentration)

    def term(self, params: Params, at: Callable[[Params], Term]) -> tuple[Term, Tensor | float]:
        return at(
            {"probs": self.dirichlet.expected_log(params["probs"], params["total"]).exp()}
        ), 0.0

    def update(self, evidence: Evidence) -> Params:
        return dict(
            zip(("probs", "total"), self.dirichlet.update(evidence.sums.counts), strict=True)
        )

    def log_prob(self, params: Params, term: Any) -> Tensor:
        return -self.dirichlet.divergence(params["probs"], params["total"])

    def laws(self, params: Params) -> dict[str, Any]:
        return {"probs": self.law(params["probs"] * params["total"])}


class CoinsPosterior(Posterior):
    def __init__(self, prior: CoinsPrior) -> None:
        super().__init__(prior, {"total": replace(prior.slot, constraint=constraints.positive)})
        self.slot, self.dirichlet = prior.slot, DirichletPosterior(prior.proportions.concentration)

    def term(self, params: Params, at: Callable[[Params], Term]) -> tuple[Term, Tensor | float]:
        return Lookup(self.dirichlet.expected_log(*self._both(params))), 0.0

    def update(self, evidence: Evidence) -> Params:
        mean, total = self.dirichlet.update(evidence.sums.counts)
        return {"probs": mean[..., 1], "total": total[..., 0]}

    def log_prob(self, params: Params, term: Any) -> Tensor:
        return -self.dirichlet.divergence(*self._both(params))

    def laws(self, params: Params) -> dict[str, Any]:
        zeros, ones = map(self.slot.unstack, torch.mul(*self._both(params)).unbind(-1))
        return {"probs": dist.Beta(ones, zeros).to_event()}

    def _both(self, params: Params) -> tuple[Tensor, Tensor]:
        return both_sides(params["probs"]), params["total"][..., None]


class RatePosterior(Posterior):
    """Gammas, kept as their means and exposures."""

    def __init__(self, prior: RatePrior) -> None:
        super().__init__(prior, {"exposure": replace(prior.slot, constraint=constraints.positive)})
        self.rates = prior

    def term(self, params: Params, at: Callable[[Params], Term]) -> tuple[Term, Tensor | float]:
        rate, exposure = params["rate"], params["exposure"]
        return self.rates.expected_term(rate, (rate * exposure).digamma() - exposure.log()), 0.0

    def update(self, evidence: Evidence) -> Params:
        events, exposure = self.rates.events_and_exposure(evidence.sums)
        exposure = exposure + self.rates.law.rate
        return {"rate": (events + self.rates.law.concentration) / exposure, "exposure": exposure}

    def log_prob(self, params: Params, term: Any) -> Tensor:
        return -dist.kl_divergence(self._law(params), self.rates.law).flatten(1).sum(1)

    def laws(self, params: Params) -> dict[str, Any]:
        return {"rate": self._law(params).to_event()}

    def _law(self, params: Params) -> Any:
        rate, exposure = (self.rates.slot.unstack(params[name]) for name in ("rate", "exposure"))
        return dist.Gamma(rate * exposure, exposure, validate_args=False)
