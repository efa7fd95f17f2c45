"""Independent categorical columns."""

import numbers
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from math import isfinite
from typing import Any

from torch import Tensor
from torch.distributions import Dirichlet

from pyromix.data.arguments import whole_number
from pyromix.data.columns import Column
from pyromix.data.profile import Profile
from pyromix.data.schema import Schema
from pyromix.data.supports import MAX_CATEGORIES, Categories, Support, codes_below
from pyromix.distributions.constraints import PaddedSimplex
from pyromix.families.discrete import Discrete
from pyromix.priors.base import Method, Params, Posterior, Prior, require
from pyromix.priors.posteriors import CategoriesPosterior
from pyromix.priors.proportions import CategoriesPrior
from pyromix.priors.slot import Slot


@dataclass(frozen=True, repr=False)
class Categorical(Discrete):
    """Independent columns of categories. `params`: `probs [d, C]`, 0 past a column's own.

    A column's categories are those that its dtype declares, or else its sorted distinct values.
    `categories` replaces them in every column: a list of the values, in order, or a number C for
    the codes 0 to C − 1. `prior` is a `Dirichlet` that broadcasts to `probs`; the default has
    concentration 2, which is Laplace smoothing, or in a latent class adds two pseudo-rows at each
    column's own rates.
    """

    prior: Any = None
    categories: int | Sequence[Any] | None = None

    def __post_init__(self) -> None:
        prior = require(self.prior, Dirichlet, "prior", "dist.Dirichlet(torch.ones(C))")
        object.__setattr__(self, "prior", prior)
        if self.categories is not None:
            object.__setattr__(self, "categories", _validate_categories(self.categories))

    def supports(self, d: int, columns: Iterable[Column]) -> Sequence[Support | Categories]:
        if self.categories is None:
            return [Categories.seen_in(column) for column in columns]
        return [_get_support(self.categories)] * d

    def supports_of(self, params: Params) -> Sequence[Support | Categories]:
        d, size = params["probs"].shape[-2:]
        return [_get_support(self.categories or size)] * d

    def slots(self, schema: Schema, k: int | None) -> dict[str, Slot]:
        sizes = [support.size for support in schema.supports]
        return {"probs": Slot((len(sizes), max(sizes)), PaddedSimplex(sizes), k)}

    def table(self, params: Params) -> Tensor:
        return params["probs"]

    def prior_for(self, profile: Profile, k: int | None, method: Method) -> Prior:
        slot = self.slots(profile.schema, k)["probs"]
        if self.prior is None:
            given = self.compute_default_concentration(profile, k, method)
        else:
            given = self.prior.concentration
        concentration = slot.broadcast(given, "The Dirichlet prior", profile.device)
        real = self.neutral(profile)["probs"] > 0
        return CategoriesPrior(slot, concentration * real, method)

    def posterior_for(self, prior: CategoriesPrior) -> Posterior:
        return CategoriesPosterior(prior)

    def neutral(self, profile: Profile) -> Params:
        real = PaddedSimplex([each.size for each in profile.schema.supports]).mask(profile.device)
        return {"probs": real.double() / real.sum(-1, keepdim=True)}

    def describe(self, params: Params, j: int, support: Support | Categories) -> list[str]:
        return likeliest(params["probs"][:, j], support)


def _get_support(categories: int | Sequence[Any]) -> Support | Categories:
    return codes_below(categories) if isinstance(categories, int) else Categories(tuple(categories))


def _validate_categories(categories: Any) -> int | tuple[Any, ...]:
    if isinstance(categories, str | Set) or not isinstance(categories, Iterable):
        if not isinstance(categories, numbers.Integral):
            raise TypeError(f"categories must be a list or a whole number, not {categories!r}.")
        return whole_number(categories, "categories", 1, MAX_CATEGORIES)
    values = tuple(each.item() if hasattr(each, "item") else each for each in categories)
    for value in values:
        if not (isinstance(value, str | int) or (isinstance(value, float) and isfinite(value))):
            raise ValueError(f"categories must be text or finite numbers, not {value!r}.")
    if not 0 < len(set(values)) == len(values) <= MAX_CATEGORIES:
        raise ValueError(
            f"categories must list 1 to {MAX_CATEGORIES:,} distinct values, not {values!s:.200}."
        )
    return values


def likeliest(probs: Tensor, support: Support | Categories) -> list[str]:
    """Each line's likeliest category, with its probability."""
    names = support.values if isinstance(support, Categories) else range(support.size)
    shares, codes = (each.tolist() for each in probs.max(-1))
    return [f"{names[code]} {share:.0%}" for code, share in zip(codes, shares, strict=True)]
