"""What the estimators share: their settings, and the call to `px.fit`."""

import contextlib
import numbers
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted

import pyromix as px
from pyromix.estimators import tables


class MixtureEstimator(BaseEstimator):
    """An estimator that fits a mixture. `MixtureModel` describes the arguments."""

    fit_: px.Fit

    def __init__(
        self,
        family: Any = None,
        n_components: int = 1,
        *,
        method: str = "map",
        tol: float | None = None,
        max_iter: int | None = None,
        n_init: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.family = family
        self.n_components = n_components
        self.method = method
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._allows_nan()
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fit_")

    def _component(self) -> Any:
        return px.Table() if self.family is None else self.family

    def _method(self) -> str:
        return self.method

    def _allows_nan(self) -> bool:
        return not isinstance(self.family, px.MultivariateLaplace)

    def _seed(self) -> int:
        """A whole `random_state` is the seed itself, so that `px.fit` can repeat the fit."""
        random = check_random_state(self.random_state)
        whole = isinstance(self.random_state, numbers.Integral)
        return int(self.random_state if whole else random.randint(2**31 - 1))

    def _training(self, X: Any, sample_weight: Any) -> tuple[Any, np.ndarray | None]:
        """Check the settings and the rows, and record the columns."""
        check_scalar(self.n_components, "n_components", numbers.Integral, min_val=1)
        if self.n_init is not None:
            check_scalar(self.n_init, "n_init", numbers.Integral, min_val=1)
        if self.tol is not None:
            check_scalar(self.tol, "tol", numbers.Real, min_val=0)
        table = tables.read_table(self, X, True, self._allows_nan())
        return table, tables.read_weights(sample_weight, table)

    def _table(self, X: Any) -> Any:
        """Rows to query. Call this before touching `fit_`, so that a missing fit is explained."""
        check_is_fitted(self)
        return tables.read_table(self, X, False, self._allows_nan())

    def _solve(
        self,
        family: Any,
        table: Any,
        weights: np.ndarray | None,
        labels: Any = None,
        init: Any = None,
    ) -> px.Fit:
        """One fit under this estimator's settings."""
        n = len(table) if weights is None else float(weights.sum())
        with warnings.catch_warnings(), self._reworded():
            warnings.simplefilter("ignore", px.ConvergenceWarning)
            fit = px.fit(
                family,
                table,
                method=self._method(),
                weights=weights,
                labels=labels,
                init=init,
                starts=self.n_init if init is None else None,
                max_iter=self.max_iter,
                tol=None if self.tol is None else self.tol * n,
                seed=self._seed(),
                progress=bool(self.verbose),
            )
        if not fit.converged and self.max_iter != 0:
            # In scikit-learn's category, which is the one that its users filter.
            message = f"No convergence in {len(fit.history) - 1} updates. Raise max_iter or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return fit

    def _own_words(self) -> dict[str, str]:
        """What this estimator calls the things that `px.fit`'s errors name."""
        return {"Lower k.": "Lower n_components.", "a smaller k": "fewer components"}

    @contextlib.contextmanager
    def _reworded(self) -> Iterator[None]:
        try:
            yield
        except (TypeError, ValueError) as error:
            for theirs, ours in self._own_words().items():
                error.args = (str(error).replace(theirs, ours),)
            raise

    def _fit(self, table: Any, weights: np.ndarray | None, init: Any = None) -> None:
        """Fit `n_components` components to unlabelled rows."""
        family = px.Mixture(self._component(), self.n_components)
        self._keep(self._solve(family, table, weights, init=init))

    def _keep(self, fit: px.Fit) -> None:
        self.fit_, self.converged_, self.n_iter_ = fit, fit.converged, len(fit.history) - 1
