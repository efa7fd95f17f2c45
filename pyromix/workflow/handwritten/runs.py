"""One run of EM, and how to tell that it has gone wrong."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pyromix.workflow.handwritten.joint import Joint
from pyromix.workflow.handwritten.lbfgs import gradient
from pyromix.workflow.handwritten.sites import FAR
from pyromix.workflow.handwritten.tracing import Refusal


@dataclass(eq=False)
class Run:
    """Where one run stands."""

    theta: Tensor  # [size]
    history: list[float]  # the log posterior at the start and after each update
    converged: bool = False
    runaway: str | None = None  # a site along which it climbs without end

    @property
    def value(self) -> float:
        """What runs are ranked by."""
        return -math.inf if self.runaway else self.history[-1]

    @property
    def last_gain(self) -> float:
        """What the last update gained."""
        return self.history[-1] - self.history[-2] if len(self.history) > 1 else math.inf


def inspect(joint: Joint, theta: Tensor) -> list[Run]:
    """A run at each row of `theta`, marked if there is no mode for it to reach.

    There is none if the density still climbs at the edge of a site's range, or if it stands on a
    spike so thin that the last digits of the parameters matter.
    """
    space = joint.space
    far = (theta.abs() > FAR) & space.unitless
    point = theta.detach().requires_grad_(bool(far.any()))
    value = joint(point).log_posterior()
    at_edge = (far & (gradient(value, point) * theta.sign() > 1e-3) if far.any() else far).any(1)
    nudged = joint(theta * (1 + 1e-12 * torch.randn_like(theta))).log_posterior()
    on_spike = (value - nudged).abs() > 0.1
    # The culprit is a scale, which has gone furthest from its prior.
    blame = (theta - space.centre).abs() * space.where(lambda site: not site.is_real)
    owners = [name for name, site in space.sites.items() for _ in range(site.centre.numel())]
    details = zip(theta, value.tolist(), blame.argmax(1).tolist(), at_edge | on_spike, strict=True)
    return [
        Run(row, [score], runaway=owners[culprit] if lost else None)
        for row, score, culprit, lost in details
    ]


def refuse_identical_states(joint: Joint, theta: Tensor) -> None:
    """Refuse a start `theta [1, size]` at which the rows cannot tell two latent states apart.

    They would get the same update. States that are alike at a random point too are the model's own.
    """
    jitter = joint.space.spread * torch.randn_like(theta) / 10
    tables = joint(torch.cat([theta, theta + jitter])).table.detach().nan_to_num(0, 0, 0)
    centred = tables - tables.mean(-1, keepdim=True)
    is_equal_at_start, is_always_equal = torch.cdist(centred, centred, p=math.inf) < 1e-9
    for first, second in (is_equal_at_start & ~is_always_equal).nonzero()[:1].tolist():
        raise Refusal(
            ", ".join(joint.latents),
            f"its states {first} and {second} are identical at init, so EM cannot separate them. "
            "Give their parameters different values in init, or leave out init.",
        )


def failure(joint: Joint, runs: list[Run]) -> Refusal:
    """Why none of these runs is of use."""
    if site := next((run.runaway for run in runs if run.runaway), None):
        return Refusal(
            site,
            "the posterior density grows without bound along it, so there is no mode. "
            "Give it a prior that vanishes at the boundary, or use fewer components.",
        )
    return Refusal(", ".join(joint.latents), "no start gives the data a finite density.")
