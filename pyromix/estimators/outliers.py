"""Outliers: the rows of lowest density."""

import numbers
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils import check_scalar

import pyromix as px
from pyromix.estimators.base import MixtureEstimator
from pyromix.estimators.tables import as_numpy, find_missing, take

DRAWS = 10_000  # for each pattern of gaps, so that a tail of 1% is known to a tenth of itself
TIE = 1e-6  # log densities that are relatively closer than this differ only by rounding


class MixtureOutlierDetector(OutlierMixin, MixtureEstimator):
    """Flags rows whose density under a mixture is low.

    Args:
        contamination: the share of the training rows to flag, above 0 and at most 0.5, and
            at least one row. The other arguments are those of `MixtureModel`.

    Attributes:
        offset_: the score below which a row is an outlier.
        fit_, converged_, n_iter_, n_features_in_, feature_names_in_: as in `MixtureModel`.
    """

    def __init__(
        self,
        family: Any = None,
        n_components: int = 1,
        *,
        contamination: float = 0.01,
        method: str = "map",
        tol: float | None = None,
        max_iter: int | None = None,
        n_init: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            family,
            n_components,
            method=method,
            tol=tol,
            max_iter=max_iter,
            n_init=n_init,
            random_state=random_state,
            verbose=verbose,
        )
        self.contamination = contamination

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to `X [n, d]`, whose rows count `sample_weight [n]` times. `y` is not used."""
        share = check_scalar(self.contamination, "contamination", numbers.Real)
        if not 0 < share <= 0.5:
            raise ValueError(f"contamination must be above 0 and at most 0.5, not {share}.")
        table, weights = self._training(X, sample_weight)
        self._fit(table, weights)
        weights = np.ones(len(table)) if weights is None else weights
        # As in the fit, empty rows and those of weight 0 do not count.
        is_used = (weights > 0) & ~find_missing(table, self.fit_).all(1)
        if not is_used.all():
            table, weights = take(table, np.flatnonzero(is_used)), weights[is_used]
        scores = self._scores(table)
        order = scores.argsort()
        below = weights[order].cumsum()
        # At least one row's weight is flagged, or a small table would never have an outlier.
        flagged = max(share * below[-1], min(weights[order[0]], 1, below[-1] / 2))
        first_inlier = scores[order[below.searchsorted(flagged * (1 + 1e-12), "right")]]
        self.offset_ = float(first_inlier - TIE * (1 + abs(first_inlier)))
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """`[n]`: each row's log density; lower is more unusual.

        Densities of different columns cannot be compared, so a row with gaps gets the log density
        of a complete row that is as rare under the model.
        """
        scores = self._scores(self._table(X))
        # Scikit-learn's metrics refuse the −inf of a category that the fit has not seen.
        return np.where(scores > -np.inf, scores, self.offset_ - np.log(self.fit_.n + 2))

    def decision_function(self, X: Any) -> np.ndarray:
        """`[n]`: the score less `offset_`, which is negative for an outlier."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """`[n]`: −1 for an outlier, and 1 for any other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def _scores(self, table: Any) -> np.ndarray:
        fit = self.fit_._inliers
        scores, missing = as_numpy(fit.log_prob(table)).astype(float), find_missing(table, fit)
        gappy = np.flatnonzero(missing.any(1))
        if not len(gappy):
            return scores
        complete = _drawn_scores(fit)
        patterns, which = np.unique(missing[gappy], axis=0, return_inverse=True)
        for index, pattern in enumerate(patterns):
            rows = gappy[which.ravel() == index]
            seen = [name for name, gap in zip(fit.columns, pattern, strict=True) if not gap]
            own = _drawn_scores(fit.marginal(seen)) if seen else np.zeros(DRAWS)
            rank = (own - TIE * (1 + np.abs(own))).searchsorted(scores[rows], "right")
            # Past the rarest draw, the score goes on falling with the row's own density.
            beyond = complete[0] + scores[rows] - own[0]
            scores[rows] = np.where(rank > 0, complete[rank - 1], beyond)
        return scores


def _drawn_scores(density: px.Density) -> np.ndarray:
    """`[DRAWS]`: the sorted log densities of its own draws, the same at every call."""
    return np.sort(as_numpy(density.log_prob(density.sample(DRAWS, seed=0))))
