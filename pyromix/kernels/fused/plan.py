"""The bridge from a torch term to its compiled kernel."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from torch import Tensor

from pyromix.data.rows import Rows
from pyromix.kernels.fused.layout import Cells
from pyromix.kernels.terms import Sums, Term


class Plan[SomeTerm: Term](ABC):
    """One term, prepared for one pass. Each job of the pass takes its own kernel from it."""

    offsets: np.ndarray | float = 0.0  # [runs, k]: the part of the log density that rows share
    nanoseconds: float  # roughly, for one row and one component

    def __init__(self, term: SomeTerm, rows: Rows, dtype: Any) -> None:
        self.term, self.rows, self.dtype = term, rows, dtype

    @staticmethod
    def suits_float32(term: Any) -> bool:
        """Whether float32 arithmetic scores rows accurately under these parameters."""
        return False

    def trusts_float32(self, sums: Sums) -> bool:
        """Whether sums made in float32 are accurate enough to update from."""
        return False

    @abstractmethod
    def kernel(self, runs: slice, span: slice) -> Any:
        """A kernel for some runs and rows, with its own scratch space and zeroed `sums`."""

    def collect(self, kernel: Any) -> np.ndarray:
        """What a finished kernel adds to the totals `[runs, ...]`."""
        return kernel.sums

    @abstractmethod
    def finish(self, totals: np.ndarray) -> Sums:
        """The totals in the form that the torch term gives."""

    def cells(self, span: slice, dtype: Any) -> np.ndarray:
        """The term's columns of some rows, copied only if they are held otherwise."""
        x, picked = self.rows.x.numpy()[span], self.term.columns
        return np.ascontiguousarray(x if picked is None else x[:, picked], dtype)

    def laid_out(self, span: slice) -> Cells:
        """The same for a kernel, which can also read them by column."""
        x, picked = self.rows.x.numpy(), self.term.columns
        d = x.shape[1] if picked is None else len(picked)
        if x.strides[0] >= x.strides[1]:
            return Cells(self.cells(span, self.dtype), False, 0, d)
        if picked is None and x.flags.f_contiguous and x.dtype == self.dtype:
            return Cells(x.T, True, span.start, d)
        columns = x.T[slice(None) if picked is None else picked, span]
        return Cells(np.ascontiguousarray(columns, self.dtype), True, 0, d)


def padded(tensor: Tensor, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """`tensor [runs or 1, k or 1, ...]` with zeros after the end of its third axis."""
    values = tensor.numpy()
    array = np.zeros(shape, dtype)
    array[:, :, : values.shape[2]] = values
    return array
