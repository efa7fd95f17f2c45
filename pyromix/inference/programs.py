"""A model and its guides as Pyro programs."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor

from pyromix.data.arguments import whole_number
from pyromix.data.batches import encode_labels, read_batch
from pyromix.data.rows import Rows
from pyromix.data.training import informative
from pyromix.distributions import RowDistribution
from pyromix.distributions.anchored import Anchored, WithSupport
from pyromix.distributions.shape_wishart import compute_log_measure
from pyromix.families.model import Model
from pyromix.priors.base import Params

Laws = dict[str, Any]  # by site: a distribution, or a function to one from its part's earlier sites


def site_name(prefix: str, key: str) -> str:
    """The name that Pyro sees. Its autoguides cannot take a dot in one."""
    return f"{prefix}/{key}" if prefix else key


def anchors_at(model: Model, params: Params, priors: Laws) -> dict[str, Anchored]:
    """The support of each site that has units, anchored at stacked `params`."""
    units = model.units(params, model.slots)
    units = model.unstack({name: units[name].expand_as(params[name]) for name in model.slots})
    anchors = {}
    for name, value in model.to_sites(model.unstack(params)).items():
        slot = model.slots.get(name)
        if slot is None or not slot.is_probability:
            is_embedded = type(priors[name]) is dist.TransformedDistribution
            allowed = priors[name].support if slot is None or is_embedded else slot.constraint
            anchors[name] = Anchored(allowed, value, units.get(name))
    return anchors


def point_laws(priors: Laws, values: Params) -> Laws:
    """All of each site's mass on one value, in the measure under which MAP takes the mode."""
    return {
        name: dist.Delta(value, compute_log_measure(priors.get(name), value), value.ndim)
        for name, value in values.items()
    }


@dataclass(eq=False)
class PyroModel:
    """`model(x, weights=None, labels=None)` observes rows; `model(None, n=100)` draws them.

    The components are summed out, so the log joint, less a point guide's, is what EM climbs.
    """

    model: Model
    priors: Laws
    masked: bool  # under MLE the priors count for nothing
    device: torch.device
    anchors: dict[str, Anchored]  # by site, where and in what units inference should work
    prefix: str = ""
    batch_size: int | None = None

    @property
    def __name__(self) -> str:
        return site_name(self.prefix, "model")

    def __call__(
        self,
        x: Any = None,
        weights: Any = None,
        labels: Any = None,
        *,
        n: int | None = None,
        sampling_weights: Any = None,
    ) -> Tensor:
        if x is None and n is None:
            raise ValueError("Pass the rows x, or n to draw that many.")
        n = whole_number(n, "n", 0) if x is None else len(x)
        if x is None:
            self.model.require_draw_memory(n, self.device)
        rows, weights, labels = self._read_arguments(x, n, weights, labels, sampling_weights)
        sites = _sample_sites(self.model, self.priors, self.prefix, self._presented)
        params = self.model.stack(self.model.from_sites(sites))
        size = self.batch_size if rows is not None and n > (self.batch_size or n) else None
        plate = pyro.plate(site_name(self.prefix, "rows"), n, size, dim=-1, device=self.device)
        with plate as batch, ExitStack() as handlers:
            if size is not None:
                rows, weights, labels = (
                    v if v is None else v[batch] for v in (rows, weights, labels)
                )
            if weights is not None:  # Pyro refuses a scale of 0
                handlers.enter_context(poutine.mask(mask=weights > 0))
                handlers.enter_context(poutine.scale(scale=weights.where(weights > 0, 1)))
            law = RowDistribution(self.model, params, labels)
            return pyro.sample(site_name(self.prefix, "x"), law, obs=rows)

    def _presented(self, name: str, law: Any) -> Any:
        law = law.mask(False) if self.masked else law
        return WithSupport(law, self.anchors[name]) if name in self.anchors else law

    def _read_arguments(
        self, x: Any, n: int, weights: Any, labels: Any, sampling_weights: Any
    ) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        """Return the rows, their weights and their components, each on the device or None."""
        schema, device = self.model.schema, self.device
        is_encoded = isinstance(x, Tensor) and x.shape[1:] == (len(schema),)
        rows = x.to(device) if is_encoded else None  # as given, to keep its gradient
        if (is_encoded or x is None) and weights is labels is sampling_weights is None:
            return rows, None, None
        weights = [weights] * n if isinstance(weights, int | float) else weights
        table = torch.zeros(n, device="cpu") if x is None else x
        batch = read_batch(table, weights, labels, sampling_weights)
        if x is not None and rows is None:
            rows = schema.as_tensor(batch.cells, device)
        if batch.labels is not None:
            labels = encode_labels(batch.labels, self.model.k or 1, schema.classes).to(device)
        weights = None if batch.weights is None else batch.weights.to(device)
        if batch.has_sampling_weights and rows is not None:
            known = None if labels is None else labels[None]
            used = informative(Rows(rows.detach(), True, weights, known))[0]
            weights = weights * (len(used) / used.total if len(used) else 0)
        return rows, weights, labels


@dataclass(eq=False)
class Guide:
    """Samples each of the model's sites from `laws()`, and returns their values."""

    model: Model
    laws: Callable[[], Laws]
    prefix: str = ""

    @property
    def __name__(self) -> str:
        return site_name(self.prefix, "guide")

    def __call__(self, *args: Any, **kwargs: Any) -> Params:
        """The arguments are the model's, and are not used."""
        values = _sample_sites(self.model, self.laws(), self.prefix, lambda _, law: law)
        return {site_name(self.prefix, name): value for name, value in values.items()}


def _sample_sites(
    model: Model, laws: Laws, prefix: str, present: Callable[[str, Any], Any]
) -> Params:
    values: Params = {}
    for name, law in laws.items():
        if not isinstance(law, dist.Distribution):
            law = law(model.find_part(name).own(values))
        value = pyro.sample(site_name(prefix, name), present(name, law))
        # A parallel Predictive gives draws no dimension for the rows; particles have one.
        batch = value.shape[: value.ndim - law.event_dim]
        values[name] = value.unsqueeze(len(batch)) if batch and batch[-1] != 1 else value
    return values
