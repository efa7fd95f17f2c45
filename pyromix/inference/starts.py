"""Where runs begin. A start is a label for each row; one M step turns it into parameters."""

import math

import torch
from torch import Tensor

from pyromix.data.rows import Rows, blocks
from pyromix.data.supports import BINARY, Support
from pyromix.families.model import Model

MOST_INDICATORS = 16  # a column's rarer categories are all equally far from the rest
MOST_WHITENED = 128
LLOYD_PASSES = 3
MAX_TIED_SHARE = 0.4  # of the rows at a column's median; some starts leave out a column with more
FAR = 30  # a column's sd, in typical deviations, beyond which outliers set it


def features(rows: Rows, model: Model) -> Tensor:
    """`[n, f]`: the rows as centred points whose distances do not depend on units."""
    schema, x, share = model.schema, rows.x.double(), rows.counts() / rows.total
    coded = [j for j, kind in enumerate(schema.supports) if _is_coded(kind)]
    binary = [j for j, kind in enumerate(schema.supports) if kind == BINARY]
    numeric = sorted(set(range(len(schema))) - {*coded, *binary})
    robust = {j for part in model.parts if part.component.robust for j in part.columns}
    # Standardising would blow up a binary column that is almost always 0.
    pieces = [2 * _centred(x[:, binary], share)]
    if numeric:
        pieces.append(_standardised(x[:, numeric], share, [j in robust for j in numeric]))
    for j in coded:
        seen = ~x[:, j].isnan()
        common = x[seen, j].long().bincount(share[seen]).argsort(descending=True, stable=True)
        indicators = (x[:, j, None] == common[:MOST_INDICATORS]).double()
        pieces.append(_centred(indicators.where(seen[:, None], torch.nan), share))
    return torch.cat(pieces, 1).float()


def start_labels(
    points: Tensor, rows: Rows, k: int, starts: int, random: torch.Generator
) -> Tensor:
    """`[starts, n]`: partitions around spread-out and random seeds, in several metrics."""
    # Parallel, stretched clusters are easier to tell apart with the common stretch taken out.
    views = [points, whitened(points, points, rows.counts())] if starts >= 4 else [points]
    kinds = [(view, spread) for spread in (True, False) for view in views]
    # A start that separates a column's one common value collapses onto it, and EM cannot leave.
    is_tied = (
        rows.counts().float() @ (points == points.median(0).values).float()
        > MAX_TIED_SHARE * rows.total
    )
    if starts > 1 and is_tied.any() and not is_tied.all():
        untied = points[:, ~is_tied]
        kinds.insert(1, (untied, True))
        kinds.append((whitened(untied, untied, rows.counts()), True))
    labels = []
    for index, (view, spread) in enumerate(kinds):
        for span in blocks(len(range(index, starts, len(kinds))), len(view) * k, 2**21):
            seeds = _seeds(view, rows, k, span.stop - span.start, spread, random)
            labels.append(_nearest(view, rows, seeds, LLOYD_PASSES if spread else 0))
    return torch.cat(labels)


def whitened(points: Tensor, deviations: Tensor, weights: Tensor) -> Tensor:
    """The points in units in which `deviations [n, f]` are round, if there are enough to tell."""
    if not 1 < points.shape[1] <= min(MOST_WHITENED, len(points) / 4):
        return points
    wide = deviations.double()
    values, vectors = torch.linalg.eigh((weights / weights.sum() * wide.T) @ wide)
    return points @ (vectors / values.clamp(min=1e-6).sqrt()).float()


def draw_rows(weights: Tensor, draws: int, random: torch.Generator) -> Tensor:
    """`[..., draws]` row numbers, in proportion to `weights [..., n]`."""
    edges = weights.cumsum(-1, dtype=torch.float64)
    points = uniform((*weights.shape[:-1], draws), weights.device, random) * edges[..., -1:]
    return torch.searchsorted(edges, points, right=True).clamp(max=weights.shape[-1] - 1)


