"""Terms written as exponential families: a log density that is linear in features of the row."""

from abc import ABC, abstractmethod
from typing import TypeGuard

import torch
from torch import Tensor

from pyromix.gaussian import LOG_2PI
from pyromix.kernels.speculation import seldom
from pyromix.kernels.terms import Counts, Linear, Lookup, Moments, Quadratic, Sums, Term, Totals

MOST_CATEGORIES = 32  # beyond this, one-hot features are mostly wasted
MOST_CANCELLATION = 1e7  # float64 then leaves about 1e-9 of error in a log density or a moment


class Expansion(ABC):
    """log p(x) = constant + coefficients · features(x) + a part that no parameter changes."""

    constant: Tensor  # [runs, k]
    coefficients: Tensor  # [runs, k, features]

    @abstractmethod
    def write_features(self, x: Tensor, out: Tensor) -> None:
        """Fill `out [features, n]` from the term's own columns `x [n, d]`."""

    @abstractmethod
    def sums(self, count: Tensor, totals: Tensor) -> Sums:
        """The term's statistics, from the features' `totals [runs, k, features]`."""

    def log_base(self, x: Tensor) -> Tensor | float:
        """`[n]`: the part that no parameter changes."""
        return 0.0


class GaussianExpansion(Expansion):
    """The features are z = x − centre and its squares, or all the products of its entries."""

    def __init__(self, term: Quadratic, centre: Tensor) -> None:
        self.term, self.centre, self.away = term, centre, term.loc - centre
        self.d = d = len(centre)
        if term.diagonal:
            linear, square = term.precision * self.away, term.precision / -2
        else:
            self.pairs = i, j = torch.triu_indices(d, d, device=centre.device).unbind()
            linear = (term.precision @ self.away[..., None])[..., 0]
            square = term.precision[..., i, j] * (1 + (i != j)) / -2
        self.constant = log_peak(term) - (linear * self.away).sum(-1) / 2
        self.coefficients = torch.cat([linear, square.expand(*linear.shape[:-1], -1)], -1)

    def cancels(self) -> Tensor:
        """`[runs, k]`: where a row of the component has terms far larger than their sum."""
        term = self.term
        reach = self.away.abs() + term.along_diagonal(term.covariance).sqrt()
        if term.diagonal:
            white = term.whiten * reach
        else:
            white = (term.whiten.abs() @ reach[..., None])[..., 0]
        return white.square().sum(-1) > MOST_CANCELLATION

    def write_features(self, x: Tensor, out: Tensor) -> None:
        z, squares = torch.sub(x.T, self.centre[:, None], out=out[: self.d]), out[self.d :]
        if self.term.diagonal:
            torch.mul(z, z, out=squares)
            return
        for i, line in enumerate(squares.split(list(range(self.d, 0, -1)))):
            torch.mul(z[i], z[i:], out=line)

    def sums(self, count: Tensor, totals: Tensor) -> Moments:
        first, second = totals[..., : self.d], totals[..., self.d :]
        if not self.term.diagonal:
            (i, j), upper = self.pairs, second
            second = upper.new_empty(*count.shape, self.d * self.d)
            second.index_copy_(-1, i * self.d + j, upper).index_copy_(-1, j * self.d + i, upper)
            second = second.unflatten(-1, (self.d, self.d))
        return moved(count, first, second, self.away)


class LookupExpansion(Expansion):
    """The features are each column's one-hot code."""

    def __init__(self, term: Lookup) -> None:
        self.shape = term.table.shape[-2:]
        self.constant = term.table.new_zeros(term.table.shape[:-2])
        self.coefficients = term.table.flatten(-2)

    def write_features(self, x: Tensor, out: Tensor) -> None:
        codes = torch.arange(self.shape[1], device=x.device)
        out.view(*self.shape, -1).copy_(x.T[:, None] == codes[:, None])

    def sums(self, count: Tensor, totals: Tensor) -> Counts:
        return Counts(totals.unflatten(-1, self.shape))


class LinearExpansion(Expansion):
    """The features are the values."""

    def __init__(self, term: Linear) -> None:
        self.factorial = term.factorial
        self.constant, self.coefficients = term.intercept.sum(-1), term.slope

    def write_features(self, x: Tensor, out: Tensor) -> None:
        out.copy_(x.T)

    def sums(self, count: Tensor, totals: Tensor) -> Totals:
        return Totals(count[..., None].expand_as(totals).clone(), totals)

    def log_base(self, x: Tensor) -> Tensor | float:
        return -torch.lgamma(x.double() + 1).sum(-1) if self.factorial else 0.0


def expand(term: Term, x: Tensor) -> Expansion | None:
    """The expansion of a term for the complete rows `x`, if it has one that is quick and safe."""
    if type(term) is Linear:
        return LinearExpansion(term)
    if type(term) is Lookup and term.table.shape[-1] <= MOST_CATEGORIES:
        return LookupExpansion(term)
    if not is_gaussian(term):
        return None
    runs, k, d = term.loc.shape
    if not term.diagonal and d > max(16, 8 * runs * k):
        return None  # whitening for each of a few components is cheaper than d²/2 features
    # The centre comes from the rows, so that the runs share features and cannot harm each other.
    some = term.pick(x[:: 1 + len(x) // 4096])
    expansion = GaussianExpansion(term, some.double().mean(0))
    return None if seldom(expansion.cancels()) else expansion


def is_gaussian(term: Term) -> TypeGuard[Quadratic]:
    """Whether the term is a plain Gaussian."""
    return type(term) is Quadratic and term.radial.is_gaussian


def log_peak(term: Quadratic) -> Tensor:
    """`[runs, k or 1]`: a Gaussian's log density at its own mean."""
    return term.log_pivots.sum(-1) - term.loc.shape[-1] * LOG_2PI / 2


def moved(mass: Tensor, first: Tensor, second: Tensor, shift: Tensor) -> Moments:
    """A Gaussian's moments about a point that lies `shift` from the one they were summed about."""
    half = mass[..., None] * shift / 2
    midway = first - half
    if second.ndim == first.ndim:
        change = 2 * midway * shift
    else:
        change = midway[..., None] * shift[..., None, :]
        change = change + change.mT
    return Moments(mass, midway - half, second - change, mass.new_zeros(*mass.shape, 2))
