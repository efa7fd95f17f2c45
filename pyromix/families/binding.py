"""Making a `Model` from a family and either a table or parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from pyromix import linalg
from pyromix.data import screening
from pyromix.data.arrays import as_tensor
from pyromix.data.columns import Name
from pyromix.data.outline import Outline
from pyromix.data.schema import Schema, locate
from pyromix.data.supports import Categories
from pyromix.families.base import Component, Family
from pyromix.families.mixture import Mixture
from pyromix.families.model import Model, Part
from pyromix.families.product import Product, Table
from pyromix.priors.base import Params
from pyromix.priors.slot import Slot


def model_for_table(family: Family, cells: Outline, classes: Categories | None = None) -> Model:
    """The model of a table, whose text labels are `classes`."""
    inner = _inner(family)
    # A Product, or a table of one column, already says what is meant to be modelled.
    screens_names = cells.library is not None and cells.d > 1 and not isinstance(inner, Product)
    inner = inner.product_for(cells) if isinstance(inner, Table) else inner
    parts = _parts(inner, cells.names)
    used = sorted(j for part in parts for j in part.columns)
    if cells.library is None and len(used) < cells.d:
        unused = sorted(set(range(cells.d)) - set(used))
        raise ValueError(f"No part of the Product has the columns {unused}. Add or drop them.")
    supports: list[Any] = [None] * cells.d
    for _, component, columns in parts:
        read = (cells.column(j) for j in columns)
        for j, support in zip(columns, component.supports(len(columns), read), strict=True):
            supports[j] = support
    for j, name in enumerate(cells.names if screens_names else []):
        if screening.has_identifier_name(name):
            screening.refuse_named_identifier(cells.column(j), isinstance(supports[j], Categories))
    if classes is not None and isinstance(family, Mixture) and classes.size > family.k:
        raise ValueError(
            f"labels has {classes.size} values, {list(classes.values)!s:.200}, but k={family.k}. "
            "Raise k, or replace the extra values with null and drop them from the dtype."
        )
    schema = Schema(cells.names, supports, cells.library, classes).select(used)
    place = {j: position for position, j in enumerate(used)}
    parts = [part._replace(columns=tuple(place[j] for j in part.columns)) for part in parts]
    return _model(family, schema, parts)


def model_for_params(family: Family, params: Params) -> Model:
    """The model that public parameters imply. Its categories are codes."""
    inner = _inner(family)
    if isinstance(inner, Table):
        raise TypeError(
            "A Table needs data to choose its parts. Use fit.family, or x= in from_sites."
        )
    try:
        if isinstance(inner, Product):
            given = list(dict.fromkeys(name for _, _, columns in inner.parts for name in columns))
            names: Sequence[Name] = (
                range(len(given)) if set(given) == set(range(len(given))) else given
            )
        else:
            assert isinstance(inner, Component)
            names = range(len(inner.supports_of(Part(None, inner, ()).own(params))))
        parts = _parts(inner, names)
        supports: dict[int, Any] = {}
        for part in parts:
            supports.update(
                zip(part.columns, part.component.supports_of(part.own(params)), strict=True)
            )
    except (KeyError, IndexError, ValueError) as error:
        shapes = {name: list(value.shape) for name, value in params.items()}
        raise ValueError(
            f"params has keys and shapes {shapes}, which do not fit {family}."
        ) from error
    return _model(family, Schema(names, [supports[j] for j in range(len(names))]), parts)


def mixture_of(component: Family, public: Params, validate: bool) -> tuple[Model, Params]:
    """A mixture's model and stacked parameters, which keep their batches and their gradients."""
    model = model_for_params(Mixture(component, public["weights"].shape[-1]), public)
    public = _with_keys(model, public, "The parameters")
    for name, slot in model.slots.items():
        value = public[name]
        if value.shape[-len(slot.public) :] != slot.public:
            raise ValueError(
                f"The shape of {name} must end in {list(slot.public)}, but is {list(value.shape)}."
            )
        if validate and not slot.constraint.check(value).all():
            raise ValueError(f"{name} must lie in {slot.constraint}.")
    return model, model.stack(public)


def read_params(params: Any, argument: str, device: torch.device | None = None) -> Params:
    """A user's dict of tensors, arrays or lists as float64 copies on one device."""
    if not isinstance(params, Mapping):
        raise TypeError(f"{argument} must be a dict of parameters, not a {type(params).__name__}.")
    tensors = {name: as_tensor(value, f"{argument}[{name!r}]") for name, value in params.items()}
    device = device or next((value.device for value in tensors.values() if not value.is_cpu), None)
    return {name: value.to(device, torch.float64, copy=True) for name, value in tensors.items()}


def check_params(model: Model, public: Params, argument: str) -> Params:
    """A user's public parameters in stacked form, if they are the model's and in range."""
    public = _with_keys(model, public, argument)
    return {
        name: slot.stack(_checked(slot, public[name], f"{argument}[{name!r}]"))
        for name, slot in model.slots.items()
    }


def _with_keys(model: Model, public: Params, argument: str) -> Params:
    public = model.fixed(public) | public if public else public
    if set(public) != set(model.slots):
        raise ValueError(f"{argument} must have the keys {list(model.slots)}, not {list(public)}.")
    return public


def _checked(slot: Slot, value: Tensor, what: str) -> Tensor:
    if value.shape != slot.public:
        raise ValueError(f"{what} must have shape {list(slot.public)}, not {list(value.shape)}.")
    if not value.isfinite().all():
        raise ValueError(f"{what} must be finite.")
    if slot.fixed is not None:
        if ((value - slot.fixed).abs() > 1e-6 * slot.fixed).any():
            raise ValueError(f"{what} must be {slot.fixed}, as the family fixes it.")
        return torch.full_like(value, slot.fixed)
    if slot.is_matrix:
        even, sd = linalg.symmetric(value), value.diagonal(0, -2, -1).abs().sqrt()
        if ((value - even).abs() > 1e-5 * sd[..., None] * sd[..., None, :]).any():
            raise ValueError(f"{what} must be symmetric.")
        linalg.cholesky(even)  # it may be singular, but not indefinite
        return even
    if slot.is_simplex:
        total = value.sum(-1, keepdim=True)
        # Probabilities typed in float32 sum to 1 only roughly.
        value = value / total if 1e-12 < (total - 1).abs().max() < 1e-5 else value
        if not slot.constraint.check(value).all():
            raise ValueError(f"{what} must hold probabilities that sum to 1.")
    elif not slot.constraint.check(value).all():
        raise ValueError(f"{what} must lie in {slot.constraint}.")
    return value


def _inner(family: Family) -> Family:
    if not isinstance(family, Family):
        raise TypeError(f"family must be a family such as px.Gaussian(), not {family!r:.80}.")
    return family.component if isinstance(family, Mixture) else family


def _parts(inner: Family, names: Sequence[Name]) -> list[Part]:
    if isinstance(inner, Component):
        return [Part(None, inner, tuple(range(len(names))))]
    assert isinstance(inner, Product)
    parts = [Part(name, family, tuple(locate(own, names))) for name, family, own in inner.parts]
    locate([names[j] for part in parts for j in part.columns], names)  # none may be in two parts
    return parts


def _model(family: Family, schema: Schema, parts: list[Part]) -> Model:
    if isinstance(family, Mixture):
        for part in parts:
            if not part.component.mixes:
                raise TypeError(
                    f"{part.component} can already fit any table, so it cannot be a mixture's "
                    "component. Use it alone, or mix px.Categorical()."
                )
        return Model(schema, tuple(parts), family.k, family.prior)
    return Model(schema, tuple(parts), None)
