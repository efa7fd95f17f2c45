"""Elliptical densities: functions of a row's squared Mahalanobis distance."""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from pyromix.kernels.speculation import seldom
from pyromix.kernels.terms.base import Term
from pyromix.kernels.terms.radial import GAUSSIAN, Radial


class Moments(NamedTuple):
    """Sums about each component's own `loc`, weighted by responsibility times row weight.

    Of `second`, only the total may be relied on: over the columns for a spherical covariance, and
    over the components for a tied one.
    """

    mass: Tensor  # [runs, k]
    first: Tensor  # [runs, k, d]
    second: Tensor  # [runs, k, d, d], or its diagonal; includes the uncertainty of the gaps
    shape: Tensor  # [runs, k, 2]: derivatives of the log-likelihood in the radial's parameter


class Completed(NamedTuple):
    """Centred rows whose gaps hold their conditional means. `m` is the most gaps in a row."""

    centred: Tensor  # [..., k, n, d]
    logdet: Tensor  # [..., k, n]: of the precision of the gaps given the rest
    holes: Tensor | None = None  # [..., 1, n, m]: their columns, padded with observed ones
    root: Tensor | None = None  # [..., k, n, m, m]: that precision's Cholesky factor


@dataclass(eq=False)
class Quadratic(Term):
    """A Gaussian, or with another `radial` any elliptical density."""

    loc: Tensor  # [..., k, d]
    covariance: Tensor  # [..., k or 1, d, d], or if diagonal [..., k, d or 1]
    diagonal: bool
    radial: Radial = GAUSSIAN

    @cached_property
    def whiten(self) -> Tensor:
        """W with WᵀW the precision: lower triangular, or `[..., k, d]`. NaN if there is none."""
        if self.diagonal:
            whiten, d = self.covariance.rsqrt(), self.loc.shape[-1]
            return whiten if whiten.shape[-1] == d else whiten.expand(*whiten.shape[:-1], d)
        root, failed = torch.linalg.cholesky_ex(self.covariance)
        eye = torch.eye(root.shape[-1], dtype=root.dtype, device=root.device)
        whiten = torch.linalg.solve_triangular(root, eye, upper=False)
        return whiten.masked_fill(failed.bool()[..., None, None], torch.nan)

    @cached_property
    def precision(self) -> Tensor:
        """The inverse of the covariance, shaped like `whiten`."""
        return self.whiten.square() if self.diagonal else self.whiten.mT @ self.whiten

    @cached_property
    def log_pivots(self) -> Tensor:
        """`[..., k or 1, d]`: these sum to half the log-determinant of the precision."""
        return self.along_diagonal(self.whiten).log()

    def at(self, loc: Tensor) -> "Quadratic":
        """The Gaussian with this covariance and other centres. It shares the factors."""
        moved = copy.copy(self)
        moved.loc, moved.radial = loc, GAUSSIAN
        return moved

    def along_diagonal(self, matrix: Tensor) -> Tensor:
        """The diagonal of anything shaped like the covariance."""
        return matrix if self.diagonal else matrix.diagonal(0, -2, -1)

    def cells_per_row(self, d: int, gaps: bool) -> int:
        return d * d if gaps and not self.diagonal else d

    def log_prob(self, x: Tensor) -> Tensor:
        completed, p = self.complete(x), _observed(x)
        falloff = self.radial.log_falloff(self.distance(completed.centred), p)
        scale = self.log_pivots.sum(-1, keepdim=True) - completed.logdet / 2
        return falloff + scale + self.radial.log_constant(p)

    def sums(self, x: Tensor, resp: Tensor) -> Moments:
        completed, p = self.complete(x), _observed(x)
        centred, weight, shape = completed.centred, resp, resp.new_zeros(*resp.shape[:-1], 2)
        if not self.radial.is_gaussian:
            q = self.distance(centred)
            weight = resp * self.radial.row_weight(q, p)
            shape = (resp[..., None] * self.radial.shape_derivatives(q, p)).sum(-2)
        weighted = weight[..., None] * centred
        if self.diagonal:
            second = (weighted * centred).sum(-2) + resp @ x.isnan().to(resp) * self.covariance
        else:
            second = weighted.mT @ centred + self._gap_covariance(x, completed, resp)
        return Moments(weight.sum(-1), weighted.sum(-2), second, shape)

    @property
    def inputs(self) -> list[Tensor]:
        return [self.loc, self.covariance, *self.radial.inputs]

    def gradients(self, count: Tensor, sums: Moments) -> list[Tensor]:
        precision, shape = self.precision, [sums.shape[..., :1]] * len(self.radial.inputs)
        if self.diagonal:
            excess = sums.second - count[..., None] * self.covariance
            return [precision * sums.first, precision.square() * excess / 2, *shape]
        excess = sums.second - count[..., None, None] * self.covariance
        return [
            (precision @ sums.first[..., None])[..., 0],
            precision @ excess @ precision / 2,
            *shape,
        ]

    def distance(self, centred: Tensor) -> Tensor:
        """q `[..., k, n]`. For a completed row, it is the distance of the observed part."""
        white = centred * self.whiten[..., None, :] if self.diagonal else centred @ self.whiten.mT
        return white.square().sum(-1)

    def complete(self, x: Tensor) -> Completed:
        """Centre `x [..., n, d]` on each component, and solve for its gaps."""
        missing = x.isnan()[..., None, :, :]
        centred = x.nan_to_num()[..., None, :, :] - self.loc[..., None, :]
        if not seldom(missing):
            return Completed(centred, x.new_zeros(()))
        centred = centred.masked_fill(missing, 0)
        if self.diagonal:
            return Completed(centred, 2 * (missing * self.log_pivots[..., None, :]).sum(-1))

        # Only the m×m block of the precision at the gaps is factored, whatever the pattern.
        most = int(missing.sum(-1).max())
        real, holes = missing.to(x.dtype).topk(most)
        holes = holes[(None,) * (centred.ndim - holes.ndim)]
        flat = self.precision.flatten(-2)[..., None, :]
        flat = flat[(None,) * (centred.ndim - flat.ndim)]
        block = flat.take_along_dim(self._pairs(holes), -1).unflatten(-1, (most, most))
        block = block * real[..., None] * real[..., None, :] + torch.diag_embed(1 - real)
        root = torch.linalg.cholesky_ex(block).L
        pull = (centred @ self.precision).take_along_dim(holes, -1) * real
        fill = -torch.cholesky_solve(pull[..., None], root)[..., 0]
        centred = centred.expand(*fill.shape[:-1], -1).scatter_add(-1, holes.expand_as(fill), fill)
        return Completed(centred, 2 * root.diagonal(0, -2, -1).log().sum(-1), holes, root)

    def _pairs(self, holes: Tensor) -> Tensor:
        """Positions in a flattened d×d matrix of every pair of a row's holes."""
        return (holes[..., None] * self.loc.shape[-1] + holes[..., None, :]).flatten(-2)

    def _gap_covariance(self, x: Tensor, completed: Completed, resp: Tensor) -> Tensor | float:
        if completed.holes is None or completed.root is None:
            return 0.0
        d, holes = x.shape[-1], completed.holes.flatten(0, -2)
        real = torch.diag_embed(x.isnan().gather(1, holes).to(resp))
        shares = resp[..., None, None] * torch.cholesky_solve(real, completed.root)
        total = resp.new_zeros(*resp.shape[:-1], d * d)
        total.index_add_(-1, self._pairs(holes).flatten(), shares.flatten(-3))
        return total.unflatten(-1, (d, d))


def _observed(x: Tensor) -> Tensor:
    return (x == x).sum(-1, dtype=x.dtype)[..., None, :]
