"""A family laid out on the columns of a table.

Every family is a mixture of products: one that stands alone is a single component with a single
part. So everything above this file is written once, for that general form.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributions import constraints

from pyromix import linalg
from pyromix.data.memory import require_memory
from pyromix.data.profile import Profile
from pyromix.data.schema import Schema
from pyromix.families.base import Component, Family
from pyromix.families.mixture import Mixture
from pyromix.families.product import Product
from pyromix.kernels.draws import choose
from pyromix.kernels.terms import Term
from pyromix.priors.base import Method, Params, Prior
from pyromix.priors.proportions import Proportions
from pyromix.priors.slot import Slot


class Part(NamedTuple):
    """One component family and the columns that it covers."""

    name: str | None  # None outside a product
    component: Component
    columns: tuple[int, ...]

    def own(self, params: dict[str, Any]) -> dict[str, Any]:
        """This part's entries, under the keys that its family knows."""
        if self.name is None:
            return {key: value for key, value in params.items() if key != "weights"}
        prefix = f"{self.name}/"
        return {
            key[len(prefix) :]: value for key, value in params.items() if key.startswith(prefix)
        }

    def pick(self, x: Tensor) -> Tensor:
        """This part's columns of `x [n, d]`."""
        return x if self.name is None else x[:, self.columns]

    def placed(self, term: Term) -> Term:
        """A term of this part, told which columns are its own."""
        term.columns = None if self.name is None else self.columns
        return term

    def qualified(self, params: dict[str, Any]) -> dict[str, Any]:
        """The reverse of `own`."""
        if self.name is None:
            return params
        return {f"{self.name}/{key}": value for key, value in params.items()}


