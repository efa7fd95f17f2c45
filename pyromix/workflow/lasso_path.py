"""`px.graphical_lasso_path`."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from pyromix import gaussian, linalg
from pyromix.data.arrays import as_tensor
from pyromix.data.columns import Name
from pyromix.data.memory import require_memory
from pyromix.data.rows import Rows
from pyromix.families.gaussian import Gaussian
from pyromix.priors.lasso import GraphicalLassoResult, graphical_lasso
from pyromix.results.report import Report
from pyromix.workflow.folds import FOLDS, folds
from pyromix.workflow.problem import Problem
from pyromix.workflow.selection import Selection

PENALTIES, SPAN = 20, 100  # the default grid, which goes on as far again while it gains
RELAXED = 1e-4  # the penalty on correlations that a refit keeps, so that it always exists
MIN_RESIDUAL = 1e-5  # in sds; a column that the others predict more closely is redundant
MATRIX_COUNT = 12  # of `[d, d]`, that one solve and its score hold at once
GAMMA = 0.5  # the extended BIC's weight on the number of possible graphs


@dataclass(frozen=True)
class ChosenGraph:
    """The graphical lasso at the chosen penalty.

    Attributes:
        penalty: on the correlations, if the path was standardised.
        precision: `[d, d]`, with exact zeros, in the units of the rows.
        covariance: `[d, d]`, its inverse.
        gap: the duality gap.
        edges: the pairs of columns with a nonzero precision, by name.
        columns: the names of all `d` columns, or their positions.
    """

    penalty: float
    precision: Tensor = field(repr=False)
    covariance: Tensor = field(repr=False)
    gap: float
    edges: list[tuple[Name, Name]]
    columns: list[Name] = field(repr=False)


def graphical_lasso_path(
    x: Any,
    penalties: Any = None,
    by: str = "ebic",
    *,
    standardize: bool | None = None,
    penalize_diagonal: bool = True,
    weights: Any = None,
    sampling_weights: Any = None,
    seed: int = 0,
) -> Selection[ChosenGraph]:
    """Solve the graphical lasso of rows `x [n, d]` for several penalties, and choose one.

    `by` is "ebic", where lower is better, or "heldout": the mean log-likelihood of held-out rows
    over five folds. With `standardize`, a penalty applies to the correlations, so units do not
    matter; that is the default unless you give `penalties`. The default penalties fall a
    hundredfold from the smallest that leaves no edge, and further while that gains.
    Results are always in the units of `x`.
    """
    if by not in ("ebic", "heldout"):
        raise ValueError(f'by must be "ebic" or "heldout", not {by!r}.')
    weighting = {"weights": weights, "sampling_weights": sampling_weights}
    problem = Problem.read(Gaussian(), x, whole=True, **weighting)
    profile, rows, names = problem.profile, problem.in_memory, problem.model.schema.names
    if rows.gaps:
        raise ValueError(
            f"Column {names[int(rows.x.isnan().nonzero()[0, 1])]!r} has missing values. Fit "
            "px.Gaussian(covariance_prior=px.GraphicalLasso(penalty)), which integrates them out."
        )
    byte_count = 8 * len(names) ** 2 * MATRIX_COUNT * (FOLDS if by == "heldout" else 1)
    require_memory(
        byte_count, rows.device, f"A path on {len(names):,} columns", "Use fewer columns."
    )
    sample = _moments(rows).covariance
    # A constant column's likelihood grows without bound as the penalty falls, so it is not scored.
    scored = (~profile.spread.constant).nonzero()[:, 0]
    if not len(scored):
        raise ValueError("Every column of x is constant, so there is no graph to estimate.")
    _refuse_redundant_columns(_take_block(sample, scored), len(rows), [names[j] for j in scored])
    standardize = penalties is None if standardize is None else standardize
    sd = profile.spread.sd if standardize else sample.new_ones(1)
    units = torch.outer(sd, sd).squeeze()
    grid = _default_grid(sample / units) if penalties is None else _read_grid(penalties)

    def path(sample: Tensor) -> Iterator[GraphicalLassoResult]:
        result = None
        for penalty in grid:  # from sparse to dense, each starting from the last
            result = graphical_lasso(
                sample, penalty * units, penalize_diagonal=penalize_diagonal, init=result
            )
            yield result

    heldout = _heldout(problem, path, scored, seed) if by == "heldout" else None
    table, best, least = Report(), None, math.inf
    for penalty, result in zip(grid, path(sample), strict=True):
        score = next(heldout) if heldout else _ebic(result, sample, scored, rows.total)
        likelihood = rows.total * _mean_log_prob(result.precision, sample)
        line = {"penalty": penalty, "edges": len(result.edges), "log_likelihood": likelihood}
        table.append(line | {by: score, "gap": result.gap, "note": ""})
        loss = -score if heldout else score
        if best is None or loss < least:
            edges = [(names[i], names[j]) for i, j in result.edges]
            best = ChosenGraph(
                penalty, result.precision, result.covariance, result.gap, edges, list(names)
            )
            least = loss
        elif penalties is None and len(table) >= PENALTIES:
            break
    if best is None or not math.isfinite(least):
        raise ValueError(
            f"No penalty in {grid!s:.200} has a finite {by}: the graphs have too many edges for "
            f'{rows.total:g} rows. Pass larger penalties, or use by="heldout".'
        )
    table[grid.index(best.penalty)]["note"] = "best"
    return Selection(best, table, by)


def _refuse_redundant_columns(sample: Tensor, row_count: int, names: list[Name]) -> None:
    """An exact linear relation has infinite likelihood, so the smallest penalty would always win.

    With no more rows than columns some relation always holds, and only copies are refused.
    """
    sd = sample.diagonal().sqrt()
    correlation = sample / torch.outer(sd, sd)
    is_redundant = (row_count > 2) & (correlation.triu(1).square() > 1 - MIN_RESIDUAL**2).any(0)
    if row_count > len(names) + 1:
        root, failed_at = torch.linalg.cholesky_ex(correlation)
        is_redundant = root.diagonal() < MIN_RESIDUAL
        is_redundant[failed_at - 1] |= bool(failed_at)
    for j in is_redundant.nonzero()[:1, 0].tolist():
        raise ValueError(
            f"Column {names[j]!r} is a linear combination of the columns before it, so there is "
            "no precision matrix to estimate. Drop it."
        )


def _heldout(
    problem: Problem,
    path: Callable[[Tensor], Iterator[GraphicalLassoResult]],
    scored: Tensor,
    seed: int,
) -> Iterator[float]:
    """For each penalty, the mean log-likelihood of rows under fits that did not see them."""
    if problem.profile.n < FOLDS:
        raise ValueError(f'by="heldout" needs at least {FOLDS} rows. Use by="ebic".')

    def shares(train: Rows, test: Rows) -> Iterator[float]:
        (loc, known), unseen = _moments(train), _moments(test)
        scatter = unseen.covariance + torch.outer(unseen.loc - loc, unseen.loc - loc)
        scatter, share = _take_block(scatter, scored), test.total / problem.profile.n
        precisions = (_take_block(result.precision, scored) for result in path(known))
        return (_mean_log_prob(precision, scatter) * share for precision in precisions)

    return map(sum, zip(*(shares(*fold) for fold in folds(problem, seed)), strict=True))


def _ebic(result: GraphicalLassoResult, sample: Tensor, scored: Tensor, n: float) -> float:
    """The extended BIC of a result's graph on the `scored` columns (Foygel and Drton 2010).

    The graph is refitted almost unpenalised, and alike along the path. Otherwise a smaller
    penalty would buy back likelihood with false edges.
    """
    d, edges = len(scored), len(result.edges)
    if edges > n * d / 4:  # too dense for so few rows to have a maximum worth comparing
        return math.inf
    sample, has_edge = _take_block(sample, scored), _take_block(result.precision, scored) != 0
    sd = sample.diagonal().sqrt()
    # A penalty above any correlation keeps an entry at 0.
    refit = graphical_lasso(sample, torch.outer(sd, sd) * torch.where(has_edge, RELAXED, 4))
    log_likelihood = n * _mean_log_prob(refit.precision, sample)
    return edges * (math.log(n) + 4 * GAMMA * math.log(d)) - 2 * log_likelihood


def _moments(rows: Rows) -> gaussian.Gaussian:
    return gaussian.mle(rows.x.double(), rows.weights)


def _take_block(matrix: Tensor, index: Tensor) -> Tensor:
    return matrix if len(index) == len(matrix) else matrix[index[:, None], index]


def _mean_log_prob(precision: Tensor, scatter: Tensor) -> float:
    distance = (precision * scatter).sum()
    return float(linalg.compute_logdet(precision) - distance - len(scatter) * gaussian.LOG_2PI) / 2


def _default_grid(sample: Tensor) -> list[float]:
    largest = float(sample.triu(1).abs().max()) or 1.0
    return [largest * SPAN ** (-i / (PENALTIES - 1)) for i in range(2 * PENALTIES - 1)]


def _read_grid(penalties: Any) -> list[float]:
    grid = as_tensor(penalties, "penalties").double()
    if grid.ndim > 1 or not grid.numel() or not ((grid >= 0) & grid.isfinite()).all():
        raise ValueError("penalties must be a list of finite numbers, none negative.")
    return grid.unique().flip(0).tolist()
