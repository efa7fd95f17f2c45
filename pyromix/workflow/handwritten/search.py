"""Many runs climb together, the weak ones are set aside, and the best is taken to its mode."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from pyromix.data.rows import blocks as spans
from pyromix.workflow.handwritten.joint import Joint
from pyromix.workflow.handwritten.runs import Run, failure, inspect
from pyromix.workflow.handwritten.starts import Starts
from pyromix.workflow.handwritten.steps import Block, em_step, leap

HEAT_STEPS = 3  # EM steps that every start gets
FINALISTS = 8
EFFORT = 2  # evaluations of L-BFGS in an M step: it need only climb, not arrive
ROUGH = 1e-2  # nats: enough to tell one mode from another
HOPE = 3  # a finalist is hopeless if this many times its last gain would not make it the best
PATIENCE = 3  # the most modes that are changed in vain before the search ends
CLOSE = 3.0  # nats: a runner-up within this of the winner is worth changing too
BATCH_CELLS = 2**23  # states × observed numbers, over the runs that are held in memory at once


class Search:
    """Finds the highest mode that it can."""

    def __init__(self, joint: Joint, blocks: list[Block], starts: int, max_iter: int) -> None:
        self.joint, self.blocks, self.count, self.max_iter = joint, blocks, starts, max_iter
        self.starts = Starts(joint, blocks)
        self.finalists: list[Run] = []  # of every final so far
        numbers = sum(site["value"].numel() for site in joint.survey.trace.values())
        self.cells = joint.states * numbers

    def fresh(self) -> list[Run]:
        """New runs after a few EM steps, best first."""
        return self._heats(self.starts.fresh, range(self.count))

    def best(self, runs: list[Run], tol: float) -> Run:
        """Finish the leading runs. If they all collapse, the next ones get their turn."""
        runs = _distinct(runs)
        for first in range(0, len(runs), FINALISTS):
            run = self._final(runs[first : first + FINALISTS], tol)
            if run.value > -math.inf:
                return run
        raise failure(self.joint, runs)

    def improve(self, run: Run, tol: float) -> Run:
        """Restart from changes to a finished run, for as long as that finds a higher mode.

        A higher mode may be one change away from a runner-up, and two from the winner.
        """
        tried: list[Run] = []  # since the last gain
        while self.joint.states > 1 and run.converged and len(tried) < PATIENCE:
            close = [other for other in self.finalists if other.value > run.value - CLOSE]
            untried = _unlike(close, tried)
            if not untried:
                break
            origin = max(untried, key=lambda other: other.value)
            tried.append(origin)
            moves = self.starts.moves(self.count)
            rivals = self._heats(functools.partial(self.starts.moved, origin.theta), moves)
            winner = self._final([run, *_unlike(_distinct(rivals), tried)[:FINALISTS]], tol)
            if winner.value > run.value + ROUGH:
                run, tried = winner, []
        return run

    def _heats(self, make: Callable[[Any], Tensor], recipes: Sequence[Any]) -> list[Run]:
        runs = [run for group in self._batches(recipes) for run in inspect(self.joint, make(group))]
        for _ in range(HEAT_STEPS):
            self._update(runs, ROUGH, leaping=False)
        return sorted(runs, key=lambda run: -run.value)

    def _batches(self, items: Sequence[Any]) -> Iterator[Sequence[Any]]:
        return (items[span] for span in spans(len(items), self.cells, BATCH_CELLS))

    def _final(self, runs: list[Run], tol: float) -> Run:
        """Update the runs until each has converged or is hopeless, and return the best."""
        self.finalists += runs
        field = runs
        while field := self._unfinished(field):
            self._update(field, tol, leaping=True)
            leader = max(runs, key=lambda run: run.value)
            field = [
                run
                for run in runs
                if run is leader or run.value + HOPE * run.last_gain > leader.value + ROUGH
            ]
        return max(runs, key=lambda run: run.value)

    def _unfinished(self, runs: list[Run]) -> list[Run]:
        return [
            run
            for run in runs
            if not run.converged and run.value > -math.inf and len(run.history) <= self.max_iter
        ]

    def _update(self, runs: list[Run], tol: float, leaping: bool) -> None:
        for group in self._batches(self._unfinished(runs)):
            theta = torch.stack([run.theta for run in group])
            if leaping:
                theta = leap(self.joint, theta, tol / 100)
            theta = em_step(self.joint, self.blocks, theta, EFFORT, tol)
            for run, following in zip(group, inspect(self.joint, theta), strict=True):
                run.theta, run.runaway = following.theta, following.runaway
                run.history += following.history
                run.converged = leaping and run.last_gain < tol


def _distinct(runs: list[Run]) -> list[Run]:
    """Without the runs that repeat the one before them."""
    return runs[:1] + [b for a, b in itertools.pairwise(runs) if not a.value - b.value < ROUGH]


def _unlike(runs: list[Run], known: list[Run]) -> list[Run]:
    """Without the runs that are level with a known one, and so most likely at the same mode."""
    return [run for run in runs if all(abs(run.value - other.value) > ROUGH for other in known)]
