"""Supports whose unconstrained coordinates follow the data's units.

NUTS, the autoguides and optimisers all step in a site's unconstrained coordinates. If those are in
grams or seconds, a step of order 1 goes nowhere, and a chain reports far too narrow a posterior.
"""

from typing import Any, ClassVar, Self

import torch
from pyro.distributions import TorchDistribution
from pyro.infer.autoguide.initialization import InitMessenger
from pyro.poutine import runtime
from torch import Tensor
from torch.distributions import Transform, biject_to, constraints, transform_to
from torch.distributions.transforms import AffineTransform, ComposeTransform, IndependentTransform

from pyromix.distributions.constraints import LogCholeskyTransform, PositiveDefinite
from pyromix.distributions.embedding import Embedded

INSIDE = 1e-6  # how far a probability or rate of exactly 0 is moved into its range


class Anchored(constraints.Constraint):
    """The range `allowed` of a whole site, with `anchor` at the origin of its unconstrained
    coordinates. For real values, a step of 1 is one `unit`."""

    def __init__(
        self, allowed: constraints.Constraint, anchor: Tensor, unit: Tensor | None = None
    ) -> None:
        while isinstance(allowed, constraints.independent):
            allowed = allowed.base_constraint
        self.allowed, self.anchor, self.event_dim = allowed, anchor, anchor.ndim
        inner: Transform
        if isinstance(allowed, Embedded):
            embedding = allowed.embedding
            if unit is not None:  # the sd of a coordinate, if the columns were independent
                unit = embedding.inv(torch.diag_embed(unit)).square().sum(-2).sqrt()
            reduced = Anchored(embedding.domain, embedding.inv(anchor), unit)
            self.transform: Transform = ComposeTransform([reduced.transform, embedding])
            return
        if isinstance(allowed, PositiveDefinite):
            inner = LogCholeskyTransform(torch.linalg.cholesky(anchor))
        elif isinstance(allowed, type(constraints.real)):
            inner = AffineTransform(anchor, 1.0 if unit is None else unit)
        else:
            base = biject_to(allowed)
            if ((anchor == 0) | (anchor == 1)).any():  # on the edge, gradients are NaN
                middle = base(anchor.new_zeros(base.inverse_shape(anchor.shape)))
                anchor = torch.lerp(anchor, middle, INSIDE)
            inner = ComposeTransform([AffineTransform(base.inv(anchor), 1.0), base])
        self.transform = IndependentTransform(inner, anchor.ndim - allowed.event_dim)

    def check(self, value: Tensor) -> Tensor:
        spare = self.event_dim - self.allowed.event_dim
        return constraints.independent(self.allowed, spare).check(value)


class WithSupport(TorchDistribution):
    """A distribution, with another description of the same support."""

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, base_dist: Any, support: Anchored) -> None:
        self.base_dist, self._support, self.has_rsample = base_dist, support, base_dist.has_rsample
        super().__init__(base_dist.batch_shape, base_dist.event_shape, validate_args=False)

    @property
    def support(self) -> constraints.Constraint:
        return self._support

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    def expand(self, batch_shape: Any, _instance: Any = None) -> Self:
        return type(self)(self.base_dist.expand(batch_shape), self._support)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        try:
            return self.base_dist.sample(sample_shape)
        except NotImplementedError:
            # Predictive and the autoguides draw once, only to find shapes or a starting point.
            if not any(isinstance(handler, InitMessenger) for handler in runtime._PYRO_STACK):
                raise
            return self._support.anchor.expand(self.shape(sample_shape))

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.base_dist.log_prob(value)


for registry in biject_to, transform_to:
    registry.register(Anchored, lambda anchored: anchored.transform)
