"""The precision of an elliptical model, and the graph of its nonzero entries."""

from typing import Any

from torch import Tensor

from pyromix.data.columns import Name
from pyromix.families.elliptical import Elliptical
from pyromix.families.model import Model
from pyromix.priors.base import Params
from pyromix.priors.penalties import with_exact_zeros


def precision(model: Model, params: Params) -> tuple[list[Name], Tensor]:
    """The columns of the model's one elliptical part, and its precisions."""
    parts = [part for part in model.parts if isinstance(part.component, Elliptical)]
    if len(parts) != 1 or not isinstance(component := parts[0].component, Elliptical):
        raise TypeError("precision needs one Gaussian, StudentT or MultivariateLaplace part.")
    term, columns = component.term(parts[0].own(params)), parts[0].columns
    if not term.precision.isfinite().all():
        raise ValueError("The covariance is singular, so there is no precision.")
    matrices = term.precision.diag_embed() if term.diagonal else with_exact_zeros(term)
    single = model.k is None or component.covariance == "tied"
    return [model.schema.names[j] for j in columns], matrices[0] if single else matrices


def edges(names: list[Name], matrices: Tensor) -> list[Any]:
    """The pairs of names with a nonzero entry; for a batch of matrices, a list for each."""
    if matrices.ndim > 2:
        return [edges(names, matrix) for matrix in matrices]
    return [(names[i], names[j]) for i, j in matrices.triu(1).nonzero().tolist()]
