"""Whole fits and `select` on real data, beside peers at ten restarts and `tol=1e-6`."""

import contextlib
from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.datasets import load_digits, load_iris, load_sample_image, load_wine
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from stepmix import StepMix
from studenttmixture import EMStudentMixture

import pyromix as px
from suite.timing import MCLUST_MODELS, Contest, calls, mclust

PATIENT = {"n_init": 10, "tol": 1e-6, "max_iter": 1000, "random_state": 0}


def gaussian(x: np.ndarray, k: int, structure: str) -> Contest:
    scikit = calls(GaussianMixture(k, covariance_type=structure, **PATIENT).fit, x)
    mine = calls(px.fit, px.Mixture(px.Gaussian(structure), k), x)
    return Contest(mine, {"scikit-learn": scikit, "mclust": mclust("fit", x, k, structure)})


def select(x: np.ndarray, most: int) -> Contest:
    sizes = range(1, most + 1)
    scikit = calls(lambda: [GaussianMixture(k, **PATIENT).fit(x).bic(x) for k in sizes])
    others = {"mclust": mclust("select", x, most, "full"), "scikit-learn": scikit}
    return Contest(calls(px.select, px.Gaussian(), x, sizes), others)


def variational(x: np.ndarray, k: int) -> Contest:
    scikit = calls(BayesianGaussianMixture(n_components=k, **PATIENT).fit, x)
    mine = calls(px.fit, px.Mixture(px.Gaussian(), k), x, method="vb")
    return Contest(mine, {"scikit-learn": scikit})


def student(x: np.ndarray, k: int) -> Contest:
    def theirs() -> None:
        with contextlib.redirect_stdout(None):
            EMStudentMixture(k, fixed_df=True, **PATIENT).fit(x)

    mine = calls(px.fit, px.Mixture(px.StudentT(4.0), k), x)
    return Contest(mine, {"studenttmixture": calls(theirs)})


def discrete(x: np.ndarray, k: int, component: px.Bernoulli | px.Categorical) -> Contest:
    measurement = "binary" if isinstance(component, px.Bernoulli) else "categorical"
    options = {"n_init": 10, "abs_tol": 1e-6, "progress_bar": 0, "random_state": 0}
    theirs = calls(StepMix(k, measurement=measurement, **options).fit, x)
    return Contest(calls(px.fit, px.Mixture(component, k), x), {"StepMix": theirs})


def contests() -> Iterator[tuple[str, str, bool, Contest]]:
    """Each feature, its input, whether that is small, and the contest."""
    iris, wine, digits = load_iris().data, load_wine().data, load_digits().data
    pixels = load_sample_image("china.jpg").reshape(-1, 3)[::10].astype(float)
    works = [
        *((f"fit, {name}", partial(gaussian, structure=name)) for name in MCLUST_MODELS),
        ("fit, VB", variational),
        ("fit, Student-t", student),
        ("select", select),
    ]
    for feature, work in works:
        for name, x, k in ("iris", iris, 3), ("wine", wine, 4), ("pixels", pixels, 4):
            yield feature, f"{name}: {len(x):,} × {x.shape[1]}, {k}", len(x) < 2000, work(x, k)
    shape = f"digits: {len(digits):,} × 64, 10"
    yield "fit, Bernoulli", shape, True, discrete((digits > 7) * 1, 10, px.Bernoulli())
    yield "fit, categorical", shape, True, discrete(digits.astype(int) // 5, 10, px.Categorical())
