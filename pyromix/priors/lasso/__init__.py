"""The graphical lasso: a sparse precision matrix with a certificate of its accuracy.

In reading order: `problem` states it, `estimate` splits it into blocks, `solver` drives the
`sweep`s over one block, `column` is one step of a sweep, and `gap` says when to stop.
"""

from pyromix.priors.lasso.estimate import GraphicalLassoResult, graphical_lasso

__all__ = ["GraphicalLassoResult", "graphical_lasso"]
