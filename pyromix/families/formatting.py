"""A family or prior as one line of text, which shows the values that tell it from others."""

import dataclasses
from typing import Any

import numpy as np
from torch import Tensor
from torch.distributions import Distribution

MAX_ENTRIES = 6  # of an array; the rest are elided


def format_value(value: Any) -> str:
    """Return `value` as a call with its arguments. Torch's own `repr` hides most of them."""
    if isinstance(value, Tensor | np.ndarray):
        entries = value.flatten()[:MAX_ENTRIES].tolist()
        text = ", ".join(f"{entry:.6g}" for entry in entries)
        is_elided = len(value.flatten()) > MAX_ENTRIES
        return f"[{text}{', ...' * is_elided}]" if value.ndim else text
    if isinstance(value, Distribution):
        keys = list(value.arg_constraints)[:2]  # any others restate the second
        arguments = {key: getattr(value, key) for key in keys}
    elif dataclasses.is_dataclass(value):
        arguments = {
            field.name: given
            for field in dataclasses.fields(value)
            if field.repr and not _is_default(given := getattr(value, field.name), field.default)
        }
    else:
        return repr(value)
    listed = ", ".join(f"{key}={format_value(each)}" for key, each in arguments.items())
    return f"{type(value).__name__}({listed})"


def _is_default(value: Any, default: Any) -> bool:
    return type(value) is type(default) and bool(value == default)
