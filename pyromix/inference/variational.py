"""Variational Bayes in the same loop: `theta` describes a posterior, and the objective is the ELBO.

The E step scores rows by their expected log density, and the M step makes the conjugate posterior.
`theta` starts with the posterior means, so the search can treat it as a point.
"""

from collections.abc import Callable
from typing import Any

from pyro.distributions import Dirichlet
from torch import Tensor
from torch.distributions import constraints

from pyromix.data.profile import Profile
from pyromix.data.rows import Dataset
from pyromix.families.model import Model
from pyromix.inference.objective import Objective, Step
from pyromix.priors.base import Method, Params
from pyromix.priors.posteriors import DirichletPosterior
from pyromix.priors.slot import Slot

TOTAL = "weights total"


def objective_for(
    model: Model, method: Method, profile: Profile, rows: Dataset, tick: Callable[[], Any]
) -> Objective:
    """What `method` climbs."""
    return (Elbo if method == "vb" else Objective)(model, method, profile, rows, tick)


class Elbo(Objective):
    """The evidence lower bound, with the components, gaps and parameters independent."""

    def __init__(
        self, model: Model, method: Method, profile: Profile, rows: Dataset, tick: Callable[[], Any]
    ) -> None:
        super().__init__(model, method, profile, rows, tick)
        pairs = zip(model.parts, self.priors, strict=True)
        self.posteriors = [part.component.posterior_for(prior) for part, prior in pairs]
        self.priors = list(self.posteriors)
        self.mixing = None
        if self.weights_prior is not None:
            self.mixing = DirichletPosterior(self.weights_prior.concentration)
            self.slots = self.slots | {TOTAL: Slot((), constraints.positive, None)}
        for part, posterior in zip(model.parts, self.posteriors, strict=True):
            self.slots = self.slots | part.qualified(posterior.slots)

    def begin(self, theta: Tensor) -> Tensor:
        params = self.unpack(theta, self.model.slots)
        weights, terms = self.model.weights(params), self.model.terms(params)
        return self._pass(params, weights, terms, self.rows)[1]

    def step(self, theta: Tensor, labels: Tensor | None = None) -> Step:
        params, terms = self.unpack(theta), []
        log_weights, value = theta.new_zeros(len(theta), 1), theta.new_zeros(len(theta))
        if self.mixing is not None:
            log_weights = self.mixing.expected_log(params["weights"], params[TOTAL])
            value = -self.mixing.divergence(params["weights"], params[TOTAL])
        for (part, own), posterior in zip(self.model.each(params), self.posteriors, strict=True):
            term, log_factor = posterior.term(own, part.component.term)
            log_weights, value = log_weights + log_factor, value + posterior.log_prob(own, term)
            terms.append(part.placed(term))
        shift = log_weights.amax(1, keepdim=True)
        weights = (log_weights - shift).clamp(min=-700).exp()
        statistics, following = self._pass(params, weights, terms, self.rows)
        value = value + statistics.log_likelihood + self.rows.total * shift[:, 0]
        return Step(value, statistics, following)

    def laws(self, params: Params) -> dict[str, Any]:
        """Each site's posterior, for one run's stacked `params`."""
        laws = (
            {} if self.mixing is None else {"weights": Dirichlet(params["weights"] * params[TOTAL])}
        )
        for (part, own), posterior in zip(self.model.each(params), self.posteriors, strict=True):
            laws |= part.qualified(posterior.laws(own))
        return laws

    def _mixing_update(self, count: Tensor) -> Params:
        if self.mixing is None:
            return {}
        return dict(zip(("weights", TOTAL), self.mixing.update(count), strict=True))
