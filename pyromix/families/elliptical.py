"""What the Gaussian shares with the families that are Gaussians with a random scale per row."""

import dataclasses
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import torch
from torch import Tensor
from torch.distributions import MultivariateNormal, Normal, constraints

from pyromix import gaussian, kernels, linalg
from pyromix.data.profile import Profile
from pyromix.data.schema import Schema
from pyromix.families.base import Component, Conditioned
from pyromix.kernels.draws import normal_rows
from pyromix.kernels.terms import Quadratic
from pyromix.kernels.terms.radial import GAUSSIAN, Radial
from pyromix.priors.base import Method, Params, Prior, require
from pyromix.priors.covariances import FlatCovariance, Setting
from pyromix.priors.default import make_default_covariance
from pyromix.priors.elliptical import (
    EllipticalPrior,
    FlatEllipticalPrior,
    InverseWishart,
    NormalInverseWishart,
)
from pyromix.priors.locations import FlatLocation, NormalLocation, SubspaceLocation
from pyromix.priors.penalties import GraphicalLasso, Ridge
from pyromix.priors.pilot import column_medians, pilot
from pyromix.priors.slot import Slot
from pyromix.priors.structures import STRUCTURES, Structure

PRIORS: dict[str, tuple[Any, str]] = {
    "prior": (NormalInverseWishart, "px.NormalInverseWishart(loc, shrinkage, df, scale)"),
    "loc_prior": ((Normal, MultivariateNormal), "dist.Normal(0., 1.)"),
    "covariance_prior": ((InverseWishart, Ridge, GraphicalLasso), "px.Ridge(0.1)"),
}


