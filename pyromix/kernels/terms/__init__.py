"""The log densities that a pass can evaluate, defined in plain, differentiable torch."""

from pyromix.kernels.terms.base import RowScore, Statistics, Sums, Term
from pyromix.kernels.terms.linear import Linear, Totals
from pyromix.kernels.terms.lookup import Counts, Lookup
from pyromix.kernels.terms.quadratic import Moments, Quadratic

__all__ = [
    "Counts",
    "Linear",
    "Lookup",
    "Moments",
    "Quadratic",
    "RowScore",
    "Statistics",
    "Sums",
    "Term",
    "Totals",
]
