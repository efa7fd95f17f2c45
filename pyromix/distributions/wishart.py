"""The Wishart and its inverse. Torch has no inverse, and its Wishart cannot be used with NUTS."""

import math
from typing import Any, ClassVar, Self

import torch
from pyro.distributions import Chi2, TorchDistribution, constraints
from torch import Tensor
from torch.distributions.utils import lazy_property

from pyromix import linalg
from pyromix.distributions.constraints import positive_definite


def log_normaliser(df: Tensor, scale: Tensor) -> Tensor:
    """The constant `[...]` in both densities, for `df [...]` and Ψ `[..., d, d]`."""
    d = scale.shape[-1]
    logdet = 2 * torch.linalg.cholesky(scale).diagonal(0, -2, -1).log().sum(-1)
    return df / 2 * (logdet - d * math.log(2)) - torch.special.multigammaln(df / 2, d)


class _WishartPair(TorchDistribution):
    """A precision Θ with density ∝ |Θ|^((df − d − 1)/2) exp(−tr(ΨΘ)/2), or its inverse."""

    arg_constraints: ClassVar = {"df": constraints.positive, "scale": positive_definite}
    support = positive_definite
    has_rsample = True

    def __init__(
        self, df: Tensor | float, scale: Tensor, validate_args: bool | None = None
    ) -> None:
        df = torch.as_tensor(df, dtype=scale.dtype, device=scale.device)
        # `torch.broadcast_shapes` would import sympy, which takes longer than a small fit.
        batch, d = torch.broadcast_tensors(df, scale[..., 0, 0])[0].shape, scale.shape[-1]
        if not (df > d - 1).all():
            raise ValueError(f"df must be above {d - 1} for {d} columns, not {df.min().item():g}.")
        self.df, self.scale = df.expand(batch), scale.expand(*batch, d, d)
        super().__init__(batch, scale.shape[-2:], validate_args)

    def expand(self, batch_shape: Any, _instance: Any = None) -> Self:
        """The same law with the batch shape `batch_shape`."""
        return type(self)(self.df.expand(batch_shape), self.scale, self._validate_args)

    @lazy_property
    def _constant(self) -> Tensor:
        return log_normaliser(self.df, self.scale)

    def _bartlett(self, sample_shape: Any) -> Tensor:
        """Lower triangles A with A Aᵀ drawn from the standard Wishart."""
        steps = torch.arange(self.event_shape[0], device=self.df.device)
        diagonal = Chi2(self.df[..., None] - steps).rsample(sample_shape).sqrt()
        noise = self.scale.new_empty(self._extended_shape(sample_shape)).normal_()
        return noise.tril(-1) + torch.diag_embed(diagonal)

    def _root(self, value: Tensor) -> tuple[Tensor, Tensor]:
        """The Cholesky factor and log-determinant. NUTS recovers from torch's own error here."""
        root = torch.linalg.cholesky(value)
        return root, 2 * root.diagonal(0, -2, -1).log().sum(-1)


class PrecisionWishart(_WishartPair):
    """Wishart(df, Ψ⁻¹): the law of the precision when the covariance is `InverseWishart(df, Ψ)`.

    `df` is `[...]` and `scale`, which is Ψ, is `[..., d, d]`.
    """

    @property
    def mean(self) -> Tensor:
        """`[*batch, d, d]`."""
        return self.df[..., None, None] * torch.cholesky_inverse(torch.linalg.cholesky(self.scale))

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        """Differentiable draws `[*sample_shape, *batch, d, d]`."""
        upper = torch.linalg.cholesky(self.scale).mT
        root = torch.linalg.solve_triangular(upper, self._bartlett(sample_shape), upper=True)
        return linalg.symmetric(root @ root.mT)

    def log_prob(self, value: Tensor) -> Tensor:
        """The log density `[...]` at `value [..., d, d]`, which broadcasts with the batch."""
        power = self.df - self.event_shape[0] - 1
        trace = (self.scale * value).sum((-2, -1))
        return self._constant + (power * self._root(value)[1] - trace) / 2


class InverseWishart(_WishartPair):
    """A covariance Σ with density ∝ |Σ|^(−(df + d + 1)/2) exp(−tr(scale Σ⁻¹)/2).

    `df` is `[...]` and above d − 1; `scale` is `[..., d, d]`.
    """

    @property
    def mean(self) -> Tensor:
        """`[*batch, d, d]`; NaN unless `df` is above d + 1."""
        spare = (self.df - self.event_shape[0] - 1)[..., None, None]
        return (self.scale / spare).where(spare > 0, torch.nan)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        """Differentiable draws `[*sample_shape, *batch, d, d]`."""
        upper = torch.linalg.cholesky(self.scale).mT
        root = torch.linalg.solve_triangular(self._bartlett(sample_shape), upper, upper=False)
        return linalg.symmetric(root.mT @ root)

    def log_prob(self, value: Tensor) -> Tensor:
        """The log density `[...]` at `value [..., d, d]`, which broadcasts with the batch."""
        root, logdet = self._root(value)
        ratio = torch.linalg.solve_triangular(root, torch.linalg.cholesky(self.scale), upper=False)
        power, trace = self.df + self.event_shape[0] + 1, ratio.square().sum((-2, -1))
        return self._constant - (power * logdet + trace) / 2
