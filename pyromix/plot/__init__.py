"""Pictures of densities, fits and tables. Each function takes and returns matplotlib axes."""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ModuleNotFoundError("px.plot needs matplotlib. Run pip install matplotlib.")

from pyromix.plot.comparisons import comparison
from pyromix.plot.densities import density, pairs
from pyromix.plot.graphs import graph
from pyromix.plot.histories import convergence
from pyromix.plot.selections import selection
from pyromix.plot.tiles import images

__all__ = ["comparison", "convergence", "density", "graph", "images", "pairs", "selection"]
