"""`px.fit`."""

import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pyromix.autocast import disable_autocast
from pyromix.data.ranks import Ranks
from pyromix.families.base import Family
from pyromix.inference.existence import require_observed_values
from pyromix.inference.explorer import Settings
from pyromix.inference.loop import Run, begun
from pyromix.inference.objective import Objective
from pyromix.inference.ordering import sort_components
from pyromix.inference.search import finish, search
from pyromix.inference.variational import objective_for
from pyromix.kernels.threads import lent_by_torch
from pyromix.priors.base import Method
from pyromix.results import records
from pyromix.results.density import Density
from pyromix.results.fit import Fit
from pyromix.workflow.checkpoint import Checkpoint
from pyromix.workflow.initialization import read_init
from pyromix.workflow.problem import Problem, check_method
from pyromix.workflow.progress import passes_bar

MAX_ROUNDING = 1e-4  # of the objective, relatively, in float32 or beside a redundant column


class ConvergenceWarning(UserWarning):
    """A fit stopped at `max_iter` before it had converged, or its objective fell."""


def fit(
    family: Family,
    x: Any,
    *,
    method: str = "map",
    weights: Any = None,
    sampling_weights: Any = None,
    labels: Any = None,
    init: Any = None,
    starts: int | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    seed: int = 0,
    device: Any = None,
    group: Any = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Fit:
    """Fit a family to rows by EM.

    Args:
        family: such as `px.Mixture(px.Gaussian(), k=3)`.
        x: `[n, d]`, or `[n]` for one column: a tensor, array, list, or pandas or Polars frame.
            NaN and null mean missing. A memory map, or a list or `DataLoader` of 2-d batches,
            is read a part at a time.
        method: "map", the posterior mode; "mle", the pure likelihood; or "vb", variational Bayes.
        weights: `[n]`, how many times each row counts; or the name of that column of `x`.
        sampling_weights: likewise, survey weights of any scale. `n` is then the number of rows.
        labels: likewise, each row's component, or −1 where it is unknown. Text labels stand for
            the components in sorted order, and null for unknown.
        init: a params dict or a `Density`. There is then one run, from there.
        starts: the number of starts. By default there are 48, or fewer for a very large model.
        max_iter: the most EM updates of any one run; 5,000 by default.
        tol: stop when the estimated remaining gain in the total objective is below this, in nats.
            With 0, a run makes exactly `max_iter` plain EM updates.
        seed: the same call with the same seed gives the same fit.
        device: where to fit; by default, where `x` is.
        group: a `torch.distributed` group. Each rank passes its own rows and gets the same fit.
        progress: whether to show a bar. By default a long fit shows one if someone is watching.
        checkpoint: a path that the fit saves its state to, and resumes from if it exists.
    """
    ranks = Ranks(group)
    _require_alike(ranks, family, method, init, starts, max_iter, tol, seed, checkpoint is None)
    checked = check_method(method)
    if init is not None and starts not in (None, 1):
        raise ValueError("init gives the one start, so leave out starts.")
    per_row = {"weights": weights, "sampling_weights": sampling_weights, "labels": labels}
    problem = Problem.read(family, x, device, ranks=ranks, **per_row)
    settings = problem.settings(starts, max_iter, tol, seed)
    problem.check_size(settings.starts)
    with passes_bar(progress if ranks.rank == 0 else False, "Fitting") as tick:
        objective = objective_of(problem, checked, tick, searching=init is None)
        require_observed_values(objective)
        start = None if init is None else read_init(objective, init)
        if checkpoint is None:
            run = best_run(objective, settings, _begin_at(objective, settings, start))
            result = make_fit(objective, run, is_searched=init is None)
        else:
            result = _with_checkpoint(objective, settings, start, checkpoint)
    if settings.tol > 0:
        warn_unless_converged(result)
    return result


def solve(
    problem: Problem,
    method: Method,
    settings: Settings,
    tick: Callable[[], Any],
    neighbour: Fit | None = None,
) -> Fit:
    """Search, with the help of a `neighbour` that has a smaller k."""
    problem.check_size(settings.starts)
    objective = objective_of(problem, method, tick, searching=True)
    require_observed_values(objective)
    return make_fit(objective, best_run(objective, settings, [], neighbour), is_searched=True)


def objective_of(
    problem: Problem, method: Method, tick: Callable[[], Any], searching: bool
) -> Objective:
    """What to climb. A search makes enough passes for it to pay to merge repeated rows."""
    model, profile = problem.model, problem.profile
    rows = profile.compressed if searching and (model.k or 1) > 1 else profile.rows
    return objective_for(model, method, profile, rows, tick)


def best_run(
    objective: Objective, settings: Settings, runs: list[Run], neighbour: Fit | None = None
) -> Run:
    """The best end of some `runs` or, with none, of a search."""
    light = objective.rows.device.type == "cpu" and objective.model.light
    # Small torch operations are much quicker in inference mode.
    with torch.inference_mode(), disable_autocast(), lent_by_torch(light):
        if runs:
            return finish(objective, runs, settings)
        return search(objective, settings, neighbour._params if neighbour else None)


def _begin_at(objective: Objective, settings: Settings, start: Tensor | None) -> list[Run]:
    if start is None:
        return []
    if settings.tol > 0 and settings.max_iter > 0 and objective.method != "vb":
        # From outside the prior's support, the objective would fall.
        start = objective.confine(start, start)
    return begun(objective, start)


def make_fit(objective: Objective, run: Run, is_searched: bool) -> Fit:
    if run.converged:
        require_observed_values(objective, run.theta)
    if objective.is_monotone and _measure_fall(run.history, objective.rows.total):
        run = replace(run, converged=False)
    return Fit(objective, sort_components(objective, run) if is_searched else run)


def _measure_fall(history: list[float], row_count: float) -> float:
    """Return the nats by which a run ended below its best value, or 0 if that is rounding."""
    fall = max(history) - history[-1]
    return fall if fall > MAX_ROUNDING * max(abs(history[-1]), row_count) else 0.0


def _with_checkpoint(
    objective: Objective, settings: Settings, start: Tensor | None, path: Any
) -> Fit:
    with Checkpoint(path, objective, settings, start) as checkpoint:
        if checkpoint.finished:  # one pass gives its scores again
            run = best_run(objective, replace(settings, max_iter=0), checkpoint.runs)
            return make_fit(objective, replace(run, converged=True), is_searched=start is None)
        runs = checkpoint.runs or _begin_at(objective, settings, start)
        run = best_run(objective, replace(settings, watch=checkpoint.watch), runs)
        result = make_fit(objective, run, is_searched=start is None)
        checkpoint.complete(result, run)
        return result


def warn_unless_converged(result: Fit) -> None:
    """Tell the caller of a public function that its fit stopped early, or lost on the way."""
    if result.converged:
        return
    message = (
        f"The fit had not converged after {len(result.history) - 1} updates. "
        "Raise max_iter, or go on from it with init=fit."
    )
    if fall := _measure_fall(result.history.tolist(), result.n):
        message = (
            f"The fit has not converged: its objective fell by {fall:.3g} nats, which no correct "
            "EM update allows. See fit.history; check the family's update, or use float64 rows."
        )
    warnings.warn(message, ConvergenceWarning, stacklevel=3)


def _require_alike(ranks: Ranks, *arguments: Any) -> None:
    """Ranks with other arguments would make other passes, and wait for each other for ever."""
    if ranks.group is not None:
        plain = [each.params if isinstance(each, Density) else each for each in arguments]
        if len(set(ranks.gather(lambda: records.digest(plain)))) > 1:
            raise ValueError(
                "Every rank must pass the same arguments, but for its rows and device."
            )
