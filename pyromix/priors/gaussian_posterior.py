"""The variational posterior of a Gaussian (Bishop 2006, section 10.2).

The precision is Wishart. The mean is Gaussian: given the covariance under the conjugate prior,
which makes a normal-inverse-Wishart, and otherwise independent of it.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from pyromix import gaussian
from pyromix.kernels.terms import Quadratic, Term
from pyromix.priors.base import Evidence, Params, Posterior
from pyromix.priors.covariances import WishartCovariance
from pyromix.priors.elliptical import EllipticalPrior
from pyromix.priors.locations import ConjugateLocation, NormalLocation
from pyromix.priors.slot import Slot
from pyromix.priors.structures import STRUCTURES


class GaussianPosterior(Posterior):
    """Beside the posterior means it keeps the Wishart's `df`, and the mean's `spread`."""

    def __init__(self, prior: EllipticalPrior, wishart: WishartCovariance) -> None:
        setting, self.wishart, self.structure = wishart.setting, wishart, wishart.structure
        self.elliptical, self.block = prior, wishart.block
        self.mean: _ConjugateMean | _IndependentMean
        if isinstance(prior.loc, ConjugateLocation):
            self.mean = _ConjugateMean(prior.loc)
        else:
            assert isinstance(prior.loc, NormalLocation)
            self.mean = _IndependentMean(prior.loc, setting.structure.diagonal)
        self._halves = torch.arange(self.block, device=wishart.df.device).double() / -2
        shape = (1,) if self.structure.diagonal else (1, 1)  # broadcasts against the covariance
        df = Slot(shape, constraints.greater_than(self.block - 1), setting.slot.k)
        super().__init__(prior, {"df": df, "spread": self.mean.slot})

    def term(self, params: Params, at: Callable[[Params], Term]) -> tuple[Term, Tensor]:
        """A Gaussian at the expected precision, less what the uncertainty costs every row."""
        df = params["df"]
        term = Quadratic(params["loc"], self._scale(params) / df, self.structure.diagonal)
        blocks_each = self.wishart.column_count / self.block
        logdet = self._logdet_gap(df).flatten(1) * blocks_each
        return term, (logdet - self.mean.mean_distance(params["spread"], term)) / 2

    def update(self, evidence: Evidence) -> Params:
        loc, scatter = self.elliptical.recentred(evidence)
        spread, scatter = self.mean.update(evidence, loc, scatter)
        scatter, count = self.structure.pool(scatter, evidence.count)
        df = self.wishart.df + count
        at_mean_precision = self.wishart.solve(scatter, count, evidence.term, is_mode=False)
        covariance = at_mean_precision * df / self._divisor(df)
        return {"loc": loc, "covariance": covariance, "df": df, "spread": spread}

    def log_prob(self, params: Params, term: Quadratic) -> Tensor:
        df, b = params["df"], self.block
        # E log prior is the log prior at the mean precision, but for `_logdet_gap`.
        # For a `ShapeWishart` that is Jensen's bound, within half a nat for each component.
        power = self.wishart.df - b - 1
        half_logdet = self.wishart.compute_half_logdet(term).sum(1)
        expected = self.wishart.compute_log_density(term, is_mode=False)
        expected += (power - self.wishart.strength) * half_logdet
        entropy = self._lowered(df).lgamma().sum(-1) + b * (b - 1) / 4 * math.log(math.pi)
        entropy += df * b / 2 * (1 - (df / 2).log())
        each = entropy + (self.wishart.df - df) / 2 * self._logdet_gap(df)
        total = expected + (b + 1) * half_logdet + each.flatten(1).sum(1) * self.wishart.block_count
        return total + self.mean.log_prob(params["spread"], term)

    def confine(self, params: Params, safe: Params) -> Params:
        df = params["df"].maximum(self.wishart.df)  # far below the prior's, there is no Wishart
        ratio = self._divisor(df) / df
        covariance = self.wishart.confine(params["covariance"] * ratio, safe["covariance"]) / ratio
        return params | {"covariance": covariance, "df": df, "spread": safe["spread"]}

    def laws(self, params: Params) -> dict[str, Any]:
        slot, scale = self.wishart.setting.slot, self._scale(params)
        df = slot.unstack(params["df"].expand_as(scale))
        if slot.shape:
            df = df[..., :1] if self.structure.diagonal else df[..., 0, 0]
        law = self.wishart.make_distribution(df, slot.unstack(scale))
        return dict.fromkeys(self.wishart.sites(), law) | {"loc": self.mean.law(params)}

    def _scale(self, params: Params) -> Tensor:
        return params["covariance"] * self._divisor(params["df"])

    def _divisor(self, df: Tensor) -> Tensor:
        """From Ψ to the mean covariance or, if there is none, to the mean precision's inverse."""
        return torch.where(df > self.block + 1 + 1e-9, df - self.block - 1, df)

    def _lowered(self, df: Tensor) -> Tensor:
        return torch.add(self._halves, df.unsqueeze(-1), alpha=0.5)

    def _logdet_gap(self, df: Tensor) -> Tensor:
        """E log det Θ − log det E Θ, for one block."""
        return self._lowered(df).digamma().sum(-1) - self.block * (df / 2).log()


