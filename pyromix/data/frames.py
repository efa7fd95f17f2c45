"""Turning encoded rows back into the user's kind of table."""

from decimal import Decimal
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import torch
from torch import Tensor

from pyromix.data.arrays import has_large_values
from pyromix.data.cells import Cells
from pyromix.data.schema import Schema
from pyromix.data.supports import Categories, Support


def as_table(schema: Schema, x: Tensor, dtype: torch.dtype = torch.float64) -> Any:
    """Complete rows `[n, d]` as a frame if the model was fitted to one. Otherwise they are a
    tensor or, if floats cannot hold the categories, an array of objects."""
    if schema.library is None and all(each.numeric for each in schema.categories.values()):
        return schema.decode(x).to(dtype)
    columns = [_values(support, x[:, j]) for j, support in enumerate(schema.supports)]
    return _join_columns(schema, columns)


def with_gaps_filled(schema: Schema, cells: Cells, filled: Tensor, dtype: torch.dtype) -> Any:
    """The table `cells`, with the values of `filled [n, d]` where its own are missing."""
    if cells.frame is None:
        return _fill_array(schema, cells, filled, dtype)
    frame, where = cells.frame, list(schema.find_in(cells))
    is_matrix = where == list(range(cells.d)) and not schema.categories
    if is_matrix and (given := cells.at_once(where)) is not None:
        values = filled.cpu().numpy()  # in one step, as a column at a time is slow
        if frame.implementation.is_pandas():  # which keeps the index and nullable dtypes
            return frame.to_native().mask(given.isnan().numpy(), values)
        return nw.from_numpy(values, frame.schema, backend=frame.implementation).to_native()
    replaced, names = [], frame.columns
    for j, at in enumerate(where):
        column, support = cells.column(at), schema.supports[j]
        if (missing := column.missing).any():
            series, values = frame.get_column(names[at]), _values(support, filled[:, j])
            replaced.append(_merged(series, missing, values, column.boolean))
    return (frame.with_columns(replaced) if replaced else frame.clone()).to_native()


def _fill_array(schema: Schema, cells: Cells, filled: Tensor, dtype: torch.dtype) -> Any:
    """`filled` lacks unseen categories and rounds large integers, so observed values are copied."""
    if any(
        each.in_tensors(filled.device).abs().max() > 2**24 for each in schema.categories.values()
    ):
        dtype = torch.float64  # float32 would round a code to one that is no category
    matrix = None if cells.has_large_integers else cells.matrix
    if matrix is not None and not schema.categories:
        return as_table(schema, filled, dtype)
    fits_tensor = schema.library is None and all(c.numeric for c in schema.categories.values())
    if fits_tensor and matrix is not None:
        given = matrix.to(filled.device, dtype)
        return given.where(~given.isnan(), as_table(schema, filled, dtype))
    columns = []
    for j, support in enumerate(schema.supports):
        column, values = cells.column(j), np.array(_values(support, filled[:, j]), object)
        is_kept = ~column.missing
        if isinstance(support, Categories):  # the others are decoded, as they may be codes
            is_kept &= (support.encode(column, cells.matrix is not None) < 0).cpu().numpy()
        elif column.large_integers is None:
            is_kept[:] = False
        values[is_kept] = np.array(column.as_objects(), object)[is_kept]
        fits_tensor &= column.numbers is not None and column.large_integers is None
        columns.append(values.tolist())
    if fits_tensor:
        return torch.tensor(columns, dtype=dtype, device=filled.device).T
    return _join_columns(schema, columns)


def _join_columns(schema: Schema, columns: list[Any]) -> Any:
    """A frame, with the categorical dtypes of the training frame, or else an array of objects."""
    if schema.library is None:
        return np.array(columns, object).T
    backend = nw.Implementation.from_backend(schema.library)  # type: ignore[arg-type]
    library, named = backend.to_native_namespace(), dict(zip(schema.names, columns, strict=True))
    for j, categories in schema.categories.items():
        if categories.dtype is None or not set(columns[j]) <= set(categories.values):
            continue
        if backend.is_polars():
            named[schema.names[j]] = library.Series(
                columns[j], dtype=library.Enum(categories.values)
            )
        else:
            is_ordered = categories.dtype == "ordered"
            named[schema.names[j]] = library.Categorical(columns[j], categories.values, is_ordered)
    return nw.from_dict(named, backend=backend).to_native()  # type: ignore[arg-type]


def _merged(series: "nw.Series[Any]", gaps: np.ndarray, values: Any, boolean: bool) -> Any:
    """The series with `values` in its gaps. It keeps its dtype if that can hold them."""
    backend = series.implementation
    if series.dtype.is_temporal():  # all NaT
        return nw.new_series(series.name, values, backend=backend)
    if series.dtype.is_float() and isinstance(values, np.ndarray):
        observed = nw.new_series("observed", ~gaps, backend=backend)
        return series.zip_with(
            observed, nw.new_series("new", values, series.dtype, backend=backend)
        )
    rows = gaps.nonzero()[0].tolist()
    new = np.array(values, object)[rows].tolist()
    new = [bool(value) for value in new] if boolean else new
    if series.dtype in (nw.Categorical, nw.Enum) and backend.is_pandas():  # which may be intervals
        by_text = {
            str(level): level for level in getattr(series.to_native().dtype, "categories", ())
        }
        new = [by_text.get(value, value) for value in new]
    if series.dtype.is_numeric() and all(type(value) in (int, float) for value in new):
        series = _widened(series, new)
        new = list(map(round, new)) if series.dtype.is_integer() else new
        return series.scatter(rows, nw.new_series("new", new, backend=backend).cast(series.dtype))
    if _holds(series, new):
        return series.scatter(rows, new)
    merged = np.array(series.to_list(), object)
    merged[rows] = new
    return nw.new_series(series.name, merged.tolist(), backend=backend)


def _widened(series: "nw.Series[Any]", new: list[float]) -> "nw.Series[Any]":
    """A series of numbers, in a dtype that can hold the `new` ones too."""
    if series.dtype.is_float():
        return series
    if series.dtype.is_decimal() or any(value % 1 for value in new):  # a mean is seldom whole
        floats = series.cast(nw.Float64)
        # Where floats would change an observed value, the new ones are rounded instead.
        if series.dtype.is_decimal():
            is_exact = all(each == Decimal(repr(float(each))) for each in series.drop_nulls())
        else:
            is_exact = not has_large_values(floats.drop_nulls().to_numpy())
        return floats if is_exact else series
    if series.dtype in (nw.Int128, nw.UInt128):
        return series
    limits = np.iinfo(str(series.dtype).lower())
    return series if limits.min <= min(new) and max(new) <= limits.max else series.cast(nw.Int64)


def _holds(series: "nw.Series[Any]", new: list[Any]) -> bool:
    """Whether a series can take the `new` text, booleans or categories as it is."""
    dtype, kinds = series.dtype, set(map(type, new))
    if dtype == nw.String or (dtype == nw.Categorical and series.implementation.is_polars()):
        return kinds == {str}
    if isinstance(dtype, nw.Enum):
        return set(new) <= set(dtype.categories)
    if dtype == nw.Categorical:
        return set(new) <= set(series.cat.get_categories())
    return dtype == nw.Object or (dtype == nw.Boolean and kinds == {bool})


def _values(support: Support | Categories, x: Tensor) -> Any:
    values = x.cpu().numpy()
    if isinstance(support, Categories):
        return np.array(support.values, object)[values.astype(int)].tolist()
    return values.astype(int) if support.whole else values
