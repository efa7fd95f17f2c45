"""The columns of a model: their names, their supports, and the encoding of tables by them."""

import difflib
import functools
import numbers
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyromix.data.cells import Cells, transpose_row
from pyromix.data.columns import Name
from pyromix.data.rows import Rows, blocks, zeros
from pyromix.data.supports import Categories, Support


class Unseen(NamedTuple):
    """The cells of one column whose values are not among its categories."""

    position: int
    rows: Tensor  # [n] mask
    example: Any


@dataclass(frozen=True)
class Schema:
    """What a model knows of its columns."""

    names: Sequence[Name]  # positions, unless it was fitted to a frame
    supports: Sequence[Support | Categories]
    library: str | None = None  # of the frame that it was fitted to
    classes: Categories | None = None  # the text labels that the first components stand for

    def __len__(self) -> int:
        return len(self.names)

    @property
    def named(self) -> bool:
        """Whether a frame's columns are matched by name."""
        return not isinstance(self.names, range)

    @functools.cached_property
    def categories(self) -> dict[int, Categories]:
        """The columns that are held as codes, by position."""
        return {j: kind for j, kind in enumerate(self.supports) if isinstance(kind, Categories)}

    @functools.cached_property
    def _groups(self) -> dict[Support, list[int]]:
        """The other columns, by support."""
        groups = defaultdict(list)
        for j, support in enumerate(self.supports):
            if isinstance(support, Support):
                groups[support].append(j)
        return dict(groups)

    def positions(self, columns: Any) -> list[int]:
        """Where the given columns stand."""
        return locate(columns, self.names)

    def select(self, keep: Sequence[int]) -> "Schema":
        """Some of the columns: names are kept, positions restart at 0."""
        names = tuple(self.names[j] for j in keep) if self.named else range(len(keep))
        return replace(self, names=names, supports=tuple(self.supports[j] for j in keep))

    def part(self, columns: Sequence[int]) -> "Schema":
        """Some of the columns, under the names or positions that they have here."""
        return replace(self.select(columns), names=tuple(self.names[j] for j in columns))

    def read_table(self, x: Any) -> Cells:
        """Return the rows of a query. One row of a pandas frame is a table too."""
        return Cells(transpose_row(x, self.names) if self.named else x)

    def find_in(self, cells: Cells) -> Sequence[int]:
        """Where each column stands in a table: by name in frames, else by position."""
        if self.named and cells.frame is not None:
            where = {name: j for j, name in enumerate(cells.names)}
            if absent := [name for name in self.names if name not in where]:
                raise ValueError(
                    f"x lacks the columns {absent}. Add them (NaN means unknown), or take a "
                    "marginal over the others."
                )
            return [where[name] for name in self.names]
        if cells.d != len(self):
            raise ValueError(
                f"x has {cells.d} columns, but the model has {len(self)}: "
                f"it needs shape [rows, {len(self)}]. Pass a single row as [row]."
            )
        return range(len(self))

    def encode(
        self, cells: Cells, device: torch.device | None, where: Sequence[int] | None = None
    ) -> tuple[Rows, list[Unseen]]:
        """The table as validated rows, in which unseen categories are gaps."""
        where = self.find_in(cells) if where is None else where
        unseen: list[Unseen] = []
        x = None if self.categories else cells.at_once(where)
        if x is None:
            columns = [self._encode_column(cells, at, j, unseen) for j, at in enumerate(where)]
            narrow = cells.narrow(where) and all(each.itemsize <= 4 for each in columns)
            dtype = torch.float32 if narrow else torch.float64
            if all(each.dtype == torch.uint8 for each in columns):
                dtype = torch.uint8
            x = zeros((len(self), cells.n), dtype, columns[0].device).T  # by column
            for j, column in enumerate(columns):
                x[:, j] = column
        x = x.to(device)
        unseen = [each._replace(rows=each.rows.to(x.device)) for each in unseen]
        return Rows(x, gaps=self._check(x)), unseen

    def encode_others(self, cells: Cells, unknown: Sequence[int], device: torch.device) -> Rows:
        """All but the `unknown` columns, which the table may hold or leave out, in float64."""
        others = sorted(set(range(len(self))) - set(unknown))
        if not others:
            return Rows(torch.empty(cells.n, 0, dtype=torch.float64, device=device))
        part, where = self.part(others), None
        if not (self.named and cells.frame is not None):
            whole = self.find_in(cells) if cells.d != len(others) else None
            where = range(cells.d) if whole is None else [whole[j] for j in others]
        rows, unseen = part.encode(cells, device, where)
        part.refuse(unseen)
        if cells.tracked is not None and where is not None:
            rows = replace(rows, x=part.attach_gradient(rows.x, cells.tracked[:, list(where)]))
        return replace(rows, x=rows.x.double())

    def decode(self, x: Tensor) -> Tensor:
        """Rows `[..., d]` with numeric categories as their own values; text stays in codes."""
        x = x.to(torch.float64, copy=True) if self.categories else x
        for j, categories in self.categories.items():
            values = categories.in_tensors(x.device)[x[..., j].nan_to_num().long()]
            x[..., j] = values.masked_fill(x[..., j].isnan(), torch.nan)
        return x

    def attach_gradient(self, encoded: Tensor, given: Tensor) -> Tensor:
        """Return the tensor `given [..., d]`, which autograd follows, with its `encoded` codes."""
        given = given.to(encoded.device)
        if not self.categories:
            return given
        is_coded = [j in self.categories for j in range(len(self))]
        return torch.where(torch.tensor(is_coded, device=encoded.device), encoded, given)

    def value(self, j: int, cell: float) -> Any:
        """One encoded cell of column `j` as the user knows it; None for a gap."""
        if cell != cell:
            return None
        return self.categories[j].values[int(cell)] if j in self.categories else cell

    def as_tensor(self, cells: Cells, device: torch.device) -> Tensor:
        """A table as the floats that a Pyro site observes."""
        rows, unseen = self.encode(cells, device)
        self.refuse(unseen)
        return self.decode(rows.x.to(rows.result_dtype))

    def refuse(self, unseen: list[Unseen]) -> None:
        """Raise if there is an unseen category."""
        for position, rows, example in unseen:
            known = list(self.categories[position].values)
            raise ValueError(
                f"Column {self.names[position]!r} has no category {example!r} "
                f"(row {int(rows.nonzero()[0])}). "
                f"Its categories are {known[:20]}{' and more' * (len(known) > 20)}."
            )

    def _encode_column(self, cells: Cells, at: int, j: int, unseen: list[Unseen]) -> Tensor:
        column = cells.column(at)
        column.name = self.names[j]
        if j not in self.categories:
            return column.as_numbers()
        codes = self.categories[j].encode(column, from_tensor=cells.matrix is not None)
        new = codes < 0
        if new.any():
            unseen.append(Unseen(j, new, column.where(new).as_objects()[0]))
        return codes.masked_fill(new, torch.nan)

    def _check(self, x: Tensor) -> bool:
        """Raise for the first cell outside its support. Returns whether there are gaps."""
        gaps = False
        for span in blocks(len(x), len(self), 2**21):
            for support, columns in self._groups.items():
                block = x[span] if len(columns) == len(self) else x[span, columns]
                if support.surely_allows(block):
                    continue
                gaps = True
                if (refused := support.refuses(block)).any():
                    row, j = refused.nonzero()[0].tolist()
                    raise ValueError(
                        f"Column {self.names[columns[j]]!r} holds {block[row, j].item()} in row "
                        f"{span.start + row}, but its family takes {support.description}. "
                        "Correct the value, or choose another family."
                    )
            gaps = gaps or (bool(self.categories) and bool(x[span].isnan().any()))
        return gaps