@dataclass(frozen=True, repr=False)
class Elliptical(Component):
    """A centre `loc` and a matrix, named `key`, with one of the four structures."""

    key: ClassVar[str]
    _: KW_ONLY
    if TYPE_CHECKING:  # each family declares it, at its own place among the arguments
        covariance: str = "full"
    prior: NormalInverseWishart | None = None
    loc_prior: Any = None
    covariance_prior: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.covariance, str) or self.covariance not in STRUCTURES:
            raise ValueError(
                f"covariance must be one of {list(STRUCTURES)}, not {self.covariance!r}."
            )
        for name, (kinds, example) in PRIORS.items():
            object.__setattr__(self, name, require(getattr(self, name), kinds, name, example))
        if self.prior is not None and (self.loc_prior or self.covariance_prior):
            raise ValueError(
                "prior covers both parameters: leave out loc_prior and covariance_prior."
            )

    @property
    def structure(self) -> Structure:
        """The algebra of the matrix."""
        return STRUCTURES[self.covariance]

    @property
    def effort(self) -> float:
        return 50 if isinstance(self.covariance_prior, GraphicalLasso) else 1

    @property
    def is_diagonal(self) -> bool:
        return self.structure.diagonal

    def radial(self, params: Params) -> Radial:
        """How the density falls off."""
        return GAUSSIAN

    def draw_scales(self, params: Params, which: Tensor, q: Tensor, p: Tensor) -> Tensor:
        """`[n]`: what multiplies the sds of each row's Gaussian, given that `p` observed columns
        lie at squared distance `q`."""
        return torch.ones_like(q)

    def supports_of(self, params: Params) -> Any:
        return [self.support] * params["loc"].shape[-1]

    def slots(self, schema: Schema, k: int | None) -> dict[str, Slot]:
        d = len(schema)
        return {"loc": Slot((d,), constraints.real, k), self.key: self.structure.slot(d, k)}

    def term(self, params: Params) -> Quadratic:
        return Quadratic(
            params["loc"], params[self.key], self.structure.diagonal, self.radial(params)
        )

    def prior_for(self, profile: Profile, k: int | None, method: Method) -> Prior:
        return self.shape_prior(profile, k, method)

    def shape_prior(self, profile: Profile, k: int | None, method: Method) -> EllipticalPrior:
        """The prior on the centre and the matrix."""
        setting = Setting(self.structure, profile, k, self.key, self.robust, method != "mle")
        slot, given = self.slots(profile.schema, k)["loc"], self.prior or self.covariance_prior
        covariance = given.on_covariance(setting) if given else make_default_covariance(setting)
        loc: FlatLocation
        if self.prior is not None:
            loc = self.prior.on_loc(setting, slot, self.covariance)
        elif self.loc_prior is not None:
            loc = NormalLocation.given(slot, self.loc_prior, profile.device)
        elif covariance.subspace is not None:
            loc = SubspaceLocation(slot, profile, covariance.subspace, self.structure)
        else:
            loc = NormalLocation.default(slot, profile)
        prior = EllipticalPrior(loc, covariance)
        if method == "mle":
            return FlatEllipticalPrior(prior, FlatCovariance(setting))
        # An update that climbs no objective has no posterior for a prior on `loc` to enter.
        return prior if prior.is_monotone else FlatEllipticalPrior(prior, covariance)

    def neutral(self, profile: Profile) -> Params:
        spread = pilot(profile, 1).scale if self.robust else profile.spread.sd
        return {
            "loc": column_medians(profile),
            self.key: self.structure.of_variances(spread.square()),
        }

    def units(self, params: Params) -> Params:
        return {"loc": self.term(params).along_diagonal(params[self.key]).sqrt()}

    def to_sites(self, params: Params) -> Params:
        if isinstance(self.prior or self.covariance_prior, NormalInverseWishart | InverseWishart):
            return params
        rest = {name: value for name, value in params.items() if name != self.key}
        return {"precision": self.structure.invert(params[self.key])} | rest

    def from_sites(self, sites: Params) -> Params:
        if "precision" not in sites:
            return sites
        rest = {name: value for name, value in sites.items() if name != "precision"}
        return rest | {self.key: self.structure.invert(sites["precision"])}

    def draw(self, params: Params, which: Tensor, given: Tensor | None = None) -> Tensor:
        loc, matrix = params["loc"], params[self.key]
        root = (
            matrix.sqrt().expand_as(loc)
            if self.structure.diagonal
            else linalg.sampling_root(matrix)
        )
        scaled = not self.radial(params).is_gaussian
        if given is None:
            nothing = loc.new_zeros(()).expand(len(which))
            scales = self.draw_scales(params, which, nothing, nothing) if scaled else None
            return normal_rows(loc, root, which, scales)
        # A free draw, less what its observed cells predict of it, has the conditional spread.
        own = torch.nn.functional.one_hot(which, len(loc)).double()
        free, expected = normal_rows(loc, root, which), self.fill(params, given, own)
        noise = free - self.fill(params, free.masked_fill(given.isnan(), torch.nan), own)
        if scaled:
            q = (self.term(params).distance(expected - loc[:, None]) * own.T).sum(0)
            noise *= self.draw_scales(params, which, q, (given == given).sum(1).to(loc))[:, None]
        return expected + noise

    def means(self, params: Params, schema: Schema) -> Tensor:
        return params["loc"]

    def covariances(self, params: Params, schema: Schema) -> Tensor:
        dense = self.structure.dense(params[self.key], len(schema))
        factor = self.get_covariance_factor(params)
        return dense if factor is None else dense * factor[..., None, None]

    def variances(self, params: Params, schema: Schema) -> Tensor:
        variances = self.term(params).along_diagonal(params[self.key])
        factor = self.get_covariance_factor(params)
        return variances if factor is None else variances * factor[..., None]

    def get_covariance_factor(self, params: Params) -> Tensor | None:
        """Return `[..., k]`: each covariance over its matrix, or None if they are equal."""
        return None

    def marginal(self, params: Params, keep: list[int]) -> tuple[Self, Params]:
        loc, matrix = params["loc"], params[self.key]
        if self.structure.diagonal:
            loc, matrix = loc[..., keep], matrix if self.structure.shared else matrix[..., keep]
        else:
            loc, matrix = linalg.select_coordinates(loc, matrix, keep)
        return self.without_priors(), params | {"loc": loc, self.key: matrix}

    def condition(self, params: Params, x: Tensor, keep: list[int]) -> Conditioned:
        given = sorted(set(range(x.shape[1])) - set(keep))
        if self.structure.diagonal:
            term, kept = self.term(params), self.marginal(params, keep)[1]
            completed = term.complete(x)
            logdet = completed.logdet - 2 * term.log_pivots.sum(-1, keepdim=True)
            q, p = term.distance(completed.centred), (x == x).sum(1, keepdim=True)
            law = kept["loc"][None], kept[self.key][None]
            flat = x.new_zeros(()).expand(len(keep), len(given))
            result = linalg.Regression(*law, q.T, logdet.T, p, slopes=flat)
        else:
            loc, matrix = linalg.select_coordinates(params["loc"], params[self.key], given + keep)
            result = linalg.regress(loc, matrix, range(len(given)), x[:, None, given])
            if result.covariance.ndim == matrix.ndim:
                result = result._replace(covariance=result.covariance[None])
        radial, q = self.radial(params), result.distance.T
        p = result.rank.double().expand_as(result.distance).T
        evidence = radial.log_falloff(q, p) + radial.log_constant(p)
        return Conditioned(
            *self.without_priors().given(params, result), evidence.T - result.logdet / 2
        )

    def given(self, params: Params, result: linalg.Regression) -> tuple[Component, Params]:
        """The family and parameters of a conditional, from the Gaussian one."""
        return self, {"loc": result.loc, self.key: result.covariance}

    def fill(self, params: Params, x: Tensor, resp: Tensor) -> Tensor:
        single = {name: value[None] for name, value in params.items()}
        return kernels.fill_gaps(x, self.term(single), resp)

    def describe(self, params: Params, j: int, support: Any) -> list[str]:
        loc, variances = params["loc"], self.term(params).along_diagonal(params[self.key])
        pairs = zip(loc[:, j].tolist(), variances.expand_as(loc)[:, j].sqrt().tolist(), strict=True)
        return [f"{centre:.5g} ± {spread:.3g}" for centre, spread in pairs]

    def affine(self, params: Params, A: Tensor, b: Tensor) -> tuple[Component, Params]:
        matrix = self.structure.dense(params[self.key], params["loc"].shape[-1])
        loc, matrix = gaussian.affine(params["loc"], matrix, A, b)
        structure = "tied" if self.covariance == "tied" else "full"
        image = dataclasses.replace(self.without_priors(), covariance=structure)
        return image, params | {"loc": loc, self.key: matrix}
