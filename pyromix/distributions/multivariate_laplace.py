"""The elliptical Laplace distribution."""

from typing import Any, ClassVar, Self

import torch
from pyro.distributions import Chi2, TorchDistribution, constraints
from torch import Tensor

from pyromix.distributions.constraints import positive_definite
from pyromix.kernels.terms import Quadratic
from pyromix.kernels.terms.radial import LaplaceRadial


class MultivariateLaplace(TorchDistribution):
    """Density ∝ exp(−√q), for q the squared distance from `loc [..., d]` by `scale [..., d, d]`.

    Its marginals have no closed form, so it refuses NaN.
    """

    arg_constraints: ClassVar = {"loc": constraints.real_vector, "scale": positive_definite}
    support = constraints.real_vector
    has_rsample = True

    def __init__(self, loc: Tensor, scale: Tensor, validate_args: bool | None = None) -> None:
        self.loc, self.scale = loc, scale
        batch = torch.broadcast_shapes(loc.shape[:-1], scale.shape[:-2])
        super().__init__(batch, loc.shape[-1:], validate_args)

    def expand(self, batch_shape: Any, _instance: Any = None) -> Self:
        """The same law with the batch shape `batch_shape`."""
        return type(self)(self.loc.expand(*batch_shape, -1), self.scale, self._validate_args)

    @property
    def mean(self) -> Tensor:
        """`[*batch, d]`."""
        return self.loc.expand(self.shape())

    @property
    def variance(self) -> Tensor:
        """`[*batch, d]`."""
        return (self.event_shape[0] + 1) * self.scale.diagonal(0, -2, -1).expand(self.shape())

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        """Differentiable draws `[*sample_shape, *batch, d]`."""
        noise = self.loc.new_empty(self._extended_shape(sample_shape)).normal_()
        spread = Chi2(self.loc.new_tensor(self.event_shape[0] + 1)).sample(noise.shape[:-1]).sqrt()
        coloured = torch.einsum("...ij,...j->...i", torch.linalg.cholesky(self.scale), noise)
        return self.loc + spread[..., None] * coloured

    def log_prob(self, value: Tensor) -> Tensor:
        """The log density `[...]` at `value [..., d]`, which broadcasts with the batch."""
        if value.isnan().any():
            raise ValueError("A MultivariateLaplace cannot integrate out NaN. Use a Student-t.")
        term = Quadratic(
            self.loc[..., None, :], self.scale[..., None, :, :], False, LaplaceRadial()
        )
        return term.log_prob(value[..., None, :])[..., 0, 0]
