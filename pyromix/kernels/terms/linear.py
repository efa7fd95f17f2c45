"""Independent columns whose log density is linear in the value: Poisson, exponential, geometric."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pyromix.kernels.terms.base import Term


class Totals(NamedTuple):
    """Sums `[runs, k, d]` over each column's observed cells."""

    observed: Tensor  # of the responsibilities
    total: Tensor  # of the responsibilities times the values


@dataclass(eq=False)
class Linear(Term):
    """log p(x) = Σⱼ slopeⱼ xⱼ + interceptⱼ, less log xⱼ! if `factorial`."""

    slope: Tensor  # [..., k, d]; −inf allows only the value 0
    intercept: Tensor  # [..., k, d]
    factorial: bool = False

    def log_prob(self, x: Tensor) -> Tensor:
        values, seen = x.nan_to_num()[..., None, :, :], ~x.isnan()[..., None, :, :]
        cells = torch.where(values != 0, self.slope[..., None, :], 0) * values
        if self.factorial:
            cells = cells - torch.lgamma(values + 1)
        return (cells + self.intercept[..., None, :] * seen).sum(-1)

    def sums(self, x: Tensor, resp: Tensor) -> Totals:
        return Totals(resp @ (x == x).to(resp.dtype), resp @ x.nan_to_num())

    @property
    def inputs(self) -> list[Tensor]:
        return [self.slope, self.intercept]

    def gradients(self, count: Tensor, sums: Totals) -> list[Tensor]:
        return [sums.total, sums.observed]
