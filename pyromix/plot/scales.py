"""How one column lies along an axis: what is in view, and where its density is taken."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axis import Axis, XAxis

from pyromix.data.supports import Categories, Support
from pyromix.plot import style

MOST_LEVELS = 30  # more counts than this are drawn like real numbers; more categories are cut
LETTERS_PER_INCH = 11
SLANTED: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}


@dataclass(frozen=True)
class Scale:
    """A column's axis. A discrete one has `levels`, the cells in view, and may have `labels`."""

    name: str
    low: float
    high: float
    whole: bool = False
    levels: np.ndarray | None = None
    labels: list[str] | None = None

    def place(self, cells: np.ndarray) -> np.ndarray:
        """`[n]`: where cells lie on the axis; NaN for those that are missing or out of view."""
        if self.levels is not None and self.labels is not None:
            return np.where(np.isin(cells, self.levels), self.levels.searchsorted(cells), np.nan)
        return np.where((self.low <= cells) & (cells <= self.high), cells, np.nan)

    def grid(self, draws: np.ndarray, size: int, beyond: bool = False) -> np.ndarray:
        """Cells at which to take the density. They crowd where the `draws` do, to catch spikes.
        With `beyond`, they go on past the view for as far as the density does."""
        if self.levels is not None:
            return self.levels
        crowded = np.quantile(draws, np.linspace(0, 1, size // 2), method="nearest")
        grid = np.concatenate([np.linspace(self.low, self.high, size), crowded])
        if beyond:
            low, high = np.quantile(draws, [0.001, 0.999])
            wide = low + (high - low) * np.linspace(-0.2, 1.2, size // 2)
            grid = np.concatenate([grid, wide[(wide < self.low) | (self.high < wide)]])
        grid = grid.round().clip(0) if self.whole else grid
        return np.unique(grid[beyond | (self.low <= grid) & (grid <= self.high)])

    def apply(self, axis: Axis) -> None:
        """Give an axis its name, limits and ticks."""
        across = isinstance(axis, XAxis)
        (axis.axes.set_xlim if across else axis.axes.set_ylim)(self.low, self.high)
        axis.set_label_text(self.name, **style.LITERAL)
        if self.labels is not None:
            letters = LETTERS_PER_INCH * axis.axes.bbox.width / axis.axes.figure.dpi
            crowded = across and len(self.labels) * max(map(len, self.labels)) > letters
            look = style.LITERAL | (SLANTED if crowded else {})
            axis.set_ticks(range(len(self.labels)), self.labels, **look)
        elif self.whole:
            axis.set_major_locator(style.whole_ticks())


def scale_for(
    name: Any, support: Support | Categories, cells: np.ndarray, draws: np.ndarray
) -> Scale:
    """The axis for a column's observed `cells [n]`, of which there may be none, and `draws`."""
    name = style.shortened(name, 40) if isinstance(name, str) else f"column {name}"
    if isinstance(support, Categories) or support.high < np.inf:
        seen = np.bincount(np.concatenate([cells, draws]).astype(int), minlength=support.size)
        levels = np.sort(np.argsort(-seen, kind="stable")[:MOST_LEVELS])
        if len(levels) < support.size:
            name += f" (the commonest {len(levels)} of {support.size:,})"
        values = support.values if isinstance(support, Categories) else range(support.size)
        labels = [style.shortened(values[code], 25) for code in levels]
        return Scale(name, -0.6, len(levels) - 0.4, True, levels.astype(float), labels)

    low, high = np.quantile(draws, [0.003, 0.997], method="nearest")
    near_low, near_high = bulk(cells if len(cells) else draws)
    if near_low < near_high:  # the model may widen the view, but not squash the rows
        room = (near_high - near_low) / 4
        low, high = np.clip([low, high], [near_low - room, near_high], [near_low, near_high + room])
    else:
        low, high = min(low, near_low), max(high, near_high)
    if support.whole and high - low < MOST_LEVELS:
        levels = np.arange(np.floor(low), np.ceil(high) + 1)
        return Scale(name, levels[0] - 0.6, levels[-1] + 0.6, True, levels)
    margin = 0.04 * (high - low) or 0.5
    return Scale(name, max(low - margin, support.low - 0.5), high + margin, support.whole)


def bulk(values: np.ndarray, tail: float = 0.05) -> tuple[float, float]:
    """The least and the greatest of `values`, apart from far outliers."""
    least, low = np.quantile(values, [tail / 5, tail], method="higher")
    high, most = np.quantile(values, [1 - tail, 1 - tail / 5], method="lower")
    if (width := high - low) > 0:
        # A small cluster is no outlier, unless to show it would squash everything else.
        low = min(low - 2 * width, least if least > low - 12 * width else low)
        high = max(high + 2 * width, most if most < high + 12 * width else high)
        values = values[(low <= values) & (values <= high)]
    return float(values.min()), float(values.max())
