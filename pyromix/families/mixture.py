"""The finite mixture."""

from dataclasses import dataclass
from typing import Any

from torch.distributions import Dirichlet

from pyromix.data.arguments import whole_number
from pyromix.families.base import Family
from pyromix.families.formatting import format_value
from pyromix.priors.base import require


@dataclass(frozen=True, repr=False)
class Mixture(Family):
    """`k` components of one family. `params`: `weights [k]`, and the component's with a leading k.

    `prior` is a `Dirichlet` on the weights; the default is flat.
    """

    component: Family
    k: int
    prior: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.component, Mixture) or not isinstance(self.component, Family):
            raise TypeError(
                f"component must be a family such as px.Gaussian(), not {self.component!r}."
            )
        object.__setattr__(self, "k", whole_number(self.k, "k", 1))
        prior = require(self.prior, Dirichlet, "prior", "dist.Dirichlet(torch.ones(k))")
        object.__setattr__(self, "prior", prior)

    def __repr__(self) -> str:
        prior = "" if self.prior is None else f", prior={format_value(self.prior)}"
        return f"Mixture({self.component}, k={self.k}{prior})"
