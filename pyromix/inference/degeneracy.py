"""Components that buy their likelihood by collapsing onto a few rows."""

import math

import torch
from torch import Tensor

from pyromix.families.model import Model
from pyromix.inference.loop import Run
from pyromix.inference.objective import Objective
from pyromix.priors.base import Params, Prior


def fewest_rows(objective: Objective) -> float:
    """The rows below which a component is suspect: it may fit them by chance."""
    model = objective.model
    matrices = [slot.shape[0] for slot in model.slots.values() if slot.is_matrix and slot.k]
    return min(
        (2 * max(matrices, default=1) + 1) * objective.grain,
        objective.rows.total / (2 * (model.k or 1)),
    )


def sum_overfit(model: Model, priors: list[Prior], params: Params, count: Tensor) -> Tensor:
    """Return `[runs, k]`: the nats that components of `count` rows gain by being too thin."""
    overfit = torch.zeros_like(count)
    for (_, own), prior in zip(model.each(params), priors, strict=True):
        if (gain := prior.overfit(own, count)) is not None:
            overfit += gain
    return overfit


def set_handicaps(objective: Objective, runs: list[Run]) -> None:
    """Charge each run about what its small or thin components could gain by chance.

    That is no ban: a real cluster that is small or tight gains more.
    """
    if not runs:
        return
    model, count = objective.model, torch.stack([run.count for run in runs])
    params = objective.unpack(torch.stack([run.theta for run in runs]))
    overfit = sum_overfit(model, objective.priors, params, count)
    suspect = count < fewest_rows(objective) - 0.01
    # The ELBO already charges for every component.
    price = 0 if objective.method == "vb" else model.free_parameters / (model.k or 1)
    if objective.method == "mle":  # no prior holds a collapse back
        suspect, price = suspect | (overfit > 0), price * math.log(max(3, objective.rows.total))
    penalties = torch.stack([(suspect * price).sum(1), overfit.sum(1)], 1).tolist()
    for run, (size_penalty, gain) in zip(runs, penalties, strict=True):
        run.handicap, run.is_degenerate = size_penalty + gain, size_penalty > 0
