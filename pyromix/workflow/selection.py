"""`px.select`."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pyromix.data.arguments import whole_number
from pyromix.data.schema import listed
from pyromix.data.supports import Categories
from pyromix.families.base import Family
from pyromix.families.mixture import Mixture
from pyromix.results.fit import Fit
from pyromix.results.report import Report
from pyromix.workflow.constant_columns import drop_constant_columns, restore_constant_columns
from pyromix.workflow.fitting import warn_unless_converged
from pyromix.workflow.k_search import KSearch
from pyromix.workflow.problem import Problem, check_method
from pyromix.workflow.progress import passes_bar

CRITERIA = "bic", "icl", "aic", "heldout"
FIRST_K_VALUES = range(1, 10)
MAX_DEFAULT_K = 100
MAX_K_COUNT = 10_000


@dataclass(frozen=True, repr=False)
class Selection[Best]:
    """The result of `px.select` or `px.graphical_lasso_path`.

    Attributes:
        best: the chosen `Fit`, or the chosen graph.
        table: a row for each candidate, with its scores.
        by: the column of `table` that made the choice, such as "bic".
    """

    best: Best
    table: Report
    by: str

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()


def select(
    family: Family | Iterable[Family],
    x: Any,
    k: int | Iterable[int] | None = None,
    by: str = "bic",
    *,
    method: str = "map",
    weights: Any = None,
    sampling_weights: Any = None,
    starts: int | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    seed: int = 0,
    device: Any = None,
    progress: bool | None = None,
) -> Selection[Fit]:
    """Fit a mixture of each component `family` with each `k`, and choose among them.

    By default k is 1 to 9, and then grows, up to 100, while a family's score improves.
    `by` is "bic", "icl" or "aic", where lower is better, or "heldout": the mean log-likelihood
    of held-out rows over five folds. A candidate that cannot be fitted gets a note in the table.
    The scores leave out constant columns, and the choice leaves out the table's `ties`: the
    log-likelihood that narrow components gain from repeated values. The other arguments are
    those of `px.fit`.
    """
    if by not in CRITERIA:
        raise ValueError(f"by must be one of {list(CRITERIA)}, not {by!r}.")
    families = list(family) if isinstance(family, Iterable) else [family]
    k_values = _read_k_values(FIRST_K_VALUES if k is None else k)
    if not (families and k_values):
        raise ValueError("select needs at least one family and one k.")
    if any(isinstance(each, Mixture) for each in families):
        raise TypeError("Pass the component, such as px.Gaussian(): select makes the mixtures.")
    checked = check_method(method)
    weighting = {"weights": weights, "sampling_weights": sampling_weights}
    problems = [
        Problem.read(Mixture(each, 1), x, device, whole=by == "heldout", **weighting)
        for each in families
    ]
    names = _name_families(families)
    _require_comparable(names, problems)

    table, candidates = Report(), []
    with passes_bar(progress, "Selecting") as tick:
        reduced = drop_constant_columns(problems) if checked != "mle" else problems
        for name, problem, own in zip(names, problems, reduced, strict=True):
            search = KSearch(own, checked, problem.settings(starts, max_iter, tol, seed), by, tick)
            search.fit_candidates(k_values)
            while k is None and (more := search.propose_candidates(MAX_DEFAULT_K)):
                search.fit_candidates(more)
            for size, result in sorted(search.results.items()):
                table.append({"family": name, "k": size} | search.describe_candidate(size))
                candidates.append((search.compute_loss(size), table[-1], result, problem, search))

        fitted = [each for each in candidates if isinstance(each[2], Fit)]
        if not fitted:
            raise ValueError(f"No candidate could be fitted. {table[0]['note']}")
        loss, line, best, problem, search = min(fitted, key=lambda each: each[0])
        assert isinstance(best, Fit)
        if not math.isfinite(loss):
            raise ValueError(
                'Every candidate gives some held-out row probability 0. Use method="map".'
            )
        if search.problem is not problem:
            best = restore_constant_columns(best, search.problem, problem, search.settings, tick)
    if not any(table["ties"]):
        for each in table:
            del each["ties"]
    line["note"] = "best" if best.converged else "best; not converged"
    if k is None and line["k"] == MAX_DEFAULT_K:
        message = f"{by} still improves at k={MAX_DEFAULT_K}. To go further, pass larger k."
        warnings.warn(message, stacklevel=2)
    if tol != 0:
        warn_unless_converged(best)
    return Selection(best, table, by)


def _read_k_values(k: Any) -> list[int]:
    if isinstance(k, range) and len(k) > MAX_K_COUNT:
        raise ValueError(f"k has {len(k):,} values; the limit is {MAX_K_COUNT:,}. Pass fewer.")
    return sorted({whole_number(size, "k", 1) for size in listed(k)})


def _name_families(families: list[Family]) -> list[str]:
    """Return distinct names. Large priors are abbreviated, so two may print alike."""
    names = [repr(family) for family in families]
    return [
        f"{name} #{index}" if names.count(name) > 1 else name for index, name in enumerate(names)
    ]


def _require_comparable(names: list[str], problems: list[Problem]) -> None:
    """Scores compare only on the same columns, and only densities with densities."""
    measures = [
        {
            column: isinstance(support, Categories) or support.whole
            for column, support in zip(schema.names, schema.supports, strict=True)
        }
        for schema in (problem.model.schema for problem in problems)
    ]
    for name, is_discrete in zip(names, measures, strict=True):
        if is_discrete.keys() != measures[0].keys():
            raise ValueError(
                "The families cover different columns, so their scores cannot be compared."
            )
        for column in is_discrete:
            if is_discrete[column] != measures[0][column]:
                discrete, continuous = (name, names[0]) if is_discrete[column] else (names[0], name)
                raise ValueError(
                    f"{discrete} gives column {column!r} a probability, and {continuous} gives it "
                    "a density, so their scores cannot be compared. Select among discrete families "
                    "or among continuous ones."
                )
