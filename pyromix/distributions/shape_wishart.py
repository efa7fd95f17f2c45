"""A Wishart that constrains the shape of a precision matrix and leaves its size almost free."""

import math
from typing import Any, ClassVar, Self

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Independent, constraints

from pyromix.distributions.wishart import PrecisionWishart


class ShapeWishart(dist.TorchDistribution):
    """A `PrecisionWishart(df, Ψ)` draw, rescaled so that √u ~ Gamma(d + 1, d + 1).

    The size u = tr(ΨΘ)/(a d), with a = df − d − 1, is 1 at the Wishart's mode. A Wishart's size is
    independent of its shape Θ/u, so replacing the law of u leaves a density in closed form.

    Args:
        df: a scalar above d + 1, or above 2 for a diagonal, where a = df − 2.
        scale: Ψ, as `[..., d, d]`, a diagonal `[..., d]` or one entry `[...]`.
        axis_count: 2, 1 or 0, for those three cases.
        max_size: u is truncated there.
        penalty_slope: past `max_size` the log density falls by this times u/`max_size` − 1, instead
            of to −inf, so that its gradient is finite. The mass there is left out of the constant.
    """

    arg_constraints: ClassVar = {"scale": constraints.real}
    has_rsample = True

    def __init__(
        self, df: Tensor, scale: Tensor, axis_count: int, max_size: float, penalty_slope: float
    ) -> None:
        self.max_size, self.penalty_slope = max_size, penalty_slope
        self.df, self.scale, self.axis_count = df, scale, axis_count
        d = scale.shape[-1] if axis_count else 1
        self.entry_count = d * (d + 1) // 2 if axis_count == 2 else d
        self.size_concentration = d + 1
        self._trace_dof = float(df) * d  # tr ΨΘ is chi-squared under the Wishart
        self.unit_trace = self._trace_dof - 2 * self.entry_count
        limit = torch.tensor(
            [d + 1, (d + 1) * math.sqrt(max_size)], dtype=torch.float64, device="cpu"
        )
        self._mass = float(torch.special.gammainc(*limit))
        if axis_count == 2:
            self._wishart = PrecisionWishart(df, scale)
        else:
            self._wishart = dist.Gamma(df / 2, scale / 2).to_event(axis_count)
        super().__init__(self._wishart.batch_shape, self._wishart.event_shape, validate_args=False)

    @property
    def support(self) -> constraints.Constraint:
        return self._wishart.support

    def expand(self, batch_shape: Any, _instance: Any = None) -> Self:
        """The same distribution with the batch shape `batch_shape`."""
        scale = self.scale.expand((*batch_shape, *self.event_shape))
        return type(self)(self.df, scale, self.axis_count, self.max_size, self.penalty_slope)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        """Differentiable draws `[*sample_shape, *batch, *event]`."""
        from scipy import special  # slow to import, and seldom needed

        draws = self._wishart.rsample(sample_shape)
        size = self.compute_size(draws)
        quantiles = (torch.rand_like(size) * self._mass).numpy(force=True)
        roots = size.new_tensor(special.gammaincinv(self.size_concentration, quantiles))
        factor = (roots / self.size_concentration).square() / size
        return draws * factor.view((*size.shape, *[1] * self.axis_count))

    def log_prob(self, value: Tensor) -> Tensor:
        """The log density `[...]` at `value`, which broadcasts with the batch."""
        traces = self.compute_size(value) * self.unit_trace
        replaced = self.compute_log_kernel(traces) + traces / 2  # for the Wishart's −tr ΨΘ/2
        return self._wishart.log_prob(value) + replaced + self.compute_log_constant()

    def compute_size(self, precision: Tensor) -> Tensor:
        """Return u `[...]`."""
        products = self.scale * precision
        traces = products.flatten(-self.axis_count).sum(-1) if self.axis_count else products
        return traces / self.unit_trace

    def compute_log_kernel(self, traces: Tensor, extra_power: float = 0) -> Tensor:
        """Return the terms of the log density in `traces` = tr ΨΘ, and `extra_power` · log u."""
        concentration, max_trace = self.size_concentration, self.max_size * self.unit_trace
        value = traces.log() * ((concentration - self._trace_dof) / 2 + extra_power)
        value.sub_(traces.sqrt(), alpha=concentration / math.sqrt(self.unit_trace))
        return value.sub_((traces - max_trace).clamp(min=0), alpha=self.penalty_slope / max_trace)

    def compute_log_constant(self, extra_power: float = 0) -> float:
        """Return what goes with `compute_log_kernel` beside the Wishart's normalising constant."""
        concentration, shape = self.size_concentration, self._trace_dof / 2
        own = concentration * math.log(concentration) - math.lgamma(concentration)
        own -= math.log(2 * self._mass) + (concentration / 2 + extra_power) * math.log(
            self.unit_trace
        )
        return own + shape * math.log(2) + math.lgamma(shape)


def compute_log_measure(prior: Any, value: Tensor) -> Tensor | float:
    """Return the log density of the measure under which MAP takes the mode of a site's `prior`.

    It is 0, Lebesgue measure, except for a `ShapeWishart`. There it is the scale-invariant
    u^(−entries) dΘ, since under dΘ a component with fewer than d + 1 rows would have no mode.
    """
    if isinstance(prior, Independent):
        return compute_log_measure(prior.base_dist, value)
    if type(prior) is dist.TransformedDistribution:
        return compute_log_measure(prior.base_dist, prior.transforms[0].inv(value))
    if isinstance(prior, ShapeWishart):
        return -prior.entry_count * prior.compute_size(value).log().sum()
    return 0.0
