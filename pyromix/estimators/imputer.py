"""Filling in missing values."""

from typing import Any, Self

from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from pyromix.data.cells import Cells
from pyromix.estimators.base import MixtureEstimator
from pyromix.estimators.tables import as_frame, as_numpy


class MixtureImputer(OneToOneFeatureMixin, TransformerMixin, MixtureEstimator):
    """Fills each gap with a mixture's conditional mean or, if discrete, its likeliest value.

    The arguments and attributes are those of `MixtureModel`.
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to `X [n, d]`, whose rows count `sample_weight [n]` times. `y` is not used."""
        self._fit(*self._training(X, sample_weight))
        return self

    def transform(self, X: Any) -> Any:
        """`[n, d]`: a copy of `X` with its gaps filled.

        It is an array, but a frame stays a frame if it has columns other than numbers, or integers
        that floats would round.
        """
        table = self._table(X)
        filled, frame = self.fit_.impute(table), as_frame(table)
        mixed = frame is not None and not all(each.is_numeric() for each in frame.schema.dtypes())
        if frame is not None and not mixed:
            cells = Cells(table)
            integers = (j for j, dtype in enumerate(frame.schema.dtypes()) if not dtype.is_float())
            mixed = any(cells.column(j).large_integers is not None for j in integers)
        return filled if mixed else as_numpy(filled)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
