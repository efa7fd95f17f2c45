"""Turning a batch into training rows, and checking that there is something to fit."""

from dataclasses import replace

import torch
from torch import Tensor

from pyromix.data.batches import Batch, encode_labels
from pyromix.data.rows import Rows, blocks
from pyromix.data.schema import Schema


def encode_batch(batch: Batch, schema: Schema, k: int | None) -> tuple[Rows, Tensor]:
    """Return a batch's informative rows, and how many values each column has in them."""
    rows, unseen = schema.encode(batch.cells, None)
    if batch.weights is not None:
        rows = replace(rows, weights=batch.weights.to(rows.device))
        is_used = batch.weights.cpu() > 0  # the other rows gave no categories
        unseen = [column for column in unseen if (column.rows.cpu() & is_used).any()]
    schema.refuse(unseen)
    if batch.labels is not None:
        if k is None:
            raise ValueError("labels name components, so the family must be a px.Mixture.")
        rows = replace(
            rows, labels=encode_labels(batch.labels, k, schema.classes).to(rows.device)[None]
        )
    return informative(rows)


def normalize_weights(rows: Rows) -> Rows:
    """Return informative `rows` with their sampling weights scaled to a mean of 1."""
    return scale_weights(rows, len(rows) / rows.total)


def scale_weights(rows: Rows, factor: float) -> Rows:
    """Return `rows` with their weights multiplied by `factor`."""
    return rows if factor == 1 else replace(rows, weights=rows.counts() * factor)


def informative(rows: Rows) -> tuple[Rows, Tensor]:
    """The rows that have some weight, and a label or some observed value. With them, `[d]`: the
    number of observed values in each column."""
    if rows.weights is not None and not (rows.weights > 0).all():
        rows = rows.take(rows.weights > 0)
    observed = rows.x.new_full(rows.x.shape[1:], 0 if rows.gaps else len(rows), dtype=torch.int64)
    if not rows.gaps:
        return rows, observed
    keep = (
        rows.x.new_zeros(len(rows), dtype=torch.bool)
        if rows.labels is None
        else rows.labels[0] >= 0
    )
    for span in blocks(*rows.x.shape):
        seen = ~rows.x[span].isnan()
        keep[span] |= seen.any(1)
        observed += seen.sum(0)
    rows = rows if keep.all() else rows.take(keep)
    return replace(rows, gaps=bool((observed < len(rows)).any())), observed


def require_values(schema: Schema, observed: Tensor) -> None:
    """Refuse data in which some column has no observed value."""
    if not observed.any():
        raise ValueError("There are no rows to fit: all are empty, or all weights are 0.")
    if empty := [schema.names[j] for j in (observed == 0).nonzero()[:, 0].tolist()]:
        raise ValueError(f"Columns {empty} have no observed value. Drop them.")
