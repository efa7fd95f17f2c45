"""The updates. Each maps `theta [runs, size]` to a better one."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pyromix.workflow.handwritten.conjugate import Rule
from pyromix.workflow.handwritten.curvature import (
    derivatives,
    full_preconditioner,
    sitewise_preconditioner,
)
from pyromix.workflow.handwritten.joint import Joint, Terms
from pyromix.workflow.handwritten.lbfgs import ALL, Map, Runs, maximise
from pyromix.workflow.handwritten.sites import GlobalSite

LARGEST_HESSIAN = 64
LEAP_EVALUATIONS = 40


class Block(NamedTuple):
    """Sites that one closed form moves together. Only real sites share a block."""

    names: tuple[str, ...]
    rule: Rule


@dataclass(frozen=True)
class Expectation:
    """The expected log joint, which an M step maximises."""

    joint: Joint
    weights: Tensor  # [runs, states, rows]
    prior_share: Tensor | None = None  # [runs]; a start may give the prior less than its due

    def __call__(self, theta: Tensor, runs: Runs = ALL) -> Tensor:
        """Its value for some of the runs."""
        return self.of(self.joint(theta), runs)

    def of(self, terms: Terms, runs: Runs = ALL) -> Tensor:
        """The same, from the model's terms."""
        weights = self.weights[runs]
        table = terms.table.where(weights > 0, 0)  # an impossible state has weight 0
        share = 1 if self.prior_share is None else self.prior_share[runs]
        return (weights * table).sum((1, 2)) + share * terms.rest


def em_step(joint: Joint, blocks: list[Block], theta: Tensor, effort: int, tol: float) -> Tensor:
    """An E step and an M step. It never lowers the log posterior."""
    terms = joint(theta)
    weights, before = terms.responsibilities(), terms.log_posterior()
    following = m_step(Expectation(joint, weights), blocks, theta, effort, tol)
    fell = joint(following).log_posterior() < before - 1e-12 * before.abs()
    if fell.any():  # a closed form does not hold out here
        following[fell] = m_step(Expectation(joint, weights[fell]), [], theta[fell], effort, tol)
    return following


def m_step(
    expected: Expectation, blocks: list[Block], theta: Tensor, effort: int, tol: float
) -> Tensor:
    """Take each closed form in turn, then give the other sites `effort` evaluations of L-BFGS."""
    for block in blocks:
        theta = closed_step(expected, block, theta)
    space, closed = expected.joint.space, {name for block in blocks for name in block.names}
    others = [site for name, site in space.sites.items() if name not in closed]
    if not others:
        return theta
    # Coefficients can be tightly linked, as an intercept is to a slope. Scales seldom are.
    precondition = _preconditioner(expected, theta, others, any(site.is_real for site in others))
    return maximise(expected, theta, precondition, space.unitless, effort, tol)


def closed_step(expected: Expectation, block: Block, theta: Tensor) -> Tensor:
    """Move a block to the mode that its rule gives. What has no mode stays where it is."""
    space = expected.joint.space
    site, own = space.sites[block.names[0]], space.mask(block.names)
    if site.is_real:
        value = theta[:, own]
        slope, bend = derivatives(lambda value: expected(theta.masked_scatter(own, value)), value)
        moved = theta.masked_scatter(own, block.rule.mode(value, slope, bend))
        return moved.where(moved.isfinite(), theta)

    values = space.unpack(theta)
    value = values[site.name]
    slope, bend = derivatives(
        lambda value: expected.of(expected.joint.at(values | {site.name: value})), value
    )
    mode = block.rule.mode(value, slope, bend)
    valid = site.support.check(mode)[(..., *[None] * site.support.event_dim)] & mode.isfinite()
    try:
        moved = space.replace(theta, site, mode.where(valid, value))
    except torch.linalg.LinAlgError:  # a run has collapsed; the search is about to drop it
        return theta
    return moved.where(moved.isfinite(), theta)


def leap(joint: Joint, theta: Tensor, tol: float) -> Tensor:
    """L-BFGS on the log posterior itself, which is quick where EM crawls.

    It is preconditioned by the M step's curvature, so it sets out as EM would, in any units.
    """

    def log_posterior(theta: Tensor, runs: Runs) -> Tensor:
        return joint(theta).log_posterior()

    expected = Expectation(joint, joint(theta).responsibilities())
    precondition = _preconditioner(expected, theta, list(joint.space.sites.values()), linked=True)
    return maximise(log_posterior, theta, precondition, joint.space.unitless, LEAP_EVALUATIONS, tol)


def _preconditioner(
    expected: Expectation, theta: Tensor, sites: list[GlobalSite], linked: bool
) -> Map:
    masks = torch.stack([expected.joint.space.mask([site.name]) for site in sites])
    if linked and masks.sum() <= LARGEST_HESSIAN:
        return full_preconditioner(expected, theta, masks.any(0))
    return sitewise_preconditioner(expected, theta, masks)
