"""What the pictures need to know of a density's components, as NumPy arrays.

This is the one module that looks inside a `Density`. Cells are held as in the model: a category
as its code, and a gap as NaN.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import optimize, stats

from pyromix.data.cells import Cells
from pyromix.data.columns import Name
from pyromix.data.schema import Schema
from pyromix.data.sources import is_batched
from pyromix.families.elliptical import Elliptical
from pyromix.families.model import Part
from pyromix.families.multivariate_laplace import MultivariateLaplace
from pyromix.families.student_t import StudentT
from pyromix.priors.base import TINY, Params
from pyromix.results.density import Density
from pyromix.results.relabelling import align_components
from pyromix.seeding import PrivateGenerator

DRAWS = 4000


class Ellipses(NamedTuple):
    """Each component's centre `[k, m]` and matrix `[k, m, m]` in some columns."""

    loc: np.ndarray
    matrix: np.ndarray


class Components:
    """A density, taken apart. One that is no mixture has a single component."""

    def __init__(self, density: Density) -> None:
        self.density, self._model, self._params = density, density._model, density._params
        self.schema: Schema = self._model.schema
        self.weights: np.ndarray = self._model.weights(self._params).numpy(force=True)
        self.k = len(self.weights)

    def read(self, x: Any, columns: Sequence[int]) -> tuple[torch.Tensor, list[int]]:
        """A table's rows `[n, m]`, and the model's m columns that they hold: all, or `columns`."""
        if is_batched(x):
            raise TypeError("x must be one table, not batches. Pass one batch, or a sample.")
        cells, schema = Cells(x), self.schema
        if schema.named and cells.frame is not None:
            partial = not set(schema.names) <= set(cells.names)
        else:
            partial = cells.d == len(columns) < len(schema)
        held = list(columns if partial else range(len(schema)))
        return schema.select(held).encode(cells, torch.device("cpu"))[0].x, held

    def draws(self, columns: Sequence[int]) -> np.ndarray:
        """`[DRAWS, len(columns)]` from the density, the same each time."""
        with PrivateGenerator(0):
            return self._model.draw(self._params, (DRAWS,))[:, list(columns)].numpy(force=True)

    def likeliest(self, columns: Sequence[int], rows: np.ndarray) -> np.ndarray:
        """`[n]`: the component of each of `rows [n, len(columns)]`."""
        if self.k == 1 or not len(rows):
            return np.zeros(len(rows), int)
        if self._lacks_marginal(columns):
            return self.joint(columns, rows).argmax(1)
        marginal, x = self._marginal(columns, rows)
        return marginal.predict(x).numpy(force=True)

    def joint(self, columns: Sequence[int], points: np.ndarray) -> np.ndarray:
        """`[n, k]`: each component's weight times its density at `points [n, len(columns)]`."""
        if not self._lacks_marginal(columns):
            marginal, x = self._marginal(columns, points)
            joint = marginal.log_prob(x).exp()[:, None] * marginal.responsibilities(x)
            return joint.numpy(force=True)
        if (ellipses := self.ellipses(columns)) is None:  # parts are independent in a component
            inside = np.isin(columns, self._part(columns[0]).columns)
            first, second = (
                self.joint(np.array(columns)[own].tolist(), points[:, own])
                for own in (inside, ~inside)
            )
            return first * second / np.maximum(self.weights, TINY)
        scales, joint_at = _laplace_scales(self._part(columns[0])), []
        for weight, loc, matrix in zip(self.weights, *ellipses, strict=True):
            q = (np.linalg.solve(matrix, (points - loc).T).T * (points - loc)).sum(1)
            each = np.exp(-q[:, None] / (2 * scales)) / (2 * np.pi * scales) ** (len(columns) / 2)
            joint_at.append(weight * each.mean(1) / np.sqrt(np.linalg.det(matrix)))
        return np.stack(joint_at, 1)

    def ellipses(self, columns: Sequence[int]) -> Ellipses | None:
        """The centres and matrices, if the columns belong to one elliptical family."""
        part = self._part(columns[0])
        if not (isinstance(part.component, Elliptical) and set(columns) <= set(part.columns)):
            return None
        own, inside = part.own(self._params), [part.columns.index(j) for j in columns]
        kept = Elliptical.marginal(part.component, own, inside)[1]
        loc, matrix = (kept[key].numpy(force=True) for key in ("loc", part.component.key))
        if part.component.structure.diagonal:
            matrix = matrix.reshape(len(matrix), -1, 1) * np.eye(len(columns))
        return Ellipses(loc, np.broadcast_to(matrix, (self.k, len(columns), len(columns))))

    def radii(self, column: int, mass: float) -> np.ndarray:
        """`[k]`: the Mahalanobis radius that holds `mass` in two columns of `column`'s family."""
        part = self._part(column)
        if isinstance(part.component, StudentT):
            squared = 2 * stats.f.ppf(mass, 2, part.own(self._params)["df"].numpy(force=True))
        elif isinstance(part.component, MultivariateLaplace):
            scales = _laplace_scales(part)
            squared = optimize.brentq(
                lambda q: np.exp(-q / (2 * scales)).mean() - (1 - mass), 0, 100 * scales.max()
            )
        else:
            squared = stats.chi2.ppf(mass, 2)
        return np.broadcast_to(np.sqrt(squared), self.k)

    def means(self) -> np.ndarray:
        """`[k, d]`. A `loc` stands in for the mean, which heavy tails may not have."""
        means = np.empty((self.k, len(self.schema)))
        for part, own in self._model.each(self._params):
            schema = self.schema.part(part.columns)
            centre = own["loc"] if "loc" in own else part.component.means(own, schema)
            means[:, part.columns] = centre.numpy(force=True)
        return means

    def elliptical_names(self) -> list[Name]:
        """The columns that the density's `precision` covers."""
        parts = (part for part in self._model.parts if isinstance(part.component, Elliptical))
        return self._names(next(parts).columns)

    def _marginal(self, columns: Sequence[int], rows: np.ndarray) -> tuple[Density, torch.Tensor]:
        x = self.schema.select(columns).decode(torch.tensor(rows, dtype=torch.float64))
        return self.density.marginal(self._names(columns)), x

    def _names(self, columns: Sequence[int]) -> list[Name]:
        return [self.schema.names[j] for j in columns]

    def _part(self, column: int) -> Part:
        return next(part for part in self._model.parts if column in part.columns)

    def _lacks_marginal(self, columns: Sequence[int]) -> bool:
        return any(
            isinstance(part.component, MultivariateLaplace) and set(part.columns) - set(columns)
            for part in map(self._part, columns)
        )


def matched_params(density: Density, reference: Density) -> Params:
    """A density's `params`, with its components in the order of those of `reference`."""
    model, params = density._model, {name: value[None] for name, value in density._params.items()}
    params = align_components(model, params, reference._params)
    return model.unstack({name: value[0] for name, value in params.items()})


def _laplace_scales(part: Part) -> np.ndarray:
    """A multivariate Laplace is a Gaussian whose matrix is scaled by a χ² with d + 1 degrees of
    freedom, and so are its marginals. These are equally likely values of that scale."""
    return stats.chi2.ppf((np.arange(256) + 0.5) / 256, len(part.columns) + 1)
