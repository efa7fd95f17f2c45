"""Independent Laplace columns. Their statistics are histograms, which add where medians do not."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pyromix.kernels.terms.base import Term

# On each side of a point there are four bins to an octave, from 2⁻¹⁰ to 2⁶ units away.
BINS_EACH_SIDE = 64
BIN_SHIFT = 50  # leaves a float64's exponent and two bits more
FIRST_BIN = (1023 - 10) * 4


class Histogram(NamedTuple):
    """Bins around `focus`, in order. Each holds the sums of r, r·t and r·t², for t = x − focus."""

    bins: Tensor  # [runs, k, d, 2 · BINS_EACH_SIDE, 3]


@dataclass(eq=False)
class Absolute(Term):
    """log p(x) = −Σⱼ |xⱼ − locⱼ| / scaleⱼ + log 2scaleⱼ. All tensors are `[..., k, d]`."""

    loc: Tensor
    scale: Tensor
    focus: Tensor  # where the histogram is finest
    unit: Tensor  # and its scale

    def log_prob(self, x: Tensor) -> Tensor:
        loc, scale, x = self.loc[..., None, :], self.scale[..., None, :], x[..., None, :, :]
        cells = (x.nan_to_num() - loc).abs() / scale + (2 * scale).log()
        return -cells.masked_fill(x.isnan(), 0).sum(-1)

    def sums(self, x: Tensor, resp: Tensor) -> Histogram:
        return self.histogram(x.nan_to_num().T, resp[..., None, :] * (x == x).T)

    @property
    def inputs(self) -> list[Tensor]:
        return [self.loc, self.scale]

    def gradients(self, count: Tensor, sums: Histogram) -> list[Tensor]:
        """For a histogram whose focus is `loc`."""
        weight, first = sums.bins[..., 0], sums.bins[..., 1]
        spread = first.abs().sum(-1) / self.scale - weight.sum(-1)
        return [(weight * first.sign()).sum(-1) / self.scale, spread / self.scale]

    def histogram(self, values: Tensor, weights: Tensor) -> Histogram:
        """Of `values [..., d, n]` with `weights [runs, k, d, n]`."""
        away = values - self.focus[..., None]
        size = (away * (1 / self.unit[..., None])).abs().contiguous().view(torch.int64)
        steps = ((size >> BIN_SHIFT) - FIRST_BIN).clamp(0, BINS_EACH_SIDE - 1)
        place = torch.where(away > 0, BINS_EACH_SIDE + steps, BINS_EACH_SIDE - 1 - steps)
        powers = torch.stack([weights, weights * away, weights * away * away], -1)
        bins = away.new_zeros(*self.focus.shape, 2 * BINS_EACH_SIDE, 3)
        return Histogram(bins.scatter_add_(-2, place[..., None].expand_as(powers), powers))
