"""The contract that every family keeps."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from torch import Tensor

from pyromix.data.columns import Column
from pyromix.data.profile import Profile
from pyromix.data.rows import blocks, pad_columns
from pyromix.data.schema import Schema
from pyromix.data.supports import REAL, Categories, Support
from pyromix.families.formatting import format_value
from pyromix.kernels.terms import Term
from pyromix.priors.base import Method, Params, Posterior, Prior
from pyromix.priors.slot import Slot


class Family:
    """Anything that `px.fit` takes. Subclasses are frozen dataclasses."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __repr__(self) -> str:
        return format_value(self)

    def mixed(self, public: Params, validate: bool) -> tuple[Any, Params]:
        """The `Model` and stacked parameters of a mixture of this family, for a distribution."""
        from pyromix.families.binding import mixture_of  # which builds on this file

        return mixture_of(self, public, validate)


class Conditioned(NamedTuple):
    """A component's law for some columns, given each of n rows."""

    component: "Component"
    params: Params  # [n or 1, k, ...]
    log_evidence: Tensor  # [n, k]: the density of what was given


class Component(Family, ABC):
    """A family with one term in the pass. It may stand alone, in a mixture or in a product.

    Its methods see stacked parameters, `[..., k or 1, *shape]` (see `Slot`), its own columns
    only, and categories as codes.
    """

    support: ClassVar[Support] = REAL
    mixes: ClassVar[bool] = True  # whether it can be a mixture's component
    robust: ClassVar[bool] = False  # whether starts should look past outliers

    @property
    def effort(self) -> float:
        """How many times an ordinary step's time and memory one of this family's takes."""
        return 1

    @property
    def is_diagonal(self) -> bool:
        """Whether a component's columns are uncorrelated."""
        return False

    def supports(self, d: int, columns: Iterable[Column]) -> Sequence[Support | Categories]:
        """What each of the training data's `d` columns may hold."""
        return [self.support] * d

    def supports_of(self, params: Params) -> Sequence[Support | Categories]:
        """The same, from public parameters. By default their longest last axis is the columns."""
        return [self.support] * max(params.values(), key=Tensor.dim).shape[-1]

    def settled(self, profile: Profile) -> Self:
        """This family with whatever the training data fixes before fitting."""
        return self

    def without_priors(self) -> Self:
        """This family with its default priors."""
        priors = [field.name for field in dataclasses.fields(self) if field.name.endswith("prior")]
        if all(getattr(self, name) is None for name in priors):
            return self
        return dataclasses.replace(self, **dict.fromkeys(priors))

    @abstractmethod
    def slots(self, schema: Schema, k: int | None) -> dict[str, Slot]:
        """The parameters of `k` components, or of the family alone if `k` is None."""

    @abstractmethod
    def term(self, params: Params) -> Term:
        """The components' log densities, as the pass takes them."""

    @abstractmethod
    def prior_for(self, profile: Profile, k: int | None, method: Method) -> Prior:
        """The prior for this data, which makes the M step."""

    def posterior_for(self, prior: Any) -> Posterior:
        """The variational posterior that is conjugate to what `prior_for` gave."""
        raise ValueError(
            f'{self} has no closed-form variational Bayes. Use method="map", or SVI on '
            "px.pair(family, x) with an autoguide such as AutoNormal."
        )

    @abstractmethod
    def neutral(self, profile: Profile) -> dict[str, Any]:
        """One broad component that allows every row, as numbers or tensors that broadcast."""

    def units(self, params: Params) -> Params:
        """The natural size of a change in each parameter whose constraint does not tell it."""
        return {}

    def to_sites(self, params: Params) -> Params:
        """Public parameters as the values of the Pyro sites."""
        return params

    def from_sites(self, sites: Params) -> Params:
        """The values of the Pyro sites as public parameters."""
        return sites

    @abstractmethod
    def draw(self, params: Params, which: Tensor, given: Tensor | None = None) -> Tensor:
        """A row `[n, d]` from each component `which [n]`, given the observed cells of `given`."""

    @abstractmethod
    def means(self, params: Params, schema: Schema) -> Tensor:
        """`[..., k, d]`."""

    @abstractmethod
    def covariances(self, params: Params, schema: Schema) -> Tensor:
        """`[..., k or 1, d, d]`."""

    def variances(self, params: Params, schema: Schema) -> Tensor:
        """`[..., k or 1, d]`."""
        return self.covariances(params, schema).diagonal(0, -2, -1)

    @abstractmethod
    def marginal(self, params: Params, keep: list[int]) -> tuple["Component", Params]:
        """The law of the columns `keep`, in that order."""

    @abstractmethod
    def condition(self, params: Params, x: Tensor, keep: list[int]) -> Conditioned:
        """The law of the columns `keep`, which are NaN in `x [n, d]`, given its other cells."""

    def law_given(
        self, params: Params, values: Tensor, given: list[int], keep: list[int]
    ) -> tuple["Component", Params]:
        """`condition` without the evidence, if that is quicker. `values` is `[n, len(given)]`."""
        d, k = len(given) + len(keep), max(map(len, params.values()))
        is_incomplete, result = values.isnan().any(1), {}
        for has_missing in False, True:  # a row with missing values takes matrices of its own
            index = (is_incomplete == has_missing).nonzero()[:, 0]
            for span in blocks(len(index), k * d ** (1 + has_missing), 2**19):
                x = pad_columns(values[index[span]], given, d)
                component, block, _ = self.condition(params, x, keep)
                for name, value in block.items():
                    if name not in result:
                        result[name] = value.new_empty(len(values), *value.shape[1:])
                    result[name][index[span]] = value
        return component, result

    @abstractmethod
    def fill(self, params: Params, x: Tensor, resp: Tensor) -> Tensor:
        """`[n, d]`: the best guess for each gap of `x`, under responsibilities `[n, k]`."""

    @abstractmethod
    def describe(self, params: Params, j: int, support: Support | Categories) -> list[str]:
        """A few characters on column `j` for each component."""

    def items(self, params: Params, weights: Tensor, schema: Schema) -> tuple[Any, Any] | None:
        """If the columns are discrete, the mixture of independent columns that equals this one
        under the mixing `weights [k]`: its weights `[m]`, and each column's probabilities side by
        side, `[m, values]`, as NumPy or sparse arrays."""
        return None

    def affine(self, params: Params, A: Tensor, b: Tensor) -> tuple["Component", Params]:
        """The law of `A x + b`."""
        raise TypeError(f"An affine image of a {type(self).__name__} has no closed form.")
