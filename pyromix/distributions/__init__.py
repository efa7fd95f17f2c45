"""Pyro distributions, for pyromix's models and for yours."""

from pyromix.distributions.dirichlet import PaddedDirichlet
from pyromix.distributions.multivariate_laplace import MultivariateLaplace
from pyromix.distributions.rows import Mixture, RowDistribution
from pyromix.distributions.wishart import InverseWishart, PrecisionWishart

__all__ = [
    "InverseWishart",
    "Mixture",
    "MultivariateLaplace",
    "PaddedDirichlet",
    "PrecisionWishart",
    "RowDistribution",
]
