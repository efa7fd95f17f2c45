"""What choosing a model needs to know of the training data: its columns and their values."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import torch

from pyromix.data.columns import Column, Name, read_objects, sort_values
from pyromix.data.ranks import Ranks
from pyromix.data.screening import refuse_missing_markers
from pyromix.data.sources import Source
from pyromix.data.supports import MAX_CATEGORIES, Categories


class Outline(Protocol):
    """The columns of a table. `Cells` and `Survey` are outlines."""

    @property
    def names(self) -> Sequence[Name]: ...
    @property
    def d(self) -> int: ...
    @property
    def library(self) -> str | None: ...
    def column(self, position: int) -> Column: ...


class Header(NamedTuple):
    """What the first batch shows of all."""

    names: Sequence[Name]
    library: str | None
    device_type: str
    has_sampling_weights: bool
    may_have_text_labels: bool


class Survey:
    """The `Outline` of all batches on all ranks. Its columns hold their distinct values."""

    def __init__(self, sources: Sequence[Source], ranks: Ranks) -> None:
        """The first source gives the columns. The others only add categories."""
        self.sources, self.ranks = sources, ranks
        self._headers = [each for each in ranks.gather(self._read_header) if each is not None]
        if not self._headers:
            raise ValueError("x is empty: it has no rows to fit.")
        self.names, self.library, self.device_type, self.has_sampling_weights, _ = self._headers[0]
        self.d = len(self.names)

    def column(self, position: int) -> Column:
        """A column, or as much of it as choosing categories needs."""
        if self.ranks.group is None and len(self.sources) == 1 and self.sources[0].table:
            return self.sources[0].table.column(position)
        return self._columns[position]

    def find_classes(self) -> Categories | None:
        """Return the distinct labels, if they are text."""
        if not any(header.may_have_text_labels for header in self._headers):
            return None
        labels = _merge_columns(self.ranks.gather(self._collect_labels))
        if labels.numbers is not None:
            return None
        refuse_missing_markers(labels)
        return Categories.seen_in(labels)

    def _read_header(self) -> Header | None:
        for cells, _, labels, has_sampling_weights in self.sources[0]:
            device_type = "cpu" if cells.matrix is None else cells.matrix.device.type
            may_be_text = labels is not None and (labels.numbers is None or not labels.observed)
            return Header(
                cells.names, cells.library, device_type, has_sampling_weights, may_be_text
            )
        return None

    @cached_property
    def _columns(self) -> list[Column]:
        """This takes a sweep, which only a family with categories asks for."""
        by_rank = self.ranks.gather(self._sweep)
        return [_merge_columns([own[j] for own in by_rank]) for j in range(self.d)]

    def _sweep(self) -> list[Column]:
        columns = [_make_empty_column(name) for name in self.names]
        for source in self.sources:
            for index, batch in enumerate(source):
                is_named = self.library is not None and batch.cells.library is not None
                keys = batch.cells.names if is_named else range(batch.cells.d)
                positions = {key: position for position, key in enumerate(keys)}
                with source.naming(index):
                    for j, name in enumerate(self.names):
                        # A batch that lacks the column is refused when it is encoded.
                        position = positions.get(name if is_named else j)
                        if position is not None and len(columns[j].values) <= MAX_CATEGORIES:
                            columns[j] = _merge_columns([columns[j], batch.column(position)])
        return columns

    def _collect_labels(self) -> Column:
        labels = _make_empty_column("labels")
        for batch in self.sources[0]:
            if batch.labels is not None:
                labels = _merge_columns([labels, batch.labels])
        return labels


def _make_empty_column(name: Name) -> Column:
    return Column(name, torch.empty(0, device="cpu"), stands_for=0)


def _merge_columns(columns: list[Column]) -> Column:
    """One column with the distinct values of several. An empty one says nothing of the dtype."""
    filled, name = [column for column in columns if column.observed] or columns[:1], columns[0].name
    if all(column.numbers is not None and column.large_integers is None for column in filled):
        numbers = torch.cat([column.as_numbers().cpu().double() for column in filled])
        merged = Column(name, numbers[~numbers.isnan()].unique())
    else:
        distinct = {value for column in filled for value in column.find_distinct()}
        merged = read_objects(name, np.array(list(distinct), object))
    merged = replace(
        merged,
        boolean=all(column.boolean for column in filled),
        declared_categorical=any(column.declared_categorical for column in filled),
        stands_for=sum(column.observed for column in filled),
    )
    if not (declared := [column for column in filled if column.levels]):
        return merged
    # Batches that were each made categorical on their own list only their own values, sorted.
    values = set(merged.find_distinct()).union(*(column.levels or () for column in declared))
    complete = (column.levels for column in declared if set(column.levels or ()) == values)
    levels = next(complete, tuple(sort_values(values)))
    return replace(merged, levels=levels, category_dtype=declared[0].category_dtype)
