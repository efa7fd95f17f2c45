"""Weighted subsamples for the search on large data."""

from dataclasses import replace

import torch
from torch import Tensor

from pyromix import kernels
from pyromix.data.rows import Dataset, Rows, blocks, collected
from pyromix.inference.objective import Objective
from pyromix.inference.starts import uniform

MOST_SURPRISE = 200.0  # nats


def subsample(
    data: Dataset, size: int, random: torch.Generator, guide: tuple[Objective, Tensor] | None = None
) -> Rows:
    """About `size` rows, weighted so that they stand for all, with weights that sum to `size`.

    With a `guide`, a rough fit to an earlier subsample, rare clusters are kept: rows that it
    finds surprising, or that belong to a small component, are drawn more often and weigh less.
    """
    interest = None if guide is None else _Interest(*guide)
    # Each rank draws its own rows, and the shared generator moves on alike on all.
    seed = int(torch.randint(2**62, (), generator=random, device="cpu"))
    dice = torch.Generator().manual_seed(seed + data.ranks.rank)

    def draw(block: Rows) -> Rows:
        rate = size / data.total * (1 if interest is None else interest.of(block))
        if block.labels is not None and data.labelled_weight:
            rate = rate + (block.labels[0] >= 0) * (size / 4 / data.labelled_weight)
        chance = (block.counts() * rate).clamp(max=1)
        drawn = (uniform((len(block),), block.device, dice) < chance).nonzero()[:, 0]
        return replace(block.take(drawn), weights=block.counts(drawn) / chance[drawn])

    rows = collected(
        data,
        lambda parts: (draw(part.take(span)) for part in parts for span in blocks(len(part), 1)),
    )
    return replace(rows, weights=rows.counts() * (min(size, data.total) / rows.total))


class _Interest:
    """How many times more often than average a row should be drawn."""

    def __init__(self, objective: Objective, theta: Tensor) -> None:
        params, rows = objective.unpack(theta[None]), objective.in_memory
        self.mixing, self.terms = params["weights"], objective.model.terms(params)
        self.rarity = 1 / (self.mixing[0] * self.mixing.numel()).clamp(min=1e-4)
        log_prob = kernels.score_rows(rows, self.mixing, self.terms, "log_prob")
        self.typical = float(log_prob.median())
        self.usual = float(rows.counts() @ self._surprise(log_prob)) / rows.total + 0.1

    def of(self, rows: Rows) -> Tensor:
        log_prob = kernels.score_rows(rows, self.mixing, self.terms, "log_prob")
        component = kernels.score_rows(rows, self.mixing, self.terms, "component")
        return 0.5 + (self._surprise(log_prob) / self.usual + self.rarity[component]) / 4

    def _surprise(self, log_prob: Tensor) -> Tensor:
        return (self.typical - log_prob.double()).clamp_(0, MOST_SURPRISE)
