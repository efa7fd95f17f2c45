"""Writes the current format's files, with the answers that they must keep giving.

Run it once for each new format, and never change the files of an earlier one.
"""

import json
import pathlib

import numpy as np
import pandas as pd
import pyro.distributions as dist
from pyro.infer import Trace_ELBO

import pyromix as px
from pyromix.results.files import FORMAT

rng = np.random.default_rng(0)
frame = pd.DataFrame(
    rng.normal(size=(40, 9)) + 4 * (np.arange(40) % 2)[:, None], columns=[*"abcdefghi"]
)
frame = frame.assign(n=rng.poisson(3, 40), t=rng.choice([*"uvw"], 40), s=rng.choice([1, 99], 40))
frame = frame.assign(y=frame.a > 2, p=rng.normal(size=40), q=rng.normal(size=40), constant=1.0)
frame = frame.assign(total=frame.p + frame.q)
conjugate = {
    "niw": (px.Gaussian(prior=px.NormalInverseWishart(0, 0.1, 4, 1)), ["a", "b"]),
    "ridge": (
        px.Gaussian("diag", loc_prior=dist.Normal(0.0, 9.0), covariance_prior=px.Ridge(0.1)),
        "c",
    ),
    "counts": (px.Poisson(), "n"),
    "kinds": (px.Categorical(), ["t", "s"]),
    "coins": (px.Bernoulli(dist.Beta(2.0, 3.0)), "y"),
}
others = {
    "lasso": (px.Gaussian("tied", covariance_prior=px.GraphicalLasso(0.1)), ["d", "e"]),
    "student": (px.StudentT(None, "spherical", covariance_prior=px.InverseWishart(3, 1)), "f"),
    "radial": (px.MultivariateLaplace(), ["g", "h"]),
    "laplace": (px.Laplace(), "i"),
    "redundant": (px.StudentT(4), ["p", "q", "total", "constant"]),
}
fits = {
    "map": px.fit(px.Mixture(px.Product(**conjugate, **others), 2), frame, starts=2),
    "vb": px.fit(px.Mixture(px.Product(**conjugate), 2), frame, method="vb", starts=2),
    "mle": px.fit(px.JointCategorical(), frame[["t", "s"]], method="mle"),
}
folder, rows = pathlib.Path(__file__).parent, frame.head(3)
answers = {"rows": rows.to_dict("list"), "fits": {}}
for name, fit in fits.items():
    fit.save(folder / f"format{FORMAT}-{name}.pt")
    answers["fits"][name] = {
        "log_prob": fit.log_prob(rows).tolist(),
        "bic": fit.bic,
        "sites": sorted(fit.guide()),
    }
    if name != "vb":
        answers["fits"][name]["loss"] = Trace_ELBO().loss(fit.model, fit.guide, rows)
(folder / f"format{FORMAT}.json").write_text(json.dumps(answers, indent=1) + "\n")
