"""What every prior does."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from pyromix.kernels.terms import Sums, Term
from pyromix.priors.slot import Slot

Params = dict[str, Tensor]
Method = Literal["map", "mle", "vb"]
TINY = torch.finfo(torch.float64).tiny


class Evidence(NamedTuple):
    """What one pass learnt about one family's parameters."""

    params: Params  # at which the pass was made, each `[runs, k or 1, ...]`
    term: Any  # built from them
    count: Tensor  # type: ignore[assignment]  # [runs, k]
    sums: Sums
    # The sums from another pass with the same responsibilities, for a term with the same density.
    again: Callable[[Any], Sums]


class Prior(ABC):
    """A prior on one family's parameters, made for given data."""

    is_unbounded = False  # whether its density is infinite at a boundary, which few rows allow
    is_monotone = True  # whether `update` never lowers the objective

    @abstractmethod
    def update(self, evidence: Evidence) -> Params:
        """The M step: parameters that raise the expected log-likelihood plus `log_prob`."""

    @abstractmethod
    def log_prob(self, params: Params, term: Any) -> Tensor | float:
        """The log density `[runs]`; NaN for a run that has failed."""

    @abstractmethod
    def sites(self) -> dict[str, Any]:
        """Each sample site's Pyro distribution, or a function to it from the earlier sites."""

    def confine(self, params: Params, safe: Params) -> Params:
        """Extrapolated `params`, moved to where `update` could go. It did go to `safe`."""
        return params

    def overfit(self, params: Params, count: Tensor) -> Tensor | None:
        """`[runs, k]`: the nats that components gain by being implausibly thin."""
        return None

    def failure(self) -> str | None:
        """Why every run may have failed, and what to do."""
        return None

    def notes(self, params: Params) -> list[str]:
        """What a reader of the fit's summary should know."""
        return []


class Posterior(Prior):
    """A variational posterior. Its parameters are the posterior means and some more `slots`.

    `update` gives the conjugate posterior, and `log_prob` is −KL(posterior ‖ prior).
    """

    def __init__(self, prior: Prior, slots: dict[str, Slot]) -> None:
        self.prior, self.slots = prior, slots

    @abstractmethod
    def term(self, params: Params, at: Callable[[Params], Term]) -> tuple[Term, Tensor | float]:
        """The expected log density: a term, and a constant `[runs, k]`. `at` is the family's."""

    @abstractmethod
    def laws(self, params: Params) -> dict[str, Any]:
        """Like `sites`, each site's posterior, for one run's parameters."""

    def sites(self) -> dict[str, Any]:
        return self.prior.sites()

    def overfit(self, params: Params, count: Tensor) -> Tensor | None:
        return self.prior.overfit(params, count)

    def failure(self) -> str | None:
        return self.prior.failure()


def require(prior: Any, kinds: type | tuple[type, ...], argument: str, example: str) -> Any:
    """A user's prior, without any `to_event` or `expand` around it, if it is of the right kind."""
    wrappers = "Independent", "ExpandedDistribution"
    while type(prior).__name__ in wrappers:
        prior = prior.base_dist
    if prior is not None and not isinstance(prior, kinds):
        raise TypeError(f"{argument} must be like {example}, not a {type(prior).__name__}.")
    return prior