def uniform(shape: tuple[int, ...], device: torch.device, random: torch.Generator) -> Tensor:
    """Uniform numbers that are the same on every device."""
    return torch.rand(shape, generator=random, dtype=torch.float64, device="cpu").to(device)


def squared_distances(centres: Tensor, points: Tensor) -> Tensor:
    """`[..., n]` from `centres [..., f]` to `points [n, f]`."""
    lengths = centres.square().sum(-1, keepdim=True) + points.square().sum(1)
    return lengths.add_(centres @ points.T, alpha=-2).clamp_(min=0)


def _seeds(
    points: Tensor, rows: Rows, k: int, starts: int, spread: bool, random: torch.Generator
) -> Tensor:
    """`[starts, k, f]`, by greedy k-means++ if `spread`, else rows at random. A component with
    labelled rows is seeded at their mean."""
    weights, every = rows.counts().float(), torch.arange(starts, device=points.device)
    labelled = [] if rows.labels is None else rows.labels[rows.labels >= 0].unique().tolist()
    seeds, nearest = points.new_empty(starts, k, points.shape[1]), None
    for c in labelled + [c for c in range(k) if c not in labelled]:
        if rows.labels is not None and c in labelled:
            own = weights * (rows.labels[0] == c)
            candidates = (own @ points / own.sum()).expand(starts, 1, -1)
        elif nearest is None:
            candidates = points[draw_rows(weights.expand(starts, -1), 1, random)]
        else:
            pull = weights * (nearest if spread else nearest > 1e-6)
            candidates = points[draw_rows(pull, 2 + int(math.log(k)) if spread else 1, random)]
        distances = squared_distances(candidates, points)
        if nearest is not None:
            distances = torch.minimum(distances, nearest[:, None])
        best = (distances @ weights).argmin(1)
        seeds[:, c], nearest = candidates[every, best], distances[every, best]
    return seeds


def _nearest(points: Tensor, rows: Rows, seeds: Tensor, passes: int) -> Tensor:
    """Each row's nearest seed, after some passes of k-means."""
    weights = rows.counts().float()
    for remaining in range(passes, -1, -1):
        scores = torch.baddbmm(
            seeds.square().sum(-1)[:, None], points.expand(len(seeds), -1, -1), seeds.mT, alpha=-2
        )
        labels = scores.min(-1).indices
        if remaining:
            members = scores.zero_().scatter_(
                2, labels[..., None], weights.expand_as(labels)[..., None]
            )
            totals = members.sum(1)[..., None]
            seeds = torch.where(totals > 0, members.mT @ points / totals, seeds)
    return labels.int()


def _is_coded(kind: object) -> bool:
    return not isinstance(kind, Support) or (kind.whole and 1 < kind.high < math.inf)


def _standardised(x: Tensor, share: Tensor, robust: list[bool]) -> Tensor:
    """Far values are drawn in for a robust family, so that no seed is spent on them, and wherever
    they would leave the other rows all at one point."""
    some = slice(None, None, -(-len(x) // 1024))
    away = x - x[some].nanmedian(0).values.nan_to_num()
    away = away.masked_fill(away.abs() <= 1e-14 * x.abs(), 0)
    typical = away[some].abs().where(away[some] != 0, torch.nan).nanmedian(0).values
    extreme = share @ away.nan_to_num().square() > (FAR * typical).square()
    drawn_in = (extreme | torch.tensor(robust, device=x.device)) & (typical > 0)
    if drawn_in.any():
        away = torch.where(drawn_in, (away / typical / 3).asinh(), away)
    centred = _centred(away, share)
    return (centred / (share @ centred.square()).sqrt()).nan_to_num()


def _centred(x: Tensor, share: Tensor) -> Tensor:
    mean = share @ x.nan_to_num() / (share @ (x == x).double())
    return (x - mean).nan_to_num()
