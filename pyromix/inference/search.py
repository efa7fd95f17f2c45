"""The search for the best optimum: on all rows if they are few, else on growing subsamples."""

from dataclasses import replace

import torch

from pyromix.data.rows import Rows, collected
from pyromix.inference.explorer import Explorer, Settings
from pyromix.inference.loop import Run, begun
from pyromix.inference.objective import Objective
from pyromix.inference.ordering import PriorMatcher
from pyromix.inference.race import FINAL, best_of, race
from pyromix.inference.subsample import subsample
from pyromix.inference.variational import objective_for
from pyromix.priors.base import Params

# Runs are told apart at these precisions, in nats. Only the winner is taken further.
SEARCH_TOL = 0.01
SUBSAMPLE_TOL = 0.5
GROWTH = 8  # from one subsample to the next
MOST_CELLS = 2**21  # in a later subsample, which moves hold several copies of


def finish(objective: Objective, runs: list[Run], settings: Settings) -> Run:
    """The best end of a few runs, on all rows."""
    ends = race(objective, runs, settings.tol, settings.max_iter, FINAL, watch=settings.watch)
    return best_of(objective, ends)


def search(objective: Objective, settings: Settings, neighbour: Params | None = None) -> Run:
    """The best run that can be found. A `neighbour` is the same model's fit with a smaller k."""
    model, rows, k = objective.model, objective.rows, objective.model.k or 1
    if objective.assigned:
        neutral = objective.begin(objective.pack(model.neutral(objective.profile), model.slots))
        neutral = objective.confine(neutral, neutral)
        first = objective.step(neutral)
        # With tol=0, `max_iter` counts the updates after this one.
        history = first.value.tolist() if settings.tol and settings.max_iter else []
        return finish(objective, [Run(first.following[0], history=history)], settings)

    if objective.is_unbounded:
        # Runs that approach a boundary would fail, and leave a poor local mode as the winner.
        bounded = Objective(model.without_priors(), "map", objective.profile, rows, objective.tick)
        start = search(bounded, replace(settings, watch=None), neighbour).theta[None]
        return finish(
            objective, begun(objective, PriorMatcher(objective).match_components(start)), settings
        )

    random = torch.Generator().manual_seed(settings.seed)
    size = max(4096, min(4 * model.free_parameters, 20_000), 40 * k)
    if len(rows) > 6 * size:
        return _search_in_stages(objective, settings, neighbour, size, random)
    if not isinstance(rows, Rows):  # few enough to hold
        held = collected(rows, lambda parts: (part.to(part.device, copy=True) for part in parts))
        objective = objective_for(model, objective.method, objective.profile, held, objective.tick)
    explorer = Explorer(objective, objective, settings.loosened(SEARCH_TOL), random)
    run = best_of(objective, explorer.improve(explorer.start(neighbour)))
    if run.converged and settings.tol < SEARCH_TOL:
        return finish(objective, [run.again()], settings)
    return run


def _search_in_stages(
    whole: Objective,
    settings: Settings,
    neighbour: Params | None,
    size: int,
    random: torch.Generator,
) -> Run:
    """Search a subsample, and take the contenders on to ever more rows.

    Few rows cannot tell two close clusters from one, and may spend a component on noise instead.
    So every stage tries the likeliest moves again, and passes on those that it cannot rule out.
    """
    rows, loose = whole.rows, settings.loosened(SUBSAMPLE_TOL)
    stage = _on(whole, subsample(rows, size, random))
    rough = replace(loose, starts=2, max_iter=min(settings.max_iter, 3))
    guide = best_of(stage, Explorer(stage, whole, rough, random).start(None)).theta

    stage = _on(whole, subsample(rows, size, random, (stage, guide)))
    explorer = Explorer(stage, whole, loose, random)
    theta = explorer.contenders(explorer.improve(explorer.start(neighbour)), glance=False)
    for larger in _later_sizes(size, len(rows), whole.profile.d):
        stage = _on(whole, subsample(rows, larger, random, (stage, theta[0])))
        runs = race(stage, begun(stage, theta), loose.tol, loose.max_iter, FINAL)
        theta = Explorer(stage, whole, loose, random).contenders(runs, glance=True)
    # Rounding can differ between machines, so all ranks go on from the first one's contenders.
    theta = rows.ranks.gather(theta.cpu)[0].to(rows.device)
    return finish(whole, begun(whole, theta), settings)


def _later_sizes(first: int, n: int, d: int) -> list[int]:
    """There is always a second subsample, and more while they are much smaller than the data."""
    sizes = [min(first * GROWTH, n, max(2 * first, MOST_CELLS // d))]
    while sizes[-1] * GROWTH < min(n / 3, MOST_CELLS / d):
        sizes.append(sizes[-1] * GROWTH)
    return sizes


def _on(objective: Objective, rows: Rows) -> Objective:
    """The objective on a subsample, where a likelihood with no prior may be unbounded by chance."""
    model, method = objective.model, objective.method
    if method == "mle":
        model, method = model.without_priors(), "map"
    stage = objective_for(
        model, method, replace(objective.profile, n=rows.total), rows, objective.tick
    )
    stage.grain = min(1.0, float(rows.counts().min()))
    return stage
