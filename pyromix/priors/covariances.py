"""Priors on the covariance, or scale matrix, of an elliptical component."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pyromix import gaussian, linalg
from pyromix.data.profile import Profile
from pyromix.data.rows import Rows, collected
from pyromix.distributions import wishart
from pyromix.kernels.terms import Quadratic
from pyromix.priors.base import TINY
from pyromix.priors.pilot import column_medians, pilot
from pyromix.priors.slot import Slot
from pyromix.priors.structures import Structure
from pyromix.priors.subspace import Subspace

THIN = 1e-4  # an eigenvalue below this, on standardised columns, is suspect under MLE
EXTREME = 1e6  # an sd this many times the robust one leaves a covariance few digits for the rest


@dataclass
class Setting:
    """What a covariance prior is made for."""

    structure: Structure
    profile: Profile
    k: int | None
    key: str  # "covariance" or "scale"
    is_heavy_tailed: bool  # then the rows say little of the matrix's overall size
    uses_prior: bool  # under MLE it only names the sites

    @property
    def slot(self) -> Slot:
        """The covariance's slot."""
        return self.structure.slot(self.profile.d, self.k)

    @property
    def block(self) -> int:
        """The size of the matrices that the prior is stated on."""
        return 1 if self.structure.diagonal else self.profile.d

    @property
    def rows_each(self) -> float:
        """The rows that each covariance would have if the components were of equal size."""
        return self.profile.n / (self.slot.k or 1)


class CovariancePrior(ABC):
    """The covariance's half of an elliptical prior. See `Prior` for the methods."""

    is_monotone = True
    subspace: Subspace | None = None  # outside which the parameters are fixed

    def __init__(self, setting: Setting) -> None:
        self.setting, self.structure = setting, setting.structure

    @abstractmethod
    def mode(self, scatter: Tensor, count: Tensor, term: Quadratic) -> Tensor:
        """The best covariance for each block's pooled scatter and count."""

    @abstractmethod
    def log_prob(self, term: Quadratic) -> Tensor: ...

    def sites(self) -> dict[str, Any]:
        return {}

    def confine(self, covariance: Tensor, safe: Tensor) -> Tensor:
        return covariance

    def overfit(self, term: Quadratic, count: Tensor) -> Tensor | None:
        return None

    def count_prior_dominated_dims(self) -> float:
        """Roughly how many of a typical cluster's d directions owe their width to this prior."""
        setting, structure = self.setting, self.structure
        scale, residuals, counts, _ = pilot(setting.profile, setting.k or 1)
        points = residuals.nan_to_num().clamp(-4, 4) * scale
        if structure.diagonal:
            typical = structure.of_variances(counts @ points.square() / counts.sum())
        else:
            typical = gaussian.mle(points, counts).covariance
        shape, loc = (1, *setting.slot.stacked), scale.expand(1, setting.slot.k or 1, -1)
        start = Quadratic(
            loc, structure.of_variances(scale.square()).expand(shape), structure.diagonal
        )
        rows = scale.new_full(shape[:2] + (1,) * (len(shape) - 2), setting.rows_each)
        precision = Quadratic(
            loc, self.mode(rows * typical, rows, start), structure.diagonal
        ).precision
        return len(scale) - float((precision * typical).sum().nan_to_num()) / shape[1]

    def failure(self) -> str:
        return _extreme_value(self.setting) or (
            "The covariance became numerically singular, because its prior is too weak for "
            "columns this collinear. Strengthen the prior, or drop a redundant column."
        )


class FlatCovariance(CovariancePrior):
    """No prior. A run whose covariance is singular to rounding has failed."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.spread = setting.profile.spread
        self.least_share = 1e-8 if setting.profile.rows.gaps else 1e-12  # gaps cost digits
        self.least_variance = (1e-14 * self.spread.mean.abs() + 1e-13 * self.spread.sd).square()

    def mode(self, scatter: Tensor, count: Tensor, term: Quadratic) -> Tensor:
        return scatter / count.clamp(min=TINY)

    def log_prob(self, term: Quadratic) -> Tensor:
        least = torch.add(
            self.least_variance, term.along_diagonal(term.covariance), alpha=self.least_share
        )
        margin = (term.along_diagonal(term.whiten).square() * least).amax((1, 2))
        return (1 - margin).sqrt() * 0  # 0, or NaN if a conditional variance is below the least

    def overfit(self, term: Quadratic, count: Tensor) -> Tensor:
        thinness = self._eigenvalues(term.covariance) / self._thin
        return -thinness.clamp(TINY, 1).log().sum(-1) / 2 * count

    @cached_property
    def _units(self) -> Tensor:
        """Each column's sd, unless all its clusters are much tighter than that."""
        typical = pilot(self.setting.profile, self.setting.k or 1).scale
        return torch.minimum(self.spread.sd, 10 * typical)

    @cached_property
    def _thin(self) -> float:
        """Where the columns themselves are nearly collinear, a component may be too."""
        if self.structure.diagonal:
            return THIN
        pooled = gaussian.mle(*self._standardised()).covariance
        return min(THIN, max(TINY, float(torch.linalg.eigvalsh(pooled)[0]) / 10))

    def _eigenvalues(self, covariance: Tensor) -> Tensor:
        units = self._units
        if self.structure.diagonal:
            relative = covariance / (units.min() if self.structure.shared else units).square()
            return relative.expand(-1, -1, len(units))
        return torch.linalg.eigvalsh((covariance / torch.outer(units, units)).nan_to_num(0, 0, 0))

    def _standardised(self) -> tuple[Tensor, Tensor]:
        x, counts = self.setting.profile.sample
        return ((x - self.spread.mean) / self.spread.sd).nan_to_num(), counts

    def failure(self) -> str:
        profile, (x, counts) = self.setting.profile, self._standardised()
        cause = "a component collapsed onto too few distinct rows (or try a smaller k)"
        if self.spread.constant.any():
            name = profile.schema.names[int(self.spread.constant.nonzero()[0])]
            cause = f"column {name!r} is constant"
        elif len(x) <= self.setting.block:
            cause = f"there are only {len(x)} distinct rows for {profile.d} columns"
        elif not self.structure.diagonal:
            pivots = linalg.cholesky(gaussian.mle(x, counts).covariance).diagonal()
            if (pivots < 1e-6).any():
                name = profile.schema.names[int((pivots < 1e-6).nonzero()[0])]
                cause = f"column {name!r} is a linear combination of the columns before it"
        return (
            f"The likelihood has no maximum: the {self.setting.key} is singular, because {cause}. "
            'Use method="map" (MAP), whose prior keeps it positive definite.'
        )


