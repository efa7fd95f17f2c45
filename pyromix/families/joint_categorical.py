"""The general distribution on rows of categories."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Dirichlet, constraints

from pyromix.data.columns import Column
from pyromix.data.hashing import hash_rows
from pyromix.data.profile import Profile
from pyromix.data.rows import blocks
from pyromix.data.schema import Schema
from pyromix.data.supports import Categories, Support, codes_below
from pyromix.families.base import Component, Conditioned
from pyromix.families.categorical import likeliest
from pyromix.families.discrete import category_values
from pyromix.kernels.draws import choose
from pyromix.kernels.terms.states import StateSet, StateTable
from pyromix.priors.base import Method, Params, Posterior, Prior, require
from pyromix.priors.posteriors import CategoriesPosterior
from pyromix.priors.proportions import CategoriesPrior
from pyromix.priors.slot import Slot


@dataclass(frozen=True, repr=False)
class JointCategorical(Component):
    """One probability for each joint state of the columns; only the states seen are stored.

    `params`: `probs`, with an entry for each row of `fit.family.states.codes`, then one for all
    other states together, if there are any. By default one pseudo-row is spread over all states.
    `prior` is a `Dirichlet` with one concentration that every state takes, or with one for each
    state in row-major order. Fitting needs complete rows.
    """

    prior: Any = None
    states: Any = field(default=None, repr=False, compare=False)  # a `StateSet`, set by fitting
    mixes = False

    def __post_init__(self) -> None:
        prior = require(self.prior, Dirichlet, "prior", "dist.Dirichlet(torch.tensor([2.]))")
        object.__setattr__(self, "prior", prior)

    def supports(self, d: int, columns: Iterable[Column]) -> Sequence[Support | Categories]:
        return [Categories.seen_in(column) for column in columns]

    def supports_of(self, params: Params) -> Sequence[Support | Categories]:
        if self.states is None:
            raise TypeError("A JointCategorical takes its states from data. Use fit.family.")
        return [codes_below(size) for size in self.states.sizes]

    def settled(self, profile: Profile) -> Self:
        sizes, x = (
            tuple(each.size for each in profile.schema.supports),
            profile.distinct().x.double(),
        )
        if x.isnan().any():
            name = profile.schema.names[int(x.isnan().nonzero()[0, 1])]
            raise ValueError(
                f"Column {name!r} has missing values, but JointCategorical needs complete rows. "
                "Drop those rows, or fit a mixture of px.Categorical()."
            )
        if self.prior is not None and (given := self.prior.concentration.numel()) > 1:
            if given != math.prod(sizes):
                raise ValueError(
                    f"prior needs 1 or {math.prod(sizes)} concentrations, not {given}."
                )
            x = x.new_tensor(list(itertools.product(*map(range, sizes))))
        return replace(self, states=_distinct(x, sizes))

    def slots(self, schema: Schema, k: int | None) -> dict[str, Slot]:
        return {"probs": Slot((self.states.cells,), constraints.simplex, None)}

    def term(self, params: Params) -> StateTable:
        return StateTable(self.states, params["probs"])

    def prior_for(self, profile: Profile, k: int | None, method: Method) -> Prior:
        states = self.states
        pseudo_rows = states.codes.new_full((states.cells,), states.share_each)
        pseudo_rows[len(states) :] = states.share_other
        if self.prior is not None:
            if states.share_each < 1e-250:
                raise ValueError("There are too many states for a prior on each. Use the default.")
            concentration = self.prior.concentration.to(pseudo_rows).flatten()
            state_counts = pseudo_rows / states.share_each
            # Below 1 the sum of the pseudo-rows of the unseen states could pass −1.
            unseen = (concentration * state_counts - 1).clamp(max=concentration - 1)
            pseudo_rows = torch.maximum((concentration - 1) * state_counts, unseen)
        return CategoriesPrior(self.slots(profile.schema, k)["probs"], 1 + pseudo_rows, method)

    def posterior_for(self, prior: CategoriesPrior) -> Posterior:
        return CategoriesPosterior(prior)

    def neutral(self, profile: Profile) -> dict[str, Any]:
        return {"probs": 1 / self.states.cells}

    def draw(self, params: Params, which: Tensor, given: Tensor | None = None) -> Tensor:
        states, probs = self.states, params["probs"]
        if given is None:
            given = probs.new_full((len(which), len(states.sizes)), torch.nan)
            cell = choose(probs, which)
        else:
            cell = torch.empty_like(which)
            for span in blocks(len(which), states.codes.numel(), 2**22):
                odds = self._cells_given(probs[which[span]], given[span])
                cell[span] = choose(odds, torch.arange(len(odds), device=odds.device))
        x, redo = (
            states.codes[cell.clamp(max=len(states) - 1)],
            (cell == len(states)).nonzero()[:, 0],
        )
        while len(redo):  # any state will do, unless it is a stored one
            anywhere = (torch.rand_like(x[redo]) * x.new_tensor(states.sizes)).floor()
            x[redo] = anywhere.where(given[redo].isnan(), given[redo])
            redo = redo[states.find(x[redo]) < len(states)]
        return x

    def means(self, params: Params, schema: Schema) -> Tensor:
        weights, points, _ = self._as_points(params, schema)
        return weights @ points

    def covariances(self, params: Params, schema: Schema) -> Tensor:
        weights, points, variance = self._as_points(params, schema)
        away = points - (weights @ points)[..., None, :]
        return (weights[..., None] * away).mT @ away + weights[
            ..., -1, None, None
        ] * variance.diag()

    def marginal(self, params: Params, keep: list[int]) -> tuple[Component, Params]:
        nothing = torch.full_like(self.states.codes[:1], torch.nan)
        component, kept, _ = self.condition(params, nothing, keep)
        return component, {"probs": kept["probs"][0]}

    def condition(self, params: Params, x: Tensor, keep: list[int]) -> Conditioned:
        states, weights = self.states, self._weights(params["probs"])[0]
        smaller = _distinct(states.codes[:, keep], tuple(states.sizes[j] for j in keep))
        cell, evidence = smaller.find(states.codes[:, keep]), x.new_empty(len(x), 1)
        probs = x.new_full((len(x), smaller.cells), smaller.share_each)
        probs[:, len(smaller) :] = smaller.share_other
        for span in blocks(len(x), states.codes.numel()):
            evidence[span] = self.term(params).log_prob(x[span]).T
            log_given = (x[span] == x[span]).double() @ states.log_sizes[:, None]
            probs[span] *= (weights[-1].log() - log_given - evidence[span]).exp()
            stored = torch.where(states.matches(x[span]), weights[:-1] / evidence[span].exp(), 0)
            probs[span].index_add_(1, cell, stored)
        return Conditioned(
            JointCategorical(states=smaller), {"probs": probs.clamp(min=0)[:, None]}, evidence
        )

    def fill(self, params: Params, x: Tensor, resp: Tensor) -> Tensor:
        # The uniform part favours no value, so the stored states decide.
        states, weights, filled = self.states, self._weights(params["probs"])[0, :-1], x.clone()
        for span in blocks(len(x), states.codes.numel(), 2**22):
            odds = states.matches(x[span]) * weights
            for j in x[span].isnan().any(0).nonzero()[:, 0].tolist():
                totals = odds.new_zeros(len(odds), states.sizes[j])
                filled[span, j] = totals.index_add_(1, states.codes[:, j].long(), odds).argmax(1)
        return filled

    def items(self, params: Params, weights: Tensor, schema: Schema) -> tuple[Any, Any]:
        from scipy import sparse  # slow to import, and only `rules` needs it

        codes, sizes = self.states.codes.long().numpy(force=True), np.array(self.states.sizes)
        indices = np.arange(len(codes)).repeat(len(sizes)), (codes + sizes.cumsum() - sizes).ravel()
        stored = sparse.coo_array((np.ones(codes.size), indices), (len(codes), sizes.sum()))
        table = sparse.vstack([stored, sparse.coo_array(1 / sizes.repeat(sizes)[None])], "csc")
        return self._weights(params["probs"])[0].numpy(force=True), table

    def describe(self, params: Params, j: int, support: Support | Categories) -> list[str]:
        weights = self._weights(params["probs"])[0]
        stored = self.states.codes[:, j].long().bincount(weights[:-1], support.size)
        return likeliest((stored + weights[-1] / support.size)[None], support)

    def _weights(self, probs: Tensor) -> Tensor:
        """`[..., S + 1]`: the table as a mixture of the stored states and the uniform law."""
        states = self.states
        uniform = probs[..., -1:] * (1 / states.share_other if states.share_other else 0)
        return torch.cat([probs[..., : len(states)] - uniform * states.share_each, uniform], -1)

    def _uniform(self) -> Tensor:
        """`[d, C]`: each column's uniform distribution."""
        sizes = self.states.codes.new_tensor(self.states.sizes)[:, None]
        return (
            torch.arange(max(self.states.sizes), dtype=torch.float64, device=sizes.device) < sizes
        ) / sizes

    def _as_points(self, params: Params, schema: Schema) -> tuple[Tensor, Tensor, Tensor]:
        """`_weights`, the mean `[S + 1, d]` of each, and the uniform law's variances `[d]`."""
        uniform = self._uniform()
        values = category_values(schema, uniform)
        centre = (uniform * values).sum(1)
        points = torch.cat([values.T.gather(0, self.states.codes.long()), centre[None]])
        variance = (uniform * (values - centre[:, None]).square()).sum(1)
        return self._weights(params["probs"]), points, variance

    def _cells_given(self, probs: Tensor, x: Tensor) -> Tensor:
        """`[n, S + 1]`: each cell's odds given each row. An impossible row gets a uniform draw."""
        matches = self.states.matches(x)
        stored = probs[:, : len(self.states)] * matches
        other = probs[:, -1] * self.states.log_other(x, matches).exp()
        return torch.cat([stored, other.where(matches.any(1), 1)[:, None]], 1)


def _distinct(x: Tensor, sizes: tuple[int, ...]) -> StateSet:
    """The distinct rows of `x`, in row-major order."""
    hashes, place = hash_rows(x).unique(return_inverse=True)
    rows = x[torch.empty_like(hashes).scatter_(0, place, torch.arange(len(x), device=place.device))]
    order = torch.arange(len(rows), device=place.device)
    for j in reversed(range(len(sizes))):
        order = order[rows[order, j].argsort(stable=True)]
    return StateSet(rows[order], sizes)
