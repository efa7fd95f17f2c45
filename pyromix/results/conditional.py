"""Conditionals of many rows whose parameters are too large to hold at once."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pyromix.data.memory import require_memory
from pyromix.data.rows import Rows, blocks, pad_columns
from pyromix.data.supports import REAL, Support
from pyromix.distributions.rows import BroadcastDistribution, RowDistribution
from pyromix.results import queries

MAX_ENTRIES = 2**21  # of the parameters of one block of rows


class Conditional(BroadcastDistribution):
    """p(columns `keep` | the other cells) for each of n rows, with `RowDistribution`'s interface.

    Each row would need k matrices of its own. So densities come from p(row)/p(other cells), draws
    from imputation, and moments from the closed forms on a block of rows at a time.
    """

    def __init__(self, score: queries.Scorer, rows: Rows, keep: list[int]) -> None:
        """`rows` holds the other columns, in float64."""
        self.score, self.keep, schema = score, keep, score.model.schema
        self.others = sorted(set(range(len(schema))) - set(keep))
        self.rows = rows.to(rows.device, copy=True)  # the caller may change its table later
        if set(schema.supports) != {REAL}:
            queries.require_possible(schema, rows, self.others, self.evidence > -torch.inf)
        self.model = queries.marginal(score.model, score.params, keep)[0]
        self.first = self._condition(slice(2))
        super().__init__(torch.Size([len(rows)]), self.first.event_shape, validate_args=False)

    @cached_property
    def evidence(self) -> Tensor:
        """`[n]`: the log density of each row's other cells."""
        marginal = queries.marginal(self.score.model, self.score.params, self.others)
        return queries.Scorer(*marginal)(self.rows)

    @property
    def support(self) -> Any:
        """Vectors `[m]` of counts or of real numbers."""
        return self.first.support

    @property
    def mean(self) -> Tensor:
        """`[*batch, m]`."""
        supports = self.model.schema.supports
        is_continuous = all(isinstance(each, Support) and not each.whole for each in supports)
        if is_continuous and (self.rows.gaps or not self._shares_matrices(self.first)):
            return self._impute(None)[0].expand(self.shape())
        return self._collect("mean")

    @property
    def variance(self) -> Tensor:
        """`[*batch, m]`."""
        return self._collect("variance")

    @property
    def covariance_matrix(self) -> Tensor:
        """`[*batch, m, m]`."""
        return self._collect("covariance_matrix", is_dense=True)

    @property
    def probs(self) -> Tensor:
        """For one categorical column, `[*batch, C]`: the probability of each category."""
        return self._collect("probs", is_dense=True)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        """Draws `[*sample_shape, *batch, m]`."""
        shape = self.shape(torch.Size(sample_shape))
        if not shape.numel():
            return self.rows.x.new_empty(shape)
        return self._impute(shape[:-2].numel()).reshape(shape)

    def log_prob(self, value: Tensor) -> Tensor:
        """The log density `[...]` at `value [..., m]`, which broadcasts with the batch."""
        self._require_event_shape(value)
        model, shape = self.score.model, torch.broadcast_shapes(value.shape[:-1], self.batch_shape)
        x = model.schema.decode(self._pad_rows()).expand(*shape, -1).clone()
        x[..., self.keep] = value.to(x)
        return RowDistribution(model, self.score.params).log_prob(x) - self.evidence

    def _impute(self, draws: int | None) -> Tensor:
        filled = queries.impute(self.score, Rows(self._pad_rows(), gaps=True), draws)
        return self.model.schema.decode(filled[..., self.keep])

    def _pad_rows(self) -> Tensor:
        """`[n, d]`, with NaN in the columns `keep`."""
        return pad_columns(self.rows.x, self.others, len(self.score.model.schema))

    def _condition(self, index: Tensor | slice) -> RowDistribution:
        model, params, rows = self.score.model, self.score.params, self.rows.take(index)
        return RowDistribution(*queries.conditional(model, params, rows, self.keep, quick=True))

    def _shares_matrices(self, block: RowDistribution) -> bool:
        """Whether each row of `block` holds no more than a weight and a vector per component."""
        own_size = sum(each[0].numel() for each in block.params.values() if each.stride(0))
        is_small = own_size <= (self.model.k or 1) * (len(self.keep) + 1)
        return is_small and not self.model.schema.categories  # whose moments take whole tables

    def _split_rows(self, is_dense: bool) -> Iterator[Tensor]:
        """Yield blocks of row indices. Complete rows go apart, as they may share their matrices."""
        model, is_incomplete = self.model, self.rows.x.isnan().any(1)
        for index in (~is_incomplete).nonzero()[:, 0], is_incomplete.nonzero()[:, 0]:
            size = model.size + len(self.keep) ** 2 * is_dense
            if len(index) > 1 and not is_dense:
                probe = self._condition(index[:2]) if self.rows.gaps else self.first
                if self._shares_matrices(probe):
                    size = (model.k or 1) * len(self.keep)
            yield from (index[span] for span in blocks(len(index), size, MAX_ENTRIES))

    def _collect(self, name: str, is_dense: bool = False) -> Tensor:
        shape = getattr(self.first, name).shape[1:]
        byte_count = 8 * len(self.rows) * shape.numel()
        require_memory(byte_count, self.rows.device, f"The {name}", "Pass fewer rows at a time.")
        result = self.rows.x.new_empty(len(self.rows), *shape)
        for index in self._split_rows(is_dense):
            result[index] = getattr(self._condition(index), name)
        return result.expand(*self.batch_shape, *shape)
