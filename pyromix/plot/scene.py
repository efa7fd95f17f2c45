"""Everything that the panels of one picture share."""

from typing import Any

import numpy as np

from pyromix.plot import style
from pyromix.plot.components import Components
from pyromix.plot.scales import scale_for
from pyromix.results.density import Density

MOST_POINTS = 3000


class Scene:
    """Some `m` columns of a density and of a table. Panels number them from 0.

    Attributes:
        cells: `[n, m]`, all rows.
        points: `[at most MOST_POINTS, m]`, the rows to scatter, in random order.
        colours: each point's colour, that of its likeliest component.
        draws: `[draws, m]`, from the density.
    """

    def __init__(self, density: Density, x: Any, columns: Any, most: int) -> None:
        style.require(density, Density, "density must be a Density or a Fit")
        self.components = components = Components(density)
        schema = components.schema
        self.columns = schema.positions(schema.names if columns is None else columns)
        if not 1 <= len(self.columns) <= most:
            raise ValueError(
                f"This picture takes 1 to {most} columns, not {len(self.columns)}. "
                f"Choose some, as in columns={list(schema.names[:2])}."
            )
        self.draws = components.draws(self.columns)
        self.cells = self.points = np.empty((0, len(self.columns)))
        self.colours = np.empty(0, str)
        if x is not None:
            rows, held = components.read(x, self.columns)
            self.cells = rows[:, [held.index(j) for j in self.columns]].double().numpy()
            seen = np.flatnonzero(~np.isnan(self.cells).all(1))
            some = np.random.default_rng(0).choice(seen, min(len(seen), MOST_POINTS), replace=False)
            which = components.likeliest(held, rows[some].double().numpy())
            self.points, self.colours = self.cells[some], np.array([*map(style.colour, which)])
        self.scales = [
            scale_for(schema.names[j], schema.supports[j], cells[~np.isnan(cells)], draws)
            for j, cells, draws in zip(self.columns, self.cells.T, self.draws.T, strict=True)
        ]

    def joint(
        self, axes: list[int], size: int, beyond: bool = False
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Places along one or two axes, and each component's share `[*places, k]` there. With
        `beyond`, which is for continuous axes, they go on past the view."""
        grids = [self.scales[i].grid(self.draws[:, i], size, beyond) for i in axes]
        mesh = np.stack(np.meshgrid(*grids, indexing="ij"), -1)
        joint = self.components.joint([self.columns[i] for i in axes], mesh.reshape(-1, len(axes)))
        places = [self.scales[i].place(grid) for i, grid in zip(axes, grids, strict=True)]
        return grids if beyond else places, joint.reshape(*mesh.shape[:-1], -1)

    def joint_at_draws(self, axes: list[int]) -> np.ndarray:
        """`[draws, k]`: the same at the draws."""
        return self.components.joint([self.columns[i] for i in axes], self.draws[:, axes])

    def placed(self, rows: np.ndarray, axes: list[int]) -> np.ndarray:
        """`[n, len(axes)]`: where `rows [n, m]` lie, with NaN for a cell that is not in view."""
        return np.stack([self.scales[i].place(rows[:, i]) for i in axes], 1)

    def omissions(self) -> str:
        """What the picture leaves out, in words."""
        gaps = np.isnan(self.cells)
        placed = self.placed(self.cells, list(range(len(self.columns))))
        counts = {
            "with gaps": gaps.any(1).sum(),
            "out of view": (np.isnan(placed) > gaps).any(1).sum(),
        }
        remarks = [f"{n:,} row{'s' * int(n > 1)} {why}" for why, n in counts.items() if n]
        scattered = len(self.columns) > 1 and any(each.levels is None for each in self.scales)
        if scattered and len(self.points) == MOST_POINTS < len(self.cells):
            remarks.insert(0, f"{MOST_POINTS:,} of {len(self.cells):,} rows as points")
        return "; ".join(remarks)
