"""Checking and aligning the arguments that come beside a table."""

import math
import numbers
from typing import Any


def whole_number(value: Any, argument: str, low: int, high: float = math.inf) -> int:
    """A user's integer argument, checked."""
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{argument} must be a whole number, not {value!r}.")
    if not low <= int(value) <= high:
        limits = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"{argument} must be {limits}, not {value}.")
    return int(value)


def get_index(table: Any) -> Any:
    """Return the index of a pandas frame or series, or None for anything else."""
    index = getattr(table, "index", None)
    return index if hasattr(index, "equals") else None  # a list's `index` is a method


def align_series(value: Any, index: Any, argument: str, allow_repeats: bool = True) -> Any:
    """Return `value` in the order of `index`, which is that of x, if both come from pandas."""
    own = get_index(value)
    if index is None or own is None or own.equals(index):
        return value
    is_ambiguous = not own.is_unique or not (allow_repeats or index.is_unique)
    if is_ambiguous or own.nlevels != index.nlevels or not index.isin(own).all():
        raise ValueError(
            f"The index of {argument} does not match the index of x, so its values cannot be "
            f"assigned to rows. To assign them by position, pass {argument}.to_numpy()."
        )
    return value.reindex(index)
