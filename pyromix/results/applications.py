"""Outliers and relevance. Parameters are stacked, with no batch."""

import math

import torch
from torch import Tensor

from pyromix.data.rows import Rows, blocks
from pyromix.data.supports import Categories, Support
from pyromix.families.model import Model
from pyromix.priors.base import Params
from pyromix.results import queries
from pyromix.seeding import PrivateGenerator

LEAST_LEVEL = 1e-5
DRAWS_IN_TAIL = 400  # so the level is met to about 5% of itself
SURE = 4  # standard errors


def outliers(score: queries.Scorer, rows: Rows, level: float) -> Tensor:
    """`[n]`: rows less likely than all but `level` of the model's own draws with the same gaps.

    Most rows are far from that threshold, so a few draws decide them. Only the patterns of gaps
    that still have undecided rows go on to more.
    """
    log_prob = score(rows).double()
    flagged, open_rows = log_prob == -torch.inf, log_prob.isfinite().nonzero()[:, 0]
    patterns, pattern = (
        rows.x.new_zeros(1, rows.x.shape[1]).bool(),
        log_prob.new_zeros(len(rows)).long(),
    )
    if rows.gaps:
        patterns, pattern = rows.x.isnan().unique(dim=0, return_inverse=True)
    most = max(20_000, int(DRAWS_IN_TAIL / min(level, 1 - level)))
    for size in (most // 512, most // 64, most // 8, most)[0 if len(patterns) > 8 else -1 :]:
        wanted, place = pattern[open_rows].unique(return_inverse=True)
        doubt = 0 if size == most else SURE * (math.sqrt(size * level * (1 - level)) + 1)
        low, high = _order_statistics(score, patterns[wanted], size, level * size, doubt)
        # Rows tied with the threshold, as discrete ones often are, are inside it.
        slack = 1e-6 * (1 + log_prob[open_rows].abs())
        flagged[open_rows] = log_prob[open_rows] + slack < low[place]
        open_rows = open_rows[~flagged[open_rows] & (log_prob[open_rows] + slack < high[place])]
    return flagged


def relevance(model: Model, params: Params) -> Tensor:
    """`[d]`: the mutual information of each column and the component, in bits."""
    weights = model.weights(params)
    information = weights.new_zeros(len(model.schema))
    for j in range(len(model.schema) if len(weights) > 1 else 0):
        alone = queries.marginal(model, params, [j])
        nodes, widths = _quadrature(*alone, model.schema.supports[j])
        total, score = 0.0, queries.Scorer(*alone)
        for span in blocks(len(nodes), len(weights), 2**21):
            rows = Rows(nodes[span, None])
            mass = widths[span] * score(rows).exp()
            resp = score(rows, "responsibilities")
            information[j] += mass @ (torch.xlogy(resp, resp) - torch.xlogy(resp, weights)).sum(1)
            total += float(mass.sum())
        if not total > 0:
            raise ValueError(f"Column {model.schema.names[j]!r} has variance 0, so no density.")
        information[j] /= total * math.log(2)
    return information.clamp(min=0)


def _order_statistics(
    score: queries.Scorer, patterns: Tensor, size: int, rank: float, doubt: float
) -> tuple[Tensor, Tensor]:
    """For each pattern of gaps, the log densities at `rank ∓ doubt` among `size` draws."""
    model, params = score.model, score.params
    ranks = [math.floor(rank - doubt), math.floor(rank + doubt)]
    bounds = patterns.new_empty(2, len(patterns), dtype=torch.float64)
    for group in blocks(len(patterns), min(ranks[1] + 1, size), 2**20):
        # Every pattern sees the same draws, so a row's verdict does not depend on the other rows.
        generator, own = PrivateGenerator(size), patterns[group]
        lowest = bounds.new_full((len(own), min(ranks[1] + 1, size)), torch.inf)
        for span in blocks(size, len(model.schema), 2**21):
            with generator:
                draws = model.draw(params, (span.stop - span.start,))
            for some in blocks(len(own), draws.numel(), 2**20):
                rows = Rows(draws)
                if own[some].any():
                    rows = Rows(torch.where(own[some, None], torch.nan, draws).flatten(0, 1), True)
                scores = torch.cat([lowest[some], score(rows).view(-1, len(draws))], 1)
                lowest[some] = scores.topk(lowest.shape[1], largest=False).values
        bounds[0, group] = lowest[:, ranks[0]] if ranks[0] >= 0 else -torch.inf
        bounds[1, group] = lowest[:, ranks[1]] if ranks[1] < size else torch.inf
    return bounds[0], bounds[1]


def _quadrature(
    model: Model, params: Params, support: Support | Categories
) -> tuple[Tensor, Tensor]:
    """Nodes and weights that integrate a one-column model: its values, or a grid that is fine
    near each component and coarse in the tails."""
    like = model.weights(params)
    if isinstance(support, Categories) or (support.whole and support.high < math.inf):
        return torch.arange(support.size, dtype=torch.float64, device=like.device), like.new_ones(
            support.size
        )
    which = torch.arange(len(like), device=like.device).repeat_interleave(101)
    with PrivateGenerator(0):
        draws = model.draw_from(params, which)
    low, centre, high = draws.view(-1, 101).sort().values[:, [25, 50, 75]].T
    steps = torch.linspace(-14, 14, 1401, dtype=torch.float64, device=like.device).sinh()
    nodes = centre[:, None] + (high - low).clamp(min=float(support.whole))[:, None] * steps
    # Rounded to a power of 2 near their spacing, the grids of overlapping components share nodes.
    spacing = torch.gradient(nodes, dim=1)[0].clamp(min=1e-300).log2().floor().exp2()
    nodes = (nodes / spacing).round() * spacing
    nodes = (nodes.round() if support.whole else nodes).clamp(support.low, support.high).unique()
    edge = float(support.whole)
    return nodes, (nodes.diff(prepend=nodes[:1] - edge) + nodes.diff(append=nodes[-1:] + edge)) / 2
