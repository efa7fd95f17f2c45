"""How an elliptical density falls off with the squared Mahalanobis distance q.

Each is a Gaussian with a weight per row, −2 ∂/∂q of its log density, so one pass serves them all.
`p` is the number of observed columns.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pyromix.gaussian import LOG_2PI


class Radial:
    """The Gaussian, exp(−q/2). Arguments broadcast against `[..., k, n]`."""

    @property
    def is_gaussian(self) -> bool:
        """Whether every row has the weight 1."""
        return type(self) is Radial

    @property
    def inputs(self) -> list[Tensor]:
        """Its shape parameter, if it has one."""
        return []

    def log_constant(self, p: Tensor) -> Tensor:
        """The log density at the centre, for an identity scale matrix."""
        return p * (-LOG_2PI / 2)

    def log_falloff(self, q: Tensor, p: Tensor) -> Tensor:
        """The log density relative to the centre."""
        return q * -0.5

    def row_weight(self, q: Tensor, p: Tensor) -> Tensor:
        """How much a row counts in the moments."""
        return torch.ones_like(q)

    def shape_derivatives(self, q: Tensor, p: Tensor) -> Tensor:
        """`[..., 2]`: the first two derivatives of the log density in its shape parameter."""
        return q.new_zeros(*q.shape, 2)


@dataclass(eq=False)
class StudentRadial(Radial):
    """Student's t, (1 + q/df)^(−(df + p)/2)."""

    df: Tensor  # [..., k, 1]

    @property
    def inputs(self) -> list[Tensor]:
        return [self.df]

    def log_constant(self, p: Tensor) -> Tensor:
        ratio = torch.lgamma((self.df + p) / 2) - torch.lgamma(self.df / 2)
        return ratio - p / 2 * torch.log(self.df * math.pi)

    def log_falloff(self, q: Tensor, p: Tensor) -> Tensor:
        return -(self.df + p) / 2 * torch.log1p(q / self.df)

    def row_weight(self, q: Tensor, p: Tensor) -> Tensor:
        return (self.df + p) / (self.df + q)

    def shape_derivatives(self, q: Tensor, p: Tensor) -> Tensor:
        df, far = self.df, q / (self.df + q)
        first = ((df + p) * far / df - torch.log1p(q / df)) / 2
        second = far * ((df + p) * far - 2 * p) / (2 * df**2)
        return torch.stack([first, second], -1) + self.constant_derivatives(p)

    def constant_derivatives(self, p: Tensor) -> Tensor:
        """The part of `shape_derivatives` that comes from `log_constant`."""
        upper, lower = (self.df + p) / 2, self.df / 2
        first = (upper.digamma() - lower.digamma() - p / self.df) / 2
        second = (upper.polygamma(1) - lower.polygamma(1)) / 4 + p / (2 * self.df**2)
        return torch.stack([first, second], -1)


class LaplaceRadial(Radial):
    """The multivariate Laplace, exp(−√q), on complete rows."""

    NEAREST = 1e-12  # a row on the centre would have infinite weight

    def log_constant(self, p: Tensor) -> Tensor:
        return torch.lgamma(p / 2) - torch.lgamma(p) - p / 2 * math.log(math.pi) - math.log(2)

    def log_falloff(self, q: Tensor, p: Tensor) -> Tensor:
        return -q.clamp(min=1e-30).sqrt()  # the gradient at 0 would be NaN

    def row_weight(self, q: Tensor, p: Tensor) -> Tensor:
        return q.clamp(min=self.NEAREST).rsqrt()


GAUSSIAN = Radial()
