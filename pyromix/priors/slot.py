"""The shape and range of one parameter."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from pyromix.data.arrays import as_tensor
from pyromix.distributions.constraints import PaddedSimplex, PositiveDefinite


@dataclass(frozen=True)
class Slot:
    """One entry of `params`.

    Users see it with shape `public`. Inside, it is `[*batch, *stacked]`: always with an axis for
    the components, of length 1 if there is no mixture or they share the value.
    """

    shape: tuple[int, ...]  # for one component
    constraint: constraints.Constraint
    k: int | None  # None if users see no component axis
    spare_axis: bool = False  # inside, a last axis of length 1 broadcasts over the columns
    fixed: float | None = None  # its value, if that is given and not fitted

    @cached_property
    def public(self) -> tuple[int, ...]:
        """The shape in `params`."""
        return self.shape if self.k is None else (self.k, *self.shape)

    @cached_property
    def stacked(self) -> tuple[int, ...]:
        """The shape inside, after the batch dimensions."""
        return (self.k or 1, *self.shape, *([1] if self.spare_axis else []))

    @cached_property
    def size(self) -> int:
        """The number of entries."""
        return math.prod(self.stacked)

    # A copied or unpickled constraint is another object, so these compare types and bounds.

    @property
    def is_real(self) -> bool:
        """Whether it is unconstrained."""
        return isinstance(self.constraint, type(constraints.real))

    @property
    def is_unit_interval(self) -> bool:
        """Whether each entry lies between 0 and 1."""
        bounds = (getattr(self.constraint, key, None) for key in ("lower_bound", "upper_bound"))
        return tuple(bounds) == (0, 1)

    @property
    def is_probability(self) -> bool:
        """Whether its entries are probabilities."""
        return self.is_simplex or self.is_unit_interval

    @property
    def is_matrix(self) -> bool:
        """Whether it is a covariance matrix."""
        return isinstance(self.constraint, PositiveDefinite)

    @property
    def is_simplex(self) -> bool:
        """Whether its last axis sums to 1."""
        return isinstance(self.constraint, type(constraints.simplex) | PaddedSimplex)

    @property
    def free(self) -> int:
        """The number of free parameters."""
        size = self.size
        if self.fixed is not None:
            return 0
        if self.is_matrix:
            return size // self.shape[-1] * (self.shape[-1] + 1) // 2
        if isinstance(self.constraint, PaddedSimplex):
            return (self.k or 1) * sum(count - 1 for count in self.constraint.sizes)
        return size - size // self.public[-1] if self.is_simplex else size

    def unit(self, value: Tensor) -> Tensor:
        """The spread of one row's estimate of a positive value, a probability or a covariance."""
        if self.is_matrix:
            sd = value.diagonal(0, -2, -1).sqrt()
            return sd.unsqueeze(-1) * sd.unsqueeze(-2) * math.sqrt(2)
        if self.is_unit_interval:
            return (value * (1 - value)).sqrt()
        return value.sqrt() if self.is_simplex else value

    def is_on_boundary(self, value: Tensor) -> bool:
        """Whether some free entry of `value` lies on a closed end of its range."""
        if isinstance(self.constraint, PaddedSimplex):
            return bool(((value == 0) & self.constraint.mask(value.device)).any())
        if not (self.is_probability or isinstance(self.constraint, type(constraints.nonnegative))):
            return False
        return not value.all() or (self.is_unit_interval and bool((value == 1).any()))

    def stack(self, value: Tensor) -> Tensor:
        """`[*batch, *public]` as `[*batch, *stacked]`."""
        return value.reshape(value.shape[: value.ndim - len(self.public)] + self.stacked)

    def unstack(self, value: Tensor) -> Tensor:
        """`[*batch, *stacked]` as `[*batch, *public]`."""
        return value.reshape(value.shape[: value.ndim - len(self.stacked)] + self.public)

    def broadcast(self, value: Any, argument: str, device: torch.device) -> Tensor:
        """A user's hyperparameter as float64 with the public shape."""
        return broadcast(value, self.public, argument, device)


def broadcast(value: Any, shape: tuple[int, ...], argument: str, device: torch.device) -> Tensor:
    """A user's finite numbers as float64 with the given shape."""
    tensor = as_tensor(value, argument).to(device, torch.float64)
    if not tensor.isfinite().all():
        raise ValueError(f"{argument} must be finite.")
    try:
        return tensor.expand(shape).clone()
    except RuntimeError:
        raise ValueError(
            f"{argument} has shape {list(tensor.shape)}, which does not broadcast to {list(shape)}."
        ) from None
