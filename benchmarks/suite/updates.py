"""One EM pass of each family, and fits that need no search."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import peers
from common import HAS_TORCHGMM
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.mixture import GaussianMixture

import pyromix as px
from suite.cases import Case
from suite.timing import MCLUST_MODELS, Contest, Timer, calls, mclust, passes


def ours(case: Case, component: Any, x: np.ndarray, init: dict[str, Any], **more: Any) -> Timer:
    start = init | {"weights": case.weights}
    fit = partial(px.fit, px.Mixture(component, case.k), case.held(x), init=start, tol=0, **more)
    return passes(lambda count: fit(max_iter=count))


def gaussian(case: Case, structure: str) -> Contest:
    x, centres = case.x, case.centres
    others = {"scikit-learn": passes(peers.scikit_learn(x, centres, structure))}
    if structure in ("full", "diag") and case.k > 1:
        others["pomegranate"] = passes(peers.pomegranate(x, peers.normals(centres, structure)))
    # Its temporaries are rows × columns², or rows × columns × k, which would exhaust memory.
    if HAS_TORCHGMM and case.n * case.d * max(case.d, case.k) < 2e8:
        others["torchgmm"] = passes(peers.torchgmm(x, centres, structure))
    if case.small:  # on large input it is far behind the others
        others["mclust"] = mclust("pass", x, case.k, structure)
    return Contest(ours(case, px.Gaussian(structure), x, case.start(structure)), others)


def weighted(case: Case) -> Contest:
    weights = case.rng.uniform(0.5, 2, case.n).astype(case.dtype)
    theirs = passes(peers.pomegranate(case.x, peers.normals(case.centres), sample_weight=weights))
    mine = ours(case, px.Gaussian(), case.x, case.start(), weights=weights)
    return Contest(mine, {"pomegranate": theirs})


def partly_labelled(case: Case) -> Contest:
    labels = np.where(case.rng.random(case.n) < 0.3, case.labels, -1)
    allowed = (labels[:, None] < 0) | (labels[:, None] == np.arange(case.k))
    priors = (allowed / allowed.sum(1, keepdims=True)).astype(case.dtype)
    theirs = passes(peers.pomegranate(case.x, peers.normals(case.centres), priors=priors))
    mine = ours(case, px.Gaussian(), case.x, case.start(), labels=labels)
    return Contest(mine, {"pomegranate": theirs})


def variational(case: Case) -> Contest:
    mine = ours(case, px.Gaussian(), case.x, case.start(), method="vb")
    return Contest(mine, {"scikit-learn": passes(peers.scikit_learn_vb(case.x, case.k))})


def student(case: Case) -> Contest:
    mine = ours(case, px.StudentT(4.0), case.x, case.start(key="scale"))
    return Contest(mine, {"studenttmixture": passes(peers.studenttmixture(case.x, case.k))})


def laplace(case: Case) -> Contest:
    mine = ours(case, px.Laplace(), case.x, case.start("diag", "scale"))
    return Contest(mine, {"NumPy": passes(peers.numpy_laplace(case.x, case.centres))})


def radial_laplace(case: Case) -> Contest:
    mine = ours(case, px.MultivariateLaplace(), case.x, case.start(key="scale"))
    return Contest(mine, {"NumPy": passes(peers.numpy_radial_laplace(case.x, case.centres))})


def bernoulli(case: Case) -> Contest:
    x, probs = (case.x > 0).astype(case.dtype), 0.5 + 0.2 * np.tanh(case.centres / 10)
    others = {
        "StepMix": passes(peers.stepmix(x, case.k, "binary")),
        "pomegranate": passes(peers.pomegranate(x, peers.coins(probs.astype(case.dtype)))),
    }
    return Contest(ours(case, px.Bernoulli(), x, {"probs": probs}), others)


def categorical(case: Case) -> Contest:
    x, probs = np.digitize(case.x, [-1, 0, 1]), case.rng.dirichlet([9] * 4, (case.k, case.d))
    mine = ours(case, px.Categorical(categories=4), x, {"probs": probs})
    return Contest(mine, {"StepMix": passes(peers.stepmix(x, case.k, "categorical"))})


def poisson(case: Case) -> Contest:
    rates = 1 + abs(case.centres)
    x = case.rng.poisson(rates[case.labels]).astype(case.dtype)
    theirs = passes(peers.pomegranate(x, peers.poissons(rates)))
    return Contest(ours(case, px.Poisson(), x, {"rate": rates}), {"pomegranate": theirs})


def labelled(case: Case) -> Contest:
    family, peer = px.Mixture(px.Gaussian(), case.k), QuadraticDiscriminantAnalysis(solver="eigen")
    mine = calls(px.fit, family, case.held(case.x), labels=case.labels)
    return Contest(mine, {"scikit-learn": calls(peer.fit, case.table, case.labels)})


def single(case: Case) -> Contest:
    mine = calls(px.fit, px.Gaussian(), case.held(case.x))
    return Contest(mine, {"scikit-learn": calls(GaussianMixture(1).fit, case.table)})


FEATURES: dict[str, Callable[[Case], Contest]] = {
    **{f"pass, {name}": partial(gaussian, structure=name) for name in MCLUST_MODELS},
    "pass, weights": weighted,
    "pass, some labels": partly_labelled,
    "pass, VB": variational,
    "pass, Student-t": student,
    "pass, Laplace": laplace,
    "pass, multivariate Laplace": radial_laplace,
    "pass, Bernoulli": bernoulli,
    "pass, categorical": categorical,
    "pass, Poisson": poisson,
    "fit, all labels": labelled,
    "fit, one Gaussian": single,
}
