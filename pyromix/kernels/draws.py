"""Random choices and Gaussian rows. They follow torch's generator, on any device."""

import torch
from torch import Tensor

from pyromix.data.rows import blocks
from pyromix.kernels.fused import draws as fused

FUSED_CELLS = 2**10  # fewer are not worth waiting for the compiler


def choose(probs: Tensor, which: Tensor) -> Tensor:
    """One draw for each entry of `which`, from that line of `probs [lines, C]`."""
    size, edges = probs.shape[1], probs.cumsum(1)
    if size == 1:
        return torch.zeros_like(which, memory_format=torch.contiguous_format)
    edges = edges / edges[:, -1:]
    if probs.is_cpu and which.numel() >= FUSED_CELLS:
        return fused.choose(edges, which.flatten()).view(which.shape)
    # Line i takes up the interval from i to i + 1, so that one search serves all lines.
    edges += torch.arange(len(probs), device=probs.device)[:, None]
    points = which + torch.rand(which.shape, dtype=probs.dtype, device=probs.device)
    found = torch.searchsorted(edges.flatten(), points, right=True)
    return found.sub_(which, alpha=size).clamp_(max=size - 1)


def normal_rows(loc: Tensor, root: Tensor, which: Tensor, scales: Tensor | None = None) -> Tensor:
    """A row `[n, d]` from each Gaussian `which [n]`, with its spread multiplied by `scales [n]`.

    `loc` is `[m, d]`. `root` holds Cholesky factors `[m, d, d]`, or sds `[m, d]`.
    """
    n, d = len(which), loc.shape[1]
    if loc.is_cpu and n * d >= FUSED_CELLS:
        return fused.normal_rows(loc, root, which, scales)
    noise = torch.randn(n, d, dtype=loc.dtype, device=loc.device)
    if root.ndim == 2:
        noise *= root[which]
    else:
        for span in blocks(n, d * d, 2**24):
            noise[span] = (root[which[span]] * noise[span, None]).sum(-1)
    return loc[which] + (noise if scales is None else noise * scales[:, None])
