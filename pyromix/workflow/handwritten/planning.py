"""Which closed forms hold. Each is tried on the traced log joint; none is assumed."""

import torch
from torch import Tensor

from pyromix.workflow.handwritten.conjugate import candidates, normal_rules
from pyromix.workflow.handwritten.joint import Joint
from pyromix.workflow.handwritten.lbfgs import gradient
from pyromix.workflow.handwritten.steps import Block, Expectation, closed_step
from pyromix.workflow.handwritten.tracing import Refusal

POINTS = 3
MOST_LOG_ODDS = 8.0
LEFT_OVER = 1e-7  # the share of the gradient that rounding may leave after an exact step


class Trial:
    """Tests closed forms at random points around `near [size]`, under random responsibilities."""

    def __init__(self, joint: Joint, near: Tensor) -> None:
        self.space, noise = joint.space, torch.randn(POINTS, len(near)).to(near)
        # Right at a boundary, rounding would fail a sound rule.
        odds = self.space.unitless & ~self.space.where(lambda site: site.is_positive)
        near = near.clamp(-MOST_LOG_ODDS, MOST_LOG_ODDS).where(odds, near)
        self.offset = noise * (0.3 * near.abs()).where(~self.space.unitless, 0.5)
        self.theta = near + self.offset
        possible = joint(self.theta).table.isfinite()
        self.expected = Expectation(joint, possible * (0.1 + torch.rand(possible.shape).to(near)))
        self.before = self._slope(self.theta)

    def passes(self, *blocks: Block) -> bool:
        """Whether the gradient vanishes, for all their sites, after these blocks' steps.

        A rise in the objective would prove little, since wrong steps rise too.
        """
        theta = self.theta
        for block in blocks:
            theta = closed_step(self.expected, block, theta)
        after = self._slope(theta)
        return all(
            (after[:, own].norm(dim=1) < LEFT_OVER * self.before[:, own].norm(dim=1)).all()
            for own in (self.space.mask([name]) for block in blocks for name in block.names)
        )

    def check_gradient(self, name: str) -> None:
        """Every step trusts autograd, so compare it with a finite difference."""
        own = self.space.mask([name])
        if not self.before[:, own].isfinite().all(1).any():
            reason = "its gradient is not finite. Keep rates, scales and probabilities above 0."
            raise Refusal(name, reason)
        step = 1e-3 * self.offset * own
        high, low = self.expected(self.theta + step), self.expected(self.theta - step)
        rises = (self.before * step)[:, own]
        error = ((high - low) / 2 - rises.sum(1)).abs()
        if (error > 0.05 * rises.abs().sum(1) + 1e-8 * high.abs()).all():
            raise Refusal(name, "autograd misses some of its effect. Avoid .item() and .detach().")

    def _slope(self, theta: Tensor) -> Tensor:
        theta = theta.detach().requires_grad_()
        return gradient(self.expected(theta), theta)


def find_blocks(joint: Joint) -> list[Block]:
    """The closed forms that hold near the priors' centres, in the order to take them."""
    space, trial = joint.space, Trial(joint, joint.space.centre)
    means: list[Block] = []
    others: list[Block] = []
    for name, site in space.sites.items():
        trial.check_gradient(name)
        options = (Block((name,), rule) for rule in candidates(site))
        if block := next(filter(trial.passes, options), None):
            (means if site.is_real else others).append(block)
    # Taken in turn, linked sites would zigzag.
    if len(means) > 1 and not trial.passes(*means):
        names = tuple(name for block in means for name in block.names)
        together = [Block(names, rule) for rule in normal_rules(int(space.mask(names).sum()))]
        means = list(filter(trial.passes, together)) or means
    return means + others  # so that scales measure the spread around the new means


def still_valid(joint: Joint, blocks: list[Block], theta: Tensor) -> list[Block]:
    """The blocks that also hold around `theta [size]`: a clamp, say, may bind only there."""
    return list(filter(Trial(joint, theta).passes, blocks))
