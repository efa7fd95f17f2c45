"""A table over whole rows of categories that stores only some of them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pyromix.data.hashing import hash_rows
from pyromix.kernels.terms.base import Term, exact_log
from pyromix.kernels.terms.lookup import Counts


class StateSet:
    """S distinct rows of codes, out of the N that the columns' `sizes` allow.

    A table over it has a cell for each, and if S < N one more that the others share equally.
    """

    def __init__(self, codes: Tensor, sizes: tuple[int, ...]) -> None:
        self.codes, self.sizes = codes.double(), sizes
        self.log_sizes = self.codes.new_tensor(sizes).log()
        total = math.prod(sizes)  # a Python integer, as it can be vast
        self.share_each, self.share_other = 1 / total, (total - len(codes)) / total
        self.cells = len(codes) + (len(codes) < total)
        self._hashes, self._order = hash_rows(self.codes).sort()

    def __len__(self) -> int:
        return len(self.codes)

    def find(self, x: Tensor) -> Tensor:
        """The cell `[...]` of each complete row of `x [..., d]`."""
        flat = x.detach().reshape(-1, x.shape[-1])
        at = torch.searchsorted(self._hashes, hash_rows(flat)).clamp(max=len(self) - 1)
        cell = self._order[at]
        return cell.where((self.codes[cell] == flat).all(1), self.cells - 1).view(x.shape[:-1])

    def matches(self, x: Tensor) -> Tensor:
        """`[..., S]`: the states that agree with the observed cells of `x [..., d]`."""
        return ((x[..., None, :] == self.codes) | x.isnan()[..., None, :]).all(-1)

    def log_other(self, x: Tensor, matches: Tensor) -> Tensor:
        """`[...]`: the log of the share of the other states that agree with each row."""
        if not self.share_other:
            return x.new_full(x.shape[:-1], -torch.inf)
        log_completions = x.isnan().double() @ self.log_sizes
        unseen = 1 - matches.sum(-1) / log_completions.exp().round()
        return log_completions - self.log_sizes.sum() + (unseen / self.share_other).log()


@dataclass(eq=False)
class StateTable(Term):
    """One component, with a probability for each cell of a `StateSet`."""

    states: StateSet
    probs: Tensor  # [..., 1, cells]

    def cells_per_row(self, d: int, gaps: bool) -> int:
        return d * len(self.states) if gaps else d

    def log_prob(self, x: Tensor) -> Tensor:
        states, probs, count = self.states, self.probs, len(self.states)
        if x.isnan().any():
            matches = states.matches(x)
            stored = probs[..., :count] @ matches.double().mT
        else:
            cell = states.find(x)[..., None, :]
            matches = (cell < count).mT
            rank = max(cell.ndim, probs.ndim)
            cell, wide = (each[(None,) * (rank - each.ndim)] for each in (cell, probs))
            stored = wide.take_along_dim(cell, -1) * (cell < count)
        other = exact_log(probs[..., -1:]) + states.log_other(x, matches)[..., None, :]
        return torch.where(stored > 0, exact_log(stored + other.exp()), other)

    def sums(self, x: Tensor, resp: Tensor) -> Counts:
        counts = torch.zeros_like(self.probs)
        if not x.isnan().any():
            return Counts(counts.index_add_(-1, self.states.find(x), resp))
        # A row with gaps is shared among the cells that agree with it.
        matches, count = self.states.matches(x), len(self.states)
        odds = (resp / self.log_prob(x).exp()).where(matches.any(1), 0)
        counts[..., :count] = self.probs[..., :count] * (odds @ matches.double())
        counts[..., count:] = (resp.sum(-1) - counts.sum(-1))[..., None]
        return Counts(counts)

    @property
    def inputs(self) -> list[Tensor]:
        return [self.probs]

    def gradients(self, count: Tensor, sums: Counts) -> list[Tensor]:
        return [(sums.counts / self.probs).nan_to_num(0, 0, 0)]
