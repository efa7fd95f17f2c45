"""One column of a user's table, before any family gives it meaning."""

import numbers
from collections.abc import Hashable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Literal

import narwhals.stable.v2 as nw
import numpy as np
import torch
from torch import Tensor

from pyromix.data.arrays import as_tensor, has_large_values, is_missing_object, share_memory

Name = Hashable
CategoryDtype = Literal["ordered", "unordered"]


@dataclass
class Column:
    """A tensor of numbers or, if there is text, an array of objects with None where missing."""

    name: Name
    values: Tensor | np.ndarray
    boolean: bool = False
    declared_categorical: bool = False
    levels: tuple[Hashable, ...] | None = None  # the categories that its dtype lists, in order
    category_dtype: CategoryDtype | None = None  # of a dtype that lists them
    large_integers: np.ndarray | None = None  # the exact values, if float64 would round some
    stands_for: int | None = None  # the observed count, if these are only the distinct values

    @property
    def numbers(self) -> Tensor | None:
        """The values, unless there is text among them."""
        return self.values if isinstance(self.values, Tensor) else None

    @property
    def device(self) -> torch.device:
        """Where the values are."""
        return self.values.device if isinstance(self.values, Tensor) else torch.device("cpu")

    @property
    def categorical(self) -> bool:
        """Whether the dtype is boolean, text or categorical."""
        return self.boolean or self.declared_categorical or self.numbers is None

    @property
    def missing(self) -> np.ndarray:
        """`[n]`: which values are missing."""
        if isinstance(self.values, Tensor):
            return self.values.isnan().cpu().numpy()
        return np.equal(self.values, np.array(None))

    @property
    def observed(self) -> int:
        """The number of values that are not missing."""
        return int((~self.missing).sum()) if self.stands_for is None else self.stands_for

    def where(self, keep: Tensor) -> "Column":
        """The rows in the mask `keep`."""
        values, exact, mask = self.values, self.large_integers, keep.cpu().numpy()
        kept = values[keep.to(values.device)] if isinstance(values, Tensor) else values[mask]
        return replace(self, values=kept, large_integers=None if exact is None else exact[mask])

    def as_numbers(self) -> Tensor:
        """The values as numbers; text is refused."""
        return as_tensor(self.values, f"Column {self.name!r}")

    def as_objects(self) -> list[Any]:
        """The exact values as Python objects, with None where missing."""
        values = self.values if self.large_integers is None else self.large_integers
        return [value if value == value else None for value in values.tolist()]

    def find_distinct(self) -> list[Any]:
        """Return the distinct observed values as Python objects: numbers, then text, sorted."""
        if self.numbers is not None and self.large_integers is None:
            return self.numbers[~self.numbers.isnan()].unique().tolist()
        values = self.values if self.large_integers is None else self.large_integers
        return sort_values(set(values.tolist()) - {None})


def sort_values(values: set[Any]) -> list[Any]:
    """Return `values` as Python objects: numbers first, then text, each in rising order."""
    plain = [value.item() if isinstance(value, np.generic) else value for value in values]
    plain = [
        int(each) if isinstance(each, Decimal) and each == int(each) else each for each in plain
    ]
    return sorted(plain, key=lambda value: (isinstance(value, str), value))


def read_series(name: Name, series: "nw.Series[Any]") -> Column:
    """Return a column of a pandas or Polars frame."""
    dtype = series.dtype
    if dtype.is_temporal() and series.is_null().all():  # the dtype that pandas gives to NaT
        return read_objects(name, np.full(len(series), None))
    if dtype.is_temporal() or dtype.is_nested():
        raise TypeError(
            f"Column {name!r} has dtype {dtype}, which no family models. "
            "Convert it to numbers (for dates, days since an origin) or drop it."
        )
    boolean = dtype == nw.Boolean
    if (dtype.is_numeric() and not dtype.is_decimal()) or boolean:
        has_numpy_dtype = dtype not in (nw.Int128, nw.UInt128)
        values = (series if has_numpy_dtype else series.cast(nw.Float64)).to_numpy()
        if values.dtype != object:
            column = Column(name, as_tensor(values, f"Column {name!r}"), boolean)
            if dtype.is_integer() and has_large_values(values):
                if values.dtype.kind == "f":  # as nullable integers are
                    values = _convert_to_objects(series, may_round=True)
                column.large_integers = values
            return column
    levels, category_dtype = _get_levels(series)
    if levels and type(levels[0]).__name__ == "Interval":  # from `pandas.cut`; held as their text
        as_text = series.to_native().cat.rename_categories(str)
        return read_series(name, nw.from_native(as_text, series_only=True))
    has_numeric_levels = bool(levels and not isinstance(levels[0], str))
    return replace(
        read_objects(name, _convert_to_objects(series, may_round=has_numeric_levels)),
        declared_categorical=dtype in (nw.Categorical, nw.Enum),
        levels=levels,
        category_dtype=category_dtype,
    )


def read_objects(name: Name, objects: np.ndarray) -> Column:
    """Return a column of Python objects `[n]`, as numbers unless there is text among them."""
    kinds = set(map(type, objects)) - {type(None)}
    if not all(map(_is_supported, kinds)):
        objects = np.where(list(map(is_missing_object, objects)), np.array(None), objects)
        for kind in set(map(type, objects)) - {type(None)}:
            if not _is_supported(kind):
                raise TypeError(
                    f"Column {name!r} holds {kind.__name__} values, which no family models. "
                    "Convert it to numbers or text, or drop it."
                )
    objects = np.where(objects != objects, np.array(None), objects)
    kinds = set(map(type, objects)) - {type(None)}
    if any(issubclass(kind, str) for kind in kinds):
        return Column(name, objects)
    values = objects.astype(float)
    column = Column(name, share_memory(values), bool(kinds) and kinds <= {bool, np.bool_})
    is_exact = all(issubclass(kind, numbers.Integral | Decimal) for kind in kinds)
    if is_exact and has_large_values(values):
        column.large_integers = objects
    return column


def _is_supported(kind: type) -> bool:
    is_scalar = issubclass(kind, str | numbers.Real | Decimal | np.bool_)
    return is_scalar and kind is not np.timedelta64  # which counts as an integer


def _convert_to_objects(series: "nw.Series[Any]", may_round: bool) -> np.ndarray:
    """`to_numpy` is quicker, but beside a missing value it `may_round` integers to floats."""
    if may_round:
        objects = np.fromiter(series.to_list(), object, len(series))
    else:
        objects = series.to_numpy().astype(object)
    objects[series.is_null().to_numpy()] = None
    return objects


def _get_levels(series: "nw.Series[Any]") -> tuple[tuple[Any, ...] | None, CategoryDtype | None]:
    """Polars' `Categorical` lists none: its categories are shared by the whole process."""
    native = getattr(series.to_native(), "dtype", None)
    if series.implementation.is_pandas_like() and hasattr(native, "ordered"):
        dtype: Any = native
        return tuple(dtype.categories.tolist()), "ordered" if dtype.ordered else "unordered"
    if isinstance(series.dtype, nw.Enum):
        return tuple(series.dtype.categories), "ordered"
    return None, None
