"""Reading a user's `init`."""

from typing import Any

import torch
from torch import Tensor

from pyromix.data.rows import Rows
from pyromix.families import binding
from pyromix.inference.objective import Objective
from pyromix.inference.ordering import PriorMatcher
from pyromix.priors.base import Params
from pyromix.results.density import Density
from pyromix.results.fit import Fit

MIN_SEPARATION = 1e-6  # in each parameter's own unit; closer components look converged


def read_init(objective: Objective, init: Any) -> Tensor:
    """Return `init`, a params dict or a `Density`, as the parameters `[1, size]` of one run."""
    model, is_fitted = objective.model, isinstance(init, Fit)
    if isinstance(init, Density):
        if init._model.schema.named and model.schema.named:
            init = init.marginal(model.schema.names)  # the columns may be in another order
        theirs, ours = (list(each.schema.categories.values()) for each in (init._model, model))
        if theirs and ours and theirs != ours:
            raise ValueError(
                "init has other categories than x, or has them in another order. Declare those "
                "of init.categories in x, or leave out init."
            )
        known, given = init._model.schema.classes, model.schema.classes
        if known and given and known.values[: given.size] != given.values:
            raise ValueError(
                f"init has components for the labels {list(known.values)}, but labels gives "
                f"{list(given.values)}. Make labels categorical, with those of init as its levels."
            )
        init = init.params
    public = binding.read_params(init, "init", objective.profile.device)
    params = binding.check_params(model, public, "init")
    if model.is_singular(params):
        raise ValueError("init has a singular covariance. Start from a positive-definite one.")
    if (model.k or 1) > 1 and not (is_fitted or objective.assigned):
        _refuse_identical_components(objective, params)
    return objective.pack({name: value[None] for name, value in params.items()}, model.slots)


def _refuse_identical_components(objective: Objective, params: Params) -> None:
    """Identical components get the same update, so EM would stay at a saddle point."""
    if set(PriorMatcher(objective).ordered_sites) - {"weights"}:
        return  # their priors separate them
    model, k = objective.model, len(params["weights"])
    units = model.units(params, model.slots)
    names = [name for name, slot in model.slots.items() if slot.k and name != "weights"]
    values, tolerances = (
        torch.cat([each[name].expand_as(params[name]).reshape(k, -1) for name in names], 1)
        for each in (params, {name: MIN_SEPARATION * units[name].abs() for name in names})
    )
    # An empty component stays empty, and one with labelled rows has an update of its own.
    is_free = params["weights"] * objective.rows.total >= 0.5
    if objective.rows.labelled_weight:
        is_free &= objective.rows.added(lambda rows: [_count_labels(rows, k)])[0] == 0
    # Only components that agree in a weighted sum are compared entry by entry.
    projection = torch.linspace(1, 2, values.shape[1], dtype=values.dtype, device=values.device)
    sums, sum_tolerances = values @ projection, 2 * tolerances @ projection
    is_close = ((sums[:, None] - sums).abs() <= sum_tolerances) & is_free & is_free[:, None]
    for first, second in is_close.triu(1).nonzero().tolist():
        if ((values[first] - values[second]).abs() <= tolerances[first]).all():
            raise ValueError(
                f"Components {first} and {second} of init are identical, so EM cannot separate "
                "them. Give them different parameters, or leave out init."
            )


def _count_labels(rows: Rows, k: int) -> Tensor:
    if rows.labels is None:
        return rows.counts(slice(0)).new_zeros(k)
    return (rows.labels[0].long() + 1).bincount(minlength=k + 1)[1:].double()
