"""Density estimation and mixture models for Pyro, fitted by fast EM."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from pyromix import distributions, gaussian
from pyromix.families.bernoulli import Bernoulli
from pyromix.families.categorical import Categorical
from pyromix.families.gaussian import Gaussian
from pyromix.families.joint_categorical import JointCategorical
from pyromix.families.laplace import Laplace
from pyromix.families.mixture import Mixture
from pyromix.families.multivariate_laplace import MultivariateLaplace
from pyromix.families.poisson import Poisson
from pyromix.families.product import Product, Table
from pyromix.families.student_t import StudentT
from pyromix.priors.elliptical import InverseWishart, NormalInverseWishart
from pyromix.priors.lasso import graphical_lasso
from pyromix.priors.penalties import GraphicalLasso, Ridge
from pyromix.results.density import Density
from pyromix.results.fit import Fit, load
from pyromix.workflow.comparison import compare
from pyromix.workflow.fitting import ConvergenceWarning, fit
from pyromix.workflow.handwritten import EM
from pyromix.workflow.lasso_path import graphical_lasso_path
from pyromix.workflow.pairs import pair, relabel
from pyromix.workflow.selection import select

if TYPE_CHECKING:
    from pyromix import estimators as estimators
    from pyromix import plot as plot
else:

    def __getattr__(name: str) -> ModuleType:
        """`px.estimators` and `px.plot` need extras, so they are imported when first used."""
        if name in ("estimators", "plot"):
            return importlib.import_module(f"pyromix.{name}")
        raise AttributeError(f"module 'pyromix' has no attribute {name!r}")


__all__ = [
    "EM",
    "Bernoulli",
    "Categorical",
    "ConvergenceWarning",
    "Density",
    "Fit",
    "Gaussian",
    "GraphicalLasso",
    "InverseWishart",
    "JointCategorical",
    "Laplace",
    "Mixture",
    "MultivariateLaplace",
    "NormalInverseWishart",
    "Poisson",
    "Product",
    "Ridge",
    "StudentT",
    "Table",
    "compare",
    "distributions",
    "fit",
    "gaussian",
    "graphical_lasso",
    "graphical_lasso_path",
    "load",
    "pair",
    "relabel",
    "select",
]
