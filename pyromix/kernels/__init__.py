"""The pass: rows and parameters in, additive statistics or per-row scores out.

A mixture reaches this layer as `weights [runs, k]` and a list of terms, each of which gives the
components' log densities on some columns. `blocked` computes the pass in torch and defines the
answer; `fused` is the Numba version that CPU fits use, and `cuda` the version for a card.
"""

from collections.abc import Sequence
from types import ModuleType

from torch import Tensor

from pyromix.data.rows import Rows
from pyromix.kernels import blocked, cuda, fused
from pyromix.kernels.terms import Quadratic, RowScore, Statistics, Term


def statistics(rows: Rows, weights: Tensor, terms: Sequence[Term]) -> Statistics:
    """One E step over all rows, for every run."""
    return backend(rows, terms).statistics(rows, weights, terms)


def score_rows(rows: Rows, weights: Tensor, terms: Sequence[Term], what: RowScore) -> Tensor:
    """`log_prob [n]`, `responsibilities [n, k]` or `component [n]` under a single run."""
    return backend(rows, terms).score_rows(rows, weights, terms, what)


def fill_gaps(x: Tensor, term: Quadratic, resp: Tensor) -> Tensor:
    """Float64 `x [n, d]` with each gap's conditional means, under the components of a single run,
    averaged by `resp [n, k]`."""
    return (fused if x.is_cpu and not term.diagonal else blocked).fill_gaps(x, term, resp)


def backend(rows: Rows, terms: Sequence[Term]) -> ModuleType:
    """The module that makes the pass."""
    if rows.x.is_cuda:
        return cuda
    return fused if fused.handles(rows, terms) else blocked
