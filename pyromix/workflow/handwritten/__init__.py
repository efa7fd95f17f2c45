"""EM for a Pyro model that the user wrote.

`tracing` runs the model, `survey` finds its sites or refuses it, and `joint` turns it into a
function of one vector. `planning` checks which `conjugate` rules hold, `steps` climbs with those
and with `lbfgs`, and `search` climbs from many `starts` at once.
"""

from pyromix.workflow.handwritten.em import EM

__all__ = ["EM"]
