"""An SVI step and a NUTS gradient, beside the same mixture written in plain Pyro."""

from collections.abc import Callable
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from common import clusters, milliseconds, prepare, print_header, print_row, seconds
from pyro.infer import SVI, Trace_ELBO
from pyro.infer.autoguide import AutoDelta, init_to_value
from pyro.infer.mcmc.util import initialize_model
from pyro.ops.integrator import potential_grad
from torch import Tensor

import pyromix as px

D, K = 4, 8
SIZES = {300: 1, 1_000_000: 15}  # rows, and the target ratio


def plain_model(x: Tensor) -> None:
    """With a Cholesky factor as its site, since Pyro's NUTS cannot take a Wishart."""
    weights = pyro.sample("weights", dist.Dirichlet(torch.ones(K)))
    loc = pyro.sample("loc", dist.Normal(0.0, 20.0).expand([K, D]).to_event(2))
    scale = pyro.sample("scale", dist.LogNormal(0.0, 1.0).expand([K, D]).to_event(2))
    root = pyro.sample("root", dist.LKJCholesky(D, 1.0).expand([K]).to_event(1))
    parts = dist.MultivariateNormal(loc, scale_tril=scale[..., None] * root)
    with pyro.plate("rows", len(x)):
        pyro.sample("x", dist.MixtureSameFamily(dist.Categorical(weights), parts), obs=x)


def svi_step(model: Any, guide: Any, x: Tensor) -> Callable[[], Any]:
    svi = SVI(model, guide, pyro.optim.Adam({"lr": 1e-3}), Trace_ELBO())
    return lambda: svi.step(x)


def nuts_gradient(model: Any, start: dict[str, Tensor], x: Tensor) -> Callable[[], Any]:
    point, potential, *_ = initialize_model(model, (x,), init_strategy=init_to_value(values=start))

    def gradient() -> None:
        with pyro.validation_enabled(False):  # as in `MCMC`
            potential_grad(potential, point)

    return gradient


def main() -> None:
    prepare()
    print_header("Work", "Rows", "pyromix", "Plain Pyro", "Speed-up", "Target")
    for n, target in SIZES.items():
        pyro.clear_param_store()
        x, centres = map(torch.tensor, clusters(n, D, K))
        eye, weights = torch.eye(D).repeat(K, 1, 1), torch.full([K], 1 / K)
        init = {"weights": weights, "loc": centres, "covariance": eye}
        start = {"weights": weights, "loc": centres, "scale": torch.ones(K, D), "root": eye}
        model, guide = px.pair(px.Mixture(px.Gaussian(), K), x, init=init)
        plain_guide = AutoDelta(plain_model, init_loc_fn=init_to_value(values=start))
        sites = {name: value.detach() for name, value in guide().items()}
        works = {
            "SVI step": (svi_step(model, guide, x), svi_step(plain_model, plain_guide, x)),
            "NUTS gradient": (nuts_gradient(model, sites, x), nuts_gradient(plain_model, start, x)),
        }
        for work, calls in works.items():
            ours, theirs = (seconds(call, 5 if n > 10_000 else 200) for call in calls)
            times = milliseconds(ours), milliseconds(theirs)
            print_row([work, f"{n:,}", *times, f"{theirs / ours:.1f}×", f"{target}×"])


if __name__ == "__main__":
    main()
