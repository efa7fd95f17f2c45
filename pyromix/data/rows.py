"""Validated rows, as every pass reads them."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from pyromix.data.arrays import NARROW_FLOATS
from pyromix.data.ranks import Ranks

BLOCK_CELLS = 2**18
# Small pieces that are kept between large temporaries stop the allocator from reusing those.
MOST_PIECES = 3
MOST_SORTED_BYTES = 2**26


def blocks(n: int, cells_per_row: int, cells: int = BLOCK_CELLS) -> Iterator[slice]:
    """Spans of rows that are short enough for their temporaries to take little memory."""
    size = max(1, cells // max(1, cells_per_row))
    return (slice(start, min(n, start + size)) for start in range(0, n, size))


def zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """`torch.zeros`. NumPy asks for large pages, which are several times quicker to fill."""
    if device.type != "cpu":
        return torch.zeros(shape, dtype=dtype, device=device)
    return torch.from_numpy(np.zeros(shape, str(dtype).removeprefix("torch.")))


def pad_columns(values: Tensor, positions: list[int], column_count: int) -> Tensor:
    """Return `[n, column_count]` with `values [n, m]` at the `positions`, and NaN elsewhere."""
    x = values.new_full((len(values), column_count), torch.nan)
    x[:, positions] = values
    return x


class Dataset(Protocol):
    """Training rows, wherever they are: `Rows` in memory, or a `Stream` of them."""

    @property
    def gaps(self) -> bool: ...
    @property
    def total(self) -> float: ...
    @property
    def labelled_weight(self) -> float: ...
    @property
    def device(self) -> torch.device: ...
    @property
    def ranks(self) -> Ranks: ...
    def __len__(self) -> int: ...

    def parts(self) -> Iterator["Rows"]:
        """This process's rows."""

    def added(self, work: Callable[["Rows"], Sequence[Tensor]]) -> list[Tensor]:
        """The sums of some float64 tensors over all parts, on all ranks."""


def is_fully_labelled(data: Dataset) -> bool:
    """Return whether every row's component is given."""
    return data.labelled_weight >= data.total * (1 - 1e-12)


def collected(data: Dataset, pick: Callable[[Iterator["Rows"]], Iterable["Rows"]]) -> "Rows":
    """The rows that `pick` takes from each process's parts, together in memory on every rank."""

    def own() -> list[Rows]:
        picked: list[Rows] = []
        for part in pick(data.parts()):
            picked = (
                [*picked, part] if len(picked) < MOST_PIECES else [Rows.joined([*picked, part])]
            )
        return picked if data.ranks.group is None else [part.to("cpu") for part in picked]

    return Rows.joined([part.to(data.device) for parts in data.ranks.gather(own) for part in parts])


@dataclass(frozen=True, eq=False)
class Rows:
    """A table of numbers in which categories are codes and a gap is NaN."""

    x: Tensor  # [n, d], in any real dtype; never written to
    gaps: bool = False
    weights: Tensor | None = None  # [n] float64, positive
    labels: Tensor | None = None  # [1 or runs, n] int32, −1 where unknown
    # Kernels keep here the forms of `x` that they want again in the next pass.
    derived: dict[Hashable, Any] = field(default_factory=dict)

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        """The rows of several tables, one after another."""
        if len(parts) == 1:
            return parts[0]
        same = len({part.x.dtype for part in parts}) == 1
        x = torch.cat([part.x if same else part.x.double() for part in parts])
        weights = labels = None
        if any(part.weights is not None for part in parts):
            weights = torch.cat([part.counts() for part in parts])
        if any(part.labels is not None for part in parts):
            unknown = x.new_full((1, 1), -1, dtype=torch.int32)
            each = [unknown.expand(1, len(p)) if p.labels is None else p.labels for p in parts]
            labels = torch.cat(each, 1)
        return Rows(x, any(part.gaps for part in parts), weights, labels)

    def __len__(self) -> int:
        return len(self.x)

    @property
    def device(self) -> torch.device:
        return self.x.device

    @property
    def ranks(self) -> Ranks:
        return Ranks()

    def parts(self) -> Iterator["Rows"]:
        yield self

    def added(self, work: Callable[["Rows"], Sequence[Tensor]]) -> list[Tensor]:
        return list(work(self))

    @cached_property
    def labelled_weight(self) -> float:
        """The sum of the weights of the rows that have a label."""
        if self.labels is None:
            return 0.0
        known = self.labels[0] >= 0
        return float(
            known.count_nonzero() if self.weights is None else self.weights @ known.double()
        )

    @cached_property
    def total(self) -> float:
        """The sum of the weights."""
        return float(len(self) if self.weights is None else self.weights.sum())

    @property
    def result_dtype(self) -> torch.dtype:
        """The dtype of per-row results."""
        return torch.float32 if self.x.dtype in NARROW_FLOATS else torch.float64

    def counts(self, span: slice | Tensor = slice(None)) -> Tensor:
        """The weights of a span of rows, with ones if there are none."""
        if self.weights is None:
            size = len(range(len(self))[span] if isinstance(span, slice) else span)
            return self.x.new_ones(size, dtype=torch.float64)
        return self.weights[span]

    def take(self, index: Tensor | slice) -> "Rows":
        """Some of the rows."""
        weights = None if self.weights is None else self.weights[index]
        labels = None if self.labels is None else self.labels[:, index]
        if isinstance(index, Tensor) and index.dtype == torch.long:  # several times quicker
            return Rows(self.x.index_select(0, index), self.gaps, weights, labels)
        return Rows(self.x[index], self.gaps, weights, labels)

    def by_label(self) -> "Rows":
        """The rows in the order of their labels, so that a pass can skip the components that a
        run of rows rules out. That takes a copy, so narrow or very many rows stay as they are."""
        if self.labels is None or self.x.shape[1] < 8 or self.x.nbytes > MOST_SORTED_BYTES:
            return self
        return self.take(self.labels[0].argsort(stable=True))

    def to(self, device: torch.device | str, copy: bool = False) -> "Rows":
        """The same rows on a device. From the CPU to a card they go through pinned memory."""

        def moved(tensor: Tensor) -> Tensor:
            # Memory that is already pinned may be a loader's buffer, so that copy must block.
            if tensor.is_cpu and torch.device(device).type == "cuda" and not tensor.is_pinned():
                staged = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
                return staged.to(device, non_blocking=True)
            return tensor.to(device, copy=copy)

        weights, labels = (t if t is None else moved(t) for t in (self.weights, self.labels))
        return Rows(moved(self.x), self.gaps, weights, labels)

    def labelled(self, labels: Tensor) -> "Rows":
        """The same rows with `labels [runs, n]` wherever they have none of their own."""
        if self.labels is not None:
            labels = torch.where(self.labels >= 0, self.labels, labels)
        return replace(self, labels=labels.int())
