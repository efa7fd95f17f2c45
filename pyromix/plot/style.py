"""What the pictures share: axes, colours and text."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

INK, GREY, PALE = "#22262b", "#7b838c", "#d9dde2"
BLUE, RED = "#2a6fbb", "#d9572b"
PALETTE = BLUE, RED, "#1f9e78", "#9a5fc0", "#dba400", "#3fb4d8", "#d864a4", "#86a32e", "#8a5a3c"
# Keeps matplotlib from reading a user's text as a formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def colour(index: int) -> str:
    """The colour of a component or a curve."""
    return PALETTE[index % len(PALETTE)]


def new_axes(rows: int, columns: int, width: float, height: float) -> np.ndarray:
    """`[rows, columns]` axes in a new figure, with its size in inches."""
    from matplotlib import pyplot  # those who bring their own axes never need a backend

    size = width, height
    return pyplot.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)[1]


def axes_or_new(ax: Axes | None, width: float = 6.0, height: float = 4.0) -> Axes:
    """The caller's axes, or new ones."""
    if ax is None:
        ax = new_axes(1, 1, width, height)[0, 0]
    require(ax, Axes, "ax must be one matplotlib Axes")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def require(value: Any, kind: Any, expected: str) -> None:
    """Raise unless an argument is of the right kind."""
    if not isinstance(value, kind):
        raise TypeError(f"{expected}, not a {type(value).__name__}.")


def legend(ax: Axes, entries: Mapping[str, Artist], **options: Any) -> None:
    """A legend whose labels are drawn as they are written."""
    look: dict[str, Any] = {"fontsize": "small", "edgecolor": "none", "handlelength": 1.2}
    drawn = ax.legend(list(entries.values()), ["label"] * len(entries), **(look | options))
    for text, label in zip(drawn.get_texts(), entries, strict=True):
        text.set(text=label, **LITERAL)  # only now, or a leading underscore could hide it


def note(ax: Axes, text: str) -> None:
    """A remark above the top right corner, which leaves the title to the caller."""
    ax.set_title(text, loc="right", fontsize="x-small", color=GREY, **LITERAL)


def shortened(value: Any, most: int) -> str:
    """Text of at most `most` characters. It loses its middle, as names often differ at the end."""
    text, half = str(value), (most - 1) // 2
    return text if len(text) <= most else f"{text[:half]}…{text[-half:]}"


def whole_ticks() -> MaxNLocator:
    """Ticks for an axis that counts."""
    return MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
