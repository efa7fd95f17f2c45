"""The global sites, and the unconstrained vector that stands for their values."""

import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.distributions import Transform, biject_to, constraints, transform_to

from pyromix.distributions.constraints import PositiveDefinite, positive_definite
from pyromix.workflow.handwritten.tracing import Refusal, Site, Values

DRAWS = 65
FAR = 60.0  # a logarithm beyond this is about to leave float32's range


@dataclass(frozen=True, eq=False)
class GlobalSite:
    """A continuous site that all rows share."""

    name: str
    support: Any  # of one element, vector or matrix, whatever `to_event` made of it
    transform: Transform  # from unconstrained numbers onto the support
    centre: Tensor  # the prior's median, unconstrained and in the site's own dtype
    spread: Tensor  # the prior's interquartile range, likewise
    event_dim: int
    plates: tuple[Any, ...]

    @classmethod
    def read(cls, site: Site) -> Self:
        """From the site's record in a trace."""
        prior = site["fn"]
        support = support_of(prior)
        transform = transform_onto(support, site["name"])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch's Wishart warns about good draws
            try:
                draws = transform.inv(prior.sample((DRAWS,)))
            except (NotImplementedError, torch.linalg.LinAlgError):  # improper, or all but
                draws = torch.randn(DRAWS, *transform.inverse_shape(prior.shape()))
        low, centre, high = draws.sort(0).values[[DRAWS // 4, DRAWS // 2, 3 * DRAWS // 4]]
        spread = (high - low).nan_to_num(1, 1, 1)
        if support is not constraints.real:  # the draws of a vague prior underflow
            vague = (centre.abs() > FAR) | (spread > 10)
            centre = centre if support.event_dim > 1 else centre.where(~vague, 0)
            spread = spread.clamp(max=2)
        return cls(site["name"], support, transform, centre, spread, prior.event_dim, plates(site))

    @property
    def is_real(self) -> bool:
        """Whether its unconstrained numbers are its values, and so have the data's units."""
        return self.support is constraints.real

    @property
    def is_positive(self) -> bool:
        """Whether it is bounded only from below, as scales and rates are."""
        return hasattr(self.support, "lower_bound") and not hasattr(self.support, "upper_bound")

    def narrowed(self, value: Tensor) -> Tensor:
        """A float64 value in the site's own dtype, not rounded onto the end of its range."""
        value, limits = value.to(self.centre.dtype), torch.finfo(self.centre.dtype)
        if self.support is constraints.unit_interval or self.support is constraints.simplex:
            return value.clamp(limits.tiny, 1 - limits.eps)
        if isinstance(self.support, constraints.interval):
            ends = self.support.lower_bound, self.support.upper_bound
            low, high = (torch.as_tensor(end, dtype=value.dtype).to(value) for end in ends)
            return value.clamp(low.nextafter(high), high.nextafter(low))
        return value.where(value != 0, limits.tiny) if self.is_positive else value


class Space:
    """Lays the sites' unconstrained numbers end to end, as `theta [runs, size]`."""

    def __init__(self, sites: list[GlobalSite]) -> None:
        self.sites = {site.name: site for site in sites}
        self.sizes = [site.centre.numel() for site in sites]
        self.centre = torch.cat([site.centre.flatten().double() for site in sites])
        self.spread = torch.cat([site.spread.flatten().double() for site in sites])
        # Logarithms and log odds have no units, so one bound on a step suits them all.
        self.unitless = self.where(lambda site: not site.is_real and site.support.event_dim < 2)

    def mask(self, names: Collection[str]) -> Tensor:
        """`[size]`: which numbers belong to these sites."""
        return self.where(lambda site: site.name in names)

    def where(self, test: Callable[[GlobalSite], bool]) -> Tensor:
        """`[size]`: which numbers belong to the sites that pass a test."""
        flags = torch.tensor([test(site) for site in self.sites.values()], device="cpu")
        return flags.repeat_interleave(torch.tensor(self.sizes, device="cpu")).to(
            self.centre.device
        )

    def unpack(self, theta: Tensor) -> Values:
        """The values `[runs, ...]` of every site."""
        return {
            site.name: site.transform(piece.reshape(len(theta), *site.centre.shape))
            for site, piece in zip(self.sites.values(), theta.split(self.sizes, 1), strict=True)
        }

    def pack(self, values: Mapping[str, Any]) -> Tensor:
        """`theta [1, size]` from a user's values, with the other sites at their centres."""
        theta, sites = self.centre[None], self.sites
        for name, given in values.items():
            if name not in sites:
                raise ValueError(f"init names {name!r}, but the sites to fit are {list(sites)}.")
            site, value = sites[name], torch.as_tensor(given).detach().to(theta)
            shape = tuple(site.transform.forward_shape(site.centre.shape))
            if value.shape != shape or not site.support.check(value).all():
                raise ValueError(f"init[{name!r}] needs shape {shape}, within {site.support}.")
            theta = self.replace(theta, site, value)
        return theta.where(~self.unitless, theta.clamp(-FAR, FAR))

    def replace(self, theta: Tensor, site: GlobalSite, value: Tensor) -> Tensor:
        """`theta` with one site set to `value [runs, ...]`."""
        return theta.masked_scatter(self.mask([site.name]), site.transform.inv(value))


def plates(site: Site) -> tuple[Any, ...]:
    """The vectorised plates around a site."""
    return tuple(frame for frame in site["cond_indep_stack"] if frame.vectorized)


def support_of(distribution: Any) -> Any:
    """The support, without what `to_event` adds."""
    support = distribution.support
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    # Torch's own has no bijection.
    matrices = (type(constraints.positive_definite), PositiveDefinite)
    return positive_definite if isinstance(support, matrices) else support


def transform_onto(support: Any, name: str) -> Transform:
    """An invertible map from unconstrained numbers."""
    for registry in biject_to, transform_to:
        try:
            return registry(support)
        except NotImplementedError:
            continue
    raise Refusal(name, f"torch has no transform onto its support, {support}.")
