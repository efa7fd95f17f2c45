"""The default prior's M step: Σ = (τΨ + W)/(a + n), for a component's scatter W of n rows."""

from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor

from pyromix.distributions.shape_wishart import ShapeWishart
from pyromix.kernels.speculation import seldom
from pyromix.kernels.terms import Quadratic
from pyromix.priors.covariances import Setting, WishartCovariance
from pyromix.priors.default.cross_validation import choose_prior, make_ridge
from pyromix.priors.default.scatters import compute_residuals, pool_scatters
from pyromix.priors.subspace import Subspace, find_subspace
from pyromix.priors.ties import compute_tie_gain

MIN_SIZE_LIMIT = 4  # so a component may always have half a typical sd, even in a column of 0 and 1
NEWTON_STEPS = 30
RELATIVE_JITTER = 1e-12  # of a scatter's diagonal: the least that a Cholesky factor resolves


def make_default_covariance(setting: Setting) -> "DefaultCovariance":
    """Return the default prior for the data of `setting`."""
    key = "default covariance", setting.structure, setting.k, setting.is_heavy_tailed
    strength, scale, has_free_size, subspace = setting.profile.remember(
        (*key, setting.uses_prior), lambda: _estimate_hyperparameters(setting)
    )
    kind = FreeSizeCovariance if has_free_size else DefaultCovariance
    return kind(setting, strength, scale, subspace)


def _estimate_hyperparameters(setting: Setting) -> tuple[float, Tensor, bool, Subspace | None]:
    structure, profile = setting.structure, setting.profile
    subspace = find_subspace(profile, structure.diagonal, setting.k is not None)
    embedding = None if subspace is None else subspace.covariance
    residuals = compute_residuals(setting, None if embedding is None else embedding.columns)
    with torch.inference_mode():
        choice = choose_prior(setting, residuals, embedding)
    pooled = pool_scatters(residuals.scatters, residuals.pooling, structure)
    variances = structure.get_diagonal(pooled)
    ridge = choice.ridge_weight * make_ridge(residuals, variances, choice.isotropic_share)
    scale = choice.pooled_weight * pooled + (ridge if structure.diagonal else torch.diag(ridge))
    if choice.has_free_size:  # sizes are centred on the typical row, which a tight cluster may set
        scale = scale / variances.log().mean().exp().clamp(min=1)
    scale = scale * structure.outer(residuals.scale, residuals.scale / 2)
    if structure.diagonal and structure.shared:  # one variance has no shape, and no direction
        return 2.0, scale.mean(0, keepdim=True) * (2 / choice.strength), choice.has_free_size, None
    if embedding is not None and embedding.dual_basis is not None:
        scale = embedding.dual_basis.T @ scale @ embedding.dual_basis
    return choice.strength, scale, choice.has_free_size, subspace


class DefaultCovariance(WishartCovariance):
    """A Wishart on the precision, so τ = 1, in the `subspace` where the table varies."""

    def __init__(
        self, setting: Setting, strength: float, scale: Tensor, subspace: Subspace | None
    ) -> None:
        block = 1 if setting.structure.diagonal else len(scale)
        super().__init__(setting, strength + block + 1, scale, inverse=False)
        self.subspace, self._fixed_logdet = subspace, 0.0
        if subspace is not None:
            self.column_count = len(scale)
            self.scale = subspace.covariance.extend(scale)
            embedded = self.structure.compute_logdet(subspace.covariance(scale))
            self._fixed_logdet = float(self.structure.compute_logdet(scale) - embedded)

    def solve(self, scatter: Tensor, count: Tensor, term: Quadratic, is_mode: bool) -> Tensor:
        if not self.structure.diagonal:
            scatter.diagonal(0, -2, -1).mul_(1 + RELATIVE_JITTER)
        if self.subspace is None:
            return super().solve(scatter, count, term, is_mode)
        embedding = self.subspace.covariance
        projected = embedding.extend(embedding.inv(scatter))
        return super().solve(projected, count, term, is_mode) + embedding.offset

    def confine(self, covariance: Tensor, safe: Tensor) -> Tensor:
        if self.subspace is None:
            return covariance
        return self.subspace.covariance.project(covariance)

    def compute_half_logdet(self, term: Quadratic) -> Tensor:
        half_logdet = super().compute_half_logdet(term)
        return half_logdet if self.subspace is None else half_logdet - self._fixed_logdet / 2

    def make_distribution(self, df: Tensor, scale: Tensor) -> Any:
        if self.subspace is None:
            return super().make_distribution(df, scale)
        return self._embed(super().make_distribution(df, self.subspace.covariance.inv(scale)))

    def overfit(self, term: Quadratic, count: Tensor) -> Tensor | None:
        return compute_tie_gain(self.setting.profile, term, count)

    def _embed(self, distribution: Any) -> Any:
        if self.subspace is None:
            return distribution
        return dist.TransformedDistribution(distribution, [self.subspace.precision])


