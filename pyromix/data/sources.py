"""What the user passed as `x`: one table, a memory map, or batches."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from pyromix.data import loaders
from pyromix.data.arguments import align_series, get_index
from pyromix.data.batches import Batch, read_batch
from pyromix.data.cells import Cells, as_frame
from pyromix.data.rows import blocks

PART_CELLS = 2**22  # a stream is read in parts of about this size


def is_batched(x: Any) -> bool:
    """Whether `x` is a collection of tables, and not one table."""
    if isinstance(x, list | tuple):
        first = x[0] if x else None
        first = first[0] if isinstance(first, list | tuple) and first else first
        return isinstance(first, Mapping) or len(getattr(first, "shape", ())) >= 2
    single = isinstance(x, Mapping | Iterator | range | str) or hasattr(x, "shape")
    return isinstance(x, Iterable) and not single and as_frame(x) is None


class Source:
    """This process's rows, as batches that can be read again and again."""

    def __init__(self, x: Any, cut: bool = False, **per_row: Any) -> None:
        """`per_row` has the arguments of `read_batch`. With `cut`, a table is read a piece at a
        time, and never copied whole."""
        self.x = loaders.remove_shuffling(x)
        self.per_row = {name: value for name, value in per_row.items() if value is not None}
        self.table = None if is_batched(x) or cut else read_batch(x, **per_row)
        # The other arguments name a column of each batch.
        self.vectors = [name for name, value in self.per_row.items() if not isinstance(value, str)]
        if self.vectors and isinstance(x, list | tuple) and x and is_batched(x):
            indexes = list(map(get_index, x))
            index = (
                None if any(each is None for each in indexes) else indexes[0].append(indexes[1:])
            )
            for name in self.vectors:  # each batch may count its own rows from 0
                self.per_row[name] = align_series(per_row[name], index, name, allow_repeats=False)
        if self.vectors and is_batched(x) and not self._has_fixed_order():
            raise ValueError(
                f"The batches of x may come in any order, so {self.vectors[0]} cannot be assigned "
                f"to their rows. Make each batch a dict with the keys 'x' and {self.vectors[0]!r}."
            )

    def __iter__(self) -> Iterator[Batch]:
        if self.table is not None:
            yield from [self.table] * (self.table.cells.n > 0)
            return
        start = 0
        for index, item in enumerate(self._items()):
            with self.naming(index):
                batch = self._read(item, start)
            start += batch.cells.n
            if batch.cells.n:
                yield batch
        for name in self.vectors:
            if len(self.per_row[name]) != start:
                raise ValueError(f"{name} must hold one value for each of the {start} rows.")

    @contextlib.contextmanager
    def naming(self, index: int) -> Iterator[None]:
        """Say in an error which batch it is about."""
        try:
            yield
        except (ValueError, TypeError) as error:
            if self.table is not None:
                raise
            where = f"batch {index}"
            if not is_batched(self.x):
                where = f"the rows counted from {self._spans()[index].start:,}"
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"In {where}: {error}") from error

    def _spans(self) -> list[slice]:
        return list(blocks(len(self.x), int(np.prod(self.x.shape[1:])), PART_CELLS))

    def _items(self) -> Iterable[Any]:
        if is_batched(self.x):
            return loaders.iterate_batches(self.x)
        return (self.x[span] for span in self._spans())

    def _read(self, item: Any, start: int) -> Batch:
        given = self._unpack(item)
        stop = start + len(given["x"])
        for name, values in self.per_row.items():
            if name in given:
                raise ValueError(f"{name} are given both in the batches and as an argument.")
            given[name] = values[start:stop] if name in self.vectors else values
        return read_batch(**given)

    def _unpack(self, item: Any) -> dict[str, Any]:
        if isinstance(item, list | tuple) and len(item) == 1:
            item = item[0]
        given = dict(item) if isinstance(item, Mapping) else {"x": item}
        flat = is_batched(self.x) and len(getattr(given.get("x"), "shape", ())) != 2
        if flat or not given.keys() <= {"x", "weights", "sampling_weights", "labels"}:
            raise TypeError(
                "A batch must be a table of shape [rows, columns], or a dict with one under the "
                "key 'x' and optionally 'weights' or 'sampling_weights', and 'labels'."
            )
        return given

    def _has_fixed_order(self) -> bool:
        """A sampler shows its order. Any other iterable must give one first batch for two seeds."""
        if isinstance(self.x, list | tuple):
            return True

        def read_first_batch(seed: int) -> list[list[Any]]:
            for item in loaders.iterate_batches(self.x, seed):
                cells = Cells(self._unpack(item)["x"])
                return [cells.column(j).as_objects()[:1000] for j in range(cells.d)]
            return []

        return not loaders.has_unknown_order(self.x) and read_first_batch(0) == read_first_batch(1)
