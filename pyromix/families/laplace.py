"""Independent Laplace columns."""

from dataclasses import dataclass

import pyro.distributions as dist
from torch.distributions import constraints

from pyromix.data.profile import Profile
from pyromix.data.schema import Schema
from pyromix.families.independent import Independent
from pyromix.kernels.terms.absolute import Absolute
from pyromix.priors.base import Method, Params, Prior
from pyromix.priors.medians import MediansPrior
from pyromix.priors.pilot import column_medians, pilot
from pyromix.priors.slot import Slot


@dataclass(frozen=True, repr=False)
class Laplace(Independent):
    """Independent columns with density ∝ exp(−|x − loc| / scale). `params`: `loc [d]`, `scale [d]`.

    `loc` is a weighted median. The priors are weak and follow the data's units.
    """

    robust = True

    @property
    def effort(self) -> float:
        return 12  # a histogram for every location, and several sweeps

    def slots(self, schema: Schema, k: int | None) -> dict[str, Slot]:
        shape = (len(schema),)
        return {
            "loc": Slot(shape, constraints.real, k),
            "scale": Slot(shape, constraints.positive, k),
        }

    def term(self, params: Params) -> Absolute:
        return Absolute(params["loc"], params["scale"], focus=params["loc"], unit=params["scale"])

    def cells(self, params: Params) -> dist.Laplace:
        return dist.Laplace(params["loc"], params["scale"])

    def prior_for(self, profile: Profile, k: int | None, method: Method) -> Prior:
        return MediansPrior(profile, self.slots(profile.schema, k)["loc"], flat=method == "mle")

    def neutral(self, profile: Profile) -> Params:
        return {"loc": column_medians(profile), "scale": pilot(profile, 1).scale}

    def units(self, params: Params) -> Params:
        return {"loc": params["scale"]}
