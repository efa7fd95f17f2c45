"""Per-row log densities whose gradient comes from one statistics pass.

By Fisher's identity, the gradient of the log-likelihood is that of EM's expected complete
log-likelihood, which is a small function of the statistics. So SVI and NUTS run on the same
kernels as EM, and hold no n×k array.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from pyromix import kernels
from pyromix.data.rows import Rows
from pyromix.kernels.terms import Term


class Scoring(NamedTuple):
    """One run's mixture on some rows, cut off from autograd."""

    rows: Rows
    weights: Tensor  # [1, k]
    terms: Sequence[Term]
    in_torch: Callable[[], Tensor]  # the same scores, as a graph from the inputs


class KernelLogProb(torch.autograd.Function):
    """`apply(scoring, weights, *inputs)`, with each term's `inputs` in turn, gives `[n]`."""

    @staticmethod
    def forward(ctx: Any, scoring: Scoring, *inputs: Tensor) -> Tensor:
        ctx.scoring, ctx.inputs = scoring, inputs
        return kernels.score_rows(*scoring[:3], "log_prob").double()

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        scoring, needed = ctx.scoring, ctx.needs_input_grad[1:]
        if torch.is_grad_enabled():  # a second derivative needs a graph, which a kernel lacks
            wanted = [each for each, need in zip(ctx.inputs, needed, strict=True) if need]
            grads = iter(
                torch.autograd.grad(scoring.in_torch(), wanted, incoming, create_graph=True)
            )
            return None, *(next(grads) if need else None for need in needed)
        totals = [torch.zeros_like(each) for each in ctx.inputs]
        for factor, weights in _as_row_weights(incoming):
            rows = replace(scoring.rows, weights=weights)
            statistics = kernels.statistics(rows, scoring.weights, scoring.terms)
            parts = [(statistics.count / scoring.weights).nan_to_num_(0)]
            for term, sums in zip(scoring.terms, statistics.sums, strict=True):
                parts += term.gradients(statistics.count, sums)
            for total, part in zip(totals, parts, strict=True):
                total.add_(part.sum_to_size(total.shape), alpha=factor)
        return None, *totals


def is_plain(tensor: Tensor) -> bool:
    """Whether no transform or subclass needs to see each operation on a tensor."""
    if torch._C._are_functorch_transforms_active():
        return False
    ordinary = type(tensor) in (Tensor, torch.nn.Parameter)
    return ordinary and forward_ad.unpack_dual(tensor).tangent is None


def _as_row_weights(incoming: Tensor) -> list[tuple[float, Tensor | None]]:
    """The incoming gradient as multiples of weights that are not negative."""
    if not len(incoming):
        return []
    low, high = map(float, torch.aminmax(incoming[:1] if incoming.stride(0) == 0 else incoming))
    if not low < high:
        return [(low, None)]
    ends = [end for end in (min(low, 0), max(high, 0)) if end]
    return [(end, (incoming / end).clamp_(min=0)) for end in ends]
