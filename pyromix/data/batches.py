"""A table together with its per-row arguments: weights and labels."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyromix.data.arguments import align_series, get_index
from pyromix.data.cells import Cells
from pyromix.data.columns import Column
from pyromix.data.supports import Categories, Support


class Batch(NamedTuple):
    """Some rows, with their weights and labels in the same order."""

    cells: Cells
    weights: Tensor | None = None  # [n] float64, not negative
    labels: Column | None = None
    has_sampling_weights: bool = False  # then only the ratios of the weights matter

    def column(self, position: int) -> Column:
        """A column, without the rows of weight 0."""
        column = self.cells.column(position)
        return column if self.weights is None else column.where(self.weights > 0)


def read_batch(
    x: Any, weights: Any = None, labels: Any = None, sampling_weights: Any = None
) -> Batch:
    """Return the table `x` with its arguments. Text names a column, which leaves the table."""
    if weights is not None and sampling_weights is not None:
        raise ValueError("Pass weights or sampling_weights, not both.")
    cells, is_sampled = Cells(x), sampling_weights is not None
    argument, given = ("sampling_weights", sampling_weights) if is_sampled else ("weights", weights)
    names = [value for value in (given, labels) if isinstance(value, str)]
    if given is not None:
        given = _validate_weights(_read_argument(given, cells, argument), argument)
    if labels is not None:
        labels = _read_argument(labels, cells, "labels")
    return Batch(cells.drop_columns(names), given, labels, is_sampled)


def _read_vector(value: Any, row_count: int, argument: str) -> Column:
    """Return `value`, which must have one entry for each row, as a column."""
    try:
        cells = Cells(value)
        column = cells.column(0)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{argument} must hold one value for each row of x.") from error
    if (cells.n, cells.d) != (row_count, 1):
        raise ValueError(
            f"{argument} must hold one value for each of the {row_count} rows, "
            f"not {cells.n * cells.d}."
        )
    return replace(column, name=argument)


def encode_labels(labels: Column, k: int, classes: Categories | None) -> Tensor:
    """Return each row's component as int32 `[n]`, with −1 where it is unknown.

    Numbers are components. Text stands for its position among the `classes`.
    """
    if labels.numbers is None:
        if classes is None:
            raise ValueError(
                f"labels holds the text {labels.find_distinct()[-1]!r}, but the first labels "
                f"that this model saw were not text. Pass components 0 to {k - 1}."
            )
        codes = classes.encode(labels, from_tensor=False)
        if (codes < 0).any():
            row = int((codes < 0).nonzero()[0])
            raise ValueError(
                f"labels must be among {list(classes.values)}, "
                f"but row {row} has {labels.values[row]!r}."
            )
        return codes.nan_to_num(-1).int()
    values = labels.numbers
    if len(values) and not Support("labels", -1, k - 1, whole=True).surely_allows(values):
        values = values.double().masked_fill(values.isnan(), -1)
        wrong = (values < -1) | (values >= k) | (values != values.round())
        _refuse(wrong, values, f"labels must be text, components 0 to {k - 1}, or -1 for unknown")
    return values.to(torch.int32, copy=True)


def _read_argument(value: Any, cells: Cells, argument: str) -> Column:
    if not isinstance(value, str):
        index = None if cells.frame is None else get_index(cells.frame.to_native())
        return _read_vector(align_series(value, index, argument), cells.n, argument)
    if value not in cells.names:
        columns = f"its columns are {list(cells.names)}" if cells.library else "it is no frame"
        raise ValueError(f"{argument}={value!r} must name a column of x, but {columns:.300}.")
    return cells.column(cells.names.index(value))


def _validate_weights(column: Column, argument: str) -> Tensor:
    if column.numbers is None:
        raise TypeError(f"{argument} must be numbers, not {column.find_distinct()[-1]!r}.")
    values = column.numbers.double()
    _refuse(~((values >= 0) & values.isfinite()), values, f"{argument} must be finite and >= 0")
    return values


def _refuse(wrong: Tensor, values: Tensor, rule: str) -> None:
    if wrong.any():
        row = int(wrong.nonzero()[0])
        raise ValueError(f"{rule}, but row {row} has {values[row].item():g}.")
