"""Dirichlet priors for columns with different numbers of categories."""

from typing import Any, ClassVar, Self

import torch
from pyro.distributions import Gamma, TorchDistribution, constraints
from torch import Tensor

from pyromix.distributions.constraints import PaddedSimplex


def log_normaliser(concentration: Tensor) -> Tensor:
    """The Dirichlet's constant `[...]` for `concentration [..., C]`, in which 0 marks padding."""
    each = concentration.where(concentration > 0, 1).lgamma()
    return concentration.sum(-1).lgamma() - each.sum(-1)


class PaddedDirichlet(TorchDistribution):
    """Independent Dirichlets on the rows of a `[d, C]` matrix; row j has `sizes[j]` entries.

    `concentration` is `[..., d, C]`. Its entries past a row's size are ignored.
    """

    arg_constraints: ClassVar = {"concentration": constraints.nonnegative}
    has_rsample = True

    def __init__(
        self, concentration: Tensor, sizes: Any, validate_args: bool | None = None
    ) -> None:
        self.sizes, self._support = tuple(sizes), PaddedSimplex(sizes)
        self._real = self._support.mask(concentration.device)
        self.concentration = concentration * self._real
        super().__init__(concentration.shape[:-2], concentration.shape[-2:], validate_args)

    @property
    def support(self) -> PaddedSimplex:
        """Matrices `[d, C]` whose rows sum to 1, with zeros past their sizes."""
        return self._support

    @property
    def mean(self) -> Tensor:
        """`[*batch, d, C]`."""
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    def expand(self, batch_shape: Any, _instance: Any = None) -> Self:
        """The same law with the batch shape `batch_shape`."""
        concentration = self.concentration.expand(*batch_shape, *self.event_shape)
        return type(self)(concentration, self.sizes, self._validate_args)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        """Differentiable draws `[*sample_shape, *batch, d, C]`."""
        shares = (
            Gamma(self.concentration.where(self._real, 1), 1).rsample(sample_shape) * self._real
        )
        return shares / shares.sum(-1, keepdim=True)

    def log_prob(self, value: Tensor) -> Tensor:
        """The log density `[...]` at `value [..., d, C]`, which broadcasts with the batch."""
        # Flat entries are left out, since their gradient at 0 would be NaN.
        counts = self._real & (self.concentration != 1)
        kernel = (self.concentration - 1) * torch.where(counts, value, 1).log()
        return (kernel.sum(-1) + log_normaliser(self.concentration)).sum(-1)
