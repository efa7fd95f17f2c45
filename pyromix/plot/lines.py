"""The panel for one column: a curve over a histogram, or bars under the observed shares."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from pyromix.plot import style
from pyromix.plot.scene import Scene


def draw(ax: Axes, scene: Scene, i: int) -> dict[str, Artist]:
    """Draw column `i`, and return what belongs in a legend."""
    scale = scene.scales[i]
    observed = (~np.isnan(scene.cells[:, i])).sum()  # those out of view keep their share
    cells = scale.place(scene.cells[:, i])
    cells = cells[~np.isnan(cells)]
    (places,), joint = scene.joint([i], 400)
    panel = _curve if scale.levels is None else _bars
    entries = panel(ax, places, joint, cells, observed)
    scale.apply(ax.xaxis)
    ax.set_ylim(bottom=0, auto=None)
    ax.set_ylabel("probability" if scale.whole else "density")
    return entries


def _curve(
    ax: Axes, places: np.ndarray, joint: np.ndarray, cells: np.ndarray, observed: int
) -> dict[str, Artist]:
    entries: dict[str, Artist] = {}
    if len(cells):
        counts, edges = np.histogram(cells, _edges(cells, places[-1] - places[0]))
        heights = counts / observed / np.diff(edges)
        entries["data"] = ax.stairs(heights, edges, fill=True, color=style.PALE, label="data")
    for c, share in enumerate(joint.T if joint.shape[1] > 1 else []):
        ax.fill_between(places, share, color=style.colour(c), alpha=0.15, linewidth=0)
        ax.plot(places, share, color=style.colour(c), linewidth=1.1, label=f"component {c}")
    (entries["model"],) = ax.plot(places, joint.sum(1), color=style.INK, lw=1.4, label="model")
    return entries


def _bars(
    ax: Axes, places: np.ndarray, joint: np.ndarray, cells: np.ndarray, observed: int
) -> dict[str, Artist]:
    entries: dict[str, Artist] = {}
    for c, (share, top) in enumerate(zip(joint.T, joint.cumsum(1).T, strict=True)):
        bars = ax.bar(places, share, 0.8, top - share, color=style.colour(c), alpha=0.7)
        for bar in bars:
            bar.sticky_edges.y.clear()  # or a stack's last joint would pass for the axis's end
    if joint.shape[1] == 1:
        entries["model"] = bars[0]
    if observed:
        shares = [(cells == place).sum() / observed for place in places]
        (entries["data"],) = ax.plot(places, shares, "o", color=style.INK, ms=4, label="data")
    return entries


def _edges(cells: np.ndarray, view: float) -> np.ndarray:
    """Bins that each span equally many of the values that rounded data can take."""
    width = view / np.clip(2 * np.sqrt(len(cells)), 10, 100)
    gaps = np.diff(np.unique(cells))
    step = float(np.median(gaps)) if len(gaps) else width
    if step > width / 20 and np.allclose(gaps / step, np.round(gaps / step), atol=0.01):
        width = step * max(1, round(width / step))
    start = cells.min() - min(step, width) / 2
    return start + width * np.arange((cells.max() - start) // width + 2)