def listed(columns: Any) -> list[Name]:
    """One column or several, as a list."""
    if hasattr(columns, "tolist"):
        columns = columns.tolist()
    several = isinstance(columns, Iterable) and not isinstance(columns, str)
    return list(columns) if several else [columns]


def locate(columns: Any, names: Sequence[Name]) -> list[int]:
    """The positions among `names` of one column or several, each given by name or position."""
    columns = [columns] if isinstance(columns, tuple) and columns in names else listed(columns)
    where = {name: j for j, name in enumerate(names)}
    if bool in map(type, columns) and bool not in map(type, names):
        raise TypeError(f"Give columns by name or position, not as a mask: {columns}.")
    numbered = any(isinstance(name, numbers.Integral) for name in names)
    positions = []
    for column in columns:
        position = where.get(column)
        by_position = isinstance(column, numbers.Integral) and (not numbered or int(column) < 0)
        if position is None and by_position and -len(names) <= column < len(names):
            position = int(column) % len(names)
        if position is None:
            close = difflib.get_close_matches(str(column), [str(name) for name in names], 5, 0)
            raise ValueError(f"Unknown column {column!r}. The nearest are {', '.join(close)}.")
        positions.append(position)
    if len(set(positions)) < len(positions):
        raise ValueError(f"A column is given twice in {list(columns)}.")
    return positions
