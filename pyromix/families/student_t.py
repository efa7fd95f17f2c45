"""Student's t."""

import math
import numbers
from dataclasses import dataclass, replace
from typing import Any

import pyro.distributions as dist
from torch import Tensor
from torch.distributions import constraints

from pyromix import linalg
from pyromix.data.profile import Profile
from pyromix.data.schema import Schema
from pyromix.families.base import Component
from pyromix.families.elliptical import Elliptical
from pyromix.kernels.terms.radial import StudentRadial
from pyromix.priors.base import Method, Params, Prior
from pyromix.priors.slot import Slot
from pyromix.priors.tails import FIRST_DF, TailsPrior


@dataclass(frozen=True, repr=False)
class StudentT(Elliptical):
    """Student's t on one or many columns. `params`: `loc [d]`, `scale` and `df []`.

    `df` is fixed if given. Otherwise each component estimates its own, at most 1000, under a
    Gamma(2, 0.1) prior. `scale` has the structures and priors of a `Gaussian`'s covariance.
    """

    df: float | None = None
    covariance: str = "full"
    key = "scale"
    robust = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.df is not None and not isinstance(self.df, numbers.Real):
            raise TypeError(f"df must be a number or None, not {self.df!r}.")
        if self.df is not None and not 0 < self.df < math.inf:
            raise ValueError(f"df must be positive and finite, not {self.df}.")

    def slots(self, schema: Schema, k: int | None) -> dict[str, Slot]:
        return super().slots(schema, k) | {"df": Slot((), constraints.positive, k, fixed=self.df)}

    def radial(self, params: Params) -> StudentRadial:
        return StudentRadial(params["df"][..., None])

    def prior_for(self, profile: Profile, k: int | None, method: Method) -> Prior:
        slot = self.slots(profile.schema, k)["df"]
        return TailsPrior(self.shape_prior(profile, k, method), slot, method == "mle", profile)

    def neutral(self, profile: Profile) -> dict[str, Any]:
        return super().neutral(profile) | {"df": self.df or FIRST_DF}

    def draw_scales(self, params: Params, which: Tensor, q: Tensor, p: Tensor) -> Tensor:
        df = params["df"][which]
        return ((df + q) / dist.Chi2(df + p).sample()).sqrt()

    def means(self, params: Params, schema: Schema) -> Tensor:
        _require_moment(params["df"], 1, "mean")
        return params["loc"]

    def get_covariance_factor(self, params: Params) -> Tensor:
        _require_moment(params["df"], 2, "covariance")
        return params["df"] / (params["df"] - 2)

    def given(self, params: Params, result: linalg.Regression) -> tuple[Component, Params]:
        # What is observed adds degrees of freedom, and a far row widens the rest.
        df = (params["df"] + result.rank).expand_as(result.distance)
        factor = ((params["df"] + result.distance) / df).nan_to_num(posinf=1)
        factor = factor[..., None] if self.structure.diagonal else factor[..., None, None]
        structure = "full" if self.covariance == "tied" else self.covariance
        family = replace(self, df=None, covariance=structure)
        return family, {"loc": result.loc, "scale": result.covariance * factor, "df": df}


def _require_moment(df: Tensor, order: int, name: str) -> None:
    if (df <= order).any():
        raise ValueError(
            f"A Student-t with df={df.min():.3g} has no {name}: df must be over {order}."
        )
