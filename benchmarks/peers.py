"""The peers, each set up to make a fixed number of passes from a given start."""

import contextlib
from typing import Any

import numpy as np
import torch
from common import Fitter
from pomegranate import distributions
from pomegranate.gmm import GeneralMixtureModel
from scipy.special import softmax
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from stepmix import StepMix
from studenttmixture import EMStudentMixture


def identity(structure: str, k: int, d: int) -> np.ndarray:
    """Unit covariances, in the shape that pyromix and scikit-learn share."""
    ones = {"tied": np.eye(d), "diag": np.ones((k, d)), "spherical": np.ones(k)}
    return ones[structure] if structure in ones else np.tile(np.eye(d), (k, 1, 1))


def scikit_learn(x: np.ndarray, centres: np.ndarray, structure: str = "full") -> Fitter:
    k = len(centres)
    options = {"weights_init": np.full(k, 1 / k), "means_init": centres, "tol": 0}
    options |= {"precisions_init": identity(structure, *centres.shape).astype(x.dtype)}
    options |= {"covariance_type": structure, "init_params": "random_from_data"}
    return lambda passes: GaussianMixture(k, max_iter=passes, **options).fit(x)


def scikit_learn_vb(x: np.ndarray, k: int) -> Fitter:
    options = {"tol": 0, "init_params": "random_from_data", "random_state": 0}
    return lambda passes: BayesianGaussianMixture(n_components=k, max_iter=passes, **options).fit(x)


def pomegranate(x: np.ndarray, parts: Any, **per_row: np.ndarray) -> Fitter:
    """`parts()` makes its components. Blocks of rows that stay in cache are its fastest way."""
    blocks = torch.from_numpy(x).split(2**15)
    more = {name: torch.from_numpy(values).split(2**15) for name, values in per_row.items()}

    def fit(passes: int) -> None:
        model = GeneralMixtureModel(parts(), check_data=False)
        for _ in range(passes):  # its own `fit` stops at the first fall, however small
            for index, rows in enumerate(blocks):
                model.summarize(rows, **{name: each[index] for name, each in more.items()})
            model.from_summaries()

    return fit


def normals(centres: np.ndarray, structure: str = "full") -> Any:
    """Pomegranate's Gaussian components."""
    ones = identity(structure, 1, centres.shape[1])[0].astype(centres.dtype)
    options = {"covariance_type": structure, "check_data": False}
    return lambda: [distributions.Normal(loc.copy(), ones.copy(), **options) for loc in centres]


def coins(probs: np.ndarray) -> Any:
    """Pomegranate's Bernoulli components."""
    return lambda: [distributions.Bernoulli(each.copy(), check_data=False) for each in probs]


def poissons(rates: np.ndarray) -> Any:
    """Pomegranate's Poisson components."""
    return lambda: [distributions.Poisson(rate.copy(), check_data=False) for rate in rates]


def torchgmm(x: np.ndarray, centres: np.ndarray, structure: str = "full") -> Fitter:
    from torchgmm.bayes import GaussianMixture as TorchGMM

    trainer = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    trainer |= {"accelerator": "cpu", "precision": 8 * x.itemsize}
    options = {"covariance_type": structure, "convergence_tolerance": 0}
    return lambda passes: TorchGMM(
        len(centres),
        init_means=torch.from_numpy(centres),
        trainer_params=trainer | {"max_epochs": passes},
        **options,
    ).fit(torch.from_numpy(x))


def stepmix(x: np.ndarray, k: int, measurement: str) -> Fitter:
    options = {"abs_tol": 0, "rel_tol": 0, "progress_bar": 0, "random_state": 0}
    return lambda passes: StepMix(k, measurement=measurement, max_iter=passes, **options).fit(x)


def studenttmixture(x: np.ndarray, k: int) -> Fitter:
    options = {"fixed_df": True, "init_type": "k++", "random_state": 0}
    wide = x.astype(float)  # it takes nothing else

    def fit(passes: int) -> None:
        model = EMStudentMixture(k, max_iter=passes, **options)
        model.tol = 0  # which its constructor refuses
        with contextlib.redirect_stdout(None):  # it prints that it has not converged
            model.fit(wide)

    return fit


def numpy_laplace(x: np.ndarray, centres: np.ndarray) -> Fitter:
    """No library has a Laplace mixture. This one sorts each column once."""
    order = x.argsort(0)
    ordered = np.take_along_axis(x, order, 0)

    def fit(passes: int) -> None:
        loc, scale, weights = centres.copy(), np.ones_like(centres), np.ones(len(centres))
        for _ in range(passes):
            distances = [abs(x - m) @ (1 / s) for m, s in zip(loc, scale, strict=True)]
            resp = softmax(np.log(weights / scale.prod(1))[:, None] - distances, 0)
            weights = resp.sum(1)
            for c, own in enumerate(resp):
                middle = (own[order].cumsum(0) < weights[c] / 2).sum(0, keepdims=True)
                loc[c] = np.take_along_axis(ordered, middle.clip(max=len(x) - 1), 0)
                scale[c] = own @ abs(x - loc[c]) / weights[c] + 1e-6

    return fit


def numpy_radial_laplace(x: np.ndarray, centres: np.ndarray) -> Fitter:
    """The multivariate Laplace, as a Gaussian whose rows weigh 1/distance."""

    def fit(passes: int) -> None:
        loc, weights = centres.copy(), np.ones(len(centres), x.dtype)
        scale = identity("full", *centres.shape).astype(x.dtype)
        for _ in range(passes):
            whiten = np.linalg.inv(np.linalg.cholesky(scale))
            white = ((x - m) @ w.T for m, w in zip(loc, whiten, strict=True))
            distances = np.sqrt([np.einsum("ij,ij->i", z, z) for z in white]) + 1e-6
            base = np.log(weights) + np.log(whiten.diagonal(0, 1, 2)).sum(1)
            resp = softmax(base[:, None] - distances, 0)
            weights, pulls = resp.sum(1), resp / distances
            loc = pulls @ x / pulls.sum(1, keepdims=True)
            for c, pull in enumerate(pulls):
                rooted = (x - loc[c]) * np.sqrt(pull)[:, None]
                scale[c] = rooted.T @ rooted / weights[c] + 1e-6 * np.eye(x.shape[1])

    return fit


def numpy_impute(
    x: np.ndarray, weights: np.ndarray, loc: np.ndarray, cov: np.ndarray
) -> np.ndarray:
    """No library has this. Rows are grouped by their number of gaps, and solved in batches."""
    filled, precision, gaps = x.astype(float), np.linalg.inv(cov), np.isnan(x)
    base = np.log(weights) + np.linalg.slogdet(precision)[1] / 2
    for m in set(gaps.sum(1)) - {0}:
        rows = (gaps.sum(1) == m).nonzero()[0]
        holes = gaps[rows].nonzero()[1].reshape(-1, m)
        centred = np.nan_to_num(x[rows] - loc[:, None])
        pull, block = centred @ precision, precision[:, holes[:, :, None], holes[:, None]]
        at_holes = np.take_along_axis(pull, holes[None], 2)
        shift = -np.linalg.solve(block, at_holes[..., None])[..., 0]
        distance = (centred * pull).sum(2) + (shift * at_holes).sum(2)
        resp = softmax(base[:, None] - (distance + np.linalg.slogdet(block)[1]) / 2, 0)
        filled[rows[:, None], holes] = (resp[..., None] * (loc[:, holes] + shift)).sum(0)
    return filled
