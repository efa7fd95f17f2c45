"""The panel for two columns: outlines and shades, violins if one is discrete, discs if both."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Ellipse, Patch

from pyromix.plot import style
from pyromix.plot.scene import Scene
from pyromix.priors.base import TINY

OUTLINE_MASS = 0.9
SHADED_MASSES = 0.99, 0.9, 0.5
SHADES = "#f0f2f4", "#dfe3e8", "#c6ccd4"


def draw(ax: Axes, scene: Scene, axes: list[int], shaded: bool) -> dict[str, Artist]:
    """Draw two columns, and return what belongs in a legend. If `shaded`, the whole density lies
    under the outlines of its components."""
    discrete = [scene.scales[i].levels is not None for i in axes]
    entries: dict[str, Artist] = {}
    if all(discrete):
        entries |= _discs(ax, scene, axes)
    elif any(discrete):
        _violins(ax, scene, axes, discrete.index(True))
    else:
        if shaded:
            entries |= _shades(ax, scene, axes)
        if scene.components.k > 1 or not shaded:
            _outlines(ax, scene, axes, filled=not shaded)
            entries[f"{OUTLINE_MASS:.0%} of a component"] = Line2D([], [], color=style.GREY, lw=1.3)
    if len(scene.points) and not all(discrete):
        _points(ax, scene, axes, discrete)
    for i, axis in zip(axes, (ax.xaxis, ax.yaxis), strict=True):
        scene.scales[i].apply(axis)
    return entries


def _points(ax: Axes, scene: Scene, axes: list[int], discrete: list[bool]) -> None:
    points = scene.placed(scene.points, axes)
    points += np.random.default_rng(0).uniform(-0.12, 0.12, points.shape) * discrete
    shown = ~np.isnan(points).any(1)
    size, alpha = np.interp(len(points), [200, 3000], [11, 3]), 0.8 if len(points) < 1000 else 0.5
    x, y = points[shown].T
    ax.scatter(x, y, size, scene.colours[shown], alpha=alpha, lw=0, zorder=2)


def _outlines(ax: Axes, scene: Scene, axes: list[int], filled: bool) -> None:
    components, columns = scene.components, [scene.columns[i] for i in axes]
    # A component with next to no weight must not look like a cluster.
    slight = components.weights < 0.01 / components.k
    if (ellipses := components.ellipses(columns)) is None:
        _contours(ax, scene, axes, np.flatnonzero(~slight))
        return
    radii = components.radii(columns[0], OUTLINE_MASS)
    for c, (loc, matrix) in enumerate(zip(*ellipses, strict=True)):
        variances, directions = np.linalg.eigh(matrix)
        height, width = 2 * radii[c] * np.sqrt(variances.clip(0))
        angle = np.degrees(np.arctan2(directions[1, 1], directions[0, 1]))
        ellipse = Ellipse(tuple(loc), width, height, angle=angle, ec=style.colour(c), zorder=3)
        ellipse.set(**({"lw": 0.6, "ls": ":"} if slight[c] else {"lw": 1.3}))
        ellipse.set_facecolor(to_rgba(style.colour(c), 0.1 * (filled and not slight[c])))
        ax.add_patch(ellipse)


def _contours(ax: Axes, scene: Scene, axes: list[int], components: np.ndarray) -> None:
    """Outlines that are no ellipses. Each draw counts for a component by its responsibility."""
    (places, joint), at_draws = scene.joint(axes, 120, beyond=True), scene.joint_at_draws(axes)
    for c in components:
        own = at_draws[:, c]
        if (shares := own / np.maximum(at_draws.sum(1), TINY)).any():
            level = np.quantile(own, 1 - OUTLINE_MASS, weights=shares, method="inverted_cdf")
            heights, colour = _log(joint[..., c].T), style.colour(c)
            ax.contour(*places, heights, [_log(level)], colors=colour, linestyles="-", zorder=3)


def _shades(ax: Axes, scene: Scene, axes: list[int]) -> dict[str, Artist]:
    places, joint = scene.joint(axes, 120, beyond=True)  # the caller may widen the view later
    heights = _log(joint.sum(-1).T)
    levels = _log(np.quantile(scene.joint_at_draws(axes).sum(1), 1 - np.array(SHADED_MASSES)))
    levels += 1e-9 * np.arange(-len(levels), 0)  # counts can tie, and levels must rise
    ax.contourf(*places, heights, [*levels, max(heights.max(), levels[-1]) + 1], colors=SHADES)
    masses = ", ".join(f"{mass:.0%}" for mass in reversed(SHADED_MASSES))
    return {f"{masses} of the model": Patch(color=SHADES[-1])}


def _log(density: np.ndarray) -> np.ndarray:
    """Logs interpolate well between a grid's points, where a density does not."""
    return np.log(np.maximum(density, TINY))


def _violins(ax: Axes, scene: Scene, axes: list[int], discrete: int) -> None:
    (levels, along), joint = scene.joint([axes[discrete], axes[1 - discrete]], 200)
    widths = 0.46 * joint / (joint.sum(-1).max() or 1)
    fill = ax.fill_between if discrete else ax.fill_betweenx
    for level, own in zip(levels, widths, strict=True):
        for c, width in enumerate(own.T):
            if width.max() > 1e-3:
                fill(along, level - width, level + width, color=style.colour(c), alpha=0.2, lw=0)
        total = own.sum(1)
        fill(
            along,
            level - total,
            level + total,
            where=total > 2e-3,
            fc="none",
            ec=style.GREY,
            lw=0.7,
        )


def _discs(ax: Axes, scene: Scene, axes: list[int]) -> dict[str, Artist]:
    places, joint = scene.joint(axes, 0)
    edges = [np.append(each - 0.5, each[-1] + 0.5) for each in places]
    placed = scene.placed(scene.cells, axes)
    counts = np.histogramdd(placed[~np.isnan(placed).any(1)], edges)[0]
    shares = counts / max(1, int((~np.isnan(scene.cells[:, axes]).any(1)).sum()))
    model = joint.sum(-1)
    largest = max(model.max(), shares.max()) or 1
    for a, b in np.argwhere(np.maximum(model, shares) > 1e-3 * largest):
        centre, colour = (places[0][a], places[1][b]), style.colour(joint[a, b].argmax())
        disc, ring = 0.45 * np.sqrt(np.array([model[a, b], shares[a, b]]) / largest)
        ax.add_patch(Circle(centre, disc, color=colour, alpha=0.6, lw=0, label="model"))
        if ring:
            ax.add_patch(Circle(centre, ring, ec=style.INK, fill=False, lw=0.8, label="data"))
    entries: dict[str, Artist] = {
        "area: probability": Line2D([], [], ls="", marker="o", color=style.GREY, mew=0)
    }
    if counts.any():
        entries["area: share of rows"] = Line2D([], [], ls="", marker="o", c=style.INK, mfc="none")
    return entries
