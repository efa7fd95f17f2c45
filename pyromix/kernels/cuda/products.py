"""The pass as two float64 matrix products: coefficients × features gives the log densities, and
responsibilities × features the statistics. All runs and terms share both."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from pyromix.data.rows import Rows, blocks
from pyromix.kernels.blocked import block_cells, obeying
from pyromix.kernels.cuda.expansions import expand
from pyromix.kernels.speculation import seldom
from pyromix.kernels.terms import Statistics, Term

LOG_ZERO = -1e200  # stands in for −inf, which a feature of 0 would turn into NaN
STRIP = 1024  # rows


def statistics(rows: Rows, weights: Tensor, terms: Sequence[Term]) -> Statistics | None:
    """One E step over all rows, for every run; None if it is a case for `blocked`."""
    if rows.gaps or not len(rows):
        return None
    expansions = [expansion for term in terms if (expansion := expand(term, rows.x))]
    if len(expansions) < len(terms):
        return None
    constant = sum((each.constant for each in expansions), weights.log())
    parts = [constant[..., None], *(each.coefficients for each in expansions)]
    sizes = [part.shape[-1] for part in parts]
    coefficients = torch.cat([part.expand(*weights.shape, -1) for part in parts], -1)
    coefficients = coefficients.clamp(min=LOG_ZERO)

    totals, scores = torch.zeros_like(coefficients), weights.new_zeros(2, len(weights))
    possible = torch.ones_like(weights[:, 0], dtype=torch.bool)
    for span in _spans(rows, max(weights.numel(), sum(sizes))):
        block = rows.take(span)
        features, counts = weights.new_empty(sum(sizes), len(block)), block.counts()
        ones, *lines = features.split(sizes)
        ones.fill_(1)
        log_base: Tensor | float = 0.0
        for term, expansion, out in zip(terms, expansions, lines, strict=True):
            x = term.pick(block.x)
            expansion.write_features(x, out)
            log_base = log_base + expansion.log_base(x)

        joint = (coefficients.flatten(0, 1) @ features).unflatten(0, weights.shape)
        joint = obeying(joint, block.labels)
        top = joint.amax(1)
        norm = joint.sub_(top[:, None]).exp_().sum(1)
        ambiguity = norm.log()  # the largest responsibility is 1/norm
        scores += (torch.stack([top + ambiguity + log_base, ambiguity]) * counts).sum(-1)
        possible &= top.amin(1) > LOG_ZERO / 1e100
        resp = joint.mul_((counts / norm)[:, None])
        totals += _summed(resp.flatten(0, 1), features).view_as(totals)

    failed = coefficients.isnan().flatten(1).any(1)  # such a run comes out as NaN
    if seldom(~possible & ~failed):
        return None  # a row that no component allows has rules of its own
    count, (_, *own) = totals[..., 0], totals.split(sizes, -1)
    sums = [each.sums(count, total) for each, total in zip(expansions, own, strict=True)]
    return Statistics(scores[0], scores[1], count, sums)


def _spans(rows: Rows, cells_per_row: int) -> Iterator[slice]:
    """Blocks that fit in memory. On many rows, all but the last are whole strips."""
    size = max(1, block_cells(rows) // cells_per_row)
    if size < STRIP or len(rows) <= 32 * STRIP:
        yield from blocks(len(rows), 1, size)
        return
    whole = len(rows) - len(rows) % STRIP
    yield from blocks(whole, 1, size - size % STRIP)
    if whole < len(rows):
        yield slice(whole, len(rows))


def _summed(resp: Tensor, features: Tensor) -> Tensor:
    """resp featuresᵀ. A small result cannot fill the card, so it is made strip by strip."""
    if resp.shape[1] % STRIP or len(resp) * len(features) > 2**14:
        return resp @ features.T
    resp, features = (each.view(len(each), -1, STRIP).transpose(0, 1) for each in (resp, features))
    return (resp @ features.mT).sum(0)
