"""The pass on a card. Each route declines what it cannot do accurately, and the next one runs.

1. `float32`: Triton kernels for large Gaussian mixtures.
2. `products`: features and two matrix products in float64, for complete rows.
3. `blocked`: the definition, for everything else.
"""

from collections.abc import Sequence

from torch import Tensor

from pyromix.data.rows import Rows
from pyromix.kernels import blocked
from pyromix.kernels.blocked import score_rows
from pyromix.kernels.cuda import float32, products
from pyromix.kernels.terms import Statistics, Term

__all__ = ["score_rows", "statistics"]


def statistics(rows: Rows, weights: Tensor, terms: Sequence[Term]) -> Statistics:
    """One E step over all rows, for every run."""
    return (
        float32.statistics(rows, weights, terms)
        or products.statistics(rows, weights, terms)
        or blocked.statistics(rows, weights, terms)
    )
