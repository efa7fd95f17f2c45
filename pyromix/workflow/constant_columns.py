"""Choosing among models without the constant columns.

Such a column says nothing about any of them, yet it would add parameters to a full covariance
and lower a spherical variance.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pyromix.data.profile import Profile
from pyromix.data.rows import Rows
from pyromix.data.supports import Support
from pyromix.inference.explorer import Settings
from pyromix.inference.loop import begun
from pyromix.inference.objective import Objective
from pyromix.results.fit import Fit
from pyromix.workflow.fitting import best_run, make_fit, objective_of
from pyromix.workflow.problem import Problem


def drop_constant_columns(problems: list[Problem]) -> list[Problem]:
    """Return the problems of one table without its constant continuous columns.

    They are returned as they are if one has explicit priors, whose shapes fix the columns, or if
    the rows are not in memory.
    """
    if any(problem.model.has_explicit_priors for problem in problems):
        return problems
    return [_drop_columns(problem) for problem in problems]


def restore_constant_columns(
    fit: Fit, reduced: Problem, full: Problem, settings: Settings, tick: Callable[[], Any]
) -> Fit:
    """Return the fit to all columns that starts from the clusters of `fit`."""
    full = replace(full, model=replace(full.model, k=fit._model.k))
    full.check_size()
    objective = objective_of(full, fit.method, tick, searching=False)
    starter = Objective(full.model, "map", full.profile, full.in_memory, tick)
    labels = fit._score(reduced.in_memory, "component")[None]
    start = starter.step(starter.pack(full.model.neutral(full.profile)), labels).following
    run = best_run(objective, settings, begun(objective, start))
    return make_fit(objective, run, is_searched=True)


def _drop_columns(problem: Problem) -> Problem:
    model, profile, rows = problem.model, problem.profile, problem.profile.rows
    problem.check_size()
    is_continuous = [isinstance(each, Support) and not each.whole for each in model.schema.supports]
    if not any(is_continuous):  # which spares discrete rows a pass for their spread
        return problem
    is_constant = profile.spread.constant.tolist()
    keep = [j for j in range(profile.d) if not (is_constant[j] and is_continuous[j])]
    if not isinstance(rows, Rows) or not 0 < len(keep) < profile.d:
        return problem
    index = {j: position for position, j in enumerate(keep)}
    parts = (
        part._replace(columns=tuple(index[j] for j in part.columns if j in index))
        for part in model.parts
    )
    model = replace(
        model, schema=model.schema.part(keep), parts=tuple(p for p in parts if p.columns)
    )
    rows = Rows(rows.x[:, keep], rows.gaps, rows.weights)
    return replace(problem, model=model, profile=Profile(rows, model.schema, profile.n))
