"""`px.EM` beside SVI with `AutoDelta`, on three handwritten mixtures.

Each seed is another start on the same data. A fit succeeds if its log posterior, as Pyro scores it,
is within 0.1 nats of the best that any fit reached, one from the true parameters among them.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from common import clusters, milliseconds, prepare, print_header, print_row
from pyro import poutine
from pyro.infer import SVI, TraceEnum_ELBO, config_enumerate
from pyro.infer.autoguide import AutoDelta, init_to_sample
from torch import Tensor

import pyromix as px

Program = Callable[..., Any]
Data = tuple[Tensor, ...]
ROWS, K = 400, 4
SVI_STEPS, LEARNING_RATE = 500, 0.1
MARGIN = 0.1


@config_enumerate
def gaussians(x: Tensor) -> None:
    weights = pyro.sample("weights", dist.Dirichlet(torch.ones(K)))
    with pyro.plate("components", K):
        loc = pyro.sample("loc", dist.Normal(0.0, 5.0).expand([2]).to_event(1))
        scale = pyro.sample("scale", dist.LogNormal(0.0, 1.0).expand([2]).to_event(1))
    with pyro.plate("rows", len(x)):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("x", dist.Normal(loc[z], scale[z]).to_event(1), obs=x)


@config_enumerate
def bernoullis(x: Tensor) -> None:
    weights = pyro.sample("weights", dist.Dirichlet(torch.ones(K)))
    probs = pyro.sample("probs", dist.Beta(2.0, 2.0).expand([K, x.shape[1]]).to_event(2))
    with pyro.plate("rows", len(x)):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("x", dist.Bernoulli(probs[z]).to_event(1), obs=x)


@config_enumerate
def regressions(t: Tensor, y: Tensor) -> None:
    weights = pyro.sample("weights", dist.Dirichlet(torch.ones(K)))
    scale = pyro.sample("scale", dist.LogNormal(0.0, 1.0))
    with pyro.plate("components", K):
        intercept = pyro.sample("intercept", dist.Normal(0.0, 5.0))
        slope = pyro.sample("slope", dist.Normal(0.0, 5.0))
    with pyro.plate("rows", len(t)):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("y", dist.Normal(intercept[z] + slope[z] * t, scale), obs=y)


def problems() -> Iterator[tuple[str, Program, Data, dict[str, Any]]]:
    """Each model with its data and the parameters that made them."""
    rng = np.random.default_rng(0)
    z = rng.integers(K, size=ROWS)
    x, centres = clusters(ROWS, 2, K)
    yield "Gaussian mixture", gaussians, (torch.tensor(x),), {"loc": centres}
    probs = rng.beta(0.7, 0.7, (K, 12)).clip(0.05, 0.95)
    bits = torch.tensor(rng.random((ROWS, 12)) < probs[z]).float()
    yield "Bernoulli mixture", bernoullis, (bits,), {"probs": probs}
    intercept, slope = np.array([0.0, 1, -2, 3]), np.array([2.0, -1, 0.3, 1])
    t = rng.uniform(-2, 2, ROWS)
    y = intercept[z] + slope[z] * t + rng.normal(0, 0.4, ROWS)
    data = torch.tensor(t).float(), torch.tensor(y).float()
    yield "Mixture of regressions", regressions, data, {"intercept": intercept, "slope": slope}


def by_em(model: Program, data: Data, seed: int) -> Program:
    """The guide that EM fits, at its default settings."""
    return px.EM(model, seed=seed).run(*data).guide


def by_svi(model: Program, data: Data, seed: int) -> Program:
    """The guide that Adam fits from one prior draw, as its rate decays a hundredfold."""
    pyro.clear_param_store()
    pyro.set_rng_seed(seed)
    guide = AutoDelta(poutine.block(model, hide=["z"]), init_loc_fn=init_to_sample)
    adam = pyro.optim.ClippedAdam({"lr": LEARNING_RATE, "lrd": 0.01 ** (1 / SVI_STEPS)})
    svi = SVI(model, guide, adam, TraceEnum_ELBO(max_plate_nesting=1))
    with pyro.validation_enabled(False):
        for _ in range(SVI_STEPS):
            svi.step(*data)
    return guide


def score(model: Program, guide: Program, data: Data) -> float:
    """The log posterior at the guide's point."""
    return -TraceEnum_ELBO(max_plate_nesting=1).loss(model, guide, *data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    seeds = parser.parse_args().seeds
    prepare()
    print_header("Model", "Method", "Median time", "Reached the optimum", "Median shortfall (nats)")
    methods = {"`px.EM`": by_em, f"SVI, `AutoDelta`, {SVI_STEPS} steps": by_svi}
    for title, model, data, truth in problems():
        times: dict[str, list[float]] = {method: [] for method in methods}
        scores: dict[str, list[float]] = {method: [] for method in methods}
        for method, fit in methods.items():
            for seed in range(seeds):
                start = time.perf_counter()
                guide = fit(model, data, seed)
                times[method].append(time.perf_counter() - start)
                scores[method].append(score(model, guide, data))
        from_truth = score(model, px.EM(model, init=truth).run(*data).guide, data)
        best = max(from_truth, *map(max, scores.values()))
        for method in methods:
            gaps = [best - value for value in scores[method]]
            reached = f"{sum(gap < MARGIN for gap in gaps)} of {seeds}"
            took = milliseconds(statistics.median(times[method]))
            print_row([title, method, took, reached, f"{statistics.median(gaps):.2f}"])


if __name__ == "__main__":
    main()
