"""The Gaussian."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pyromix import linalg
from pyromix.data.rows import blocks
from pyromix.families.base import Component
from pyromix.families.elliptical import Elliptical
from pyromix.priors.base import Params, Posterior
from pyromix.priors.covariances import WishartCovariance
from pyromix.priors.elliptical import EllipticalPrior
from pyromix.priors.gaussian_posterior import GaussianPosterior


@dataclass(frozen=True, repr=False)
class Gaussian(Elliptical):
    """A Gaussian on one or many columns. `params`: `loc [d]` and `covariance`.

    `covariance` is "full" `[d, d]`, "diag" `[d]`, "spherical" `[]`, or "tied": one `[d, d]` that
    a mixture's components share. The default priors are set by empirical Bayes. Replace
    both with `prior=px.NormalInverseWishart(...)`, or either with `loc_prior` (a `Normal` or
    `MultivariateNormal`) and `covariance_prior`.
    """

    covariance: str = "full"
    key = "covariance"

    def posterior_for(self, prior: EllipticalPrior) -> Posterior:
        if isinstance(prior.covariance, WishartCovariance):
            return GaussianPosterior(prior, prior.covariance)
        return super().posterior_for(prior)

    def law_given(
        self, params: Params, values: Tensor, given: list[int], keep: list[int]
    ) -> tuple[Component, Params]:
        """One matrix product gives every row's means, and complete rows share the covariances."""
        component, kept = self.marginal(params, keep)
        if self.structure.diagonal or not given:
            return component, {name: value[None] for name, value in kept.items()}
        loc, matrix = linalg.select_coordinates(params["loc"], params["covariance"], given + keep)
        origin = loc[:, : len(given)].mean(0)  # an offset would cancel in the product
        at_origin = linalg.regress(loc, matrix, range(len(given)), origin)
        slopes = at_origin.slopes.expand(len(loc), -1, -1).flatten(0, 1).T
        means = origin.new_empty(len(values), slopes.shape[1])
        for span in blocks(*values.shape):
            torch.addmm(at_origin.loc.flatten(), values[span] - origin, slopes, out=means[span])
        means = means.unflatten(1, at_origin.loc.shape)
        result = {"loc": means, "covariance": at_origin.covariance[None]}
        if values.sum().isnan():
            index = values.isnan().any(1).nonzero()[:, 0]
            own = super().law_given(params, values[index], given, keep)[1]
            for name, value in own.items():
                result[name] = (
                    result[name].expand(len(values), *value.shape[1:]).index_put((index,), value)
                )
        return component, result
