"""Independent binary columns."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.distributions import Beta, constraints

from pyromix.data.profile import Profile
from pyromix.data.schema import Schema
from pyromix.data.supports import BINARY
from pyromix.families.discrete import Discrete
from pyromix.priors.base import Method, Params, Posterior, Prior, require
from pyromix.priors.posteriors import CoinsPosterior
from pyromix.priors.proportions import CoinsPrior, both_sides
from pyromix.priors.slot import Slot


@dataclass(frozen=True, repr=False)
class Bernoulli(Discrete):
    """Independent columns of 0 and 1. `params`: `probs [d]`.

    `prior` is a `Beta` that broadcasts to `probs`. The default is Beta(2, 2), Laplace smoothing,
    or in a latent class two pseudo-rows at each column's own rate.
    """

    prior: Any = None
    support = BINARY

    def __post_init__(self) -> None:
        object.__setattr__(self, "prior", require(self.prior, Beta, "prior", "dist.Beta(2., 2.)"))

    def slots(self, schema: Schema, k: int | None) -> dict[str, Slot]:
        return {"probs": Slot((len(schema),), constraints.unit_interval, k)}

    def table(self, params: Params) -> Tensor:
        return both_sides(params["probs"])

    def prior_for(self, profile: Profile, k: int | None, method: Method) -> Prior:
        slot, prior = self.slots(profile.schema, k)["probs"], self.prior
        if prior is None:
            given = self.compute_default_concentration(profile, k, method).unbind(-1)
        else:
            given = prior.concentration0, prior.concentration1
        zeros, ones = (slot.broadcast(each, "The Beta prior", profile.device) for each in given)
        return CoinsPrior(slot, ones, zeros, method)

    def posterior_for(self, prior: CoinsPrior) -> Posterior:
        return CoinsPosterior(prior)

    def neutral(self, profile: Profile) -> dict[str, Any]:
        return {"probs": 0.5}
