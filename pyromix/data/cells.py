"""Reading a user's tensor, array, list or frame, before any family gives it meaning."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import torch
from narwhals.dependencies import is_pandas_like_series
from torch import Tensor

from pyromix.data.arrays import NARROW_FLOATS, as_tensor, has_large_values, read_array, share_memory
from pyromix.data.columns import Column, Name, read_objects, read_series


class Cells:
    """A table `[n, d]` as the user holds it. Its columns are named by position unless a frame."""

    def __init__(self, table: Any) -> None:
        self.frame: nw.DataFrame[Any] | None = as_frame(table)
        self.matrix: Tensor | None = None
        self._objects: np.ndarray | None = None
        self._integers: Any = None  # 64-bit ones as given, since `matrix` may round them
        self.tracked: Tensor | None = None  # the table itself, if autograd follows it
        self._boolean = False
        if self.frame is not None:
            shape: tuple[int, ...] = self.frame.shape
        else:
            if isinstance(table, str | Mapping | os.PathLike):
                raise TypeError(f"x must be a table, not a {type(table).__name__}. Make a frame.")
            array = table if isinstance(table, Tensor) else read_array(table, "x")
            array = array[:, None] if array.ndim == 1 else array
            shape = tuple(array.shape)
            self._boolean = array.dtype == (torch.bool if isinstance(array, Tensor) else bool)
            if isinstance(array, np.ndarray) and array.dtype.kind in "OUST":
                self._objects = array.astype(object)
            else:
                self.matrix = as_tensor(array, "x")
                if isinstance(array, Tensor) and array.requires_grad and torch.is_grad_enabled():
                    self.tracked = array
                self._integers = array if str(array.dtype).endswith("int64") else None
        if len(shape) != 2 or shape[1] == 0:
            raise ValueError(
                f"x must have shape [rows, columns] or [rows], not {list(shape)}. "
                "Flatten each observation into one row."
            )
        self.n, self.d = shape
        self.names: Sequence[Name] = range(self.d) if self.frame is None else self.frame.columns

    @property
    def library(self) -> str | None:
        """The name of the frame's library, if it is a frame."""
        return None if self.frame is None else str(self.frame.implementation.value)

    @cached_property
    def has_large_integers(self) -> bool:
        """Whether `matrix` holds integers that float64 may round."""
        return (
            self._integers is not None and self.matrix is not None and has_large_values(self.matrix)
        )

    def column(self, position: int) -> Column:
        """The column at a position."""
        name = self.names[position]
        if self.matrix is not None:
            column = Column(name, self.matrix[:, position], self._boolean)
            if self.has_large_integers and has_large_values(column.values):
                exact = self._integers[:, position]
                column.large_integers = exact.cpu().numpy() if isinstance(exact, Tensor) else exact
            return column
        if self._objects is not None:
            return read_objects(name, self._objects[:, position])
        assert self.frame is not None
        return read_series(name, self.frame.get_column(name))  # type: ignore[arg-type]

    def drop_columns(self, names: Sequence[str]) -> "Cells":
        """Return a frame without the columns `names`."""
        return Cells(self.frame.drop(names)) if names and self.frame is not None else self

    def at_once(self, positions: Sequence[int]) -> Tensor | None:
        """These columns in one step, if the table is a matrix or they share one float dtype."""
        run = range(positions[0], positions[0] + len(positions))
        in_order = list(positions) == list(run)
        if self.frame is None:
            chosen = slice(run.start, run.stop) if in_order else list(positions)
            return None if self.matrix is None else self.matrix[:, chosen]
        frame = self.frame if in_order and len(run) == self.d else self.frame[:, list(positions)]
        if not of_one_float_dtype(frame):
            return None
        values = frame.to_numpy()
        # Nullable dtypes give objects.
        return share_memory(values) if values.dtype.kind == "f" else None

    def narrow(self, positions: Sequence[int]) -> bool:
        """Whether these columns hold floats, and float32 holds all their numbers exactly."""
        if self.frame is None:
            return self.matrix is not None and self.matrix.dtype in NARROW_FLOATS
        dtypes = self.frame.schema.dtypes()
        numeric = {type(dtypes[j]) for j in positions if dtypes[j].is_numeric()}
        floats = {nw.Float16, nw.Float32}
        return bool(numeric & floats) and numeric <= floats | {nw.Int8, nw.UInt8, nw.Int16}


def as_frame(table: Any) -> "nw.DataFrame[Any] | None":
    """A pandas or Polars frame or series under narwhals; None for anything else."""
    if isinstance(table, Tensor | np.ndarray):
        return None
    wrapped = nw.from_native(table, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError("x is a lazy frame. Pass x.collect().")
    if isinstance(wrapped, nw.Series):
        return wrapped.to_frame()
    return wrapped if isinstance(wrapped, nw.DataFrame) else None


def transpose_row(table: Any, names: Sequence[Name]) -> Any:
    """Return a pandas series that is indexed by column `names` as a frame of one row.

    Any other `table` is returned as it is.
    """
    if not is_pandas_like_series(table) or (len(names) == 1 and table.name in names):
        return table
    # Integer names are also in the default index of any long series.
    is_row = any(name in table.index for name in names if isinstance(name, str | tuple)) or (
        1 < len(names) == len(table) and set(names) == set(table.index)
    )
    return table.to_frame().T if is_row else table


def of_one_float_dtype(frame: "nw.DataFrame[Any]") -> bool:
    """Whether a frame can be handled as one matrix."""
    return set(frame.schema.dtypes()) in ({nw.Float32()}, {nw.Float64()})
