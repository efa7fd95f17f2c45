"""The graphical lasso's prior."""

from typing import Any, ClassVar, Self

from pyro.distributions import TorchDistribution, constraints
from torch import Tensor

from pyromix.distributions.constraints import positive_definite


class LassoPrecision(TorchDistribution):
    """A precision `[d, d]` with density ∝ exp(−strength/2 · Σ|Θij|), for `strength [...]`.

    `log_prob` omits the constant, which is not known, and there are no draws.
    """

    arg_constraints: ClassVar = {"strength": constraints.positive}
    support = positive_definite

    def __init__(self, strength: Tensor, d: int, validate_args: bool | None = None) -> None:
        self.strength, self.d = strength, d
        super().__init__(strength.shape, (d, d), validate_args)

    def expand(self, batch_shape: Any, _instance: Any = None) -> Self:
        return type(self)(self.strength.expand(batch_shape), self.d, self._validate_args)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        raise NotImplementedError(
            "The GraphicalLasso prior has no draws. To draw rows from a fit, pass guide=fit.guide."
        )

    def log_prob(self, value: Tensor) -> Tensor:
        return -self.strength / 2 * value.abs().sum((-2, -1))
