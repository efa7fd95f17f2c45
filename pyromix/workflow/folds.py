"""Cutting rows into folds for held-out scores."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from pyromix.data.rows import Rows
from pyromix.workflow.problem import Problem

FOLDS = 5


def folds(problem: Problem, seed: int) -> Iterator[tuple[Rows, Rows]]:
    """Training and test rows. A row's copies, which its weight counts, are dealt out one by one;
    a row with a sampling weight is one observation, and stays whole."""
    rows = problem.in_memory
    random = torch.Generator().manual_seed(seed)
    order = torch.randperm(len(rows), generator=random, device="cpu").to(rows.x.device)
    counts = rows.counts()
    copies = counts.round().clamp(1, 1 if problem.has_sampling_weights else None)
    before = torch.empty_like(copies).index_put_((order,), copies[order].cumsum(0)) - copies
    for fold in range(FOLDS):
        dealt = ((before + copies + fold) / FOLDS).floor() - ((before + fold) / FOLDS).floor()
        shares = (copies - dealt) / copies, dealt / copies
        train, test = (replace(rows, weights=counts * share).take(share > 0) for share in shares)
        yield train, test
