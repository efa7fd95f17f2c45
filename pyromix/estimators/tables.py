"""Tables and weights, checked as scikit-learn does, in the forms that `px.fit` takes."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils.validation import check_array, validate_data
from torch import Tensor

from pyromix.data.arguments import get_index
from pyromix.data.arrays import read_array
from pyromix.data.cells import Cells
from pyromix.results.density import Density


def as_frame(table: Any) -> "nw.DataFrame[Any] | None":
    """A pandas or Polars frame under narwhals; None for anything else."""
    wrapped = nw.from_native(table, pass_through=True, eager_only=True)
    return wrapped if isinstance(wrapped, nw.DataFrame) else None


def as_numpy(table: Any) -> np.ndarray:
    """A tensor, frame or array as an array."""
    if isinstance(table, Tensor):
        return table.cpu().numpy()
    frame = as_frame(table)
    if frame is None:
        return table
    wide = [name for name, dtype in frame.schema.items() if dtype in (nw.Int128, nw.UInt128)]
    return (frame.with_columns(nw.col(wide).cast(nw.Float64)) if wide else frame).to_numpy()


def read_table(estimator: Any, X: Any, reset: bool, allow_nan: bool) -> Any:
    """`X [n, d]`, whose width and names are recorded if `reset`, and otherwise compared."""
    if as_frame(X) is not None:  # it stays whole, so that the fit knows its names and dtypes
        return validate_data(estimator, X, reset=reset, skip_check_array=True)
    if isinstance(X, np.ndarray | list | tuple):  # scikit-learn would drop masks, and count NaT
        X = read_array(X, "X")
    if _holds_text(X):
        objects = np.asarray(X, object)
        return validate_data(estimator, objects, reset=reset, dtype=None, ensure_all_finite=False)
    finite = "allow-nan" if allow_nan else True
    return validate_data(estimator, X, reset=reset, ensure_all_finite=finite)


def read_weights(sample_weight: Any, table: Any) -> np.ndarray | None:
    """`[n]` in float64, from that or from one number for all rows of `table`."""
    if sample_weight is None:
        return None
    require_same_order(table, sample_weight, "sample_weight")
    n = len(table)
    if np.ma.is_masked(sample_weight):
        raise ValueError("sample_weight has masked entries. Set them to 0 to leave those rows out.")
    weights = check_array(
        np.full(n, sample_weight) if np.isscalar(sample_weight) else sample_weight,
        dtype=np.float64,
        ensure_2d=False,
        ensure_non_negative=True,
        input_name="sample_weight",
    )
    if weights.shape != (n,):
        raise ValueError(f"sample_weight must have shape [{n}], not {list(weights.shape)}.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero, so there are no rows to use.")
    return weights


def take(table: Any, rows: np.ndarray) -> Any:
    """The rows at some positions."""
    frame = as_frame(table)
    return table[rows] if frame is None else frame[rows].to_native()


def find_missing(table: Any, fit: Density) -> np.ndarray:
    """`[n, d]`: which cells of the columns of `fit` are missing."""
    cells = Cells(table)
    positions = fit._model.schema.find_in(cells)
    if (matrix := cells.at_once(positions)) is not None:
        return as_numpy(matrix.isnan())
    return np.stack([cells.column(j).missing for j in positions], 1)


def require_same_order(X: Any, values: Any, argument: str) -> None:
    """Refuse a pandas series that has the index of `X` in another order.

    Scikit-learn assigns it by position and `px.fit` by index, so either reading may be meant.
    """
    rows, own = get_index(X), get_index(values)
    if rows is None or own is None or own.equals(rows):
        return
    if own.nlevels == rows.nlevels and own.isin(rows).all() and rows.isin(own).all():
        raise ValueError(
            f"The index of {argument} is that of X in another order. Pass {argument}.loc[X.index] "
            f"to assign it by index, or {argument}.to_numpy() to assign it by position."
        )


def _holds_text(X: Any) -> bool:
    array = np.asarray(X)
    if array.dtype == object:
        return any(isinstance(value, str) for value in array.flat)
    return array.dtype.kind in "UT"
