"""Putting a mixture's components in a common order, and averaging posterior draws."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from pyromix.data.cells import Cells
from pyromix.data.rows import blocks
from pyromix.families import binding
from pyromix.families.base import Family
from pyromix.families.model import Model
from pyromix.inference.ordering import reorder_components
from pyromix.inference.programs import site_name
from pyromix.priors.base import Params

LEAST_PROBABILITY_UNIT = 0.1  # so that a probability of 0 does not decide a matching alone


def matching(model: Model, draws: Params, target: Params) -> Tensor:
    """`[draws, k]`: the component of each stacked draw `[draws, k, ...]` that is most like each of
    the `target`'s, measured in the target's own spread."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    units, orders = model.units(target, model.slots), []
    for span in blocks(len(draws["weights"]), model.size * (model.k or 1), 2**21):
        cost: Any = 0
        for name, slot in model.slots.items():
            if slot.k:
                unit = units[name].clamp(
                    min=LEAST_PROBABILITY_UNIT if slot.is_probability else 1e-150
                )
                away = (draws[name][span, None] - target[name][:, None]) / unit[:, None]
                cost = cost + away.square().log1p().reshape(*away.shape[:3], -1).sum(-1)
        orders += [linear_sum_assignment(each)[1].tolist() for each in cost.cpu().numpy()]
    return torch.tensor(orders, device=target["weights"].device)


def align_components(model: Model, draws: Params, target: Params) -> Params:
    """Return stacked `draws [draws, k, ...]` with their components in the order of `target`."""
    if model.k is None:
        return draws
    return reorder_components(model.slots, draws, matching(model, draws, target))


def read_sites(sites: Mapping[str, Any], prefix: str) -> Params:
    """The values of the sites under `prefix`, without it, and without the rows."""
    stem = site_name(prefix, "")
    own = {name[len(stem) :]: value for name, value in sites.items() if name.startswith(stem)}
    return binding.read_params({name: value for name, value in own.items() if name != "x"}, "sites")


def as_draws(model: Model, sites: Params) -> Params:
    """Site values as stacked parameters `[draws, k, ...]`."""
    try:
        params = model.stack(model.from_sites(sites))
    except (KeyError, RuntimeError, StopIteration) as error:
        shapes = {name: list(value.shape) for name, value in sites.items()}
        raise ValueError(
            f"The sites {shapes} are not those of {model.family}. If they have a prefix, give it."
        ) from error
    return model.rebatched(params, (model.batch_shape(params).numel(),))


def to_point(family: Family, sites: Mapping[str, Any], x: Any, prefix: str) -> tuple[Model, Params]:
    """The mean of some draws, after relabelling them to agree."""
    values = read_sites(sites, prefix)
    model = (
        binding.model_for_params(family, values)
        if x is None
        else binding.model_for_table(family, Cells(x))
    )
    draws = as_draws(model, values)
    point = {name: value[-1] for name, value in draws.items()}
    for _ in range(2):  # the second time, against a target that is less noisy than one draw
        agreed = align_components(model, draws, point)
        point = {name: value.mean(0) for name, value in agreed.items()}
    return model, binding.check_params(model, model.unstack(point), "sites")
