"""Second derivatives: exact ones for the closed forms, and a sense of scale for L-BFGS."""

import torch
from torch import Tensor

from pyromix.workflow.handwritten.conjugate import Bend, hessian_blocks
from pyromix.workflow.handwritten.lbfgs import Map, gradient


def derivatives(objective: Map, point: Tensor) -> tuple[Tensor, Bend]:
    """The gradient at `point`, and the product of the Hessian with any direction."""
    point = point.detach().requires_grad_()
    slope = gradient(objective(point), point, differentiable=True)
    return slope.detach(), lambda direction: gradient(slope * direction, point)


def sitewise_preconditioner(objective: Map, point: Tensor, masks: Tensor) -> Map:
    """Divides by the curvature along each of `masks [sites, size]`, and holds the rest still."""
    slope, bend = derivatives(objective, point)
    scale = torch.zeros_like(point)
    for mask in masks:
        curvature = bend(mask.double().expand_as(point)).abs()
        curvature = curvature.where(curvature > 0, slope.abs())
        scale = (1 / curvature).nan_to_num(0, 0, 0).where(mask, scale)
    return lambda slope: scale * slope


def full_preconditioner(objective: Map, point: Tensor, mask: Tensor) -> Map:
    """Solves with the Hessian of the numbers in `mask`, made definite, and holds the rest still."""
    moving = point[:, mask]
    _, bend = derivatives(lambda moving: objective(point.masked_scatter(mask, moving)), moving)
    hessian = hessian_blocks(moving, bend, moving.shape[1])
    scale = hessian.diagonal(0, 1, 2).abs().rsqrt().nan_to_num(0, 0, 0)[..., None]
    values, vectors = torch.linalg.eigh((scale * hessian * scale.mT).nan_to_num(0, 0, 0))
    root = point.new_zeros(*point.shape, moving.shape[1])
    root[:, mask] = scale * vectors * values.abs().clamp(min=1e-10).rsqrt()[:, None]
    return lambda slope: (root @ (root.mT @ slope[..., None]))[..., 0]
