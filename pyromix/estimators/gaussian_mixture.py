"""The counterpart of `sklearn.mixture.GaussianMixture`."""

import numbers
from typing import Any, Self

import numpy as np
from scipy.linalg import solve_triangular
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

import pyromix as px
from pyromix.estimators.density import MixtureModel
from pyromix.estimators.tables import as_numpy
from pyromix.priors.penalties import DiagonalLoading

COVARIANCE_TYPES = "full", "tied", "diag", "spherical"
INIT_PARAMS = "kmeans", "k-means++", "random", "random_from_data"


class GaussianMixture(MixtureModel):
    """A Gaussian mixture with scikit-learn's arguments and attributes, and `px.fit`'s defaults.

    `X` is an array or a frame of numbers `[n, d]`, where NaN means missing.

    Args:
        n_components: k.
        covariance_type: "full" `[k, d, d]`, "tied" `[d, d]`, "diag" `[k, d]` or "spherical" `[k]`.
        tol, max_iter, n_init, random_state, verbose: as in `MixtureModel`.
        reg_covar: None for the default prior, which follows the data's units; 0 for maximum
            likelihood; or a number to add to every variance.
        init_params: has no effect, as the search mixes several kinds of start.
        weights_init, means_init, precisions_init: `[k]`, `[k, d]`, and the covariances' shape.
            With any of them there is one run, from there.
        warm_start: whether a later `fit` is one run from the last one's result.
        verbose_interval: has no effect, as the bar is redrawn by time.

    Attributes:
        lower_bound_: the mean log-likelihood of the training rows.
        lower_bounds_: `[n_iter_]`, the objective per row after each update, less the final log
            prior, so that it rises to `lower_bound_`.
        fit_, converged_, n_iter_, n_features_in_, feature_names_in_: as in `MixtureModel`.
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | None = None,
        reg_covar: float | None = None,
        max_iter: int | None = None,
        n_init: int | None = None,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to `X [n, d]`, whose rows count `sample_weight [n]` times. `y` is not used."""
        for name, choices in ("covariance_type", COVARIANCE_TYPES), ("init_params", INIT_PARAMS):
            if (value := getattr(self, name)) not in choices:
                raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}.")
        if self.reg_covar is not None:
            check_scalar(self.reg_covar, "reg_covar", numbers.Real, min_val=0)
        table, weights = self._training(X, sample_weight)
        warm = self.warm_start and hasattr(self, "fit_")
        self._fit(table, weights, self._last_result() if warm else self._start(table, weights))
        fit = self.fit_
        self.lower_bound_ = fit.log_likelihood / fit.n
        self.lower_bounds_ = self.lower_bound_ + as_numpy(fit.history - fit.history[-1])[1:] / fit.n
        return self

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Rows `[n_samples, d]`, and their components `[n_samples]`."""
        rows, components = super().sample(n_samples)
        return as_numpy(rows), components

    # These are read from `fit_`, which answers every query, so assigning to one is an error.

    @property
    def weights_(self) -> np.ndarray:
        """`[k]`."""
        return self._parameter("weights")

    @property
    def means_(self) -> np.ndarray:
        """`[k, d]`."""
        return self._parameter("loc")

    @property
    def covariances_(self) -> np.ndarray:
        """`[k, d, d]`, `[d, d]`, `[k, d]` or `[k]`, by `covariance_type`."""
        return self._parameter("covariance")

    @property
    def precisions_(self) -> np.ndarray:
        """The inverses of `covariances_`, in the same shape."""
        root = self.precisions_cholesky_
        return root @ root.mT if self._fitted_type() in ("full", "tied") else root**2

    @property
    def precisions_cholesky_(self) -> np.ndarray:
        """Upper-triangular U with U Uᵀ the precision, in the shape of `covariances_`."""
        covariances = self.covariances_
        if self._fitted_type() in ("full", "tied"):
            return _inverse_root(covariances).mT
        return covariances**-0.5

    def _parameter(self, key: str) -> np.ndarray:
        check_is_fitted(self)
        return as_numpy(self.fit_.params[key])

    def _fitted_type(self) -> str:
        """The fit's own structure, which `set_params` does not change."""
        family: Any = self.fit_.family
        return family.component.covariance

    def _component(self) -> px.Gaussian:
        ridge = DiagonalLoading(self.reg_covar) if self.reg_covar else None
        return px.Gaussian(self.covariance_type, covariance_prior=ridge)

    def _own_words(self) -> dict[str, str]:
        names = {"weights": "weights_init", "loc": "means_init", "covariance": "precisions_init"}
        return (
            super()._own_words()
            | {f"init[{key!r}]": name for key, name in names.items()}
            | {'method="map" (MAP)': "reg_covar=None", "px.Categorical or px.Table": "MixtureModel"}
        )

    def _method(self) -> str:
        return "mle" if self.reg_covar == 0 else "map"

    def _allows_nan(self) -> bool:
        return True

    def _last_result(self) -> dict[str, Any]:
        same_shape = self.means_.shape == (self.n_components, self.n_features_in_)
        if not same_shape or self._fitted_type() != self.covariance_type:
            raise ValueError(
                "warm_start needs the last fit's n_components, covariance_type and number of "
                "columns. Set warm_start=False to begin again."
            )
        return self.fit_.params

    def _start(self, table: Any, weights: np.ndarray | None) -> dict[str, Any] | None:
        """The given initial parameters, with the others filled in; None if none is given."""
        k, d, structure = self.n_components, self.n_features_in_, self.covariance_type
        shape = {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}[structure]
        given = {}
        if self.weights_init is not None:
            given["weights"] = _shaped(self.weights_init, (k,), "weights_init")
        if self.means_init is not None:
            given["loc"] = _shaped(self.means_init, (k, d), "means_init")
        if self.precisions_init is not None:
            precisions = _shaped(self.precisions_init, shape, "precisions_init")
            given["covariance"] = _covariances(precisions, structure in ("full", "tied"))
        if not given:
            return None
        start, labels = {"weights": np.full(k, 1 / k)}, None
        if "loc" not in given or "covariance" not in given:
            if "loc" in given:  # each covariance is that of the rows nearest to its mean
                spread = px.fit(px.Gaussian("diag"), table, weights=weights, progress=False)
                cells = start | {"loc": given["loc"]}
                cells["covariance"] = np.tile(as_numpy(spread.params["covariance"]), (k, 1))
                labels = px.Density(px.Mixture(px.Gaussian("diag"), k), cells).predict(table)
            rough = px.fit(
                px.Mixture(px.Gaussian(structure), k),
                table,
                weights=weights,
                labels=labels,
                starts=self.n_init,
                seed=self._seed(),
                progress=False,
            )
            start |= {key: as_numpy(rough.params[key]) for key in ("loc", "covariance")}
        return start | given


def _shaped(value: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    array = np.asarray(value, float)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {list(shape)}, not {list(array.shape)}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite.")
    return array


def _covariances(precisions: np.ndarray, matrices: bool) -> np.ndarray:
    """The inverses of a user's `precisions_init`."""
    if not matrices:
        if (precisions <= 0).any():
            raise ValueError("precisions_init must be positive.")
        return 1 / precisions
    size = np.sqrt(np.abs(precisions.diagonal(0, -2, -1)))
    if (np.abs(precisions - precisions.mT) > 1e-5 * size[..., None] * size[..., None, :]).any():
        raise ValueError("precisions_init must be symmetric.")
    try:
        root = _inverse_root(precisions)
    except np.linalg.LinAlgError as error:
        raise ValueError("precisions_init must be positive definite.") from error
    return root.mT @ root


def _inverse_root(matrices: np.ndarray) -> np.ndarray:
    """L⁻¹ for each matrix L Lᵀ of `[..., d, d]`."""
    d = matrices.shape[-1]
    roots = np.linalg.cholesky(matrices).reshape(-1, d, d)
    return np.reshape([solve_triangular(L, np.eye(d), lower=True) for L in roots], matrices.shape)
