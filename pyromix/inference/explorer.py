"""Starts and moves, on rows that are few enough to try many."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pyromix.inference.loop import Run, begun
from pyromix.inference.moves import WEIGHTLESS, Moves, pick_components
from pyromix.inference.objective import Objective
from pyromix.inference.ordering import PriorMatcher
from pyromix.inference.race import (
    GLANCE,
    OPEN,
    OPEN_ON_FEW,
    TRIAL,
    Rules,
    Watch,
    best_of,
    distinct,
    merit,
    race,
)
from pyromix.inference.starts import features, start_labels
from pyromix.priors.base import Params

STARTS = 48
FEW_ROWS = 1000
MOST_PATIENCE = 5  # rounds of moves
TRIAL_PASSES = 12
CONTENDERS = 3
SPARE = 4  # a component does little if removing it costs less than this many times `luck`
BATCH_BYTES = 2**28


@dataclass(frozen=True)
class Settings:
    """The user's say in a fit."""

    starts: int | None
    max_iter: int
    tol: float
    seed: int
    watch: Watch | None = None  # called after each pass of the last race

    def loosened(self, tol: float) -> "Settings":
        """These settings with a tolerance of at least `tol`, unless it is 0."""
        return replace(self, tol=max(self.tol, tol)) if self.tol else self


