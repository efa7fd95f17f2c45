"""Questions to a Gaussian mixture with full covariances."""

from collections.abc import Callable
from functools import partial

import gmr
import numpy as np
import peers
from sklearn.mixture import GaussianMixture

import pyromix as px
from suite.cases import Case
from suite.timing import Contest, calls


def models(case: Case) -> tuple[px.Density, GaussianMixture, gmr.GMM]:
    """The same mixture in each library."""
    covariance = 0.8 * peers.identity("full", case.k, case.d) + 0.2
    params = case.start() | {"covariance": covariance}
    scikit = GaussianMixture(case.k)
    scikit.weights_, scikit.means_, scikit.covariances_ = case.weights, case.centres, covariance
    scikit.precisions_cholesky_ = np.linalg.inv(np.linalg.cholesky(covariance)).mT.astype(
        case.dtype
    )
    regression = gmr.GMM(case.k, case.weights, case.centres, covariance)
    return px.Density(px.Mixture(px.Gaussian(), case.k), params), scikit, regression


def per_row(case: Case, method: str, their_method: str) -> Contest:
    ours, scikit, _ = models(case)
    theirs = calls(getattr(scikit, their_method), case.table)
    return Contest(calls(getattr(ours, method), case.held(case.x)), {"scikit-learn": theirs})


def sample(case: Case) -> Contest:
    ours, scikit, regression = models(case)
    others = {"scikit-learn": calls(scikit.sample, case.n), "gmr": calls(regression.sample, case.n)}
    return Contest(calls(ours.sample, case.n), others)


def outliers(case: Case) -> Contest:
    ours, scikit, _ = models(case)

    def theirs() -> np.ndarray:  # with as many draws as pyromix takes
        threshold = np.quantile(scikit.score_samples(scikit.sample(40_000)[0]), 0.01)
        return scikit.score_samples(case.table) < threshold

    mine = calls(ours.outliers, case.table)
    return Contest(mine, {"scikit-learn": calls(theirs)})


def impute(case: Case) -> Contest:
    ours, _, regression = models(case)
    x = np.where(case.rng.random(case.x.shape) < min(0.1, 4 / case.d), np.nan, case.x)
    table, params = (
        case.held(x, batches=False),
        (case.weights, case.centres, regression.covariances),
    )
    theirs = calls(lambda: case.held(peers.numpy_impute(np.asarray(table), *params), batches=False))
    return Contest(calls(ours.impute, table), {"NumPy": theirs})


def condition(case: Case) -> Contest:
    ours, _, regression = models(case)
    given = np.arange(case.d // 2)
    mine = calls(ours.condition, dict(enumerate(case.x[0, given].tolist())))
    return Contest(mine, {"gmr": calls(regression.condition, given, case.x[0, given])})


def conditional(case: Case) -> Contest:
    ours, _, regression = models(case)
    table, given = case.table, np.arange(1, case.d)
    mine = calls(lambda: ours.conditional(table, [0]).mean)
    return Contest(
        mine, {"gmr": calls(lambda: regression.predict(given, np.asarray(table)[:, 1:]))}
    )


PER_ROW = {"log_prob": "score_samples", "predict": "predict", "responsibilities": "predict_proba"}
FEATURES: dict[str, Callable[[Case], Contest]] = {
    **{name: partial(per_row, method=name, their_method=peer) for name, peer in PER_ROW.items()},
    **{query.__name__: query for query in (sample, outliers, impute, condition, conditional)},
}
