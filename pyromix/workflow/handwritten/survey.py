"""A first look at a model: which site plays which part, and whether EM applies."""

import math
from dataclasses import dataclass, replace
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor

from pyromix.workflow.handwritten.sites import GlobalSite, plates
from pyromix.workflow.handwritten.tracing import Call, Refusal, Site, Values

MOST_STATES = 1024


@dataclass(frozen=True, eq=False)
class Survey:
    """The parts of a model. A state is one joint value of a row's discrete latents."""

    globals: list[GlobalSite]
    latents: Values  # each one's possible values, along a dimension of its own left of the plates
    row_shape: tuple[int, ...]  # of the plate dimensions, with 1 for those that are not rows
    trace: dict[str, Site]  # with the global sites at their priors' centres

    @property
    def state_shape(self) -> tuple[int, ...]:
        """The number of values of each latent."""
        return tuple(len(values) for values in self.latents.values())

    @property
    def rows(self) -> int:
        """The number of rows."""
        return math.prod(self.row_shape)

    @property
    def row_plates(self) -> set[str]:
        """The names of the plates that hold the latents."""
        return self.plate_names(next(iter(self.latents)))

    def plate_names(self, name: str) -> set[str]:
        """The names of the plates that hold a site."""
        return {frame.name for frame in plates(self.trace[name])}

    def is_per_row(self, name: str) -> bool:
        """Whether a site is inside the plates that hold the latents."""
        return self.row_plates <= self.plate_names(name)


def survey(call: Call) -> Survey:
    """Run the model once, in its own dtype and with Pyro's checks, and sort out its sites."""
    global_sites: list[GlobalSite] = []
    supports: Values = {}

    def choose(site: Site) -> Tensor:
        if site["fn"].support.is_discrete:
            supports[site["name"]] = values = _possible_values(site)
            return values[0].expand(site["fn"].batch_shape)
        _check_mode_exists(site)
        global_sites.append(GlobalSite.read(site))
        return global_sites[-1].transform(global_sites[-1].centre)

    trace = call.trace(choose)
    observed = [site for site in trace.values() if site["is_observed"]]
    if not supports:
        raise Refusal(
            ", ".join(site["name"] for site in observed) or "model",
            "the model has no discrete latent. Draw each row's component with pyro.sample, "
            "in place of any MixtureSameFamily, or else use SVI with AutoDelta.",
        )
    first = next(iter(supports))
    if not global_sites:
        raise Refusal(first, "the model has no continuous site to fit.")
    if not observed:
        raise Refusal(first, "the model observes nothing. Pass it the data.")

    depth = max(-frame.dim for site in trace.values() for frame in plates(site))
    sizes = {frame.dim: frame.size for frame in plates(trace[first])}
    latents = {
        name: values.reshape(-1, *[1] * (depth + len(supports) - 1 - index))
        for index, (name, values) in enumerate(supports.items())
    }
    found = Survey(global_sites, latents, tuple(sizes.get(d, 1) for d in range(-depth, 0)), trace)
    _check_rows(found)
    for site in observed:
        _check_observation(site)
    return _promoted(found, call)


def _promoted(found: Survey, call: Call) -> Survey:
    """Priors made of Python floats are float32, even beside float64 data. Pyro's enumeration fails
    on that mixture, so the fit is given in float64 if the model accepts it."""
    values = {name: site["value"] for name, site in found.trace.items()}
    if all(value.dtype != torch.float64 for value in values.values()):
        return found
    wide = [replace(site, centre=site.centre.double()) for site in found.globals]
    try:
        call.log_probs(values | {site.name: site.transform(site.centre) for site in wide})
    except RuntimeError:
        return found
    return replace(found, globals=wide)


def _possible_values(site: Site) -> Tensor:
    name, prior = site["name"], site["fn"]
    if not prior.has_enumerate_support or prior.event_shape:
        raise Refusal(name, "its values cannot be enumerated. Use a Categorical or a Bernoulli.")
    if not plates(site):
        raise Refusal(
            name,
            "it is a discrete latent outside any vectorised plate. "
            "EM needs independent rows, inside `with pyro.plate(...)`.",
        )
    if any(frame.size == 0 for frame in plates(site)):
        raise Refusal(name, "its plate has no rows.")
    return prior.enumerate_support(expand=False).flatten()


def _check_mode_exists(site: Site) -> None:
    prior: Any = site["fn"]
    while isinstance(prior, dist.Independent):
        prior = prior.base_dist
    prior = prior._dirichlet if isinstance(prior, torch.distributions.Beta) else prior
    if isinstance(prior, torch.distributions.Dirichlet) and (prior.concentration < 1).any():
        raise Refusal(
            site["name"],
            "with a concentration below 1 the density is infinite at the boundary, so there is "
            "no mode. Use a concentration of at least 1, or variational Bayes.",
        )


def _check_rows(found: Survey) -> None:
    states = 1
    for name, values in found.latents.items():
        states *= len(values)
        if found.plate_names(name) != found.row_plates:
            raise Refusal(name, "the discrete latents must all be in the same plates.")
        if states > MOST_STATES:
            raise Refusal(name, f"a row's discrete latents have over {MOST_STATES} joint values.")
    for site in found.globals:
        if found.is_per_row(site.name):
            raise Refusal(site.name, "it is a continuous latent per row, which EM cannot sum out.")


def _check_observation(site: Site) -> None:
    name, value = site["name"], site["value"]
    if not isinstance(value, Tensor):
        raise Refusal(name, f"it observes a {type(value).__name__}, not a tensor.")
    if not value.isfinite().all():
        raise Refusal(name, "it observes NaN or infinity. Fill in a valid value, then mask it.")
    try:
        site["fn"].log_prob(value)
    except ValueError as error:
        raise Refusal(name, f"its distribution rejects the data. {error}") from error
