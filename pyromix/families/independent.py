"""What families with independent columns have in common."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor

from pyromix.data.schema import Schema
from pyromix.data.supports import Categories, Support
from pyromix.families.base import Component, Conditioned
from pyromix.priors.base import Params


class Independent(Component):
    """Columns that are independent within a component. Parameters are `[..., k, d]`."""

    @property
    def is_diagonal(self) -> bool:
        return True

    @abstractmethod
    def cells(self, params: Params) -> Any:
        """A torch distribution of single cells, with the parameters' shape as its batch."""

    def draw(self, params: Params, which: Tensor, given: Tensor | None = None) -> Tensor:
        return self.cells({name: value[which] for name, value in params.items()}).sample()

    def means(self, params: Params, schema: Schema) -> Tensor:
        return self.cells(params).mean

    def covariances(self, params: Params, schema: Schema) -> Tensor:
        return torch.diag_embed(self.variances(params, schema))

    def variances(self, params: Params, schema: Schema) -> Tensor:
        return self.cells(params).variance

    def marginal(self, params: Params, keep: list[int]) -> tuple[Component, Params]:
        return self.without_priors(), {name: value[:, keep] for name, value in params.items()}

    def condition(self, params: Params, x: Tensor, keep: list[int]) -> Conditioned:
        unchanged = self.law_given(params, x[:, :0], [], keep)
        return Conditioned(*unchanged, self.term(params).log_prob(x).T)

    def law_given(
        self, params: Params, values: Tensor, given: list[int], keep: list[int]
    ) -> tuple[Component, Params]:
        component, kept = self.marginal(params, keep)
        return component, {name: value[None] for name, value in kept.items()}

    def fill(self, params: Params, x: Tensor, resp: Tensor) -> Tensor:
        return resp @ self.cells(params).mean

    def describe(self, params: Params, j: int, support: Support | Categories) -> list[str]:
        each = [[f"{v:.4g}" for v in value[:, j].tolist()] for value in params.values()]
        return [" ± ".join(component) for component in zip(*each, strict=True)]