class Explorer:
    """A search of `objective`, which is the `whole` one or that of a subsample."""

    def __init__(
        self, objective: Objective, whole: Objective, settings: Settings, random: torch.Generator
    ) -> None:
        self.objective, self.settings, self.random = objective, settings, random
        self.k, self.subsampled = objective.model.k or 1, objective is not whole
        # The default priors smooth the first M step: no start is singular or has exact zeros.
        model = objective.model.without_priors()
        self.starter = Objective(model, "map", objective.profile, objective.rows, objective.tick)
        self.matcher = PriorMatcher(objective)
        self.points = features(objective.in_memory, model)
        # In passes of one run: what a few seconds, or a hundred passes over all rows, can buy.
        self.budget = max(6e9, 100 * _nanoseconds(whole)) / _nanoseconds(objective)
        affordable = min(self.budget / 50, BATCH_BYTES / objective.model.bytes_per_run)
        self.width = settings.starts or max(2, min(STARTS, int(affordable)))
        # A gain below this is no news: on a subsample it may be luck.
        self.luck = 10 + model.free_parameters / self.k if self.subsampled else 0.2

    def start(self, neighbour: Params | None) -> list[Run]:
        """The ends of the starts, best first. Most come from the `neighbour`, if there is one."""
        if neighbour is None:
            return self._race(self._starts(self.width), [])
        theta = torch.cat([self._starts(-(-self.width // 3)), self._grown(neighbour)])
        return self._race(theta, [])

    def improve(self, runs: list[Run]) -> list[Run]:
        """Rounds of moves from the best run, until `patience` of them in a row gain nothing.

        Starts that disagree, and rounds that gain, show a rugged objective and add patience.
        """
        if not runs or self.width == 1:
            return runs
        patience, misses = 1 if self.subsampled or runs[0].votes >= self.width / 4 else 2, 0
        # With no prior to smooth it, the likelihood has many more maxima.
        stretch = 3 if self.objective.method == "mle" else 1
        for _ in range(min(stretch * (self.k + 10), int(self.budget / (15 * self.width)) - 2)):
            if not runs[0].converged or misses == stretch * patience:
                break
            before = merit(runs[0])
            runs = self._race(self._next_round(runs, misses, patience), runs)
            misses = 0 if merit(runs[0]) > before + self.luck else misses + 1
            if misses == 0 and not self.subsampled:
                patience = min(patience + 1, MOST_PATIENCE)
        return self._remove_redundant_components(runs)

    def contenders(self, runs: list[Run], glance: bool) -> Tensor:
        """The best run after some more moves, and the rivals that more rows might prefer.

        Those matter only while some component does little. With `glance`, it is then tried
        briefly in many places, beside the likeliest.
        """
        best, spare, misses = best_of(self.objective, runs), True, 0
        for _ in range(2 * self.k if best.converged and self.width > 1 else 0):
            moves = self._moves(best.theta)
            if not (spare := bool(moves.loss.min() < SPARE * self.luck)):
                break
            if misses == 0:
                runs = self._tried(self._pruned(moves, moves.likeliest()), TRIAL, runs)
            if glance and merit(runs[0]) < merit(best) + self.luck:
                many = (moves.drawn if misses else moves.splits)(self.width // 3 + 1)
                runs = self._tried(many, GLANCE, runs)
            misses, best = 0 if merit(runs[0]) > merit(best) + self.luck else misses + 1, runs[0]
            if misses == 1 + glance:
                break
        close = [run.theta for run in runs if merit(run) > merit(best) - self.luck]
        return torch.stack(close[: CONTENDERS if spare else 1])

    def _remove_redundant_components(self, runs: list[Run]) -> list[Run]:
        """Under VB, empty components for as long as that gains. A wide model has few rounds."""
        for _ in range(self.k if self.objective.method == "vb" and runs[0].converged else 0):
            before = merit(runs[0])
            runs = self._race(self._moves(runs[0].theta).removals(CONTENDERS), runs)
            if merit(runs[0]) < before + self.luck:
                break
        return runs

    def _next_round(self, runs: list[Run], misses: int, patience: int) -> Tensor:
        """Moves from the best run and, as those keep missing, from runners-up or from scratch."""
        if misses % 4 == 3:
            return self._starts(self.width)
        base = runs[min(len(runs) - 1, misses // 2) if misses % 4 == 1 else 0]
        moves = self._moves(base.theta)
        theta = moves.drawn(self.width // 2 if patience == 1 else self.width)
        if self.matcher.ordered_sites:  # once converged, it may fit the priors better reordered
            theta = torch.cat([theta, base.theta[None, : theta.shape[1]]])
        return self._pruned(moves, theta)

    def _tried(self, theta: Tensor, rules: Rules, rivals: list[Run]) -> list[Run]:
        passes = min(self.settings.max_iter, TRIAL_PASSES)
        ends = race(self.objective, self._begin(theta), self.settings.tol, passes, rules)
        return distinct(sorted(rivals + ends, key=merit, reverse=True))

    def _race(self, theta: Tensor, rivals: list[Run]) -> list[Run]:
        starts, settings = self._begin(theta), self.settings
        # With tol=0 no moves follow, so on all rows this race is the whole fit.
        watch = None if settings.tol or self.subsampled else settings.watch
        rules = OPEN_ON_FEW if len(self.objective.rows) < FEW_ROWS else OPEN
        return race(self.objective, starts, settings.tol, settings.max_iter, rules, rivals, watch)

    def _begin(self, theta: Tensor) -> list[Run]:
        return begun(self.objective, self.matcher.match_components(theta))

    def _starts(self, count: int) -> Tensor:
        starter = self.starter
        labels = start_labels(self.points, starter.in_memory, self.k, count, self.random)
        neutral = starter.pack(starter.model.neutral(starter.profile))
        return starter.step(neutral.expand(count, -1), labels).following

    def _moves(self, theta: Tensor) -> Moves:
        return Moves(self.starter, theta, self.points, self.random)

    def _pruned(self, moves: Moves, theta: Tensor) -> Tensor:
        """With some removals too under VB, which alone can gain by leaving a component empty."""
        if self.objective.method != "vb":
            return theta
        return torch.cat([theta, moves.removals(-(-len(theta) // 2))])

    def _grown(self, smaller: Params) -> Tensor:
        """Starts from a fit with fewer components: each new one is spare, and makes a move."""
        had = len(smaller["weights"])
        picks = torch.arange(self.k, device=self.points.device)[None] % had
        theta = pick_components(self.starter, smaller, picks)
        self.starter.unpack(theta)["weights"][:, had:] = WEIGHTLESS
        for new in range(had, self.k):
            count = -(-self.width // 2) if new == self.k - 1 else 1
            theta = self._moves(theta[0]).drawn(count, spare=new)
        return theta


def _nanoseconds(objective: Objective) -> float:
    """A rough cost of one run's pass. It is no timing, so a seed always gives the same fit."""
    model = objective.model
    per_row = model.free_parameters / 30 + 2 * (model.k or 1)
    return (len(objective.rows) + 2000) * per_row * model.effort