@dataclass(frozen=True, eq=False)
class Model:
    """Parameters here are stacked, `[*batch, k or 1, ...]`, unless called public."""

    schema: Schema
    parts: tuple[Part, ...]
    k: int | None  # None if the family is no mixture
    weights_prior: Any = None

    @property
    def family(self) -> Family:
        """The description that users would write."""
        family: Family = self.parts[0].component
        if self.parts[0].name is not None:
            family = Product(
                **{
                    str(name): (component, [self.schema.names[j] for j in columns])
                    for name, component, columns in self.parts
                }
            )
        return family if self.k is None else Mixture(family, self.k, self.weights_prior)

    @cached_property
    def slots(self) -> dict[str, Slot]:
        """Every parameter."""
        slots = {} if self.k is None else {"weights": Slot((), constraints.simplex, self.k)}
        for part in self.parts:
            slots |= part.qualified(part.component.slots(self.schema.part(part.columns), self.k))
        return slots

    @property
    def free_parameters(self) -> int:
        """The number that information criteria charge for."""
        return sum(slot.free for slot in self.slots.values())

    @property
    def size(self) -> int:
        """The number of stored parameters."""
        return sum(slot.size for slot in self.slots.values())

    @property
    def has_explicit_priors(self) -> bool:
        """Whether any prior is not the default."""
        return self.weights_prior is not None or any(
            part.component.without_priors() is not part.component for part in self.parts
        )

    @property
    def light(self) -> bool:
        """Whether torch's work on the parameters gains little from threads."""
        return self.size < 2**17

    @property
    def effort(self) -> float:
        """How costly an EM step is for a model of this size."""
        return max(part.component.effort for part in self.parts)

    @property
    def bytes_per_run(self) -> float:
        """Roughly what fitting holds at once: parameters, their factors, sums and past steps."""
        return 8 * 30 * self.size * self.effort

    def each(self, params: Params) -> Iterator[tuple[Part, Params]]:
        """Each part with its own parameters."""
        return ((part, part.own(params)) for part in self.parts)

    def find_part(self, name: str) -> Part:
        """Return the part that has the parameter or site `name`."""
        return next(part for part in self.parts if part.own({name: None}))

    def stack(self, public: Params) -> Params:
        """Public parameters, which may have batch dimensions, in stacked form."""
        return {name: slot.stack(public[name]) for name, slot in self.slots.items()}

    def unstack(self, params: Params) -> Params:
        """The reverse of `stack`."""
        return {name: slot.unstack(params[name]) for name, slot in self.slots.items()}

    def batch_shape(self, params: Params) -> torch.Size:
        """The dimensions before the component axis."""
        shapes = {params[name].shape[: -len(slot.stacked)] for name, slot in self.slots.items()}
        return shapes.pop() if len(shapes) == 1 else torch.broadcast_shapes(*shapes)

    def rebatched(self, params: Params, batch: Sequence[int]) -> Params:
        """The parameters with one batch shape, which has as many entries as their joint one."""
        joint, result = self.batch_shape(params), {}
        for name, slot in self.slots.items():
            whole = params[name].expand(*joint, *slot.stacked) if joint else params[name]
            result[name] = whole.reshape(*batch, *slot.stacked)
        return result

    def is_singular(self, params: Params) -> bool:
        """Whether some covariance has lost rank, so that there is no density."""
        matrices = (params[name] for name, slot in self.slots.items() if slot.is_matrix)
        return any(bool(linalg.compute_logdet(matrix).isinf().any()) for matrix in matrices)

    def weights(self, params: Params) -> Tensor:
        """The mixing weights `[*batch, k]`."""
        if self.k is None:
            return next(iter(params.values())).new_ones(*self.batch_shape(params), 1)
        return params["weights"]

    def terms(self, params: Params) -> list[Term]:
        """The parts' log densities."""
        return [part.placed(part.component.term(own)) for part, own in self.each(params)]

    def units(self, params: Params, slots: dict[str, Slot]) -> Params:
        """The natural size of a change in each parameter. Each broadcasts to its value."""
        units = {name: slot.unit(params[name]) for name, slot in slots.items()}
        for part, own in self.each(params):
            units |= part.qualified(part.component.units(own))
        return units

    def settled(self, profile: Profile) -> "Model":
        """This model with whatever the training data fixes before fitting."""
        parts = (
            part._replace(component=part.component.settled(profile.select(part.columns)))
            for part in self.parts
        )
        return replace(self, parts=tuple(parts))

    def without_priors(self) -> "Model":
        """This model with its default priors."""
        parts = (part._replace(component=part.component.without_priors()) for part in self.parts)
        return replace(self, parts=tuple(parts), weights_prior=None)

    def priors(self, profile: Profile, method: Method) -> tuple[Proportions | None, list[Prior]]:
        """The prior on the weights, if there are any, and each part's."""
        parts = [
            part.component.prior_for(profile.select(part.columns), self.k, method)
            for part in self.parts
        ]
        if self.k is None:
            return None, parts
        given = 1 if self.weights_prior is None else self.weights_prior.concentration
        concentration = self.slots["weights"].broadcast(
            given, "The mixture's prior", profile.device
        )
        return Proportions(concentration, method), parts

    def neutral(self, profile: Profile) -> Params:
        """One run, `[1, k, ...]`, of equal components that allow every row."""
        params: dict[str, Any] = {"weights": 1 / (self.k or 1)}
        for part in self.parts:
            params |= part.qualified(part.component.neutral(profile.select(part.columns)))
        return {
            name: torch.as_tensor(params[name], dtype=torch.float64, device=profile.device).expand(
                1, *slot.stacked
            )
            for name, slot in self.slots.items()
        }

    def to_sites(self, public: Params) -> Params:
        """Public parameters as the values of the Pyro sites."""
        sites = {} if self.k is None else {"weights": public["weights"]}
        for part, own in self.each(public):
            sites |= part.qualified(part.component.to_sites(own))
        fixed = self.fixed(sites)
        return {name: value for name, value in sites.items() if name not in fixed}

    def from_sites(self, sites: Params) -> Params:
        """The values of the Pyro sites as public parameters."""
        public = {} if self.k is None else {"weights": sites["weights"]}
        for part, own in self.each(sites):
            public |= part.qualified(part.component.from_sites(own))
        return public | self.fixed(public)

    def fixed(self, others: Params) -> Params:
        """The public parameters that the family fixes, on the device of the `others`."""
        like = next(iter(others.values()))
        slots = self.slots.items()
        return {name: like.new_full(s.public, s.fixed) for name, s in slots if s.fixed is not None}

    def require_draw_memory(self, row_count: int, device: torch.device) -> None:
        """Refuse more draws than `device` can hold."""
        byte_count = 16 * row_count * (len(self.schema) + 1)
        require_memory(byte_count, device, f"{row_count:,} draws", "Make fewer draws at a time.")

    def draw(self, params: Params, shape: Sequence[int], labels: Tensor | None = None) -> Tensor:
        """Rows `[*shape, d]`, where `shape` ends in the batch. `labels` fix components."""
        batch, k, weights = self.batch_shape(params), self.k or 1, self.weights(params)
        self.require_draw_memory(math.prod(shape), weights.device)
        member = torch.arange(batch.numel(), device=weights.device).reshape(batch)
        member = member.expand(tuple(shape)).flatten()
        which = choose(weights.expand(*batch, k).reshape(-1, k), member)
        which = which.add_(member, alpha=k) if batch else which
        if labels is not None:
            labels = labels.expand(tuple(shape)).flatten()
            which = torch.where(labels >= 0, member * k + labels, which)
        return self.draw_from(params, which).reshape(*shape, len(self.schema))

    def draw_from(self, params: Params, which: Tensor, given: Tensor | None = None) -> Tensor:
        """A row from each component `which [n]`, counted through the batch, given some cells."""
        batch = self.batch_shape(params)
        flat = {
            name: params[name].expand(*batch, self.k or 1, *slot.stacked[1:]).flatten(0, len(batch))
            for name, slot in self.slots.items()
        }
        return self._side_by_side(
            part.component.draw(own, which, None if given is None else part.pick(given))
            for part, own in self.each(flat)
        )

    def fill(self, params: Params, x: Tensor, resp: Tensor) -> Tensor:
        """`[n, d]`: the best guess for each gap of `x`, under responsibilities `[n, k]`."""
        each = self.each(params)
        return self._side_by_side(
            part.component.fill(own, part.pick(x), resp) for part, own in each
        )

    def mean(self, params: Params) -> Tensor:
        """`[*batch, d]`."""
        return (self.weights(params)[..., None] * self._means(params)).sum(-2)

    def covariance(self, params: Params) -> Tensor:
        """`[*batch, d, d]`: within the components plus between them."""
        weights = self.weights(params)[..., None]
        away = self._means(params) - self.mean(params)[..., None, :]
        byte_count = 24 * away[..., 0, :].numel() * len(self.schema)
        require_memory(byte_count, away.device, "The covariance", "Use fewer columns or rows.")
        total = (weights * away).mT @ away
        for part, own in self.each(params):
            schema = self.schema.part(part.columns)
            index = torch.tensor(part.columns, device=total.device)
            if part.component.is_diagonal:  # k dense matrices would be mostly zeros
                total[..., index, index] += (weights * part.component.variances(own, schema)).sum(
                    -2
                )
            else:
                within = part.component.covariances(own, schema)
                total[..., index[:, None], index] += torch.einsum(
                    "...k,...kij->...ij", weights[..., 0], within
                )
        return (total + total.mT) / 2

    def variance(self, params: Params) -> Tensor:
        """`[*batch, d]`: the diagonal of `covariance`."""
        means = self._means(params)
        within = self._side_by_side(
            part.component.variances(own, self.schema.part(part.columns)).expand(
                *means.shape[:-1], len(part.columns)
            )
            for part, own in self.each(params)
        )
        between = (means - self.mean(params)[..., None, :]).square()
        return (self.weights(params)[..., None] * (within + between)).sum(-2)

    def is_on_boundary(self, params: Params) -> bool:
        """Whether some probability or rate that needs a gradient is exactly 0, or a coin's is 1."""
        return any(
            params[name].requires_grad and slot.is_on_boundary(params[name].detach())
            for name, slot in self.slots.items()
        )

    def _means(self, params: Params) -> Tensor:
        shape = *self.batch_shape(params), self.k or 1, -1
        return self._side_by_side(
            part.component.means(own, self.schema.part(part.columns)).expand(shape)
            for part, own in self.each(params)
        )

    def _side_by_side(self, pieces: Iterable[Tensor]) -> Tensor:
        """Each part's columns `[..., own]`, together in the table's order."""
        first, *rest = pieces
        if self.parts[0].name is None:
            return first
        columns = torch.tensor(
            [j for part in self.parts for j in part.columns], device=first.device
        )
        return torch.cat([first, *rest], -1)[..., columns.argsort()]
