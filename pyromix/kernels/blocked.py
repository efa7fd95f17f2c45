"""The pass in float64 torch, a block of rows at a time. It runs on any device, and every other
kernel must match it."""

import functools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from pyromix.data.rows import Rows, blocks
from pyromix.kernels.terms import Quadratic, RowScore, Statistics, Term

CPU_CELLS, MOST_CARD_CELLS = 2**19, 2**27


def statistics(rows: Rows, weights: Tensor, terms: Sequence[Term]) -> Statistics:
    """One E step over all rows, for every run."""

    def of_block(block: Rows) -> Statistics:
        x, counts = block.x.double(), block.counts()
        log_prob, resp = _posterior(log_joint(x, weights.log(), terms, block.labels), weights)
        ambiguity = -resp.amax(-2).log() @ counts
        resp = resp * counts
        sums = [term.sums(term.pick(x), resp) for term in terms]
        return Statistics(log_prob @ counts, ambiguity, resp.sum(-1), sums)

    parts = (of_block(rows.take(span)) for span in spans(rows, weights, terms))
    return functools.reduce(Statistics.plus, parts)


def score_rows(rows: Rows, weights: Tensor, terms: Sequence[Term], what: RowScore) -> Tensor:
    """`log_prob [n]`, `responsibilities [n, k]` or `component [n]` under a single run."""
    shape = (len(rows), weights.shape[-1]) if what == "responsibilities" else (len(rows),)
    result = weights.new_empty(
        shape, dtype=torch.long if what == "component" else rows.result_dtype
    )
    for span in spans(rows, weights, terms):
        block = rows.take(span)
        joint = log_joint(block.x.double(), weights.log(), terms, block.labels)
        log_prob, resp = _posterior(joint, weights)
        if what == "log_prob":
            result[span] = log_prob[0]
        else:
            result[span] = resp[0].argmax(0) if what == "component" else resp[0].T
    return result


def fill_gaps(x: Tensor, term: Quadratic, resp: Tensor) -> Tensor:
    """See `kernels.fill_gaps`."""
    means = resp @ term.loc[0]
    for span in [] if term.diagonal else spans(Rows(x, gaps=True), resp[:1], [term]):
        means[span] += (resp[span].T[..., None] * term.complete(x[span]).centred[0]).sum(0)
    return torch.where(x.isnan(), means, x)


def log_joint(
    x: Tensor, log_weights: Tensor, terms: Sequence[Term], labels: Tensor | None = None
) -> Tensor:
    """log p(row, component) `[..., k, n]` for `x [..., n, d]`; −inf against `labels [..., n]`."""
    joint = log_weights[..., None]
    for term in terms:
        joint = joint + term.log_prob(term.pick(x))
    return obeying(joint, labels)


def obeying(joint: Tensor, labels: Tensor | None) -> Tensor:
    """`joint [..., k, n]`, with −inf for all but its own component where a row has a label."""
    if labels is None:
        return joint
    components = torch.arange(joint.shape[-2], device=joint.device)[:, None]
    labels = labels[..., None, :]
    return joint.masked_fill((labels >= 0) & (labels != components), -torch.inf)


def spans(rows: Rows, weights: Tensor, terms: Sequence[Term]) -> Iterator[slice]:
    """Blocks of rows whose temporaries stay in cache on a CPU, and keep a GPU busy."""
    per_row = max(term.cells_per_row(rows.x.shape[1], rows.gaps) for term in terms)
    cells = block_cells(rows) // 4 if rows.x.is_cuda else CPU_CELLS  # it has many temporaries
    return blocks(len(rows), weights.numel() * per_row, cells)


def block_cells(rows: Rows) -> int:
    """The most float64 entries in one temporary. On a card, that is 1/16 of the free memory."""
    if not rows.x.is_cuda:
        return CPU_CELLS
    if "block cells" not in rows.derived:
        device = rows.x.device
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        cells = (torch.cuda.mem_get_info(device)[0] + cached) // (16 * 8)
        # A capped power of two seldom changes, and with it the order of the sums.
        rows.derived["block cells"] = min(MOST_CARD_CELLS, 2 ** max(16, cells.bit_length() - 1))
    return rows.derived["block cells"]


def _posterior(joint: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    log_prob = joint.logsumexp(-2)
    impossible = ~(log_prob > -torch.inf)
    resp = torch.where(impossible[..., None, :], weights[..., None], joint.softmax(-2))
    return log_prob.masked_fill(impossible, -torch.inf), resp
