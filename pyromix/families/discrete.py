"""What Bernoulli and categorical columns have in common."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor

from pyromix import kernels
from pyromix.data.profile import Profile
from pyromix.data.rows import Rows, blocks, is_fully_labelled
from pyromix.data.schema import Schema
from pyromix.distributions.constraints import PaddedSimplex
from pyromix.families.independent import Independent
from pyromix.kernels.draws import choose
from pyromix.kernels.terms import Lookup
from pyromix.kernels.terms.base import exact_log
from pyromix.priors.base import Method, Params

PSEUDO_ROWS = 2  # that the default prior adds to each latent class
MAX_DENSE_VALUES = 4  # of a column; up to this, every cell is imputed in one product


class Discrete(Independent):
    """Independent columns, each with a few values."""

    @abstractmethod
    def table(self, params: Params) -> Tensor:
        """`[..., k, d, C]`: the probability of each value of each column."""

    def term(self, params: Params) -> Lookup:
        return Lookup(exact_log(self.table(params)))

    def compute_default_concentration(
        self, profile: Profile, k: int | None, method: Method
    ) -> Tensor:
        """Return the default Dirichlet's concentration `[d, C]`, which is 0 in the padding.

        Laplace smoothing adds a row of each value. On wide, sparse rows that would cost a small
        latent class more than it could gain, so there the added rows follow each column's rates.
        """
        sizes = [each.size for each in profile.schema.supports]
        is_real = PaddedSimplex(sizes).mask(profile.device).double()
        if (k or 1) == 1 or method == "mle" or is_fully_labelled(profile.rows):
            return 2 * is_real

        def count_values(rows: Rows) -> list[Tensor]:
            term = Lookup(exact_log(is_real)[None, None])
            term.columns = profile.columns
            sums = kernels.statistics(
                replace(rows, labels=None), is_real.new_ones(1, 1), [term]
            ).sums
            return [sums[0].counts[0, 0]]

        counts = profile.remember("value counts", lambda: profile.rows.added(count_values)[0])
        smoothed = counts + is_real
        return is_real + PSEUDO_ROWS * smoothed / smoothed.sum(-1, keepdim=True)

    def cells(self, params: Params) -> dist.Categorical:
        return dist.Categorical(logits=self.term(params).table)

    def draw(self, params: Params, which: Tensor, given: Tensor | None = None) -> Tensor:
        table = self.table(params)
        lines = which[:, None] * table.shape[1] + torch.arange(table.shape[1], device=which.device)
        return choose(table.flatten(0, 1), lines).double()

    def means(self, params: Params, schema: Schema) -> Tensor:
        table = self.table(params)
        return (table * category_values(schema, table)).sum(-1)

    def variances(self, params: Params, schema: Schema) -> Tensor:
        table = self.table(params)
        away = category_values(schema, table) - self.means(params, schema)[..., None]
        return (table * away.square()).sum(-1)

    def fill(self, params: Params, x: Tensor, resp: Tensor) -> Tensor:
        table, filled = self.table(params), x.clone()
        if table.shape[-1] <= MAX_DENSE_VALUES:
            return torch.tensordot(resp, table, 1).argmax(-1).double()
        for j in x.isnan().any(0).nonzero()[:, 0].tolist():
            rows = x[:, j].isnan().nonzero()[:, 0]
            possible = table[:, j, : int(table[:, j].any(0).nonzero().max()) + 1]  # no padding
            for span in blocks(len(rows), possible.shape[1]):
                filled[rows[span], j] = (resp[rows[span]] @ possible).argmax(1).double()
        return filled

    def items(self, params: Params, weights: Tensor, schema: Schema) -> tuple[Any, Any]:
        is_real = PaddedSimplex([each.size for each in schema.supports]).mask(weights.device)
        return weights.numpy(force=True), self.table(params)[:, is_real].numpy(force=True)


def category_values(schema: Schema, like: Tensor) -> Tensor:
    """`[d, C]`: the number that each code stands for, where C is the last size of `like`."""
    values = torch.arange(like.shape[-1], dtype=torch.float64, device=like.device).repeat(
        len(schema), 1
    )
    for j, categories in schema.categories.items():
        if not categories.numeric:
            raise TypeError(
                f"Column {schema.names[j]!r} holds text or large codes, so it has no mean. "
                "Take the marginal of the numeric columns first."
            )
        values[j, : categories.size] = categories.in_tensors(like.device)
    return values
