"""Training rows that are read in parts, or shared among processes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pyromix.data.ranks import Ranks
from pyromix.data.rows import Rows
from pyromix.data.schema import Schema
from pyromix.data.sources import PART_CELLS, Source
from pyromix.data.training import encode_batch, require_values, scale_weights


def fits_on_card(size: int, device: torch.device) -> bool:
    """Whether so many bytes of rows can stay on a card, and leave room to work."""
    return device.type == "cuda" and size < torch.cuda.mem_get_info(device)[0] / 2


class Stream:
    """A `Dataset` that holds one part at a time, unless the rows are few, in memory anyway or fit
    on the card. Making one reads and checks every row, on every rank."""

    def __init__(
        self,
        source: Source,
        schema: Schema,
        k: int | None,
        device: torch.device,
        ranks: Ranks,
        has_sampling_weights: bool,
    ) -> None:
        self.source, self.schema, self.k = source, schema, k
        self.device, self.ranks, self.has_sampling_weights = device, ranks, has_sampling_weights
        self._weight_factor, self._own_bytes = 1.0, 0
        self._held: list[Rows] | None = None
        self._own_rows: int | None = None
        censuses = ranks.gather(self._census)
        sums: list[Any] = [sum(each) for each in zip(*censuses, strict=True)]
        observed, rows, total, labelled = sums
        require_values(schema, observed)
        self._weight_factor = factor = rows / total if has_sampling_weights else 1.0
        self._rows, self.total, self.labelled_weight = rows, total * factor, labelled * factor
        self.gaps = bool((observed < rows).any())
        ranks.gather(self._hold_parts)

    def __len__(self) -> int:
        return self._rows

    def parts(self) -> Iterator[Rows]:
        """This process's rows, on the device."""
        if self._held is not None:
            return iter(self._held)
        parts = (scale_weights(part, self._weight_factor) for part, _ in self._read())
        return (part.to(self.device) for part in parts)

    def simplest(self) -> "Stream | Rows":
        """The rows themselves, if they are held as one table in one process."""
        whole = self._held is not None and len(self._held) == 1 and self.ranks.group is None
        return replace(next(self.parts()), gaps=self.gaps) if whole else self

    def added(self, work: Callable[[Rows], Sequence[Tensor]]) -> list[Tensor]:
        """The sums of some float64 tensors over all parts and, in one all-reduce, all ranks."""

        def blank() -> list[Tensor]:
            row = torch.zeros(1, len(self.schema), dtype=torch.float64, device=self.device)
            return [torch.zeros_like(each) for each in work(Rows(row))]

        def own() -> Sequence[Tensor]:
            totals: Sequence[Tensor] = []
            for part in self.parts():
                new = work(part)
                totals = list(map(torch.add, totals, new)) if totals else new
            return totals or blank()

        return self.ranks.add_up(own, blank)

    def _census(self) -> tuple[Tensor, int, float, float]:
        observed = torch.zeros(len(self.schema), dtype=torch.int64, device="cpu")
        rows, total, labelled, size = 0, 0.0, 0.0, 0
        for part, counts in self._read():
            observed += counts
            rows, total, labelled = (
                rows + len(part),
                total + part.total,
                labelled + part.labelled_weight,
            )
            size += part.x.nbytes
        self._own_rows, self._own_bytes = rows, size
        return observed, rows, total, labelled

    def _hold_parts(self) -> None:
        # A loader may reuse its buffer, so what is held of it is a copy.
        is_reused = self.source.table is None and not isinstance(self.source.x, list | tuple)
        parts = (part.to(self.device, copy=is_reused) for part in self.parts())
        at_hand = self.source.table is not None and self.device.type == "cpu"
        if at_hand or fits_on_card(self._own_bytes, self.device):
            self._held = list(parts)
        elif self._own_rows and self._own_bytes <= 8 * PART_CELLS:  # one part of float64
            self._held = [Rows.joined(list(parts))]

    def _read(self) -> Iterator[tuple[Rows, Tensor]]:
        """Parts, with each column's count of values. Small batches are joined into one."""
        waiting: list[Rows] = []
        nothing = torch.zeros(len(self.schema), dtype=torch.int64, device="cpu")
        observed, cells, rows = nothing, 0, 0
        for index, batch in enumerate(self.source):
            with self.source.naming(index):
                if batch.has_sampling_weights != self.has_sampling_weights:
                    raise ValueError("Either every batch or none must have sampling_weights.")
                part, counts = encode_batch(batch, self.schema, self.k)
            observed, cells, rows = (
                observed + counts.cpu(),
                cells + part.x.numel(),
                rows + len(part),
            )
            full = cells >= PART_CELLS / 4
            if len(part):  # a loader may reuse its buffer, so what waits is a copy
                waiting.append(part if full else part.to(part.device, copy=True))
            if full:
                yield Rows.joined(waiting), observed
                waiting, observed, cells = [], nothing, 0
        if waiting:
            yield Rows.joined(waiting), observed
        if self._own_rows not in (None, rows):
            raise ValueError(
                f"x gave {self._own_rows:,} rows once and {rows:,} later. Every iteration over the "
                "batches must give the same rows."
            )
