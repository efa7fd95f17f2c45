"""L-BFGS for a batch of runs. Torch's takes one problem at a time, and is lost after a NaN."""

from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor

Map = Callable[[Tensor], Tensor]
Runs = Tensor | slice  # picks some of the batch
ALL = slice(None)
MEMORY = 12
LONGEST_STEP = 3.0  # in a logarithm or log odds


def gradient(value: Tensor, point: Tensor, differentiable: bool = False) -> Tensor:
    """Each run's gradient. Runs are independent, so that is the gradient of their sum."""
    if not value.requires_grad:  # it is constant
        return torch.zeros_like(point)
    return torch.autograd.grad(
        value.sum(), point, retain_graph=True, create_graph=differentiable, materialize_grads=True
    )[0]


def maximise(
    objective: Callable[[Tensor, Runs], Tensor],
    start: Tensor,
    precondition: Map,
    unitless: Tensor,
    evaluations: int,
    tol: float,
) -> Tensor:
    """Climb from `start [runs, size]` until a step promises less than `tol`. No run goes down.

    `precondition` turns gradients into steps, as a guess at minus the inverse Hessian. There is no
    inner line search: a run whose trial fails tries a shorter one while the others move on.
    """

    def evaluate(point: Tensor, runs: Runs) -> tuple[Tensor, Tensor]:
        point = point[runs].detach().requires_grad_()
        value = objective(point, runs)
        return value.detach()[:, None], gradient(value, point)

    point, (value, slope) = start, evaluate(start, ALL)
    length = torch.ones_like(value)
    memory: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=MEMORY)
    stretch = torch.ones_like(value)
    for _ in range(evaluations):
        step = _direction(slope, memory, precondition, stretch)
        active = (length * _dot(step, slope) > tol)[:, 0]
        if not active.any():
            break
        step = step * length * (LONGEST_STEP / (step * unitless).abs().amax(1, True)).clamp(max=1)
        new_value, new_slope = torch.full_like(value, -torch.inf), slope.clone()
        new_value[active], new_slope[active] = evaluate(point + step, active)
        better = new_value >= value + 1e-4 * _dot(step, slope).abs()
        better &= (new_value + new_slope).isfinite().all(1, True)

        change = slope - new_slope
        curved = better & (_dot(step, change) > 0)
        inverse = (1 / _dot(step, change)).where(curved, 0)
        memory.append((step.where(curved, 0), change.where(curved, 0), inverse))
        stretch = (1 / (inverse * _dot(change, precondition(change)))).where(curved, stretch)
        # Where the objective curves upward, a longer step is safe.
        length = torch.where(curved, 1, length * torch.where(better, 2, 0.2))
        point = (point + step).where(better, point)
        value, slope = new_value.where(better, value), new_slope.where(better, slope)
    return point


def _direction(
    slope: Tensor, memory: deque[tuple[Tensor, Tensor, Tensor]], precondition: Map, stretch: Tensor
) -> Tensor:
    """The two-loop recursion."""
    shares = []
    for step, change, inverse in reversed(memory):
        shares.append(inverse * _dot(step, slope))
        slope = slope - shares[-1] * change
    direction = stretch * precondition(slope)
    for (step, change, inverse), share in zip(memory, reversed(shares), strict=True):
        direction = direction + step * (share - inverse * _dot(change, direction))
    return direction


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, True)