class _ConjugateMean:
    """Normal(loc, covariance / spread)."""

    def __init__(self, prior: ConjugateLocation) -> None:
        self.prior, self.slot = prior, Slot((), constraints.positive, prior.slot.k)
        self.d = prior.mean.shape[-1]

    def mean_distance(self, spread: Tensor, term: Quadratic) -> Tensor:
        return self.d / spread

    def update(self, evidence: Evidence, loc: Tensor, scatter: Tensor) -> tuple[Tensor, Tensor]:
        count = evidence.count
        return count + self.prior.shrinkage, self.prior.inform(loc, scatter, count)[0]

    def log_prob(self, spread: Tensor, term: Quadratic) -> Tensor:
        ratio = self.prior.shrinkage / spread
        return -(self.d * (ratio - 1 - ratio.log()) + self.prior.distance(term)).sum(1) / 2

    def law(self, params: Params) -> Any:
        return replace(self.prior, mean=params["loc"], shrinkage=params["spread"])


class _IndependentMean:
    """Normal(loc, spread), where the spread is diagonal if both precisions are."""

    def __init__(self, prior: NormalLocation, diagonal: bool) -> None:
        self.prior, self.d = prior, prior.mean.shape[-1]
        self.form = STRUCTURES["diag" if diagonal and prior.form.diagonal else "full"]
        self.slot = self.form.slot(self.d, prior.slot.k)

    def mean_distance(self, spread: Tensor, term: Quadratic) -> Tensor:
        return self._trace(spread, term.precision, term.diagonal)

    def update(self, evidence: Evidence, loc: Tensor, scatter: Tensor) -> tuple[Tensor, Tensor]:
        hessian = self.prior.hessian(evidence.term, evidence.sums)
        spread = Quadratic(loc, hessian, self.form.diagonal).precision  # NaN if the run has failed
        own = spread if spread.ndim == scatter.ndim else spread.diagonal(0, -2, -1)
        count = evidence.count.view(*evidence.count.shape, *[1] * (own.ndim - 2))
        return spread, scatter + count * own

    def log_prob(self, spread: Tensor, term: Quadratic) -> Tensor:
        reduced = self.prior.restrict(spread)
        if self.form.diagonal:
            half_logdet = reduced.log().sum(-1) / 2
        else:  # only an update makes the spread, so it is positive definite or NaN
            half_logdet = torch.linalg.cholesky_ex(reduced).L.diagonal(0, -2, -1).log().sum(-1)
        entropy = half_logdet + reduced.shape[-1] * (1 + gaussian.LOG_2PI) / 2
        trace = self._trace(spread, self.prior.precision, self.prior.form.diagonal)
        return self.prior.log_prob(term) + (entropy - trace / 2).sum(1)

    def law(self, params: Params) -> Any:
        return self.prior.make_distribution(
            self.prior.slot.unstack(params["loc"]), self.slot.unstack(params["spread"])
        )

    def _trace(self, spread: Tensor, precision: Tensor, diagonal: bool) -> Tensor:
        spread = self.prior.zero_fixed_part(spread)
        if diagonal and not self.form.diagonal:
            spread = spread.diagonal(0, -2, -1)
        return (spread * precision).flatten(2).sum(2)
