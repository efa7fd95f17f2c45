"""The EM loop: a batch of runs that advance together, one pass at a time."""

import math
from collections.abc import Callable, Set
from dataclasses import dataclass, field

import torch
from torch import Tensor

from pyromix.inference.anderson import Anderson
from pyromix.inference.captured import stepper
from pyromix.inference.objective import Objective, Step

WINDOW = 4  # passes over which recent gains are judged


@dataclass(eq=False)
class Run:
    """Where one run stands."""

    theta: Tensor  # [size]
    count: Tensor = field(default_factory=Tensor)  # [k]: the rows in each component
    history: list[float] = field(default_factory=list)  # the objective after each pass
    log_likelihood: float = -math.inf
    ambiguity: float = 0.0
    converged: bool = False
    failed: bool = False
    handicap: float = 0.0  # what the search holds against it, in nats
    is_degenerate: bool = False  # whether some component may fit its rows by chance
    votes: int = 1  # how many starts came this way

    @property
    def value(self) -> float:
        """The objective at `theta`."""
        return self.history[-1] if self.history and not self.failed else -math.inf

    @property
    def recent_gain(self) -> float:
        """What the last few passes gained."""
        return self.value - self.history[-min(len(self.history), 1 + WINDOW)]

    def again(self) -> "Run":
        """A run that goes on from here. Its first pass repeats this one's last."""
        return Run(self.theta, history=self.history[:-1])


def begun(objective: Objective, theta: Tensor) -> list[Run]:
    """New runs from the parameters `theta [runs, size]`."""
    return [Run(start) for start in objective.begin(theta)]


class Climb:
    """Runs climbing one objective. No pass lowers a run's value.

    The first `warm_up` updates are plain EM, and later ones are accelerated. A run has converged
    when its recent gains, and the gain that extrapolation still promises, are both below `tol`.
    With `tol=0` every update is plain, and no run converges.
    """

    def __init__(
        self, objective: Objective, runs: list[Run], tol: float, max_iter: int, warm_up: int = 0
    ) -> None:
        self.objective, self.tol, self.max_iter, self.warm_up = objective, tol, max_iter, warm_up
        self.runs, self.passes = runs, 0
        self._trial, self._plain = torch.stack([run.theta for run in runs]), [True] * len(runs)
        self._anderson: Anderson | None = None
        # Under a monotone update a fall is rounding noise, which waiting would not reduce.
        self._measure_change: Callable[[float], float] = float if objective.is_monotone else abs
        self._step, self._assigned = (
            stepper(objective),
            objective.assigned and not objective.rows.gaps,
        )

    def advance(self) -> list[Run]:
        """One pass. Returns the runs that it finished, which leave the batch."""
        step = self._step(self._trial)
        accepted = self._record(step)
        self.passes += 1
        if self._assigned and self.passes == 1 and self._is_fixed_point(step):
            self.runs[0].converged = not self.runs[0].failed
        elif self._anderson is None:
            if self.tol > 0 and self.passes > self.warm_up:
                self._anderson = Anderson(self.objective, self._trial, step.following)
            self._trial = step.following
        else:
            proposal = self._anderson.propose(self._trial, step.following, accepted)
            self._trial, self._plain = proposal.theta, proposal.plain
            for run, gain, moved in zip(self.runs, proposal.promised, accepted, strict=True):
                # After a closed-form update there is no need to wait out the window. A rejected
                # jump shows nothing of what an update would gain.
                gained = self._measure_change(run.value - run.history[-2]) if moved else math.inf
                at_rest = gain < 1e-6 * self.tol and gained < self.tol
                # With no saddle to mistake for the end, float32's noise need not be waited out.
                if self._assigned and gain < 1e-2 * self.tol:
                    at_rest = gained < max(self.tol, 2e-8 * abs(run.value))
                run.converged = at_rest or (
                    len(run.history) > WINDOW
                    and max(gain, self._measure_change(run.recent_gain)) < self.tol
                )
        ended = [
            run
            for run in self.runs
            if run.converged or run.failed or len(run.history) > self.max_iter
        ]
        if ended:
            self.keep(set(self.runs).difference(ended))
        return ended

    def keep(self, runs: Set[Run]) -> None:
        """Go on with only these runs."""
        index = [i for i, run in enumerate(self.runs) if run in runs]
        if len(index) < len(self.runs):
            self.runs, self._plain = [self.runs[i] for i in index], [self._plain[i] for i in index]
            self._trial = self._trial[index]
            if self._anderson is not None:
                self._anderson.keep(index)

    def _is_fixed_point(self, step: Step) -> bool:
        """Return whether the only run has made an update, and the next would not move it."""
        if len(self.runs) > 1 or len(self.runs[0].history) < 2:
            return False
        move = (step.following - self._trial) * self.objective.sensitivity(self._trial)
        return float(move.square().sum()) < 1e-2 * self.tol

    def _record(self, step: Step) -> list[bool]:
        """Move each run to its trial point, unless it was a losing jump. Returns which moved."""
        statistics, accepted = step.statistics, []
        scores = torch.stack([step.value, statistics.log_likelihood, statistics.ambiguity], 1)
        points = zip(self._trial.unbind(), statistics.count.unbind(), strict=True)
        for run, plain, (value, *rest), point in zip(
            self.runs, self._plain, scores.tolist(), points, strict=True
        ):
            run.failed = plain and not value < math.inf
            accepted.append(plain or run.value <= value < math.inf)
            run.history.append(value if accepted[-1] else run.value)
            if accepted[-1]:
                (run.theta, run.count), (run.log_likelihood, run.ambiguity) = point, rest
        return accepted
