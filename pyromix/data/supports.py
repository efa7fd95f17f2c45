"""Which values a column may hold."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pyromix.data.arrays import MAX_EXACT_INTEGER
from pyromix.data.columns import CategoryDtype, Column
from pyromix.data.screening import refuse_inconsistent_spellings

MAX_CATEGORIES = 2**16 - 1


@dataclass(frozen=True)
class Support:
    """An interval of finite numbers, or of whole numbers."""

    description: str
    low: float = -torch.inf
    high: float = torch.inf
    whole: bool = False
    gaps: bool = True  # whether a value may be missing

    @property
    def size(self) -> int:
        """The number of values, if they are codes from 0."""
        return int(self.high) + 1

    def refuses(self, x: Tensor) -> Tensor:
        """Which cells of `x` are not allowed."""
        x = x.double()
        outside = (x.isinf() if self.gaps else ~x.isfinite()) | (x < self.low) | (x > self.high)
        return outside | (x.frac().abs() > 0) if self.whole else outside

    def surely_allows(self, x: Tensor) -> bool:
        """A quick test that `x` has no gap and no refused cell."""
        ends = torch.aminmax(x) if x.is_contiguous() else (x.amin(), x.amax())  # it would copy
        low, high = map(float, ends)
        inside = self.low <= low and high <= self.high and high - low < torch.inf
        return inside and not (self.whole and x.is_floating_point() and bool(x.frac().any()))


REAL = Support("finite numbers")
BINARY = Support("binary values (0 and 1, or booleans)", 0, 1, whole=True)
COUNT = Support("counts (whole numbers from 0)", 0, whole=True)


def codes_below(size: int) -> Support:
    """The codes of `size` declared categories."""
    return Support(f"the category codes 0 to {size - 1}", 0, size - 1, whole=True)


@dataclass(frozen=True)
class Categories:
    """A column's distinct values, in order. A value's code is its position."""

    values: tuple[Hashable, ...]
    dtype: CategoryDtype | None = field(default=None, compare=False)  # for draws, if declared

    @classmethod
    def seen_in(cls, column: Column) -> "Categories":
        """The levels that a column's dtype lists, or else its sorted distinct values."""
        values: list[Any] = list(column.levels or column.find_distinct())
        if not values or not column.observed:
            raise ValueError(f"Column {column.name!r} has no observed value. Drop it.")
        if len(values) > MAX_CATEGORIES:
            raise ValueError(
                f"Column {column.name!r} has {len(values):,} categories; the limit is "
                f"{MAX_CATEGORIES:,}. Group them, or drop the column."
            )
        for value in values:
            if isinstance(value, float) and abs(value) > MAX_EXACT_INTEGER:
                raise ValueError(
                    f"Column {column.name!r} holds {value}, a float too large to be a category: "
                    "distinct codes may have been rounded to it. Read the column as integers "
                    '(dtype="Int64" in pandas) or text, or set the value to NaN.'
                )
        if not column.declared_categorical and column.numbers is None:
            refuse_inconsistent_spellings(column.name, values)
        elif not column.levels and column.numbers is not None and not any(v % 1 for v in values):
            values = [bool(value) if column.boolean else int(value) for value in values]
        return cls(tuple(values), column.category_dtype)

    @property
    def size(self) -> int:
        """The number of categories."""
        return len(self.values)

    @cached_property
    def has_text(self) -> bool:
        """Whether some value is text."""
        return any(isinstance(value, str) for value in self.values)

    @cached_property
    def numeric(self) -> bool:
        """Whether a float tensor can hold the values themselves. Otherwise it holds their codes."""
        values: Any = self.values
        return not self.has_text and max(map(abs, values)) <= MAX_EXACT_INTEGER

    def in_tensors(self, device: torch.device) -> Tensor:
        """What stands for each category in a tensor."""
        values = self.values if self.numeric else range(len(self.values))
        return torch.tensor(values, dtype=torch.float64, device=device)

    def encode(self, column: Column, from_tensor: bool) -> Tensor:
        """Codes `[n]`: NaN if missing, and −1 for a value that is not among the categories."""
        numbers = column.numbers if column.large_integers is None else None
        if numbers is not None and not self.numeric:
            holds_codes = from_tensor and (self.has_text or numbers.is_floating_point())
            numbers = numbers if holds_codes else None
        if numbers is None:
            codes: dict[Any, float] = {value: code for code, value in enumerate(self.values)}
            codes[None] = torch.nan
            listed = [codes.get(value, -1) for value in column.as_objects()]
            return torch.tensor(listed, dtype=torch.float32, device="cpu").to(column.device)
        values = numbers.double().contiguous()
        known, order = self.in_tensors(values.device).sort()
        if known.frac().any() and torch.equal(known, known.float().double()):
            values = values.where(values.frac() == 0, values.float())  # they came from float32
        if numbers.is_floating_point():
            known = known.to(numbers.dtype).double()  # float32 0.1 is the category 0.1
        rank = torch.searchsorted(known, values).clamp(max=len(known) - 1)
        code = torch.where(known[rank] == values, order[rank], -1)
        return code.float().where(~values.isnan(), torch.nan)
