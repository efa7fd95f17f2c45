"""From a term to a kernel, run by run, and from its raw sums back to statistics."""

import importlib
from dataclasses import replace

import torch
from torch import Tensor

from pyromix.data.rows import Rows
from pyromix.kernels.cuda.expansions import moved
from pyromix.kernels.cuda.float32 import guards
from pyromix.kernels.cuda.float32.records import Gaussians
from pyromix.kernels.terms import Moments, Quadratic, Statistics


def statistics(
    kernel: str, rows: Rows, weights: Tensor, term: Quadratic
) -> tuple[Statistics, Tensor]:
    """A pass by the module named `kernel`, and whether the guards trust it."""
    raw_sums = importlib.import_module(f"{__package__}.{kernel}").raw_sums
    unit: Tensor | int = 1
    total: Tensor | int = len(rows)
    if rows.weights is not None:  # weights of at most 1 stay within the range of 16-bit floats
        unit = rows.weights.amax()
        relative = rows.weights / unit
        rows, total = replace(rows, weights=relative), relative.sum()

    results, verdicts = [], []
    for run in range(len(weights)):
        mixture = Gaussians.of_run(run, weights, term)
        with torch.cuda.device_of(rows.x):  # Triton launches on the current device
            sums = raw_sums(rows, mixture)
        verdicts.append(guards.trusted(mixture, sums, total))
        scores = sums.scores[0] + total * mixture.level, sums.scores[1]
        about_loc = moved(sums.mass, sums.first, sums.second, mixture.loc - sums.centre)
        results.append((*scores, *about_loc))
    log_likelihood, ambiguity, *rest = (
        torch.stack(each) * unit for each in zip(*results, strict=True)
    )
    moments = Moments(*rest)
    result = Statistics(log_likelihood, ambiguity, moments.mass, [moments])
    return result, torch.stack(verdicts).all()
