"""The prior on a Student-t's degrees of freedom, and their update."""

from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor

from pyromix.data.profile import Profile
from pyromix.priors.base import Evidence, Params, Prior
from pyromix.priors.elliptical import EllipticalPrior
from pyromix.priors.slot import Slot

FIRST_DF, LEAST_DF, MOST_DF = 4.0, 0.1, 1000.0
CONCENTRATION, RATE = 2.0, 0.1
LONGEST_STEP = 0.5  # in log df
HIGHEST_FLOOR = 30.0


class TailsPrior(Prior):
    """An elliptical prior, and Gamma(2, 0.1) on `df` unless that is fixed.

    EM's own update of df crawls on light tails, so df takes a Newton step on the likelihood.
    """

    def __init__(self, shape: EllipticalPrior, slot: Slot, flat: bool, profile: Profile) -> None:
        self.shape, self.slot, self.d = shape, slot, profile.d
        self.penalised = slot.fixed is None and not flat
        # At a small df the likelihood hardly fixes the overall scale. An explicit prior that
        # fixes it would then gain by driving df to 0, even on Gaussian data.
        dims = shape.covariance.count_prior_dominated_dims() if self.penalised else 0.0
        self.least = min(max(LEAST_DF, 2 * dims), HIGHEST_FLOOR)
        concentration = slot.broadcast(CONCENTRATION, "df", profile.device)
        self.law = dist.Gamma(concentration, RATE, validate_args=False)

    def update(self, evidence: Evidence) -> Params:
        df = evidence.params["df"]
        stepped = self._newton_step(df, evidence) if self.slot.fixed is None else df
        return self.shape.update(evidence) | {"df": stepped}

    def log_prob(self, params: Params, term: Any) -> Tensor | float:
        own = self.law.log_prob(params["df"]).sum(1) if self.penalised else 0.0
        return self.shape.log_prob(params, term) + own

    def sites(self) -> dict[str, Any]:
        return self.shape.sites() | ({"df": self.law.to_event()} if self.slot.fixed is None else {})

    def confine(self, params: Params, safe: Params) -> Params:
        df = params["df"].clamp(self.least, MOST_DF) if self.slot.fixed is None else safe["df"]
        return self.shape.confine(params, safe) | {"df": df}

    def overfit(self, params: Params, count: Tensor) -> Tensor | None:
        return self.shape.overfit(params, count)

    def failure(self) -> str | None:
        return self.shape.failure()

    def notes(self, params: Params) -> list[str]:
        held = self.slot.fixed is None and bool((params["df"] <= self.least).any())
        return [f"df is at its lower limit, {self.least:.3g}."] * held

    def _newton_step(self, df: Tensor, evidence: Evidence) -> Tensor:
        """A step in log df, kept short by the larger of the observed and expected curvatures."""
        first, second = evidence.sums.shape.unbind(-1)
        slope, observed = df * first, -(df * first + df**2 * second)
        d, upper = self.d, df + self.d
        information = ((df / 2).polygamma(1) - (upper / 2).polygamma(1)) / 4
        information -= d * (upper + 4) / (2 * df * upper * (upper + 2))
        curvature = torch.maximum(observed, evidence.count * df**2 * information)
        if self.penalised:
            slope, curvature = slope + CONCENTRATION - 1 - RATE * df, curvature + RATE * df
        step = (slope / curvature).nan_to_num().clamp(-LONGEST_STEP, LONGEST_STEP)
        return (df * step.exp()).clamp(self.least, MOST_DF)
