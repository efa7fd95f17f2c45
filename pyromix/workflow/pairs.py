"""`px.pair` and `px.relabel`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from pyromix.data.arguments import whole_number
from pyromix.distributions.anchored import Anchored
from pyromix.families.base import Family
from pyromix.inference.ordering import PriorMatcher, sort_components
from pyromix.inference.programs import Guide, PyroModel, anchors_at, point_laws, site_name
from pyromix.inference.trainable import Trainable
from pyromix.inference.variational import Elbo
from pyromix.results import relabelling
from pyromix.results.density import Density
from pyromix.workflow.fitting import best_run, objective_of
from pyromix.workflow.initialization import read_init
from pyromix.workflow.problem import Problem, check_method
from pyromix.workflow.progress import silent


def pair(
    family: Family,
    x: Any,
    method: str = "map",
    init: Any = None,
    prefix: str = "",
    *,
    weights: Any = None,
    sampling_weights: Any = None,
    labels: Any = None,
    batch_size: int | None = None,
    seed: int = 0,
    device: Any = None,
) -> tuple[PyroModel, Guide]:
    """A Pyro model and a trainable guide, both called with `(x, weights=None, labels=None)`.

    Args:
        family: as for `px.fit`.
        x: the table that sets the columns, the categories and the default priors.
        method: "map" or "mle" gives a point guide, and "vb" the conjugate posterior.
        init: a params dict or a `Density` to start from; by default, a rough clustering.
        prefix: sites are named `prefix/key`, so that several pairs can share a model.
        weights, sampling_weights: of the rows of `x`, for the default priors.
        labels: of the rows of `x`, so that the rough clustering agrees with them.
        batch_size: the model scores this many random rows in each call, scaled up to all.
        seed: for the rough clustering.
        device: where the parameters are; by default, where `x` is.
    """
    per_row = {"weights": weights, "sampling_weights": sampling_weights, "labels": labels}
    checked, problem = check_method(method), Problem.read(family, x, device, **per_row)
    if not isinstance(prefix, str) or "." in prefix:
        raise ValueError(f"prefix must be text without a dot, not {prefix!r}.")
    size = None if batch_size is None else whole_number(batch_size, "batch_size", 1)
    model, profile = problem.model, problem.profile
    problem.check_size()
    objective = objective_of(problem, checked, silent, searching=False)
    if init is None:
        rough = objective_of(replace(problem, model=model.without_priors()), "map", silent, True)
        run = sort_components(rough, best_run(rough, problem.settings(None, 0, 0, seed), []))
        theta = PriorMatcher(objective).match_components(run.theta[None].clone())
    else:
        theta = read_init(objective, init)
    start = {name: value[0] for name, value in objective.unpack(objective.begin(theta)).items()}
    priors = objective.sites()
    anchors = anchors_at(model, start, priors)

    if isinstance(objective, Elbo):
        units, slots = model.units(start, objective.slots), objective.slots.items()
        ranges = {name: Anchored(slot.constraint, start[name], units[name]) for name, slot in slots}
        laws = Trainable(ranges, objective.laws, prefix)
    else:
        sites = model.to_sites(model.unstack(start)).items()
        ranges = {
            name: anchors.get(name) or Anchored(model.slots[name].constraint, value)
            for name, value in sites
        }
        laws = Trainable(ranges, partial(point_laws, priors if checked == "map" else {}), prefix)
    program = PyroModel(model, priors, checked == "mle", profile.device, anchors, prefix, size)
    return program, Guide(model, laws, prefix)


def relabel(draws: Mapping[str, Tensor], fit: Density, prefix: str = "") -> dict[str, Tensor]:
    """Posterior draws of a mixture, by site, with each draw's components in the order of `fit`.

    The draws may have any leading dimensions, such as chains. Other sites are passed through.
    """
    model, result = fit._model, dict(draws)
    if model.k is None:
        return result
    stacked = relabelling.as_draws(model, relabelling.read_sites(draws, prefix))
    aligned = relabelling.align_components(model, stacked, fit._params)
    ordered = model.to_sites(model.unstack(aligned))
    for name, value in ordered.items():
        given = draws[site_name(prefix, name)]
        result[site_name(prefix, name)] = value.reshape(given.shape).to(given)
    return result
