"""The order of a mixture's components: the one that fits their priors, or else largest first."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, Independent

from pyromix.data.rows import Rows, blocks
from pyromix.inference.loop import Run
from pyromix.inference.objective import Objective
from pyromix.priors.base import Params
from pyromix.priors.slot import Slot

ROUNDING = 1e-14  # equal priors can differ by this share, through rounding in batched products
MAX_COST = 1e12  # nats; stands for an impossible assignment, which the solver would refuse


def reorder_components(slots: dict[str, Slot], params: Params, order: Tensor) -> Params:
    """Return stacked `params [runs, k, ...]` with their components in `order [runs, k]`."""
    each = torch.arange(len(order), device=order.device)[:, None]
    return {
        name: params[name][each, order] if slot.k else params[name] for name, slot in slots.items()
    }


def sort_components(objective: Objective, run: Run) -> Run:
    """Return `run` with the largest component first, unless labels or priors give an order."""
    if (objective.model.k or 1) == 1 or objective.rows.labelled_weight:
        return run
    if PriorMatcher(objective).ordered_sites:
        return run
    params = objective.unpack(run.theta[None])
    order = params["weights"].argsort(dim=1, descending=True, stable=True)
    theta = objective.pack(reorder_components(objective.slots, params, order))[0]
    return replace(run, theta=theta, count=run.count[order[0]])


class PriorMatcher:
    """Assigns clusters to components whose priors differ.

    EM cannot exchange two components, and the likelihood is the same in any order. So the best
    order maximises Σ log prior, which is a linear assignment problem on a k × k matrix.
    """

    def __init__(self, objective: Objective) -> None:
        model = objective.model
        self.objective, self.model, self.k = objective, model, model.k or 1
        self.ordered_sites: list[str] = []  # those whose prior differs between components
        self.component_sites: list[str] = []  # those with a component axis
        if self.k == 1 or objective.method == "mle" or not model.has_explicit_priors:
            return
        self.priors = objective.sites()
        values = self._get_sites(model.neutral(objective.profile), 0)
        for name in self.priors:
            prior, slot = self._get_prior(name, values), model.slots.get(name)
            if name == "weights" or (prior.batch_shape[:1] == (self.k,) and (not slot or slot.k)):
                self.component_sites.append(name)
                arguments = (getattr(prior, key) for key in prior.arg_constraints)
                if any(
                    (each - each[:1]).abs().max() > ROUNDING * each.abs().max()
                    for each in arguments
                ):
                    self.ordered_sites.append(name)

    def match_components(self, theta: Tensor) -> Tensor:
        """Return the model's parameters `theta [runs, size]`, each run in its best order."""
        if not self.ordered_sites:
            return theta
        from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

        params, rows = self.objective.unpack(theta, self.model.slots), self.objective.rows
        order = torch.arange(self.k, device=theta.device).repeat(len(theta), 1)
        free = order[0].clone()
        if isinstance(rows, Rows) and rows.labels is not None:
            free = free[~torch.isin(free, rows.labels)]
        for run in theta.isfinite().all(1).nonzero()[:, 0].tolist():
            cost = self._compute_costs(self._get_sites(params, run))[free][:, free]
            order[run, free] = free[linear_sum_assignment(cost.cpu().numpy())[1].tolist()]
        reordered = reorder_components(self.model.slots, params, order)
        return self.objective.pack(reordered, self.model.slots)

    def _compute_costs(self, values: Params) -> Tensor:
        """`[component, cluster]`: −log prior. Rotating the clusters gives one diagonal a time."""
        cost = values["weights"].new_zeros(self.k, self.k)
        components = torch.arange(self.k, device=cost.device)
        for span in blocks(self.k, self.model.size, 2**21):
            clusters = (components[span, None] + components) % self.k
            rotated = values | {name: values[name][clusters] for name in self.component_sites}
            for name in self.ordered_sites:
                prior = self._get_prior(name, rotated)
                if name == "weights":
                    log_prob = torch.xlogy(prior.concentration - 1, rotated[name])
                else:
                    log_prob = prior.log_prob(rotated[name]).reshape(*clusters.shape, -1).sum(-1)
                cost[components, clusters] -= log_prob
        return cost.nan_to_num(MAX_COST).clamp(-MAX_COST, MAX_COST)

    def _get_sites(self, params: Params, run: int) -> Params:
        single = {name: value[run] for name, value in params.items()}
        return self.model.to_sites(self.model.unstack(single))

    def _get_prior(self, name: str, values: Params) -> Any:
        """The site's prior, with the components as its first batch dimension."""
        prior = self.priors[name]
        if not isinstance(prior, Distribution):
            prior = prior(self.model.find_part(name).own(values))
        while isinstance(prior, Independent):
            prior = prior.base_dist
        return prior
