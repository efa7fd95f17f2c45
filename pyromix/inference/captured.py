"""An EM step replayed as a CUDA graph. Unless a pass is long, launching it is most of its cost."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor

from pyromix.data.rows import Rows
from pyromix.inference.objective import Objective, Step
from pyromix.kernels.cuda import graphs
from pyromix.kernels.speculation import speculating
from pyromix.kernels.terms import Statistics

PATIENCE = 8  # eager steps before a capture, which costs about as much
MOST_WORK = 2**35  # rows × parameters; a longer pass hides its launches


def stepper(objective: Objective) -> Callable[[Tensor], Step]:
    """`objective.step`, or the same through a graph where the rows allow one."""
    rows = objective.rows
    if type(rows) is Rows and rows.x.is_cuda and not rows.gaps:
        return CapturedStep(objective)
    return objective.step


class CapturedStep:
    """Steps eagerly until the batch has kept its shape for a while, and then replays.

    A graph holds the usual side of each `seldom` branch. When the other side is due, the replay is
    thrown away and the step is eager. A graph whose first replay differs from the eager step, at
    a later point than it was captured at, is never used.
    """

    def __init__(self, objective: Objective) -> None:
        self.objective, self.allowed = objective, True
        self.graph: _Graph | None = None
        self.shape, self.waited, self.patience = torch.Size(), 0, PATIENCE

    def __call__(self, theta: Tensor) -> Step:
        if theta.shape != self.shape:
            self.shape, self.graph, self.waited = theta.shape, None, 0
        if self.graph is not None:
            return self._replay(self.graph, theta)
        step = self.objective.step(theta)
        self.waited += 1
        short = len(self.objective.rows) * theta.numel() <= MOST_WORK
        if self.allowed and short and self.waited >= self.patience:
            try:
                self.graph = _Graph(self.objective, theta)
            except (graphs.NotCapturable, RuntimeError):  # which includes running out of memory
                self.allowed = False
        return step

    def _replay(self, graph: "_Graph", theta: Tensor) -> Step:
        replayed = graph.replay(theta)
        if replayed is None:  # what is seldom in general may be usual for these runs
            self.graph, self.waited, self.patience = None, 0, 2 * self.patience
            return self.objective.step(theta)
        if graph.verified:
            self.objective.tick()
            return replayed
        eager = self.objective.step(theta)
        graph.verified = all(map(_same, _tensors(replayed), _tensors(eager)))
        if not graph.verified:
            self.graph, self.allowed = None, False
        return eager


class _Graph:
    """One captured step, with the buffers that it reads and writes."""

    def __init__(self, objective: Objective, theta: Tensor) -> None:
        self.silent, self.theta, self.verified = copy.copy(objective), theta.clone(), False
        self.silent.tick = lambda: None
        silent, source = self.silent, self.theta

        def speculative_step() -> tuple[Step, Tensor]:
            with speculating() as doubts:
                step = silent.step(source)
            return step, torch.stack([source.new_zeros((), dtype=torch.bool), *doubts]).any()

        self.launch, (self.step, self.void) = graphs.record(speculative_step, theta.device)

    def replay(self, theta: Tensor) -> Step | None:
        """The step at `theta`, in tensors of its own; None if the graph does not hold there."""
        self.theta.copy_(theta)
        self.launch()
        value, recorded, following = self.step
        own_sums = [type(each)(*map(torch.clone, each)) for each in recorded.sums]
        log_likelihood, ambiguity, count = map(torch.clone, recorded[:3])
        statistics = Statistics(log_likelihood, ambiguity, count, own_sums)
        step = Step(value.clone(), statistics, following.clone())
        return None if self.void else step


def _tensors(step: Step) -> list[Tensor]:
    sums = [tensor for each in step.statistics.sums for tensor in each]
    return [step.value, step.following, *step.statistics[:3], *sums]


def _same(replayed: Tensor, eager: Tensor) -> bool:
    """To rounding, since the graph may solve with another library."""
    size = float(eager.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(replayed, eager, rtol=1e-9, atol=1e-13 * size, equal_nan=True)
