"""What the kernels take and give, for one run. All of it is float64."""

from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from pyromix.data.rows import Rows, blocks
from pyromix.kernels.blocked import block_cells
from pyromix.kernels.cuda.expansions import log_peak
from pyromix.kernels.terms import Quadratic


class Gaussians(NamedTuple):
    """log p(x, component) = level + bias − |whiten (x − loc)|²/2."""

    weights: Tensor  # [k]
    loc: Tensor  # [k, d]
    variance: Tensor  # [k, d]
    whiten: Tensor  # [k, d, d], lower triangular; or [k, d]
    bias: Tensor  # [k]
    level: Tensor  # []: kept out of float32, so that the data's units cost no precision
    spherical: bool

    @classmethod
    def of_run(cls, run: int, weights: Tensor, term: Quadratic) -> "Gaussians":
        """One run of a term, with any shared covariance repeated."""
        loc, whiten = term.loc[run], term.whiten[run]
        variance = term.along_diagonal(term.covariance[run]).expand_as(loc)
        bias = weights[run].log() + log_peak(term)[run]
        whiten, level = whiten.expand(len(loc), *whiten.shape[1:]), bias.amax()
        return cls(weights[run], loc, variance, whiten, bias - level, level, is_spherical(term))

    def spread(self, centre: Tensor) -> Tensor:
        """`[d]`: the whole mixture's variance about `centre`."""
        spread = self.weights @ (self.variance + (self.loc - centre).square())
        return spread.mean().expand_as(spread) if self.spherical else spread


class RawSums(NamedTuple):
    """Sums over rows, in which z = x − centre and r is responsibility times row weight."""

    scores: Tensor  # [2]: the log-likelihood without its `level`, and the ambiguity
    centre: Tensor  # [k, d] or [d]; exact in float32
    mass: Tensor  # [k]: of r
    first: Tensor  # [k, d]: of r z
    second: Tensor  # [k, d, d]: of r z zᵀ; or its diagonal


def is_spherical(term: Quadratic) -> bool:
    """Whether the columns share one variance."""
    return term.diagonal and term.covariance.shape[-1] == 1


def round_up(size: int, step: int) -> int:
    """The next multiple of `step`."""
    return -(-size // step) * step


def row_blocks(rows: Rows, cells_per_row: int, step: int) -> Iterator[tuple[Tensor, Tensor | None]]:
    """Contiguous rows and their weights, in blocks whose cells 32-bit offsets can reach."""
    size = round_up(max(1, 2 * block_cells(rows) // cells_per_row), step)
    for span in blocks(len(rows), 1, size):
        block = rows.take(span)
        yield block.x.contiguous(), None if block.weights is None else block.weights.contiguous()
