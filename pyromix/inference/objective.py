"""What EM climbs, and one step up it, for a batch of runs at once."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import torch
from pyro.distributions import Dirichlet
from torch import Tensor

from pyromix import kernels
from pyromix.data.profile import Profile
from pyromix.data.rows import Dataset, Rows, is_fully_labelled
from pyromix.families.model import Model
from pyromix.kernels.terms import Statistics, Sums, Term
from pyromix.priors.base import Evidence, Method, Params
from pyromix.priors.slot import Slot


class Step(NamedTuple):
    """One pass at some parameters."""

    value: Tensor  # [runs]: the objective there; NaN if the run has failed
    statistics: Statistics
    following: Tensor  # [runs, size]: their EM update


class Objective:
    """The log-likelihood of some rows plus a log prior.

    A run's parameters travel as one flat vector, `theta`, so that the loop and the search need
    know nothing of families.
    """

    def __init__(
        self, model: Model, method: Method, profile: Profile, rows: Dataset, tick: Callable[[], Any]
    ) -> None:
        self.model, self.method, self.profile, self.rows = model, method, profile, rows
        self.tick = tick  # called after each pass
        self.slots = model.slots
        self.grain = 1.0  # the weight of one row of a rare cluster, which is less in a subsample
        self.weights_prior, self.priors = model.priors(profile, method)

    @property
    def in_memory(self) -> Rows:
        """The rows, which starts and moves need at hand."""
        assert isinstance(self.rows, Rows)
        return self.rows

    @property
    def assigned(self) -> bool:
        """Whether every row's component is known, so that there is nothing to search for."""
        return (self.model.k or 1) == 1 or is_fully_labelled(self.rows)

    @property
    def is_unbounded(self) -> bool:
        """Whether some prior has a concentration below 1, and so an infinite density at 0."""
        return any(prior and prior.is_unbounded for prior in (self.weights_prior, *self.priors))

    @property
    def is_monotone(self) -> bool:
        """Whether no update lowers the objective, but for rounding."""
        return all(prior.is_monotone for prior in self.priors)

    def pack(self, params: Params, slots: dict[str, Slot] | None = None) -> Tensor:
        """Stacked parameters `[runs, k, ...]` as `[runs, size]`."""
        return torch.cat([params[name].flatten(1) for name in slots or self.slots], 1)

    def unpack(self, theta: Tensor, slots: dict[str, Slot] | None = None) -> Params:
        """The reverse of `pack`, as views. Columns after those of the slots are ignored."""
        params, start = {}, 0
        for name, slot in (slots or self.slots).items():
            params[name] = theta.narrow(1, start, slot.size).view(-1, *slot.stacked)
            start += slot.size
        return params

    def begin(self, theta: Tensor) -> Tensor:
        """Runs that start from the model's parameters, which are the first columns of `theta`."""
        return theta

    def step(self, theta: Tensor, labels: Tensor | None = None) -> Step:
        """An E step and an M step. `labels [runs, n]` assign rows for this step only."""
        params = self.unpack(theta)
        rows = self.rows if labels is None else self.in_memory.labelled(labels)
        weights, terms = self.model.weights(params), self.model.terms(params)
        statistics, following = self._pass(params, weights, terms, rows)
        value = statistics.log_likelihood
        if self.weights_prior is not None:
            value = value + self.weights_prior.log_prob(weights)
        for (_, own), prior, term in zip(self.model.each(params), self.priors, terms, strict=True):
            value = value + prior.log_prob(own, term)
        return Step(value, statistics, following)

    def sensitivity(self, theta: Tensor) -> Tensor:
        """`[runs, size]`: a change in `theta` times this is in standard errors, roughly, and so
        the same in any units. It is the root of the complete-data Fisher information's diagonal."""
        params = self.unpack(theta)
        rows, units = (
            self.model.weights(params) * self.profile.n,
            self.model.units(params, self.slots),
        )
        for name, slot in self.slots.items():
            count = rows if slot.k and name != "weights" else rows.sum(1, keepdim=True)
            root = count.sqrt().view(*count.shape, *[1] * (len(slot.stacked) - 1))
            params[name] = (root / units[name]).expand_as(params[name])
        return self.pack(params).nan_to_num_(0, 0, 0)

    def confine(self, theta: Tensor, safe: Tensor) -> Tensor:
        """An extrapolated `theta`, moved to where EM could go. `safe` is a plain EM update.

        A probability may shrink quickly but not reach 0, from which EM could never return.
        """
        params, near = self.unpack(theta), self.unpack(safe)
        for name, slot in self.slots.items():
            if slot.is_real or slot.is_matrix:
                continue
            value = torch.maximum(params[name], near[name] / 8) * (near[name] > 0)
            if slot.is_unit_interval:
                value = torch.minimum(value, 1 - (1 - near[name]) / 8)
            elif slot.is_simplex:
                value = value / value.sum(-1, keepdim=True)
            params[name] = value
        for part, prior in zip(self.model.parts, self.priors, strict=True):
            params |= part.qualified(prior.confine(part.own(params), part.own(near)))
        return self.pack(params)

    def sites(self) -> dict[str, Any]:
        """Each Pyro site's prior, in the order in which a model must sample them."""
        sites = {}
        if self.weights_prior is not None:
            sites["weights"] = Dirichlet(self.weights_prior.concentration)
        for part, prior in zip(self.model.parts, self.priors, strict=True):
            sites |= part.qualified(prior.sites())
        return sites

    def failure(self) -> ValueError:
        """The error for when every run has failed."""
        rows, k = self.rows, self.model.k or 1
        if isinstance(rows, Rows) and rows.labels is not None and rows.labels.min() >= 0:
            absent = sorted(set(range(k)) - set(rows.labels.unique().tolist()))
            if absent and self.method == "mle":
                return ValueError(f'No row has the labels {absent}. Lower k, or use method="map".')
        if self.is_unbounded:
            return ValueError(
                "The posterior has no mode: a prior has a concentration below 1 for a value or "
                "component with too few rows, so the density is infinite where its probability or "
                'rate is 0. Raise the concentration to at least 1, or use method="vb": variational '
                "Bayes (VB) needs no mode."
            )
        reasons = filter(None, (prior.failure() for prior in self.priors))
        return ValueError(next(reasons, "The model gives the data no finite likelihood."))

    def _pass(
        self, params: Params, weights: Tensor, terms: list[Term], rows: Dataset
    ) -> tuple[Statistics, Tensor]:
        """The statistics of the rows, and the `theta` that the priors make of them."""

        def again(index: int, term: Term) -> Sums:
            swapped = [*terms[:index], term, *terms[index + 1 :]]
            return statistics_of(rows, weights, swapped).sums[index]

        statistics = statistics_of(rows, weights, terms)
        following = self._mixing_update(statistics.count)
        for i, (part, own) in enumerate(self.model.each(params)):
            evidence = Evidence(
                own, terms[i], statistics.count, statistics.sums[i], partial(again, i)
            )
            following |= part.qualified(self.priors[i].update(evidence))
        self.tick()
        return statistics, self.pack(following)

    def _mixing_update(self, count: Tensor) -> Params:
        return {} if self.weights_prior is None else {"weights": self.weights_prior.mode(count)}


def statistics_of(rows: Dataset, weights: Tensor, terms: list[Term]) -> Statistics:
    """One E step. Batches and ranks differ from rows in memory only in how statistics are added."""
    if isinstance(rows, Rows):
        return kernels.statistics(rows, weights, terms)
    kinds: list[Any] = []

    def flat(part: Rows) -> list[Tensor]:
        result = kernels.statistics(part, weights, terms)
        kinds[:] = map(type, result.sums)
        return [*result[:3], *(tensor for sums in result.sums for tensor in sums)]

    totals = iter(rows.added(flat))
    scores = next(totals), next(totals), next(totals)
    return Statistics(*scores, [kind(*islice(totals, len(kind._fields))) for kind in kinds])
