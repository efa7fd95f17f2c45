"""The prior of independent Laplace columns, and their update: weighted medians from histograms."""

import math
from dataclasses import replace
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor

from pyromix.data.profile import Profile
from pyromix.kernels.terms import Quadratic
from pyromix.kernels.terms.absolute import Absolute
from pyromix.priors.base import TINY, Evidence, Params, Prior
from pyromix.priors.pilot import column_medians, pilot
from pyromix.priors.slot import Slot
from pyromix.priors.ties import compute_tie_gain

MOST_SWEEPS = 6
THIN = 1e-2  # a scale below this share of the pilot's is suspect under MLE


class MediansPrior(Prior):
    """`loc` ~ Laplace(column median, 10 column sd) and `scale` ~ InverseGamma(1, pilot scale)."""

    def __init__(self, profile: Profile, slot: Slot, flat: bool) -> None:
        self.slot, self.flat, self.profile, self.spread = slot, flat, profile, profile.spread
        self.names, self.typical = profile.schema.names, pilot(profile, slot.k or 1).scale
        centre, typical = (
            column_medians(profile).expand(slot.public),
            self.typical.expand(slot.public),
        )
        self.laws = {
            "loc": dist.Laplace(centre, 10 * self.spread.sd, validate_args=False),
            "scale": dist.InverseGamma(torch.ones_like(typical), typical, validate_args=False),
        }

    def update(self, evidence: Evidence) -> Params:
        """Sweep again around the bin that holds the median, until it holds a single value."""
        term, bins = evidence.term, evidence.sums.bins
        for sweep in range(1, MOST_SWEEPS + 1):
            shift, doubt = _median(bins if self.flat else bins + self._prior_row(term))
            doubt = doubt.where(doubt > 1e-10 * torch.minimum(term.scale, self.typical), 0)
            if sweep == MOST_SWEEPS or not doubt.any():
                break
            unit = doubt.where(doubt > 0, term.unit)
            term = replace(term, focus=term.focus + shift, unit=unit)
            bins = evidence.again(term).bins
        weight, first = bins[..., 0], bins[..., 1]
        deviation, count = (first - weight * shift[..., None]).abs().sum(-1), weight.sum(-1)
        if not self.flat:
            deviation, count = deviation + self.typical, count + 2
        return {"loc": term.focus + shift, "scale": deviation / count.clamp(min=TINY)}

    def log_prob(self, params: Params, term: Any) -> Tensor:
        if self.flat:
            least = 1e-14 * self.spread.mean.abs() + 1e-13 * self.spread.sd
            return torch.where((params["scale"] > least).flatten(1).all(1), 0, torch.nan).to(least)
        each = [law.log_prob(params[name]).flatten(1).sum(1) for name, law in self.laws.items()]
        return each[0] + each[1]

    def sites(self) -> dict[str, Any]:
        return {name: law.to_event() for name, law in self.laws.items()}

    def confine(self, params: Params, safe: Params) -> Params:
        # A median moves in jumps, which extrapolation cannot follow.
        return {"loc": safe["loc"], "scale": params["scale"]}

    def overfit(self, params: Params, count: Tensor) -> Tensor | None:
        if not self.flat:  # as for the Gaussians with the same density at their centres
            variances = params["scale"].square() * (2 / math.pi)
            return compute_tie_gain(self.profile, Quadratic(params["loc"], variances, True), count)
        thinness = (params["scale"] / (THIN * self.typical)).clamp(TINY, 1)
        return -thinness.log().sum(-1) * count

    def failure(self) -> str:
        constant = [self.names[j] for j in self.spread.constant.nonzero()[:, 0].tolist()]
        cause = f"columns {constant} are constant" if constant else "a component sits on one value"
        return (
            f"The likelihood has no maximum: a scale is singular, because {cause}. "
            'Use method="map" (MAP), whose prior keeps it positive.'
        )

    def _prior_row(self, term: Absolute) -> Tensor:
        """The prior on `loc` pulls as one more row would, of weight scale / its own scale."""
        law = self.laws["loc"]
        return term.histogram(law.loc[..., None], (term.scale / law.scale)[..., None]).bins


def _median(bins: Tensor) -> tuple[Tensor, Tensor]:
    """The median's distance from the focus, and the sd within its bin. A tie gives the midpoint."""
    below = bins[..., 0].cumsum(-1)
    halves = below[..., -1:] * bins.new_tensor([0.5 - 1e-13, 0.5 + 1e-13])
    ends = torch.searchsorted(below, halves).clamp(max=below.shape[-1] - 1)
    weight, first, second = bins.take_along_dim(ends[..., None], -2).unbind(-1)
    mean = (first / weight).nan_to_num()
    variance = second / weight - mean.square()
    doubt = variance.where(variance > 1e-13 * mean.square(), 0).sqrt()
    # The next bins must reach both sides of a tie, however little doubt there is within each.
    doubt, apart = doubt.amax(-1), (mean[..., 1] - mean[..., 0]) / 8
    return mean.mean(-1), torch.where(doubt > 0, torch.maximum(doubt, apart), 0)
