"""How the solver's loops are compiled."""

import functools

from pyromix import jit

# Serial and free of the GIL, so that blocks can share a thread pool. Full `fastmath` would
# compile away the tests for NaN.
kernel = functools.partial(
    jit.cached, error_model="numpy", fastmath={"reassoc", "contract", "nsz", "arcp"}
)
