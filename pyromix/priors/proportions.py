"""Dirichlet and Beta priors: on mixing weights, categories and coins."""

from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor

from pyromix.distributions import PaddedDirichlet, dirichlet
from pyromix.priors.base import TINY, Evidence, Method, Params, Prior
from pyromix.priors.slot import Slot


class Proportions:
    """Dirichlets on the last axis of `[runs, ..., C]`. A concentration of 0 marks padding."""

    def __init__(self, concentration: Tensor, method: Method) -> None:
        flat = method == "mle"
        self.concentration = concentration
        self.pseudo_counts = (concentration - 1) * (concentration > 0) * (not flat)
        self.is_unbounded = method == "map" and bool((self.pseudo_counts < 0).any())
        self.smooths = bool(self.pseudo_counts.any())
        self.constant = 0.0 if flat else float(dirichlet.log_normaliser(concentration).sum())
        # The mixing weights, which have one axis, always have rows.
        self._may_be_empty = concentration.ndim > 1 and not self.pseudo_counts.any(-1).all()
        # With no rows and no smoothing any value is a mode; this picks the uniform one.
        self._added = (self.pseudo_counts + TINY) * (concentration > 0)

    def mode(self, counts: Tensor) -> Tensor:
        """The most probable proportions. With no smoothing, a count of 0 gives exactly 0.

        They are NaN where a concentration below 1 outweighs the count, as there is then no mode.
        """
        if self.smooths:
            counts = counts + self.pseudo_counts
        if self.is_unbounded:
            counts = counts.where((counts > 0) | (self.pseudo_counts >= 0), torch.nan)
        if self._may_be_empty:
            counts = torch.where(counts.any(-1, keepdim=True), counts, self._added)
        if counts.shape[-1] == 2:  # torch's sum over so short an axis is slow
            return counts / (counts[..., :1] + counts[..., 1:])
        return counts / counts.sum(-1, keepdim=True)

    def log_prob(self, proportions: Tensor) -> Tensor | float:
        """The log density `[runs]`."""
        if not self.smooths:
            return self.constant
        return torch.xlogy(self.pseudo_counts, proportions).flatten(1).sum(1) + self.constant


class CategoriesPrior(Prior):
    """A Dirichlet on the last axis of `probs`; `concentration` has the slot's public shape."""

    def __init__(self, slot: Slot, concentration: Tensor, method: Method) -> None:
        self.slot, self.proportions = slot, Proportions(slot.stack(concentration), method)
        self.is_unbounded = self.proportions.is_unbounded

    def update(self, evidence: Evidence) -> Params:
        return {"probs": self.proportions.mode(evidence.sums.counts)}

    def log_prob(self, params: Params, term: Any) -> Tensor | float:
        return self.proportions.log_prob(params["probs"])

    def sites(self) -> dict[str, Any]:
        return {"probs": self.law(self.proportions.concentration)}

    def law(self, stacked: Tensor) -> Any:
        """The site's distribution with some other concentration."""
        real, concentration = self.proportions.concentration[0] > 0, self.slot.unstack(stacked)
        if real.all():
            return dist.Dirichlet(concentration).to_event()
        return PaddedDirichlet(concentration, real.sum(-1).tolist()).to_event()


class CoinsPrior(Prior):
    """Beta(ones, zeros) on each entry of `probs`; both have the slot's public shape."""

    def __init__(self, slot: Slot, ones: Tensor, zeros: Tensor, method: Method) -> None:
        self.slot, self.ones, self.zeros = slot, ones, zeros
        self.proportions = Proportions(
            torch.stack([slot.stack(zeros), slot.stack(ones)], -1), method
        )
        self.is_unbounded = self.proportions.is_unbounded

    def update(self, evidence: Evidence) -> Params:
        return {"probs": self.proportions.mode(evidence.sums.counts)[..., 1]}

    def log_prob(self, params: Params, term: Any) -> Tensor | float:
        return self.proportions.log_prob(both_sides(params["probs"]))

    def sites(self) -> dict[str, Any]:
        return {"probs": dist.Beta(self.ones, self.zeros).to_event()}


def both_sides(probs: Tensor) -> Tensor:
    """`[..., 2]`: the probabilities of 0 and of 1."""
    return torch.stack([1 - probs, probs], -1)
