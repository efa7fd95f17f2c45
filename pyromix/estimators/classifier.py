"""Classification by Bayes' rule."""

import numbers
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import assert_all_finite, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

import pyromix as px
from pyromix.data import screening
from pyromix.data.cells import Cells, as_frame
from pyromix.estimators.base import MixtureEstimator
from pyromix.estimators.tables import as_numpy, find_missing, require_same_order, take


class MixtureClassifier(ClassifierMixin, MixtureEstimator):
    """A classifier that gives each class a density of `n_components` components.

    With one component, `px.Gaussian()` is the quadratic discriminant, `px.Gaussian("tied")` the
    linear one, and a family of independent columns is naive Bayes. The arguments are those of
    `MixtureModel`.

    Attributes:
        classes_: `[c]`, the sorted labels.
        component_classes_: `[k]`, the position in `classes_` of each of `fit_`'s components.
        fit_, converged_, n_iter_, n_features_in_, feature_names_in_: as in `MixtureModel`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to `X [n, d]` and labels `y [n]`. Rows count `sample_weight [n]` times."""
        table, weights = self._training(X, sample_weight)
        require_same_order(table, y, "y")
        classes, labels = _encoded(y)
        check_consistent_length(table, labels)
        owners = np.arange(len(classes))
        fit = self._solve(px.Mixture(self._component(), len(classes)), table, weights, labels)
        if self.n_components > 1:
            weights = np.ones(len(labels)) if weights is None else weights
            fit, owners = self._subdivided(fit, table, weights, labels)
        self.classes_, self.component_classes_ = classes, owners
        self._keep(fit)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """`[n, c]`: the probability of each of `classes_` given each row's observed cells."""
        table = self._table(X)
        firsts = np.searchsorted(self.component_classes_, np.arange(len(self.classes_)))
        return np.add.reduceat(as_numpy(self.fit_.responsibilities(table)), firsts, axis=1)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """`[n, c]`: the logarithm of `predict_proba`, which is −inf where that underflows."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """`[n]`: each row's likeliest class."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows, which count `sample_weight [n]` times, whose class is `y [n]`."""
        require_same_order(X, y, "y")
        require_same_order(X, sample_weight, "sample_weight")
        return super().score(X, y, sample_weight)

    def _subdivided(
        self, whole: Any, table: Any, weights: np.ndarray, labels: np.ndarray
    ) -> tuple[px.Fit, np.ndarray]:
        """One fit with several components for each class, and the class of each component.

        A mixture for each class shares out its rows. All components are then fitted together to
        those shares, so that they have the same categories and priors, and can be tied.
        """
        family, seen = whole.family.component, (~find_missing(table, whole)).sum(1) > 0
        pieces = []  # for each component: its class, its rows, and their weights
        for label in range(whole.family.k):
            rows = np.flatnonzero((labels == label) & (weights > 0))
            # A class has no more components than rows, however those are counted.
            k = min(self.n_components, int(max(seen[rows].sum(), weights[rows] @ seen[rows])))
            shares = np.ones((len(rows), 1))
            if k > 1:
                own = take(table, rows)
                mixture = self._solve(px.Mixture(family, k), own, weights[rows])
                shares = as_numpy(mixture.responsibilities(own))
            pieces += [(label, rows, weights[rows] * share) for share in shares.T]
        owners, members, counts = zip(*pieces, strict=True)
        components = np.repeat(np.arange(len(pieces)), [len(rows) for rows in members])
        repeated = take(table, np.concatenate(members))
        joint = px.Mixture(family, len(pieces))
        return self._solve(joint, repeated, np.concatenate(counts), components), np.array(owners)


def _encoded(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct labels, and each row's position among them."""
    if y is None:
        raise ValueError("A classifier requires y to be passed, but the target y is None.")
    given, y = y, column_or_1d(y, warn=True)
    if np.ma.is_masked(given) or y.dtype.kind in "fOUT":
        keeps_more = np.ma.is_masked(given) or as_frame(given) is not None  # a mask or a dtype
        column = replace(Cells(given if keeps_more else y).column(0), name="y")
        if column.missing.any():
            raise ValueError(
                "y contains NaN or null. For partly labelled rows, use px.fit(labels=)."
            )
        if column.numbers is None and not column.declared_categorical:
            screening.refuse_inconsistent_spellings("y", column.find_distinct())
            screening.refuse_missing_markers(column)
    if y.dtype == object and all(isinstance(label, numbers.Real | np.bool_) for label in y):
        y = np.array(y.tolist())  # scikit-learn takes objects only if they are text
    assert_all_finite(y, input_name="y")
    check_classification_targets(y)
    return np.unique(y, return_inverse=True)