class WishartCovariance(CovariancePrior):
    """log p = (strength · log det Θ − tr ΨΘ)/2 + constant, so Σ = (Ψ + nS)/(strength + n).

    That is a Wishart on the precision Θ or, if `inverse`, an inverse Wishart on Σ. Methods with
    `is_mode` serve MAP if it is true, and otherwise variational Bayes.
    """

    def __init__(self, setting: Setting, df: float, scale: Tensor, inverse: bool) -> None:
        """`scale` is Ψ in stacked form, with or without the component axis."""
        super().__init__(setting)
        blocks = self.structure.blocks(scale)
        self.block, self.column_count = blocks.shape[-1], setting.profile.d
        if not self.block - 1 < df < math.inf:
            raise ValueError(f"df must be finite and above {self.block - 1} here, not {df:g}.")
        self.df, self.scale, self.inverse = scale.new_tensor(df), scale, inverse
        self.strength = df + (self.block + 1) * (1 if inverse else -1)
        self._axes = (2,) if self.structure.diagonal else (2, 3)
        self.block_count = scale.shape[-1] // self.block  # of each covariance
        each = wishart.log_normaliser(self.df, blocks)
        self.constant = each.mean() * (self.block_count * (setting.slot.k or 1))

    def mode(self, scatter: Tensor, count: Tensor, term: Quadratic) -> Tensor:
        return self.solve(scatter, count, term, is_mode=True)

    def log_prob(self, term: Quadratic) -> Tensor:
        return self.compute_log_density(term, is_mode=True)

    def solve(self, scatter: Tensor, count: Tensor, term: Quadratic, is_mode: bool) -> Tensor:
        """Return the covariance at the posterior's mode, or at its mean precision."""
        rows = count + (max(self.strength, 1e-8) if is_mode else self.df)
        return (scatter + self.compute_scale(scatter, count, term, is_mode)) / rows

    def compute_scale(
        self, scatter: Tensor, count: Tensor, term: Quadratic, is_mode: bool
    ) -> Tensor:
        """Return what the prior adds to `scatter`."""
        return self.scale

    def compute_log_density(self, term: Quadratic, is_mode: bool) -> Tensor:
        """Return the log density `[runs]`."""
        each = self.compute_half_logdet(term) * self.strength
        return each.sub_(self.compute_traces(term), alpha=0.5).sum(1) + self.constant

    def compute_traces(self, term: Quadratic) -> Tensor:
        """Return tr ΨΘ `[runs, k or 1]`."""
        return (self.structure.own(term.precision) * self.scale).sum(self._axes)

    def compute_half_logdet(self, term: Quadratic) -> Tensor:
        """Return ½ log det Θ `[runs, k or 1]`, of the blocks that the prior is stated on."""
        return self.structure.own(term.log_pivots).sum(2)

    def make_distribution(self, df: Tensor, scale: Tensor) -> Any:
        """Return the site's distribution for some `df`, and a `scale` of the public shape."""
        return self.structure.wishart(df, scale, self.inverse)

    def sites(self) -> dict[str, Any]:
        slot = self.setting.slot
        prior = self.make_distribution(self.df, slot.unstack(self.scale.expand(slot.stacked)))
        return {self.setting.key if self.inverse else "precision": prior}


def _extreme_value(setting: Setting) -> str | None:
    """Why a fit failed, if some value is so far out that rounding swallows the others."""
    profile = setting.profile
    typical = pilot(profile, 1).scale
    j = int((profile.spread.sd / typical).argmax())
    if profile.spread.sd[j] < EXTREME * typical[j]:
        return None
    middle = column_medians(profile)[j]

    def farthest(rows: Rows) -> Rows:
        column = profile.cells(rows)[:, j]
        return rows.take((column - middle).abs().nan_to_num().argmax()[None])

    def candidates(parts: Iterator[Rows]) -> list[Rows]:
        return [farthest(part) for part in parts if len(part)]

    value = float(profile.cells(farthest(collected(profile.rows, candidates)))[0, j])
    return (
        f"Column {profile.schema.names[j]!r} holds the extreme value {value:.6g}, while most lie "
        f"within about {typical[j]:.2g} of {middle:.6g}. Beside it, the {setting.key} is singular "
        "to rounding. Replace it with NaN if it marks a gap, or drop its row."
    )
