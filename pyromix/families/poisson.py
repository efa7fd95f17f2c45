"""Independent columns of counts."""

from dataclasses import dataclass
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Gamma, constraints

from pyromix.data.profile import Profile
from pyromix.data.rows import blocks
from pyromix.data.schema import Schema
from pyromix.data.supports import COUNT
from pyromix.families.independent import Independent
from pyromix.kernels.terms import Linear, Totals
from pyromix.kernels.terms.base import exact_log
from pyromix.priors.base import Method, Params, Posterior, Prior, require
from pyromix.priors.posteriors import RatePosterior
from pyromix.priors.rates import RatePrior
from pyromix.priors.slot import Slot

MOST_CLIMBS = 200


class PoissonPrior(RatePrior):
    def events_and_exposure(self, sums: Totals) -> tuple[Tensor, Tensor]:
        return sums.total, sums.observed

    def expected_term(self, rate: Tensor, log_rate: Tensor) -> Linear:
        return Linear(log_rate, -rate, factorial=True)


@dataclass(frozen=True, repr=False)
class Poisson(Independent):
    """Independent columns of counts. `params`: `rate [d]`.

    `prior` is a `Gamma` that broadcasts to `rate`. The default has its mode at the column's mean,
    and an exponential tail of scale E x²/E x.
    """

    prior: Any = None
    support = COUNT

    def __post_init__(self) -> None:
        object.__setattr__(self, "prior", require(self.prior, Gamma, "prior", "dist.Gamma(2., 1.)"))

    def slots(self, schema: Schema, k: int | None) -> dict[str, Slot]:
        return {"rate": Slot((len(schema),), constraints.nonnegative, k)}

    def term(self, params: Params) -> Linear:
        return Linear(exact_log(params["rate"]), -params["rate"], factorial=True)

    def cells(self, params: Params) -> dist.Poisson:
        return dist.Poisson(params["rate"])

    def prior_for(self, profile: Profile, k: int | None, method: Method) -> Prior:
        slot, prior = self.slots(profile.schema, k)["rate"], self.prior
        if prior is None:
            mean = self.neutral(profile)["rate"]
            # E x²/E x is the count around a typical event, which a rare, high rate dominates.
            exposure = 1 / (
                mean + (profile.spread.sd.square() / mean).where(~profile.spread.constant, 1)
            )
            given = 1 + mean * exposure, exposure
        else:
            given = prior.concentration, prior.rate
        concentration, rate = (slot.broadcast(v, "The Gamma prior", profile.device) for v in given)
        return PoissonPrior(slot, concentration, rate, method)

    def posterior_for(self, prior: PoissonPrior) -> Posterior:
        return RatePosterior(prior)

    def neutral(self, profile: Profile) -> Params:
        mean = profile.spread.mean
        return {"rate": mean.where(mean > 0, 1 / profile.n)}  # a column of zeros counts one event

    def fill(self, params: Params, x: Tensor, resp: Tensor) -> Tensor:
        """The most likely count."""
        rate, missing, filled = params["rate"], x.isnan().nonzero(), x.clone()
        for span in blocks(len(missing), len(rate) ** 2, 2**20):
            rows, columns = missing[span].T
            filled[rows, columns] = _find_modes(rate.T[columns], resp[rows].log())
        return filled


def _find_modes(rates: Tensor, log_weights: Tensor) -> Tensor:
    """`[m]`: the mode of each Poisson mixture `[m, k]`, by climbing from each component's own."""

    def joint(counts: Tensor) -> Tensor:
        return log_weights[:, None] + dist.Poisson(rates[:, None]).log_prob(counts[..., None])

    # p(c + 1)/p(c) is the mean rate given c, over c + 1: a mode is that mean, rounded down.
    counts = rates.floor()
    for _ in range(MOST_CLIMBS):
        before = counts
        counts = (joint(counts).softmax(-1) * rates[:, None]).sum(-1).nan_to_num().floor()
        if torch.equal(before, counts):
            break
    return counts.gather(1, joint(counts).logsumexp(-1).argmax(1, keepdim=True))[:, 0]
