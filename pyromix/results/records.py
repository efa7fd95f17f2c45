"""Models, families and priors as plain data: what `torch.load(weights_only=True)` accepts.

An object becomes `{"kind": name, "arguments": {...}}`, and only the kinds known here are rebuilt.
Their names and arguments are part of the file format.
"""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from pyromix.data.schema import Schema
from pyromix.data.supports import Categories, Support
from pyromix.distributions import InverseWishart, PaddedDirichlet, PrecisionWishart
from pyromix.distributions.embedding import Embedding
from pyromix.distributions.lasso import LassoPrecision
from pyromix.distributions.shape_wishart import ShapeWishart
from pyromix.families.base import Family
from pyromix.families.model import Model, Part
from pyromix.kernels.terms.states import StateSet
from pyromix.priors import elliptical, penalties
from pyromix.priors.locations import ConjugateLocation

# What is rebuilt from some of its attributes, beside the dataclasses.
ARGUMENTS: dict[type, tuple[str, ...]] = {
    range: ("stop",),
    Part: Part._fields,
    StateSet: ("codes", "sizes"),
    dist.Beta: ("concentration1", "concentration0"),
    dist.Dirichlet: ("concentration",),
    dist.Gamma: ("concentration", "rate"),
    dist.Independent: ("base_dist", "reinterpreted_batch_ndims"),
    dist.InverseGamma: ("concentration", "rate"),
    dist.Laplace: ("loc", "scale"),
    dist.MultivariateNormal: ("loc", "covariance_matrix"),
    dist.Normal: ("loc", "scale"),
    dist.TransformedDistribution: ("base_dist", "transforms"),
    Embedding: ("form", "offset", "columns", "basis", "dual_basis"),
    InverseWishart: ("df", "scale"),
    LassoPrecision: ("strength", "d"),
    PaddedDirichlet: ("concentration", "sizes"),
    PrecisionWishart: ("df", "scale"),
    ShapeWishart: ("df", "scale", "axis_count", "max_size", "penalty_slope"),
}
DATACLASSES = (
    *(Categories, ConjugateLocation, Model, Schema, Support),
    *(elliptical.InverseWishart, elliptical.NormalInverseWishart),
    *(penalties.DiagonalLoading, penalties.GraphicalLasso, penalties.Ridge),
)


def to_plain(value: Any) -> Any:
    """Nested dicts, lists and tuples of numbers, text and tensors that own their memory."""
    if isinstance(value, np.ndarray):
        value = torch.tensor(value.tolist(), dtype=torch.float64, device="cpu")
    if isinstance(value, Tensor):  # saving a view would save all that it is a view of
        return value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Mapping):
        return {"entries": {key: to_plain(each) for key, each in value.items()}}
    if type(value) in (list, tuple):
        return type(value)(map(to_plain, value))
    kind = _kinds().get(_name(type(value)))
    if kind is None:
        raise TypeError(f"{value!r:.60} cannot be saved. Name columns with text or numbers.")
    names = ARGUMENTS.get(kind) or [field.name for field in dataclasses.fields(kind)]
    return {"kind": _name(kind), "arguments": {key: to_plain(getattr(value, key)) for key in names}}


def from_plain(plain: Any, device: torch.device) -> Any:
    """The reverse of `to_plain`, with the tensors on `device`."""
    if isinstance(plain, list | tuple):
        return type(plain)(from_plain(each, device) for each in plain)
    if not isinstance(plain, dict):
        return plain.to(device) if isinstance(plain, Tensor) else plain
    if "entries" in plain:
        return {key: from_plain(each, device) for key, each in plain["entries"].items()}
    kind = _kinds()[plain["kind"]]
    arguments = {key: from_plain(each, device) for key, each in plain["arguments"].items()}
    return kind(*arguments.values()) if kind in ARGUMENTS else kind(**arguments)


def digest(value: Any) -> str:
    """A fingerprint of anything that can be saved."""
    return hashlib.sha256(repr(_listed(to_plain(value))).encode()).hexdigest()


def _listed(plain: Any) -> Any:
    if isinstance(plain, dict):
        return [(key, _listed(each)) for key, each in sorted(plain.items())]
    if isinstance(plain, list | tuple):
        return [_listed(each) for each in plain]
    return hashlib.sha256(plain.numpy().tobytes()).digest() if isinstance(plain, Tensor) else plain


def _name(kind: type) -> str:
    """Torch's distributions go by the names of Pyro's, which wrap them."""
    law = issubclass(kind, torch.distributions.Distribution)
    return f"{'distributions.' * law}{kind.__name__}"


def _kinds() -> dict[str, type]:
    return {_name(kind): kind for kind in (*_descendants(Family), *DATACLASSES, *ARGUMENTS)}


def _descendants(kind: Any) -> Iterator[type]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)
