"""Clustering and density estimation with any family."""

import math
import numbers
from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from pyromix.estimators.base import MixtureEstimator
from pyromix.estimators.tables import as_frame, as_numpy, find_missing, read_weights


class MixtureModel(DensityMixin, MixtureEstimator):
    """A mixture of any family. `X` is an array or frame `[n, d]`, where NaN means missing.

    Args:
        family: one component, such as `px.StudentT()`. The default, `px.Table()`, is a Gaussian
            on the numbers and a Categorical on the other columns.
        n_components: k.
        method: "map", "mle" or "vb", as in `px.fit`.
        tol: the estimated remaining gain at which to stop, in nats per row.
        max_iter: the most EM updates of any one run.
        n_init: the number of starts. With 1 there is no search. For these three, None leaves the
            choice to `px.fit`.
        random_state: a seed, a NumPy `RandomState`, or None for NumPy's global one.
        verbose: whether to show a progress bar.

    Attributes:
        fit_: the `px.Fit`.
        converged_, n_iter_: whether the winning run met `tol`, and its updates on all rows.
        n_features_in_, feature_names_in_: d, and `[d]` if `X` had text column names.
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to `X [n, d]`, whose rows count `sample_weight [n]` times. `y` is not used."""
        self._fit(*self._training(X, sample_weight))
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit to `X [n, d]`, and return each row's likeliest component `[n]`."""
        return self.fit(X, y, sample_weight).predict(X)

    def predict(self, X: Any) -> np.ndarray:
        """`[n]`: each row's likeliest component."""
        table = self._table(X)
        return as_numpy(self.fit_.predict(table))

    def predict_proba(self, X: Any) -> np.ndarray:
        """`[n, k]`: the probability of each component given each row."""
        table = self._table(X)
        return as_numpy(self.fit_.responsibilities(table))

    def score_samples(self, X: Any) -> np.ndarray:
        """`[n]`: the log density of each row's observed cells.

        A category that the fit has not seen has probability 1/(n + 2), by the rule of succession.
        """
        return self._compute_log_densities(self._table(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log density of the rows that have any observed value; higher is better."""
        total, n = self._log_likelihood(X, sample_weight)
        return total / n

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion on `X [n, d]`; lower is better."""
        total, n = self._log_likelihood(X, sample_weight)
        return self._n_parameters() * math.log(n) - 2 * total

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's criterion on `X [n, d]`; lower is better."""
        total, _ = self._log_likelihood(X, sample_weight)
        return 2 * (self._n_parameters() - total)

    def sample(self, n_samples: int = 1) -> tuple[Any, np.ndarray]:
        """Rows `[n_samples, d]`, as a frame if the fit was to one, and their components."""
        check_is_fitted(self)
        check_scalar(n_samples, "n_samples", numbers.Integral, min_val=1)
        seed = self._seed()
        rows = self.fit_.sample(n_samples, seed=seed)
        # Drawing the component given the row has the same joint law as the other way round.
        edges = as_numpy(self.fit_.responsibilities(rows)).cumsum(1)[:, :-1]
        components = (edges <= np.random.default_rng(seed).random((n_samples, 1))).sum(1)
        return as_numpy(rows) if as_frame(rows) is None else rows, components

    def _compute_log_densities(self, table: Any) -> np.ndarray:
        fit, schema = self.fit_, self.fit_._model.schema
        rows, unseen = schema.encode(schema.read_table(table), fit._device)
        scores = fit._score(rows)
        for column in unseen:
            scores = scores - column.rows * math.log(fit.n + 2)
        return as_numpy(scores)

    def _log_likelihood(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        """The total, and the weight of the rows behind it, counted as the fit counts them."""
        table = self._table(X)
        weights = read_weights(sample_weight, table)
        weights = np.ones(len(table)) if weights is None else weights
        scores = self._compute_log_densities(table)
        used = (weights > 0) & ~find_missing(table, self.fit_).all(1)
        if not used.any():
            raise ValueError("X has no observed value to score.")
        return float(weights[used] @ scores[used]), float(weights[used].sum())

    def _n_parameters(self) -> int:
        return round(self.fit_.aic / 2 + self.fit_.log_likelihood)