class FreeSizeCovariance(DefaultCovariance):
    """A `ShapeWishart`: each component is drawn towards the shape of Ψ at its own size τ."""

    def __init__(
        self, setting: Setting, strength: float, scale: Tensor, subspace: Subspace | None
    ) -> None:
        super().__init__(setting, strength, scale, subspace)
        slot = setting.slot
        batch = slot.public[: len(slot.public) - len(slot.shape)]
        public = scale.expand(*batch, *scale.shape) if slot.shape else scale[0].expand(batch)
        self._reduced_scale = scale
        variances = self.structure.get_diagonal(self.scale) / strength
        # No component is smaller than one that is as narrow as the recorded values' spacing.
        spread = setting.profile.spread
        ratios = (variances / spread.resolution.square()).clamp(min=MIN_SIZE_LIMIT)
        max_size = float(ratios[~spread.constant | spread.constant.all()].mean())
        penalty_slope = max(setting.profile.n, 1000) * setting.profile.d
        self.shape_wishart = ShapeWishart(self.df, public, len(slot.shape), max_size, penalty_slope)

    def compute_scale(
        self, scatter: Tensor, count: Tensor, term: Quadratic, is_mode: bool
    ) -> Tensor:
        """Return τΨ. The log density is convex in the size u, so its tangent is a lower bound.

        The tangent is taken at the best multiple of the old precision, which is a quadratic's root.
        """
        prior, concentration = self.shape_wishart, self.shape_wishart.size_concentration
        products = (self.structure.own(term.precision) * scatter).sum(self._axes)
        # tr WΘ for the multiple of Θ that has u = 1, times 4
        distance = (products / self.compute_traces(term)).clamp_(min=0).mul_(4 * prior.unit_trace)
        power = (count * (concentration - 1)).add_(concentration)
        inverse_root = distance.view_as(power).mul_(power).add_(concentration**2).sqrt_()  # 1/√u
        inverse_root.add_(concentration).div_(power).mul_(0.5).clamp_(min=prior.max_size**-0.5)
        slope = prior.unit_trace - concentration + (0 if is_mode else 2 * prior.entry_count)
        multiple = (inverse_root * (slope / prior.unit_trace)).add_(
            concentration / prior.unit_trace
        )
        rows = count + (self.strength if is_mode else self.df)
        return self._raise_to_max_size(scatter, rows, multiple.mul_(inverse_root)) * self.scale

    def compute_log_density(self, term: Quadratic, is_mode: bool) -> Tensor:
        prior, extra_power = self.shape_wishart, self.shape_wishart.entry_count * is_mode
        each = prior.compute_log_kernel(self.compute_traces(term), extra_power)
        each.add_(self.compute_half_logdet(term), alpha=self.strength)
        return each.sum(1).add_(
            self.constant + each.shape[1] * prior.compute_log_constant(extra_power)
        )

    def count_prior_dominated_dims(self) -> float:
        return 0.0  # it leaves the size to the rows

    def _raise_to_max_size(self, scatter: Tensor, rows: Tensor, multiple: Tensor) -> Tensor:
        """Return each `multiple` τ, raised by a Lagrange multiplier where u exceeds its limit."""
        prior = self.shape_wishart
        max_trace = prior.max_size * prior.unit_trace
        # The limit holds if no eigenvalue of Ψ⁻¹W is below −`slack`.
        slack = multiple.sub(rows, alpha=(prior.size_concentration - 1) / max_trace)
        if not seldom(slack < 0):
            return multiple
        margin = torch.addcmul(scatter, slack, self.scale)
        if self.subspace is not None:
            margin = self.subspace.covariance.inv(margin)
        may_exceed = (slack < 0).flatten() & self.structure.is_indefinite(margin).flatten()
        if not seldom(may_exceed):
            return multiple
        own = scatter.flatten(0, 1)[may_exceed]
        own = own if self.subspace is None else self.subspace.covariance.inv(own)
        values = self.structure.compute_eigenvalues(own.nan_to_num(0, 0, 0), self._reduced_scale)
        result = multiple.flatten().clone()
        raised = result[may_exceed, None]
        limit = max_trace / rows.flatten()[may_exceed, None]  # of tr Ψ(W + τΨ)⁻¹
        for _ in range(NEWTON_STEPS):  # 1/trace is concave in τ, so the steps never overshoot
            inverses = (values + raised).reciprocal_()
            trace = inverses.sum(1, keepdim=True)
            if not ((excess := trace / limit - 1) > 1e-13).any():
                break
            raised += excess.clamp_(min=0) * trace / inverses.square_().sum(1, keepdim=True)
        return result.masked_scatter_(may_exceed, raised).view_as(multiple)

    def sites(self) -> dict[str, Any]:
        return {"precision": self._embed(self.shape_wishart.to_event())}
