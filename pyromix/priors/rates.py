"""Gamma priors on rates."""

from abc import abstractmethod
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor

from pyromix.kernels.terms import Linear, Totals
from pyromix.priors.base import TINY, Evidence, Method, Params, Prior
from pyromix.priors.slot import Slot


class RatePrior(Prior):
    """Gamma(concentration, rate) on the parameter `rate`; both have the slot's public shape."""

    def __init__(self, slot: Slot, concentration: Tensor, rate: Tensor, method: Method) -> None:
        flat = method == "mle"
        self.law, self.flat = dist.Gamma(concentration, rate, validate_args=False), flat
        self.slot = slot
        self.is_unbounded = method == "map" and bool((concentration < 1).any())
        self.events = slot.stack(concentration - 1) * (not flat)
        self.exposure = slot.stack(rate) * (not flat)

    @abstractmethod
    def events_and_exposure(self, sums: Totals) -> tuple[Tensor, Tensor]:
        """a and b in the likelihood rateᵃ exp(−b · rate)."""

    @abstractmethod
    def expected_term(self, rate: Tensor, log_rate: Tensor) -> Linear:
        """The expected log density, from the expectations of the rate and of its log."""

    def update(self, evidence: Evidence) -> Params:
        events, exposure = self.events_and_exposure(evidence.sums)
        events = events + self.events
        if self.is_unbounded:  # NaN where too few events leave no mode
            events = events.where((events > 0) | (self.events >= 0), torch.nan)
        return {"rate": events / (exposure + self.exposure).clamp(min=TINY)}

    def log_prob(self, params: Params, term: Any) -> Tensor | float:
        if self.flat:
            return 0.0
        return self.law.log_prob(self.slot.unstack(params["rate"])).flatten(1).sum(1)

    def sites(self) -> dict[str, Any]:
        return {"rate": self.law.to_event()}
