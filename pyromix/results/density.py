"""A family with values for its parameters."""

import contextlib
import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from narwhals.dependencies import is_pandas_like_series
from torch import Tensor

from pyromix.data import frames
from pyromix.data.arguments import whole_number
from pyromix.data.arrays import as_tensor
from pyromix.data.cells import Cells
from pyromix.data.columns import Name
from pyromix.data.memory import require_memory
from pyromix.data.rows import BLOCK_CELLS, Rows
from pyromix.data.schema import Unseen
from pyromix.data.sources import Source, is_batched
from pyromix.distributions import RowDistribution
from pyromix.families import binding
from pyromix.families.base import Family
from pyromix.families.model import Model
from pyromix.kernels.terms import RowScore
from pyromix.kernels.threads import lent_by_torch
from pyromix.priors.base import Params
from pyromix.priors.slot import broadcast
from pyromix.results import applications, files, graphs, queries, relabelling, summary
from pyromix.results.conditional import MAX_ENTRIES, Conditional
from pyromix.results.report import Report
from pyromix.seeding import PrivateGenerator

MANY_CELLS = 2**13  # of a conditional, from which the kernels are quicker than torch


class Density:
    """A distribution over rows: a `family` and its `params`, a dict of tensors.

    `x` is always `[n, d]` (or `[n]` for one column): a tensor, array, list or frame. A frame's
    columns are matched by name, and NaN or null is integrated out. Per-row results are tensors,
    in float32 if `x` is. `log_prob`, `responsibilities` and `predict` also take batches.
    """

    def __init__(self, family: Family, params: Mapping[str, Any]) -> None:
        public = binding.read_params(params, "params")
        model = binding.model_for_params(family, public)
        self._adopt(model, binding.check_params(model, public, "params"))

    def _adopt(self, model: Model, params: Params) -> None:
        self._model = model
        self._params = {name: value.contiguous() for name, value in params.items()}

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_score"}  # a cache

    @staticmethod
    def _of(model: Model, params: Params) -> "Density":
        density = Density.__new__(Density)
        density._adopt(model, {name: value.clone() for name, value in params.items()})
        return density

    @staticmethod
    def from_sites(
        family: Family, sites: Mapping[str, Any], *, x: Any = None, prefix: str = ""
    ) -> "Density":
        """From the values of a pair's sites, as its guide returns them, or from posterior draws.

        Draws have leading dimensions. They are relabelled to agree, and then averaged. With the
        training table `x`, the density keeps its column names and categories.
        """
        return Density._of(*relabelling.to_point(family, sites, x, prefix))

    @property
    def family(self) -> Family:
        """The family. A `Table` appears as the `Product` that it chose."""
        return self._model.family

    @property
    def params(self) -> Params:
        """Copies of the parameters, in float64. Each family gives their keys and shapes."""
        return {name: value.clone() for name, value in self._model.unstack(self._params).items()}

    @property
    def columns(self) -> list[Name]:
        """The columns' names, or their positions."""
        return list(self._model.schema.names)

    @property
    def categories(self) -> dict[Name, list[Any]]:
        """Each categorical column's values, in the order of their probabilities and codes."""
        schema = self._model.schema
        return {schema.names[j]: list(each.values) for j, each in schema.categories.items()}

    @property
    def classes(self) -> list[Any]:
        """The text labels that the first components stand for; empty if there were none."""
        classes = self._model.schema.classes
        return [] if classes is None else list(classes.values)

    @property
    def distribution(self) -> RowDistribution:
        """The same law as a Pyro distribution with event shape `[d]`."""
        return RowDistribution(self._model, self._params)

    @property
    def mean(self) -> Tensor:
        """`[d]`."""
        return self._model.mean(self._params)

    @property
    def covariance(self) -> Tensor:
        """`[d, d]`, of the whole distribution."""
        return self._model.covariance(self._params)

    @property
    def precision(self) -> Tensor:
        """The inverse of a Gaussian's covariance, or of another elliptical family's scale, with
        exact zeros where it is sparse: `[d, d]`, or `[k, d, d]` in a mixture unless tied."""
        return graphs.precision(self._model, self._params)[1]

    @property
    def edges(self) -> list[Any]:
        """The pairs of columns with a nonzero `precision`; in a mixture, a list for each."""
        return graphs.edges(*graphs.precision(self._model, self._params))

    def log_prob(self, x: Any) -> Tensor:
        """`[n]`: the log density of each row's observed cells; −inf for an unseen category.

        It is differentiable in a tensor `x` that requires a gradient.
        """
        return self._per_row(x, "log_prob")

    def code_length(self, x: Any) -> Tensor:
        """`[n]`: the bits that an ideal code spends on each row, −log₂ p(row)."""
        return self.log_prob(x) / -math.log(2)

    def responsibilities(self, x: Any) -> Tensor:
        """`[n, k]`: the probability of each component given each row."""
        return self._per_row(x, "responsibilities")

    def predict(self, x: Any) -> Tensor:
        """`[n]`: each row's most probable component."""
        return self._per_row(x, "component")

    def sample(self, n: int, seed: int | None = None) -> Any:
        """`[n, d]`, or a frame if the fit was to one. With no `seed`, torch's generator draws."""
        n = whole_number(n, "n", 0)
        with _use_seed(seed), lent_by_torch(self._model.light):
            x = self._model.draw(self._params, (n,))
        return frames.as_table(self._model.schema, x)

    def impute(self, x: Any, draws: int | None = None, seed: int | None = None) -> Any:
        """`x` with each gap filled by its conditional mean or, if discrete, its likeliest value.

        With `draws`, the gaps are drawn instead, jointly within a row, and the result is
        `[draws, n, d]` or a list of frames. Observed cells, unseen categories among them, and
        a frame's index are untouched.
        """
        schema = self._model.schema
        cells = schema.read_table(x)
        rows, _ = self._read(cells)
        draws = None if draws is None else whole_number(draws, "draws", 1)
        with _use_seed(seed):
            filled = queries.impute(self._score, rows, draws)
        tables = [
            frames.with_gaps_filled(schema, cells, each, rows.result_dtype) for each in filled
        ]
        if draws is None:
            return tables[0]
        return torch.stack(tables) if isinstance(tables[0], Tensor) else tables

    def marginal(self, columns: Any) -> "Density":
        """The law of some columns, by name or position, in the order given."""
        return self._of(*queries.marginal(self._model, self._params, self._positions(columns)))

    def condition(self, values: Mapping[Any, Any]) -> "Density":
        """The law of the other columns, given `{column: value}`."""
        values = dict(values) if is_pandas_like_series(values) else values
        if not isinstance(values, Mapping):
            raise TypeError("condition takes {column: value}. For many rows, use conditional.")
        schema = self._model.schema
        given, row = schema.positions(list(values)), np.full((1, len(schema)), None)
        for j, (name, value) in zip(given, values.items(), strict=True):
            if type(value) is not float and math.prod(np.shape(value)) != 1:
                raise ValueError(
                    f"Column {name!r} needs one value. For many rows, use conditional."
                )
            if hasattr(value, "item"):
                is_missing = np.ma.is_masked(value) or bool(value != value)
                value = None if is_missing else value.item()
            row[0, j] = value
        if len(given) == len(schema):
            raise ValueError("Every column is given, so none is left. Use log_prob to score a row.")
        rest = sorted(set(range(len(schema))) - set(given))
        if not schema.categories and set(map(type, row[0])) <= {float, int, type(None)}:
            row = row.astype(float)  # which is read in one step
        rows = schema.encode_others(Cells(row), rest, self._device)
        model, params = queries.conditional(self._model, self._params, rows, rest, quick=False)
        return self._of(model, {name: value[0] for name, value in params.items()})

    def conditional(self, x: Any, columns: Any) -> RowDistribution | Conditional:
        """A Pyro distribution over `columns`, with batch shape `[n]`: their law given each row's
        other cells. `x` may hold those columns, which are ignored, or leave them out."""
        model, keep = self._model, self._positions(columns)
        rows = model.schema.encode_others(model.schema.read_table(x), keep, self._device)
        given_size = rows.x.numel() * (model.k or 1)
        # Unlike the closed forms, the kernels need a density and give no gradient.
        quick = len(rows) > 1 and given_size >= MANY_CELLS and not self._singular
        quick = quick and not rows.x.requires_grad
        if quick and len(rows) * model.size > MAX_ENTRIES:
            size = len(rows) * queries.marginal(model, self._params, keep)[0].size
            if rows.gaps or size > max(MAX_ENTRIES, given_size):
                return Conditional(self._score, rows, keep)
        return RowDistribution(*queries.conditional(model, self._params, rows, keep, quick))

    def affine(self, A: Any, b: Any = 0.0) -> "Density":
        """The law of `A x + b`, for `A [m, d]` and `b [m]`. It may be singular."""
        d, matrix = len(self._model.schema), as_tensor(A, "A")
        if matrix.ndim != 2 or matrix.shape[1] != d or not len(matrix):
            raise ValueError(f"A must have shape [m, {d}], not {list(matrix.shape)}.")
        A = broadcast(matrix, tuple(matrix.shape), "A", self._device)
        b = broadcast(b, (len(A),), "b", self._device)
        return self._of(*queries.affine(self._model, self._params, A, b))

    def outliers(self, x: Any, level: float = 0.01) -> Tensor:
        """`[n]` mask: rows outside the densest region that holds 1 − `level` of the mass.

        A row with gaps is judged by the marginal of its observed cells.
        """
        if not applications.LEAST_LEVEL <= level <= 1 - applications.LEAST_LEVEL:
            raise ValueError(f"level must be between 1e-05 and 0.99999, not {level}.")
        rows, unseen = self._read(self._model.schema.read_table(x))
        flagged = applications.outliers(self._inliers._score, rows, level)
        for column in unseen:
            flagged[column.rows] = True
        return flagged

    def rules(self, top: int = 20) -> Report:
        """The strongest associations between discrete columns, as a table.

        `probability` is P(then | if), `lift` is that over P(then), and `support` is P(both).
        """
        from pyromix.results.rules import find_rules  # SciPy's sparse arrays are slow to import

        return find_rules(self._model, self._params, whole_number(top, "top", 1))

    def relevance(self) -> Tensor:
        """`[d]`: how many bits each column alone tells about the component or class."""
        return applications.relevance(self._model, self._params)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything to a file that `px.load` opens. It is replaced whole or not at all."""
        files.write(self._record(), path)

    def _record(self) -> dict[str, Any]:
        return {"model": self._model, "params": self._model.unstack(self._params)}

    def __repr__(self) -> str:
        return summary.as_text(self._model, self._params, self._summary_lines())

    def _repr_html_(self) -> str:
        return summary.as_html(self._model, self._params, self._summary_lines())

    def _summary_lines(self) -> list[str]:
        return []

    @property
    def _device(self) -> torch.device:
        return next(iter(self._params.values())).device

    @property
    def _inliers(self) -> "Density":
        """The density that outliers are judged by."""
        return self

    @cached_property
    def _singular(self) -> bool:
        return self._model.is_singular(self._params)

    @cached_property
    def _score(self) -> queries.Scorer:
        return queries.Scorer(self._model, self._params)

    def _per_row(self, x: Any, what: RowScore) -> Tensor:
        if not is_batched(x):
            cells = self._model.schema.read_table(x)
            return self._scored([self._read(cells, what, stacklevel=4)], what)
        scores, waiting, size = [], [], 0
        for batch in Source(x):  # small batches are scored together, as a call costs more than they
            rows, unseen = self._read(batch.cells, what, stacklevel=4)
            size += rows.x.numel()
            waiting.append((rows.to(rows.device, copy=size < BLOCK_CELLS), unseen))
            if size >= BLOCK_CELLS:
                scores.append(self._scored(waiting, what))
                waiting, size = [], 0
        scores += [self._scored(waiting, what)] if waiting else []
        if not scores:
            raise ValueError("x has no batches with rows in them.")
        return torch.cat(scores)

    def _scored(self, tables: list[tuple[Rows, list[Unseen]]], what: RowScore) -> Tensor:
        joined, start = Rows.joined([rows for rows, _ in tables]), 0
        if what == "responsibilities":
            byte_count = len(joined) * (self._model.k or 1) * joined.result_dtype.itemsize
            require_memory(byte_count, self._device, "The responsibilities", "Pass fewer rows.")
        if joined.x.requires_grad:
            score = self._score.score_differentiably(joined.x, what).to(joined.result_dtype).clone()
        else:
            score = self._score(joined, what)
        for rows, unseen in tables if what == "log_prob" else []:
            for column in unseen:
                score[start : start + len(rows)][column.rows] = -torch.inf
            start += len(rows)
        return score

    def _read(
        self, cells: Cells, what: RowScore | None = None, stacklevel: int = 3
    ) -> tuple[Rows, list[Unseen]]:
        if self._singular:
            raise ValueError(
                "The covariance is singular, so rows have no density. You can sample from it, "
                "condition on it, or take a marginal."
            )
        rows, unseen = self._model.schema.encode(cells, self._device)
        if cells.tracked is not None and what in ("log_prob", "responsibilities"):
            rows = replace(rows, x=self._model.schema.attach_gradient(rows.x, cells.tracked))
        if unseen:
            listed = ", ".join(
                f"{u.example!r} in column {self.columns[u.position]!r}" for u in unseen
            )
            warnings.warn(
                f"Unseen category {listed}. It has probability 0 in log_prob and outliers, and "
                "is otherwise ignored.",
                stacklevel=stacklevel,
            )
        return rows, unseen

    def _positions(self, columns: Any) -> list[int]:
        if not (positions := self._model.schema.positions(columns)):
            raise ValueError("columns is empty. Name at least one.")
        return positions


def _use_seed(seed: int | None) -> contextlib.AbstractContextManager[Any]:
    if seed is None:
        return contextlib.nullcontext()
    return PrivateGenerator(whole_number(seed, "seed", 0, 2**63 - 1))
