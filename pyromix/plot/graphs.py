"""The graph of a precision matrix."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D

from pyromix.data.arguments import whole_number
from pyromix.data.arrays import as_tensor
from pyromix.data.columns import Name
from pyromix.plot import style
from pyromix.plot.components import Components
from pyromix.priors.lasso import GraphicalLassoResult
from pyromix.results.density import Density
from pyromix.workflow.lasso_path import ChosenGraph
from pyromix.workflow.selection import Selection

MOST_EDGES, MOST_NAMES = 5000, 60


def graph(
    fit_or_lasso_result: Any, positions: Any = None, *, component: int = 0, ax: Axes | None = None
) -> Axes:
    """A node for each of `d` columns, and an edge for each nonzero entry of the precision.

    It takes an elliptical fit, or the result of `px.graphical_lasso` or `px.graphical_lasso_path`.
    An edge's width follows its partial correlation: blue if positive, red if negative. `positions`
    is `[d, 2]` or `{column: (x, y)}`, with y upwards; the default is a circle. In a mixture,
    `component` says whose precision to draw.
    """
    names, matrices = _precisions(fit_or_lasso_result)
    precision = matrices[whole_number(component, "component", 0, len(matrices) - 1)]
    d, nodes = len(names), _nodes(positions, names)
    ax = style.axes_or_new(ax, 6.0, 6.0)

    first, second = np.nonzero(np.triu(precision, 1))
    root = np.sqrt(precision.diagonal())
    partial = -precision[first, second] / (root[first] * root[second])
    order = np.argsort(np.abs(partial))[-MOST_EDGES:]  # the strongest are drawn last, on top
    largest = np.abs(partial).max(initial=0)
    strength = np.abs(partial[order]) / largest
    colours = to_rgba_array([style.RED, style.BLUE])[(partial[order] > 0).astype(int)]
    colours[:, 3] = np.interp(
        strength, [0, 0.6], [np.interp(len(order), [50, 2000], [0.45, 0.05]), 1]
    )
    widths = np.interp(len(order), [20, 200], [4, 2.2]) * (0.12 + 0.88 * strength)
    ends = np.stack([nodes[first[order]], nodes[second[order]]], 1)
    ax.add_collection(LineCollection(list(ends), colors=colours, linewidths=widths, zorder=1))
    ax.scatter(
        nodes[:, 0], nodes[:, 1], np.clip(1000 / d, 1, 45), color=style.INK, linewidths=0, zorder=2
    )
    if d <= MOST_NAMES:
        _label(ax, names, nodes, radial=positions is None)

    ax.set_aspect("equal", adjustable="box" if np.ptp(nodes, axis=0).all() else "datalim")
    ax.set_axis_off()
    count = f"{len(partial):,} edge{'s' * (len(partial) != 1)}"
    title = f"the strongest {len(order):,} of {count}" if len(order) < len(partial) else count
    title = f"component {component}: " * (len(matrices) > 1) + title
    title += f", |partial correlation| ≤ {largest:.2f}" if len(order) else ""
    signs = {"positive": Line2D([], [], c=style.BLUE), "negative": Line2D([], [], c=style.RED)}
    below = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": 2}
    style.legend(ax, signs, title=title, title_fontsize="small", **below)
    return ax


def _precisions(result: Any) -> tuple[list[Name], np.ndarray]:
    """The columns' names, and the matrices `[k or 1, d, d]`."""
    result = result.best if isinstance(result, Selection) else result
    kinds = Density, GraphicalLassoResult, ChosenGraph
    style.require(result, kinds, "graph takes a fit or the result of a graphical lasso")
    matrices = result.precision.numpy(force=True)
    names: list[Name] = list(range(matrices.shape[-1]))
    if isinstance(result, Density):
        names = Components(result).elliptical_names()
    elif isinstance(result, ChosenGraph):
        names = result.columns
    return names, matrices.reshape(-1, len(names), len(names))


def _nodes(positions: Any, names: list[Name]) -> np.ndarray:
    if positions is None:
        angles = 2 * np.pi * np.arange(len(names)) / len(names)
        return np.stack([np.sin(angles), np.cos(angles)], 1)
    if isinstance(positions, Mapping):
        if absent := [name for name in names if name not in positions]:
            raise ValueError(f"positions lacks the columns {absent[:10]}.")
        positions = [positions[name] for name in names]
    nodes = as_tensor(positions, "positions").double().numpy(force=True)
    if nodes.shape != (len(names), 2) or not np.isfinite(nodes).all():
        raise ValueError(
            f"positions must be finite, with shape [{len(names)}, 2]; it has {list(nodes.shape)}."
        )
    return nodes


def _label(ax: Axes, names: list[Name], nodes: np.ndarray, radial: bool) -> None:
    unnamed = "column {}" if any(isinstance(name, str) for name in names) else "{}"
    labels = [style.shortened(n if isinstance(n, str) else unnamed.format(n), 30) for n in names]
    spokes = radial and len(names) > 16  # names along the radius cannot collide
    radius = 36 * min(ax.bbox.size) / ax.figure.dpi  # in points
    length = 0.58 * max(map(len, labels)) + 1  # in units of the font's size
    size = min(8.5, 0.55 * radius / length) if spokes else 8.5
    share = size * length / radius
    for label, (x, y) in zip(labels, nodes, strict=True):
        placing: dict[str, Any] = {"xytext": (0, 5), "ha": "center", "va": "bottom"}
        if spokes:
            angle = np.degrees(np.arctan2(y, x)) + 180 * (x < 0)
            placing = {"ha": "right" if x < 0 else "left", "va": "center", "rotation": angle}
            placing |= {"xytext": (6 * x, 6 * y), "rotation_mode": "anchor"}
        elif radial:
            side = "center" if abs(x) < 0.1 else "right" if x < 0 else "left"
            placing = {"xytext": (7 * x, 10 * y), "ha": side, "va": "center"}
        placing |= style.LITERAL
        ax.annotate(label, (x, y), textcoords="offset points", fontsize=size, **placing)
    # Room for the names, so that they stay clear of the legend and of a title.
    ax.margins(max(0.12, share / (2 - 2 * share)) if spokes else 0.12)
