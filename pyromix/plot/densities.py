"""A density over its data: in one panel, or in a grid of pairs."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from pyromix.plot import lines, planes, style
from pyromix.plot.scene import Scene
from pyromix.results.density import Density

MOST_PAIRED = 10
BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}


def density(
    density: Density, x: Any = None, columns: Any = None, *, ax: Axes | None = None
) -> Axes:
    """The density of one or two `columns` with its components, over the rows of `x`.

    `x` is `[n, d]`, or holds just those columns. They are given by name or position, and may be
    discrete. Far outliers are left out of view, unless `ax` already has limits that hold them.
    """
    scene = Scene(density, x, columns, 2)
    roomy, ax = ax is None, style.axes_or_new(ax, 5.0 + 1.3 * len(scene.columns), 4.2)
    views = (ax.get_autoscalex_on(), ax.get_xlim()), (ax.get_autoscaley_on(), ax.get_ylim())
    for i, (scale, (free, limits)) in enumerate(zip(scene.scales, views, strict=False)):
        if not free and scale.levels is None:
            scene.scales[i] = replace(scale, low=min(limits), high=max(limits))
    if len(scene.columns) == 1:
        entries = lines.draw(ax, scene, 0)
    else:
        entries = planes.draw(ax, scene, [0, 1], shaded=True)
    if entries := entries | _components(scene):
        # Two columns leave little room inside the axes, and two discrete ones leave none.
        discs = all(each.levels is not None for each in scene.scales)
        if len(scene.columns) == 2 and (roomy or discs):
            style.legend(ax, entries, **BESIDE)
        else:
            style.legend(ax, entries, fontsize="small" if roomy else "x-small")
            # Only a layout engine makes room beside the axes.
            if ax.figure.figure.get_layout_engine() and _legend_hides_rows(ax, scene):
                style.legend(ax, entries, fontsize="x-small", **BESIDE)
    style.note(ax, scene.omissions())
    return ax


def pairs(density: Density, x: Any = None, columns: Any = None, *, axes: Any = None) -> np.ndarray:
    """Each pair of `m` columns, with ellipses that hold 90% of a component, on `[m, m]` axes.

    The rows of `x [n, d]` take the colour of their likeliest component. The diagonal shows each
    column alone, and the axes above it are switched off. A family that is not elliptical has
    contours for ellipses. `columns` are all by default, and at most 10.
    """
    scene = Scene(density, x, columns, MOST_PAIRED)
    m = len(scene.columns)
    side = float(np.clip(1.9 * m, 5, 14))
    axes = style.new_axes(m, m, 1.1 * side, side) if axes is None else np.atleast_2d(axes)
    if axes.shape != (m, m):
        raise ValueError(f"axes must have shape [{m}, {m}], not {list(axes.shape)}.")
    entries: dict[str, Artist] = {}
    for (row, column), given in np.ndenumerate(axes):
        ax = style.axes_or_new(given)
        if column > row:
            ax.set_axis_off()
            continue
        if column == row:
            # The diagonal's heights are not in the units of its row, which may share a y axis.
            if len(ax.get_shared_y_axes().get_siblings(ax)) > 1:
                raise ValueError("The diagonal needs y axes of its own. Leave out sharey.")
            entries = lines.draw(ax, scene, row) | entries
            ax.set(yticks=[], ylabel="")
            ax.spines["left"].set_visible(False)
        else:
            entries |= planes.draw(ax, scene, [column, row], shaded=False)
        ax.tick_params(labelsize="small", labelbottom=row == m - 1, labelleft=column == 0)
        ax.set_xlabel(ax.get_xlabel() if row == m - 1 else "")
        ax.set_ylabel(ax.get_ylabel() if column == 0 else "")
    corner = axes[0, -1]
    style.legend(corner, _components(scene) | entries, loc="upper right", fontsize="medium")
    corner.get_legend().set_in_layout(False)  # it may spill over the empty axes beside it
    style.note(corner, scene.omissions().replace("; ", "\n"))
    return axes


def _legend_hides_rows(ax: Axes, scene: Scene) -> bool:
    if len(scene.columns) != 2 or (legend := ax.get_legend()) is None:
        return False
    points = ax.transData.transform(scene.placed(scene.points, [0, 1]))
    return bool(legend.get_window_extent().count_contains(points))


def _components(scene: Scene) -> dict[str, Artist]:
    """The components' entries in a legend, if their colours tell them apart."""
    weights = scene.components.weights
    return {
        f"component {c} ({weight:.0%})": Patch(color=style.colour(c), alpha=0.8, linewidth=0)
        for c, weight in enumerate(weights if 1 < len(weights) <= len(style.PALETTE) else [])
    }
