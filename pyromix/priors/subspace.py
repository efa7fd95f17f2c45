"""The subspace in which a table varies.

In a direction where every row is the same, a fitted variance Ψ/(a + n) would fall as a component
grows, and so reward putting all rows in one. There, all share one fixed mean and variance.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pyromix import linalg
from pyromix.data.profile import Profile
from pyromix.data.rows import Rows, blocks
from pyromix.distributions.embedding import Embedding

MAX_NULL_VARIANCE = 1e-10  # on standardised columns; it is above the rounding of float32 rows
NULL_VARIANCE = 1e-8  # the fixed variance across an exact relation between standardised columns
# A relation may fail in this many rows, such as mistyped totals, if they are this share at most.
MAX_EXCEPTIONS, MAX_EXCEPTION_SHARE = 10, 0.02
MIN_EXCEPTION_LEVERAGE = 0.05  # and at least ten times the mean leverage
FULL_LEVERAGE = 0.99  # such a row adds a direction of its own, and so might a new row
TRIMMING_ROUNDS = 3
SPARSE_ROW_SHARE = 1 / 3  # a column is sparse if one row has this share of its variance


class Subspace(NamedTuple):
    """The maps from the subspace to all d columns."""

    loc: Embedding
    covariance: Embedding
    precision: Embedding


class Relations(NamedTuple):
    """The linear relations between v columns, in units of their standard deviations."""

    null: Tensor  # [v, m]: an orthonormal basis of the directions across the relations
    varying: Tensor  # [v, v − m]: and of the others
    point: Tensor  # [v]: a point that satisfies the relations
    variance: Tensor  # [m, m]: the fixed covariance along `null`


def find_subspace(profile: Profile, is_diagonal: bool, is_mixture: bool) -> Subspace | None:
    """Return the subspace without constant columns and, unless `is_diagonal`, without exact linear
    relations between columns. Return None if that is all directions, or none."""
    spread = profile.spread
    columns = (~spread.constant).nonzero()[:, 0]
    if not len(columns):
        return None
    relations = None
    if not is_diagonal and len(columns) > 1:
        rounds = TRIMMING_ROUNDS * is_mixture  # exceptions can only mislead a partition
        relations = profile.remember(
            ("relations", rounds), lambda: _find_relations(profile, columns, rounds)
        )
    if relations is None and len(columns) == profile.d:
        return None
    centre, variance = spread.mean * spread.constant, _estimate_constant_variance(profile, columns)
    covariance, precision = spread.constant * variance, spread.constant / variance
    if not is_diagonal:
        covariance, precision = torch.diag(covariance), torch.diag(precision)
    basis = dual_basis = None
    if relations is not None:
        sd, block = spread.sd[columns, None], (columns[:, None], columns)
        basis, dual_basis = relations.varying * sd, relations.varying / sd
        null, dual_null = relations.null * sd, relations.null / sd
        centre[columns] = null @ (relations.null.T @ relations.point)
        covariance[block] = linalg.symmetric(null @ relations.variance @ null.T)
        precision[block] = linalg.symmetric(dual_null @ relations.variance.inverse() @ dual_null.T)
    form = "diagonal" if is_diagonal else "matrix"
    return Subspace(
        Embedding("vector", centre, columns, basis, dual_basis),
        Embedding(form, covariance, columns, basis, dual_basis),
        Embedding(form, precision, columns, dual_basis, basis),
    )


def _estimate_constant_variance(profile: Profile, columns: Tensor) -> Tensor:
    """Return `[d]`: what one typical deviation among the n rows would give a constant column.

    It has no units of its own, so that is at most its resolution, or the variance of a column that
    is nearly constant.
    """
    spread = profile.spread
    sd, limit = spread.sd[columns], spread.resolution
    typical = sd.median() / max(profile.n, 1) ** 0.5
    if (limit[spread.constant] < typical).any():
        squares = (profile.sample[0] - spread.mean)[:, columns].nan_to_num_().square_()
        is_sparse = squares.amax(0) > SPARSE_ROW_SHARE * squares.sum(0)
        limit = limit.clamp(min=(sd * is_sparse).max())
    return limit.clamp(max=typical).square()


def _find_relations(profile: Profile, columns: Tensor, rounds: int) -> Relations | None:
    (x, counts), sd = profile.sample, profile.spread.sd[columns]
    points = x[:, columns]
    if profile.rows.gaps:
        is_complete = points.isfinite().all(1)
        points, counts = points[is_complete], counts[is_complete]
    if len(points) < 3 or (found := _find_null_directions(points, counts, rounds)) is None:
        return None
    directions, point = found
    null, varying = torch.linalg.qr(directions * sd[:, None], "complete").Q.tensor_split(
        [directions.shape[1]], 1
    )

    def sum_violations(rows: Rows) -> list[Tensor]:
        scatter, weight = null.new_zeros(null.shape[1], null.shape[1]), null.new_zeros(())
        for span in blocks(len(rows), profile.d):
            errors = (profile.cells(rows.take(span))[:, columns] - point) / sd @ null
            weights = rows.counts(span) * errors.isfinite().all(1)
            scatter += errors.nan_to_num_().T @ (weights[:, None] * errors)
            weight += weights.sum()
        return [scatter, weight]

    # The rows that break a relation set its variance, whether or not they are in the sample.
    scatter, weight = profile.rows.added(sum_violations)
    variance = scatter / weight
    variance.diagonal().add_(NULL_VARIANCE)
    return Relations(null, varying, point / sd, variance)


def _find_null_directions(
    points: Tensor, counts: Tensor, rounds: int
) -> tuple[Tensor, Tensor] | None:
    """Return directions `[v, m]` in which all but a few of `points [n, v]` are constant, and the
    mean of those points. The exceptions are found by their leverage, in some `rounds`."""
    max_exceptions = min(MAX_EXCEPTIONS * bool(rounds), max(1, MAX_EXCEPTION_SHARE * len(points)))
    max_weight = max(1, MAX_EXCEPTION_SHARE * float(counts.sum()))
    for remaining_rounds in range(rounds, -1, -1):
        mean = points.mean(0)
        centred = points - mean
        # A column that only the exceptions vary in takes no part in a relation.
        is_varied = points.amax(0) > points.amin(0)
        norms = torch.linalg.vector_norm(centred, dim=0)[is_varied]
        unit = centred[:, is_varied] / norms
        max_leverage = FULL_LEVERAGE * (1 - 1 / len(points))
        if not len(norms) or (unit.square() > max_leverage).any(1).sum() > max_exceptions:
            return None  # which spares sparse, wide rows the factorisations
        correlation = unit.T @ unit
        ridge = MAX_NULL_VARIANCE * torch.eye(len(norms), dtype=norms.dtype, device=norms.device)
        is_singular = bool(torch.linalg.cholesky_ex(correlation - ridge).info)
        if not (remaining_rounds or is_singular):
            return None
        root = torch.linalg.cholesky_ex(correlation + ridge).L
        leverages = torch.linalg.solve_triangular(root, unit.T, upper=False).square_().sum(0)
        is_exception = leverages > (10 * leverages.mean()).clamp(
            MIN_EXCEPTION_LEVERAGE, max_leverage
        )
        max_exceptions -= (exception_count := int(is_exception.sum()))
        max_weight -= float(counts[is_exception].sum())
        if not (remaining_rounds and exception_count) or min(max_exceptions, max_weight) < 0:
            break
        points, counts = points[~is_exception], counts[~is_exception]
    if leverages.max() > max_leverage or not is_singular:
        return None
    values, vectors = torch.linalg.eigh(correlation)
    null = vectors[:, values < MAX_NULL_VARIANCE]
    directions = null.new_zeros(len(mean), null.shape[1])
    directions[is_varied] = null / norms[:, None]
    return (directions, mean) if null.shape[1] else None
