"""What default priors know of the data. Nothing here depends on the order of the rows, and a
row of weight 2 counts as that row twice."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyromix.data.hashing import distinct_rows
from pyromix.data.medians import by_column, middles
from pyromix.data.rows import Dataset, Rows, blocks, collected
from pyromix.data.schema import Schema

SAMPLE_ROWS, SAMPLE_CELLS = 8192, 2**17


class Spread(NamedTuple):
    """Summaries `[d]` of each column's observed values."""

    mean: Tensor
    sd: Tensor  # at least `resolution`
    resolution: Tensor  # step/√2π: a Gaussian this narrow gives a recorded value probability 1
    constant: Tensor


@dataclass(frozen=True, eq=False)
class Profile:
    """Lazily computed summaries of some columns of the training rows."""

    rows: Dataset
    schema: Schema  # of the chosen columns
    n: float  # the total weight that priors are scaled to
    columns: tuple[int, ...] | None = None  # None for all
    _memory: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def d(self) -> int:
        """The number of columns."""
        return len(self.schema)

    @property
    def device(self) -> torch.device:
        """Where the rows are."""
        return self.rows.device

    def select(self, columns: Sequence[int]) -> "Profile":
        """The profile of some columns, which keep their names."""
        if tuple(columns) == tuple(range(self.d)):
            return self
        return replace(self, schema=self.schema.part(columns), columns=tuple(columns))

    def remember[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """`compute()`, evaluated once for these columns."""
        if (self.columns, key) not in self._memory:
            self._memory[self.columns, key] = compute()
        return self._memory[self.columns, key]

    def cells(self, rows: Rows) -> Tensor:
        """The chosen columns of some rows."""
        return rows.x if self.columns is None else rows.x[:, list(self.columns)]

    def distinct(self, most: int | None = None, with_labels: bool = False) -> Rows:
        """The distinct rows of the chosen columns, with their counts: all, or `most` of them.

        `with_labels` appends the labels as a last column.
        """

        def read(rows: Rows) -> Rows:
            x = self.cells(rows)
            if with_labels and rows.labels is not None:
                x = torch.cat([x.double(), rows.labels.T], 1)
            return Rows(x, rows.gaps, rows.weights)

        def own(parts: Iterator[Rows]) -> list[Rows]:
            width = max(self.d, 8)  # the first piece is sorted whole, so it must not be long
            pieces = (part.take(span) for part in parts for span in blocks(len(part), width))
            return distinct_rows(map(read, pieces), most)

        return distinct_rows([collected(self.rows, own)], most)[0]

    @property
    def sample(self) -> tuple[Tensor, Tensor]:
        """Distinct rows `[m, d]` and their counts `[m]`: all, or those of smallest hash."""
        return self.sample_for(1)

    def sample_for(self, k: int) -> tuple[Tensor, Tensor]:
        """The same, with enough rows for `k` clusters. Wide rows are costly, so there are fewer."""
        most = self.get_sample_size(k)
        rows = self._smallest(most)
        return self.remember(("sample", most), lambda: (rows.x.double(), rows.counts()))

    def get_sample_size(self, k: int) -> int:
        """Return the most rows in a sample for `k` clusters."""
        fewer = max(SAMPLE_CELLS // self.d, SAMPLE_ROWS // 4)
        return fewer if 16 * k <= fewer < SAMPLE_ROWS else SAMPLE_ROWS

    @property
    def compressed(self) -> Dataset:
        """The same rows, as passes are quickest on them: sorted by label, or each distinct one
        once with its count if there are few."""
        return self.remember("compressed", self._compressed)

    @property
    def spread(self) -> Spread:
        """Each column's mean, standard deviation and resolution."""
        return self.remember("spread", self._spread)

    def _smallest(self, most: int) -> Rows:
        most = min(most, len(self.rows) + 1)  # all limits above the rows give the same
        return self.remember(("rows", most), lambda: self.distinct(most))

    def _compressed(self) -> Dataset:
        rows = self.rows
        if rows.labelled_weight:
            return rows.by_label() if isinstance(rows, Rows) else rows
        if len(distinct := self._smallest(SAMPLE_ROWS)) == SAMPLE_ROWS:
            return rows
        # In an order that owes nothing to units or to the given order, so neither does a search.
        radius = ((distinct.x - self.spread.mean) / self.spread.sd).square().nansum(1)
        return distinct.take(radius.float().argsort(stable=True))

    def _spread(self) -> Spread:
        sample = self.sample[0]
        ordered = np.sort(by_column(sample))
        # Moments about a point inside the data lose nothing to a large offset.
        centre = middles(ordered)[:, :1]
        origin = sample.new_tensor(centre[:, 0]).nan_to_num()

        def moments(rows: Rows) -> Tensor:
            count, first, second = sums = sample.new_zeros(3, self.d)
            for span in blocks(len(rows), self.d, 2**17):
                centred, weights = self.cells(rows.take(span)) - origin, rows.counts(span)
                count += weights @ (centred == centred).double() if rows.gaps else weights.sum()
                centred = centred.nan_to_num_() if rows.gaps else centred
                first += weights @ centred
                second += weights @ centred.square_()
            return sums

        count, first, second = self.rows.added(lambda rows: [moments(rows)])[0]
        shift = first / count
        sd = (second / count - shift.square()).clamp(min=0).sqrt()
        gaps = np.diff(ordered, append=ordered[:, -1:])
        varies = torch.from_numpy((gaps > 0).any(1)).to(sd.device)
        if not (usable := sd.isfinite() & ((sd > 1e-140) | ~varies)).all():
            name = self.schema.names[int((~usable).nonzero()[0])]
            raise ValueError(f"The variance of column {name!r} is beyond float64. Rescale it.")

        # 0.1 + 0.2 and 0.3 are the same recorded value, and so are 100.3 − 100 and 0.3.
        rounding = np.maximum(1e-15 * abs(ordered), 1e-12 * middles(abs(ordered - centre))[:, :1])
        step = sd.new_tensor(middles(np.where(gaps > rounding, gaps, np.nan))[:, 0])
        constant = sd <= 1e-15 * origin.abs()
        step = step.where(~step.isnan(), sd.where(~constant, (1e-6 * origin.abs()).clamp(min=1)))
        resolution = step / math.sqrt(2 * math.pi)
        return Spread(origin + shift, torch.maximum(sd, resolution), resolution, constant)
