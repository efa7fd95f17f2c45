"""Independent discrete columns: the log density is a sum of table entries."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pyromix.kernels.terms.base import Term


class Counts(NamedTuple):
    """How much responsibility each value of each column received."""

    counts: Tensor  # [runs, k, d, C]


@dataclass(eq=False)
class Lookup(Term):
    """log p(x) = Σⱼ table[j, xⱼ]."""

    table: Tensor  # [..., k, d, C]; may hold −inf

    def log_prob(self, x: Tensor) -> Tensor:
        codes = x.nan_to_num().long().mT[..., None, :, :]
        table = self.table[(None,) * (codes.ndim - self.table.ndim)]
        entries = table.take_along_dim(codes[(None,) * (table.ndim - codes.ndim)], -1)
        return entries.masked_fill(x.isnan().mT[..., None, :, :], 0).sum(-2)

    def sums(self, x: Tensor, resp: Tensor) -> Counts:
        shares = resp[..., None, :] * ~x.isnan().T
        codes = x.nan_to_num().long().T.expand_as(shares)
        return Counts(torch.zeros_like(self.table).scatter_add_(-1, codes, shares))

    @property
    def inputs(self) -> list[Tensor]:
        return [self.table]

    def gradients(self, count: Tensor, sums: Counts) -> list[Tensor]:
        return [sums.counts]
