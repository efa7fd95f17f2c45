"""Any model's law of one row, as a Pyro distribution."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Protocol, Self

import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor

from pyromix.data.cells import Cells
from pyromix.data.rows import Rows, blocks
from pyromix.data.schema import Schema
from pyromix.data.supports import Support
from pyromix.distributions.gradients import KernelLogProb, Scoring, is_plain
from pyromix.kernels import blocked
from pyromix.kernels.terms import Term
from pyromix.kernels.terms.base import exact_log, linearize_zeros

Params = dict[str, Tensor]
EXACT_CELLS = 2**16  # on fewer, scoring float32 rows in float64 costs nothing beside Pyro
ZERO_FLOOR = 1e-150  # stands for a probability of 0; gradients up to its inverse are exact


class RowModel(Protocol):
    """What the distribution asks of a model. Every parameter is `[*batch, k or 1, ...]`."""

    @property
    def schema(self) -> Schema: ...
    def batch_shape(self, params: Params) -> torch.Size: ...
    def rebatched(self, params: Params, batch: Sequence[int]) -> Params: ...
    def weights(self, params: Params) -> Tensor: ...
    def terms(self, params: Params) -> Sequence[Term]: ...
    def draw(self, params: Params, shape: Sequence[int], labels: Tensor | None) -> Tensor: ...
    def mean(self, params: Params) -> Tensor: ...
    def variance(self, params: Params) -> Tensor: ...
    def covariance(self, params: Params) -> Tensor: ...
    def is_on_boundary(self, params: Params) -> bool: ...


class BroadcastDistribution(TorchDistribution):
    """A distribution whose methods broadcast to `batch_shape`, so that `expand` copies nothing."""

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def expand(self, batch_shape: Any, _instance: Any = None) -> Self:
        """The same distribution with the batch shape `batch_shape`."""
        expanded = copy.copy(self)
        expanded._batch_shape = torch.Size(batch_shape)
        return expanded

    def _require_event_shape(self, value: Tensor) -> None:
        if value.shape[-1:] != self.event_shape:
            raise ValueError(
                f"Rows must have shape [..., {self.event_shape[0]}], not {list(value.shape)}."
            )


class RowDistribution(BroadcastDistribution):
    """The distribution of a row `[d]`, with the component summed out and NaN integrated out.

    Numeric categories stand as their own values, and text categories as their codes. With
    `labels [n]`, the density is that of each row together with its label, and a draw
    comes from the labelled component. Results are float64.
    """

    def __init__(self, model: RowModel, params: Params, labels: Tensor | None = None) -> None:
        self.model, self.params, self.labels = model, params, labels
        self._own_batch = model.batch_shape(params)
        super().__init__(self._own_batch, torch.Size([len(model.schema)]), validate_args=False)

    @property
    def support(self) -> Any:
        """Vectors `[d]`: of counts if every column holds counts, else of real numbers."""
        counts = all(
            isinstance(each, Support) and each.whole for each in self.model.schema.supports
        )
        return constraints.independent(
            constraints.nonnegative_integer if counts else constraints.real, 1
        )

    @property
    def mean(self) -> Tensor:
        """`[*batch, d]`."""
        return self.model.mean(self.params).expand(self.shape())

    @property
    def covariance_matrix(self) -> Tensor:
        """`[*batch, d, d]`."""
        return self.model.covariance(self.params).expand(*self.shape(), -1)

    @property
    def variance(self) -> Tensor:
        """`[*batch, d]`."""
        return self.model.variance(self.params).expand(self.shape())

    @property
    def probs(self) -> Tensor:
        """For one categorical column, `[*batch, C]`: the probability of each category."""
        schema, device = self.model.schema, next(iter(self.params.values())).device
        support = schema.supports[0]
        if len(schema) > 1 or (isinstance(support, Support) and support.high == torch.inf):
            raise AttributeError("probs needs a single Bernoulli or categorical column.")
        codes = torch.arange(support.size, dtype=torch.float64, device=device)
        values = schema.decode(codes.view(-1, *[1] * len(self.batch_shape), 1))
        spans = blocks(len(values), self.model.weights(self.params).numel(), 2**21)
        return torch.cat([self.log_prob(values[span]) for span in spans]).movedim(0, -1).exp()

    def sample(self, sample_shape: Any = ()) -> Tensor:
        """Draws `[*sample_shape, *batch, d]`."""
        with torch.no_grad():
            codes = self.model.draw(self.params, (*sample_shape, *self.batch_shape), self.labels)
        return self.model.schema.decode(codes)

    def log_prob(self, value: Tensor) -> Tensor:
        """The log density `[...]` at `value [..., d]`, which broadcasts with the batch."""
        self._require_event_shape(value)
        device = next(iter(self.params.values())).device
        rows, unseen = self.model.schema.encode(Cells(value.reshape(-1, value.shape[-1])), device)
        plain = all(map(is_plain, (value, *self.params.values()))) and not value.requires_grad
        is_single = math.prod(self._own_batch) == 1 and (self.labels is None or value.ndim == 2)
        at_boundary = torch.is_grad_enabled() and self.model.is_on_boundary(self.params)
        if plain and is_single and not at_boundary:
            scores = self._by_kernel(rows).reshape(value.shape[:-1])
        else:
            x = self.model.schema.attach_gradient(rows.x.reshape(value.shape), value)
            scores = self._in_torch(x.double(), at_boundary)
        for column in unseen:
            scores = scores.masked_fill(column.rows.reshape(value.shape[:-1]), -torch.inf)
        if scores.shape == self.batch_shape:
            return scores
        return scores.expand(torch.broadcast_shapes(scores.shape, self.batch_shape))

    def _by_kernel(self, rows: Rows) -> Tensor:
        model, params = self.model, self.model.rebatched(self.params, (1,))
        if rows.x.numel() < EXACT_CELLS:
            rows = replace(rows, x=rows.x.double())
        if self.labels is not None:
            rows = replace(rows, labels=self.labels[None])
        weights, terms = model.weights(params), model.terms(params)

        def in_torch() -> Tensor:
            return _logsumexp(
                blocked.log_joint(rows.x.double(), exact_log(weights), terms, rows.labels)
            )[0]

        inputs = [tensor for term in terms for tensor in term.inputs]
        detached = {name: value.detach() for name, value in params.items()}
        scoring = Scoring(rows, model.weights(detached), model.terms(detached), in_torch)
        return KernelLogProb.apply(scoring, weights, *inputs)

    def _in_torch(self, x: Tensor, at_boundary: bool) -> Tensor:
        """For batches of parameters, and for derivatives that the kernels cannot give."""
        batch, labels = self._own_batch, self.labels
        shared = x.ndim > 1 and batch[-1:] in ((), (1,))  # the rows share their parameters
        params = self.model.rebatched(self.params, batch[:-1] if shared else batch)
        if not shared:
            x, labels = x[..., None, :], None if labels is None else labels[..., None]

        def compute_log_joint() -> Tensor:
            log_weights, terms = exact_log(self.model.weights(params)), self.model.terms(params)
            return blocked.log_joint(x, log_weights, terms, labels)

        joint = compute_log_joint()
        scores = _logsumexp(joint)
        if at_boundary:
            with linearize_zeros(ZERO_FLOOR):
                scores = _add_boundary_gradient(scores, joint, compute_log_joint())
        return scores if shared else scores[..., 0]


class Mixture(RowDistribution):
    """A mixture of any pyromix family, for use in any Pyro model.

    `Mixture(px.Gaussian(), weights, loc=loc, covariance=covariance)`: `weights` is `[..., k]`, and
    the other tensors have the keys and shapes of a mixture's `params`, after any batch dimensions.
    """

    def __init__(self, component: Any, weights: Tensor, **params: Tensor) -> None:
        public = {name: value.double() for name, value in (params | {"weights": weights}).items()}
        super().__init__(*component.mixed(public, validate=self._validate_args))


def _add_boundary_gradient(scores: Tensor, joint: Tensor, linearized: Tensor) -> Tensor:
    """Return `scores [..., n]` with the gradient in the probabilities that are exactly 0.

    A component that such a zero rules out adds nothing to p(row), but p(row) is linear in that
    zero: for a mixing weight, ∂ log p(row) is p(row | component)/p(row).
    """
    scores_by_component = scores.detach()[..., None, :]
    is_excluded = joint.isneginf() & linearized.isfinite() & scores_by_component.isfinite()
    linearized = linearized.where(is_excluded, 0)
    share = (linearized.detach() - scores_by_component).clamp(max=0).exp().where(is_excluded, 0)
    return scores + (share * (linearized - linearized.detach())).sum(-2).log1p()


def _logsumexp(joint: Tensor) -> Tensor:
    """Over the components of `[..., k, n]`, with no NaN gradient where all are −inf."""
    possible = (joint != -torch.inf).any(-2)
    return joint.where(possible[..., None, :], 0).logsumexp(-2).where(possible, -torch.inf)
