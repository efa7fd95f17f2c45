"""Successive halving: many runs start, and the weak ones are dropped early."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch

from pyromix.inference.degeneracy import set_handicaps
from pyromix.inference.loop import WINDOW, Climb, Run
from pyromix.inference.objective import Objective

RECALLED = 12
Watch = Callable[[list[Run]], None]


@dataclass(frozen=True)
class Rules:
    """How soon runs are dropped."""

    warm_up: int  # plain updates before acceleration
    places: dict[int, int]  # after so many passes, at most so many of every 48 runs go on
    fewest: int  # but the places are never fewer than this
    hope: float  # a run goes on only if this many times its recent gain would put it in front


OPEN = Rules(warm_up=3, places={8: 16, 20: 6, 48: 3}, fewest=3, hope=25)  # new starts
OPEN_ON_FEW = replace(OPEN, warm_up=7)  # on few rows, accelerating every start costs most of a pass
TRIAL = Rules(warm_up=1, places={}, fewest=1, hope=1e9)  # a few moves, all followed
GLANCE = Rules(warm_up=3, places={4: 9}, fewest=3, hope=5)  # many moves, most dropped at once
FINAL = Rules(warm_up=0, places={}, fewest=1, hope=1)  # optima of fewer rows


def race(
    objective: Objective,
    starts: list[Run],
    tol: float,
    max_iter: int,
    rules: Rules,
    rivals: Sequence[Run] = (),
    watch: Watch | None = None,
) -> list[Run]:
    """The distinct ends of some runs and `rivals`, best first. `watch` sees every pass."""
    finished: list[Run] = list(rivals)
    reserve: list[Run] = []
    climb = Climb(objective, starts, tol, max_iter, rules.warm_up)
    contested = len(starts) + len(rivals) > 1
    while climb.runs:
        finished += [run for run in climb.advance() if not run.failed]
        if (
            contested
            and climb.passes % WINDOW == 0
            and climb.passes >= min([2 * WINDOW, *rules.places])
        ):
            set_handicaps(objective, finished + climb.runs)
            ranked = distinct(finished + sorted(climb.runs, key=_prospect, reverse=True))
            best = max(map(merit, ranked), default=-math.inf)
            active = set(climb.runs)
            finished = [run for run in ranked if run not in active]
            field = ranked[len(finished) :]
            share = min((n for at, n in rules.places.items() if climb.passes >= at), default=48)
            hopeful = [
                run for run in field if merit(run) + rules.hope * abs(run.recent_gain) >= best
            ]
            climb.keep(active := set(hopeful[: max(rules.fewest, len(starts) * share // 48)]))
            reserve = [run for run in field if run not in active] + reserve
        if watch is not None:
            watch(finished + climb.runs)
    set_handicaps(objective, finished if contested else [])
    # Leaders can collapse late, and leave nothing sound.
    if all(run.is_degenerate for run in finished):
        sound = [run.again() for run in reserve if not run.is_degenerate or not finished][:RECALLED]
        if sound:
            # A run cannot converge while warming up, and would be dropped and recalled for ever.
            return race(objective, sound, tol, max_iter, replace(rules, warm_up=0), finished, watch)
    return distinct(sorted(finished, key=merit, reverse=True))


def best_of(objective: Objective, runs: list[Run]) -> Run:
    """The first of some ranked runs. Raises, with the cause, if all have failed."""
    if not runs or not math.isfinite(runs[0].value):
        raise objective.failure()
    return runs[0]


def merit(run: Run) -> float:
    """What runs are ranked by."""
    return run.value - run.handicap


def _prospect(run: Run) -> float:
    return merit(run) + min(run.recent_gain, WINDOW * (run.value - run.history[-2]))


def distinct(runs: list[Run]) -> list[Run]:
    """Without the runs that follow an earlier one to the same place. It gets their votes."""
    if len(runs) < 2:
        return runs
    sizes = torch.stack([run.count for run in runs]).sort(1).values.sqrt().tolist()
    values = [run.value for run in runs]
    kept: list[int] = []
    for i, run in enumerate(runs):
        for j in kept:
            if -0.02 < values[j] - values[i] < 0.1 and math.dist(sizes[i], sizes[j]) < 0.1:
                runs[j].votes += run.votes
                break
        else:
            kept.append(i)
    return [runs[i] for i in kept]
