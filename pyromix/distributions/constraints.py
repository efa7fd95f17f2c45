"""Supports that torch lacks, or has no bijection for. NUTS and the autoguides need one."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Transform, biject_to, constraints, transform_to


class PositiveDefinite(constraints.Constraint):
    """Symmetric positive-definite matrices, in any units."""

    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        sd = value.diagonal(0, -2, -1).abs().sqrt()
        even = (value - value.mT).abs() <= 1e-5 * sd[..., None] * sd[..., None, :]
        return even.all((-2, -1)) & (torch.linalg.cholesky_ex(value).info == 0)


class PaddedSimplex(constraints.Constraint):
    """Matrices `[d, C]` whose row j is a probability vector of `sizes[j]` entries, then zeros."""

    event_dim = 2

    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = tuple(sizes)

    def mask(self, device: torch.device) -> Tensor:
        """`[d, C]`: which entries are not padding."""
        sizes = torch.tensor(self.sizes, device=device)
        return torch.arange(max(self.sizes), device=device) < sizes[:, None]

    def check(self, value: Tensor) -> Tensor:
        padding = (value != 0) & ~self.mask(value.device)
        return (constraints.simplex.check(value) & ~padding.any(-1)).all(-1)


positive_definite = PositiveDefinite()


class LogCholeskyTransform(Transform):
    """From a vector of d(d+1)/2 numbers to (R L)(R L)ᵀ, where the vector is the lower triangle of L
    with the logs of its diagonal. R is a fixed lower triangle `root`, or the identity."""

    domain = constraints.real_vector
    codomain = positive_definite
    bijective = True

    def __init__(self, root: Tensor | None = None) -> None:
        super().__init__()
        self.root = root
        self._stretch: Tensor | float = 0.0
        if root is not None:
            self._stretch = (root.shape[-1] + 1) * root.diagonal(0, -2, -1).log().sum(-1)

    def _call(self, x: Tensor) -> Tensor:
        shape = self.forward_shape(x.shape)
        places, powers = _triangle(shape[-1], x.device)
        entries = torch.where(powers > 0, (x * (powers > 0)).exp(), x)
        lower = x.new_zeros(*shape[:-2], shape[-1] ** 2).index_copy(-1, places, entries).view(shape)
        lower = lower if self.root is None else self.root @ lower
        return lower @ lower.mT

    def _inverse(self, y: Tensor) -> Tensor:
        lower = torch.linalg.cholesky(y)
        if self.root is not None:
            lower = torch.linalg.solve_triangular(self.root, lower, upper=False)
        places, powers = _triangle(y.shape[-1], y.device)
        entries = lower.flatten(-2)[..., places]
        return torch.where(powers > 0, entries.where(powers > 0, 1).log(), entries)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        d = y.shape[-1]
        return (x * _triangle(d, x.device)[1]).sum(-1) + (self._stretch + d * math.log(2))

    def forward_shape(self, shape: Any) -> torch.Size:
        d = math.isqrt(2 * shape[-1])
        return torch.Size((*shape[:-1], d, d))

    def inverse_shape(self, shape: Any) -> torch.Size:
        return torch.Size((*shape[:-2], shape[-1] * (shape[-1] + 1) // 2))


class PaddedSoftmaxTransform(Transform):
    """From each row's log odds against its first entry, end to end, to a `PaddedSimplex`."""

    domain = constraints.real_vector
    codomain: PaddedSimplex
    bijective = True

    def __init__(self, codomain: PaddedSimplex) -> None:
        super().__init__()
        self.codomain = codomain

    def _call(self, x: Tensor) -> Tensor:
        logits = x.new_full(self.forward_shape(x.shape), -torch.inf)
        logits[..., 0] = 0
        logits[..., 1:][..., self.codomain.mask(x.device)[:, 1:]] = x
        return logits.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return (y[..., 1:] / y[..., :1])[..., self.codomain.mask(y.device)[:, 1:]].log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return y[..., self.codomain.mask(y.device)].log().sum(-1)

    def forward_shape(self, shape: Any) -> torch.Size:
        return torch.Size((*shape[:-1], len(self.codomain.sizes), max(self.codomain.sizes)))

    def inverse_shape(self, shape: Any) -> torch.Size:
        return torch.Size((*shape[:-2], sum(self.codomain.sizes) - len(self.codomain.sizes)))


@functools.lru_cache(16)
@torch.inference_mode(False)
def _triangle(d: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Where a lower triangle's entries lie in a flat matrix, and each one's power in the Jacobian:
    0 off the diagonal."""
    row, column = torch.tril_indices(d, d, device=device)
    return row * d + column, (d + 1 - row) * (row == column)


for registry in biject_to, transform_to:
    registry.register(PositiveDefinite, lambda _: LogCholeskyTransform())
    registry.register(PaddedSimplex, PaddedSoftmaxTransform)
