"""What a pass takes and what it gives."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

RowScore = Literal["log_prob", "responsibilities", "component"]
Sums = Any  # a term's own named tuple of tensors, each `[runs, k, ...]` and additive over rows
_zero_floor: ContextVar[float | None] = ContextVar("zero_floor", default=None)


@dataclass(eq=False)
class Term(ABC):
    """The log densities of k components on some columns. Tensors are `[..., k, *shape]`."""

    columns: tuple[int, ...] | None = field(default=None, kw_only=True)  # None for all

    def pick(self, x: Tensor) -> Tensor:
        """This term's columns of `x [..., d]`."""
        return x if self.columns is None else x[..., list(self.columns)]

    def cells_per_row(self, d: int, gaps: bool) -> int:
        """The size, for one row and component, of the largest temporary."""
        return d

    @abstractmethod
    def log_prob(self, x: Tensor) -> Tensor:
        """`[..., k, n]` for its own columns `x [..., n, d]`, with NaN integrated out."""

    @abstractmethod
    def sums(self, x: Tensor, resp: Tensor) -> Sums:
        """The sufficient statistics of `x [n, d]` under responsibilities `[runs, k, n]`."""

    @property
    @abstractmethod
    def inputs(self) -> list[Tensor]:
        """The tensors that `log_prob` depends on."""

    @abstractmethod
    def gradients(self, count: Tensor, sums: Sums) -> list[Tensor]:
        """The log-likelihood's gradient in each input, before summing over what it is shared by."""


class Statistics(NamedTuple):
    """Weighted sums over rows."""

    log_likelihood: Tensor  # [runs]
    ambiguity: Tensor  # [runs]: of −log of each row's largest responsibility
    count: Tensor  # type: ignore[assignment]  # [runs, k]: of the responsibilities
    sums: list[Sums]  # one for each term

    def plus(self, other: "Statistics") -> "Statistics":
        """The statistics of both sets of rows."""
        pairs = zip(self.sums, other.sums, strict=True)
        return Statistics(
            self.log_likelihood + other.log_likelihood,
            self.ambiguity + other.ambiguity,
            self.count + other.count,
            [type(mine)(*map(torch.add, mine, theirs)) for mine, theirs in pairs],
        )


def exact_log(p: Tensor) -> Tensor:
    """log p: −inf at 0, where the gradient is 0 and not NaN. See also `linearize_zeros`."""
    if (floor := _zero_floor.get()) is not None:
        return torch.where(p == 0, math.log(floor) + p / floor, p.detach().log())
    if not p.requires_grad:
        return p.log()
    return p.where(p != 0, 1).log().masked_fill(p == 0, -torch.inf)


@contextlib.contextmanager
def linearize_zeros(floor: float) -> Iterator[None]:
    """Make `exact_log` the tangent of log(p + `floor`) where p is 0, and constant elsewhere."""
    token = _zero_floor.set(floor)
    try:
        yield
    finally:
        _zero_floor.reset(token)
