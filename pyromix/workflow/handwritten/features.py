"""The rows as points, so that starts can group the ones that lie together."""

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from pyromix.workflow.handwritten.joint import Joint
from pyromix.workflow.handwritten.sites import plates
from pyromix.workflow.handwritten.survey import Survey
from pyromix.workflow.handwritten.tracing import Site


def features(joint: Joint) -> tuple[Tensor, Tensor]:
    """Two standardised tables `[rows, width]`: what the rows observe, and the same along with the
    covariates, which are the model's other arguments that have one entry per row."""
    survey = joint.survey
    observed = [
        _by_row(site, survey)
        for name, site in survey.trace.items()
        if site["is_observed"] and survey.is_per_row(name)
    ]
    tables = [
        leaf.detach().to(joint.space.centre).reshape(survey.rows, -1)
        for leaf in tree_leaves((joint.call.args, joint.call.kwargs))
        if isinstance(leaf, Tensor) and leaf.shape[:1] == (survey.rows,)
    ]
    covariates = [x for x in tables if not any(torch.equal(x, seen) for seen in observed)]
    nothing = joint.space.centre.new_empty(survey.rows, 0)
    return _standardised([nothing, *observed]), _standardised([nothing, *observed, *covariates])


def _by_row(site: Site, survey: Survey) -> Tensor:
    """`[rows, width]`: a site's observations, with NaN where they are masked."""
    event_dim = site["fn"].event_dim
    value = site["value"].detach().double()
    value = value.expand(torch.broadcast_shapes(site["fn"].shape(), value.shape))
    if isinstance(site["mask"], Tensor):
        value = value.where(site["mask"][(..., *[None] * event_dim)], torch.nan)
    dims = sorted(f.dim - event_dim for f in plates(site) if f.name in survey.row_plates)
    value = value.movedim(dims, list(range(len(dims))))
    return value.reshape(survey.rows, value.numel() // survey.rows)


def _standardised(tables: list[Tensor]) -> Tensor:
    x = torch.cat(tables, 1)
    x = (x - x.nanmean(0)).nan_to_num(0, 0, 0)
    return (x / x.square().mean(0).sqrt()).nan_to_num(0, 0, 0)
