"""A guide's laws, as functions of values that an optimiser can move."""

import hashlib
import itertools
from collections.abc import Callable

import pyro

from pyromix.distributions.anchored import Anchored
from pyromix.inference.programs import Laws, site_name
from pyromix.priors.base import Params

_serial = itertools.count()


class Trainable:
    """Each value is its anchor, moved by a `pyro.param` that starts at 0.

    The stored names are this object's alone. They include a digest of the anchors, so that offsets
    saved by another process are never applied to a different start.
    """

    def __init__(
        self, ranges: dict[str, Anchored], laws: Callable[[Params], Laws], prefix: str
    ) -> None:
        self.ranges, self.laws = ranges, laws
        anchors = b"".join(each.anchor.cpu().numpy().tobytes() for each in ranges.values())
        stem = f"pyromix{next(_serial)}-{hashlib.sha256(anchors).hexdigest()[:8]}"
        self.names = {name: site_name(prefix, f"{stem}/{name}") for name in ranges}

    def __call__(self) -> Laws:
        """The laws at the current values."""
        values = {}
        for name, each in self.ranges.items():
            zeros = each.anchor.new_zeros(each.transform.inverse_shape(each.anchor.shape))
            values[name] = each.transform(pyro.param(self.names[name], zeros))
        return self.laws(values)
