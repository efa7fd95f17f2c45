"""The pass in Numba: fused, vectorised and threaded. CPU fits use it.

`passes` sets up a pass, `jobs` cuts it for the threads, `sweep` is the loop that each job runs,
and there is a kernel for each kind of term.
"""

from pyromix.kernels.fused.filling import fill_gaps
from pyromix.kernels.fused.passes import handles, score_rows, statistics

__all__ = ["fill_gaps", "handles", "score_rows", "statistics"]
