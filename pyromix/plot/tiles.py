"""Components or rows as images."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes

from pyromix.data.arguments import whole_number
from pyromix.data.cells import Cells
from pyromix.plot import style
from pyromix.plot.components import Components
from pyromix.plot.scales import bulk
from pyromix.results.density import Density

MOST_IMAGES, PER_LINE = 100, 10
GAP = "#a9c7e8"


def images(
    density_or_rows: Any, shape: Sequence[int] | None = None, *, axes: Any = None
) -> np.ndarray:
    """A density's component means, or any rows `[m, d]`, as images. Returns their `[m]` axes.

    `shape` is `(height, width)`, or `(height, width, 3)` for colour; by default it is square. All
    images share one scale, on which more is darker, and NaN is blue. Only the first 100 are drawn.
    `axes` may have any shape, and those left over are switched off.
    """
    titles: list[str] = []
    if isinstance(density_or_rows, Density):
        components = Components(density_or_rows)
        rows, total = components.means()[:MOST_IMAGES], components.k
        titles = [
            f"#{c} ({weight:.0%})" for c, weight in enumerate(components.weights) if total > 1
        ]
    else:
        rows, total = _read(density_or_rows)
    shape = _shape(shape, rows.shape[1])
    finite = rows[np.isfinite(rows)]
    low, high = bulk(finite, 0.01) if finite.size else (0, 1)
    if low >= 0 and (high == low or high > 0.5) and high <= 1:  # probabilities keep their meaning
        low, high = 0, 1

    if axes is None:
        lines = math.ceil(len(rows) / PER_LINE)
        across = math.ceil(len(rows) / lines)
        side, tall = np.clip(6 / across, 0.9, 2.5), np.clip(shape[0] / shape[1], 0.25, 2)
        axes = style.new_axes(
            lines, across, side * across, (side * tall + 0.2 * bool(titles)) * lines
        )
    axes = np.ravel(axes)
    if len(axes) < len(rows):
        raise ValueError(f"There are {len(rows)} images, but only {len(axes)} axes.")
    greys = matplotlib.colormaps["gray_r"].with_extremes(bad=GAP)
    for index, ax in enumerate(axes):
        style.require(ax, Axes, "Each of axes must be a matplotlib Axes")
        if index >= len(rows):
            ax.set_axis_off()
            continue
        image = rows[index].reshape(shape)
        if len(shape) == 3:
            image = ((image - low) / (high - low or 1)).clip(0, 1)
            image[np.isnan(image).any(-1)] = matplotlib.colors.to_rgb(GAP)
        ax.imshow(image, cmap=greys, vmin=low, vmax=high, interpolation="nearest", origin="upper")
        ax.set(xticks=[], yticks=[])
        ax.spines[:].set_color(style.PALE)
        if titles:
            ax.set_title(titles[index], fontsize="small", pad=3, **style.LITERAL)
    if total > len(rows):
        axes[len(rows) - 1].set_xlabel(f"{len(rows)} of {total:,}", fontsize="x-small")
    return axes[: len(rows)]


def _read(table: Any) -> tuple[np.ndarray, int]:
    """The first rows as floats, and how many there are in all."""
    cells = Cells(table)
    if not cells.n:
        raise ValueError("There are no rows to draw.")
    columns = (cells.column(j).as_numbers()[:MOST_IMAGES] for j in range(cells.d))
    rows = np.stack([column.double().numpy(force=True) for column in columns], 1)
    if cells.d == 1:
        raise ValueError(
            "Each row is one image, so rows must be [m, d]. Pass a single one as [row]."
        )
    return rows, cells.n


def _shape(shape: Sequence[int] | None, d: int) -> tuple[int, ...]:
    if shape is None:
        if math.isqrt(d) ** 2 != d:
            raise ValueError(f"{d} columns do not make a square. Pass shape=(height, width).")
        return math.isqrt(d), math.isqrt(d)
    sides = tuple(whole_number(side, "Each side of shape", 1) for side in np.ravel(shape))
    if len(sides) < 2 or sides[2:] not in ((), (3,)) or math.prod(sides) != d:
        raise ValueError(
            f"shape must be (height, width) or (height, width, 3) with {d} cells, not {sides}."
        )
    return sides
