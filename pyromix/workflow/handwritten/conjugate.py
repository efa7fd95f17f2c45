"""Closed-form M steps, read off the traced log joint.

Where a site is conjugate, the expected log joint Q has the form of its prior, with other
coefficients. Its first and second derivatives at any one point reveal those coefficients, and so
the mode. No rule needs to know how the model indexes, masks or combines its sites.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.distributions import constraints

from pyromix.distributions.constraints import positive_definite
from pyromix.linalg import solve, symmetric
from pyromix.workflow.handwritten.sites import GlobalSite

Bend = Callable[[Tensor], Tensor]  # multiplies a direction by Q's Hessian
LEAST_PROBABILITY = 1e-10  # a mode on the boundary is kept inside, where derivatives exist
LEAST_POSITIVE = 1e-30
WIDEST = 128


@dataclass(frozen=True)
class Rule:
    """One conjugate form."""

    name: str
    mode: Callable[[Tensor, Tensor, Bend], Tensor]  # from a value, Q's gradient there, and `Bend`


def candidates(site: GlobalSite) -> list[Rule]:
    """The rules that suit the site's support, cheapest first. Each has yet to be checked."""
    support = site.support
    if site.is_real:
        return normal_rules(1, *site.centre.shape[-1:], site.centre.numel())
    if support is constraints.simplex:
        return [Rule("Dirichlet", _dirichlet)]
    if support is positive_definite:
        return [Rule("Wishart", _wishart), Rule("inverse Wishart", _inverse_wishart)]
    if site.is_positive:
        return [Rule("Gamma", _gamma), Rule("inverse gamma", _inverse_gamma)]
    return [Rule("Beta", _beta)] if isinstance(support, constraints.interval) else []


def normal_rules(*widths: int) -> list[Rule]:
    """Rules for real numbers that are linked only within consecutive groups of some width."""
    feasible = sorted({width for width in widths if width <= WIDEST})
    return [Rule("Normal", partial(_normal, width=width)) for width in feasible]


def hessian_blocks(like: Tensor, bend: Bend, width: int) -> Tensor:
    """`[blocks, width, width]`, if the Hessian links only numbers in one group of `width`."""
    axes = torch.eye(width, device=like.device).repeat(1, like.numel() // width)
    return torch.stack([bend(axis.view(like.shape)).reshape(-1, width) for axis in axes], -1)


def _normal(value: Tensor, slope: Tensor, bend: Bend, width: int) -> Tensor:
    """Q is quadratic, so one Newton step lands on the mode."""
    step = solve(hessian_blocks(value, bend, width), slope.reshape(-1, width, 1))
    return value - step.reshape(value.shape)


def _beta(p: Tensor, slope: Tensor, bend: Bend) -> Tensor:
    """Q = a log p + b log(1 − p)."""
    curvature = bend(torch.ones_like(p))
    a = p**2 * (slope - (1 - p) * curvature)
    b = -((1 - p) ** 2) * (slope + p * curvature)
    return (a / (a + b)).clamp(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)


def _dirichlet(p: Tensor, slope: Tensor, bend: Bend) -> Tensor:
    """Q = Σ a log p − n log Σp, where the last term is `Categorical` normalising its argument."""
    first = torch.arange(p.shape[-1], device=p.device) == 0
    along = p * (first.double() - p[..., :1])  # it sums to 0, so n drops out of the curvature
    weight = along**2 / p
    n = -(along * bend(along) + weight * slope).sum(-1, True) / weight.sum(-1, True)
    a = p * (slope + n)
    mode = (a / a.sum(-1, True)).clamp(min=LEAST_PROBABILITY)
    return mode / mode.sum(-1, True)


def _gamma(value: Tensor, slope: Tensor, bend: Bend) -> Tensor:
    """Q = a log v − b v."""
    curvature = bend(value)
    return (value * curvature / (slope + curvature)).clamp(min=LEAST_POSITIVE)


def _inverse_gamma(value: Tensor, slope: Tensor, bend: Bend) -> Tensor:
    """Q = −a log v − b / v."""
    curvature = bend(value)
    return value * (slope + curvature) / (2 * slope + curvature)


def _wishart(value: Tensor, slope: Tensor, bend: Bend) -> Tensor:
    """Q = a log|V| − tr(B V): the Gamma rule, for matrices."""
    slope, curvature = symmetric(slope), symmetric(bend(value))
    return symmetric(solve(slope + curvature, curvature @ value))


def _inverse_wishart(value: Tensor, slope: Tensor, bend: Bend) -> Tensor:
    """Q = −a log|V| − tr(B V⁻¹): the inverse-gamma rule, for matrices."""
    slope, curvature = symmetric(slope), symmetric(bend(value))
    return symmetric(solve(2 * slope + curvature, (slope + curvature) @ value))
