"""scikit-learn estimators. Each is a thin wrapper that keeps its `px.Fit` as `fit_`."""

try:
    import sklearn  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "px.estimators needs scikit-learn. Run pip install scikit-learn.", name="sklearn"
    ) from error

from pyromix.estimators.classifier import MixtureClassifier
from pyromix.estimators.density import MixtureModel
from pyromix.estimators.gaussian_mixture import GaussianMixture
from pyromix.estimators.imputer import MixtureImputer
from pyromix.estimators.outliers import MixtureOutlierDetector

__all__ = [
    "GaussianMixture",
    "MixtureClassifier",
    "MixtureImputer",
    "MixtureModel",
    "MixtureOutlierDetector",
]
