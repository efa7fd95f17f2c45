"""One pass: its kernels, its precision, and the totals of its jobs."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyromix.data.rows import Rows
from pyromix.kernels.fused.absolute import AbsolutePlan
from pyromix.kernels.fused.dense_plan import DensePlan
from pyromix.kernels.fused.diagonal import DiagonalPlan
from pyromix.kernels.fused.jobs import Job, cut
from pyromix.kernels.fused.linear import LinearPlan
from pyromix.kernels.fused.lookup import LookupPlan
from pyromix.kernels.fused.plan import Plan
from pyromix.kernels.fused.simd import aligned
from pyromix.kernels.fused.sweep import STRIDE, Both, Mixing, sweep
from pyromix.kernels.fused.tied import TiedPlan
from pyromix.kernels.terms import Linear, Lookup, Quadratic, RowScore, Statistics, Term
from pyromix.kernels.terms.absolute import Absolute
from pyromix.kernels.threads import thread_count, thread_map

Kind = type[Plan[Any]]
PLANS: dict[type[Term], Kind] = {
    Lookup: LookupPlan,
    Linear: LinearPlan,
    Absolute: AbsolutePlan,
}
FLOAT32_ROWS = 2048  # on fewer, float64 costs nothing that shows
FAR_NATS = 1000  # below the peak density; float32 then rounds a logit by 1e-4
WAVE_CELLS = 2**22  # bounds the sums of finished jobs that wait to be added up, in order
NO_WEIGHTS, NO_LABELS = np.empty(0), np.empty((0, 0), np.int32)


def handles(rows: Rows, terms: Sequence[Term]) -> bool:
    """Whether there are kernels for this pass."""
    return rows.x.is_cpu and all(type(term) in (Quadratic, *PLANS) for term in terms)


def statistics(rows: Rows, weights: Tensor, terms: Sequence[Term]) -> Statistics:
    """One E step over all rows, for every run."""
    with np.errstate(all="ignore"):  # a weight may be 0, and a run may have failed
        kinds = [_plan_for(term, rows) for term in terms]
        if _working_dtype(rows, terms, kinds) == np.float32:
            single = _Pass(rows, weights, terms, kinds, np.float32)
            result = single.statistics()
            # What underflows in float32 may still hold rows.
            vanished = ((result.count.numpy() == 0) & (single.offsets > -np.inf)).any()
            pairs = zip(single.plans, result.sums, strict=True)
            if not vanished and all(plan.trusts_float32(sums) for plan, sums in pairs):
                return result
        return _Pass(rows, weights, terms, kinds, np.float64).statistics()


def score_rows(rows: Rows, weights: Tensor, terms: Sequence[Term], what: RowScore) -> Tensor:
    """`log_prob [n]`, `responsibilities [n, k]` or `component [n]` under a single run."""
    with np.errstate(all="ignore"):
        kinds = [_plan_for(term, rows) for term in terms]
        dtype = _working_dtype(rows, terms, kinds)
        first = _Pass(rows, weights, terms, kinds, dtype)
        outputs = first.score_rows({what, "log_prob"} if dtype == np.float32 else {what})
        result = torch.from_numpy(outputs[what])
        if dtype == np.float32:
            # A far row overflows float32, or loses the digits that tell its components apart.
            floor = first.offsets.max() - FAR_NATS - rows.x.shape[1]
            if not outputs["log_prob"].min() > floor:
                far = torch.from_numpy(np.flatnonzero(~(outputs["log_prob"] > floor)))
                exact = _Pass(rows.take(far), weights, terms, kinds, np.float64).score_rows({what})
                result[far] = torch.from_numpy(exact[what]).to(result.dtype)
    return result if what == "component" else result.to(rows.result_dtype)


def _plan_for(term: Term, rows: Rows) -> Kind:
    if isinstance(term, Quadratic):
        return (
            DiagonalPlan if term.diagonal else TiedPlan if TiedPlan.takes(term, rows) else DensePlan
        )
    return PLANS[type(term)]


def _working_dtype(rows: Rows, terms: Sequence[Term], kinds: list[Kind]) -> Any:
    narrow = rows.result_dtype == torch.float32 and len(rows) >= FLOAT32_ROWS
    if narrow and rows.weights is not None:
        narrow = 1e-6 < rows.total / len(rows) < 1e6
    safe = narrow and all(kind.suits_float32(t) for kind, t in zip(kinds, terms, strict=True))
    return np.float32 if safe else np.float64


class _Pass:
    def __init__(
        self, rows: Rows, weights: Tensor, terms: Sequence[Term], kinds: list[Kind], dtype: Any
    ) -> None:
        self.rows, self.dtype = rows, dtype
        self.plans = [kind(term, rows, dtype) for kind, term in zip(kinds, terms, strict=True)]
        self.weights = np.ascontiguousarray(weights.numpy())
        self.offsets, nanoseconds = np.log(self.weights), 0.0
        for plan in self.plans:
            self.offsets += plan.offsets
            nanoseconds += plan.nanoseconds
        self.jobs = cut(*self.weights.shape, *rows.x.shape, nanoseconds)
        self.outputs = _no_outputs(dtype)

    def statistics(self) -> Statistics:
        mixing, *kernels = self._work(self.jobs[0]) if len(self.jobs) == 1 else self._totals()
        mixing[:, 0] += 0 * self.offsets.max(1)  # NaN for a run with NaN in it
        scores = map(torch.from_numpy, (mixing[:, 0], mixing[:, 1], mixing[:, 2:]))
        sums = [plan.finish(total) for plan, total in zip(self.plans, kernels, strict=True)]
        return Statistics(next(scores), next(scores), next(scores), sums)

    def score_rows(self, names: set[RowScore]) -> dict[RowScore, np.ndarray]:
        shape = len(self.rows), self.weights.shape[1]
        self.outputs = {
            name: np.empty(shape[: blank.ndim], blank.dtype) if name in names else blank
            for name, blank in self.outputs.items()
        }
        thread_map(functools.partial(self._work, summing=False), self.jobs)
        return self.outputs

    def _totals(self) -> list[np.ndarray]:
        (runs, k), d = self.weights.shape, self.rows.x.shape[1]
        wave = max(thread_count(), WAVE_CELLS // (k * d * min(d, 64) * self.jobs[0][0].stop))
        totals: list[np.ndarray] = []
        for first in range(0, len(self.jobs), wave):
            some = self.jobs[first : first + wave]
            for (own, _), parts in zip(some, thread_map(self._work, some), strict=True):
                totals = totals or [np.zeros((runs, *part.shape[1:])) for part in parts]
                for total, part in zip(totals, parts, strict=True):
                    total[own] += part
        return totals

    def _work(self, job: Job, summing: bool = True) -> list[np.ndarray]:
        (runs, span), rows, k = job, self.rows, self.weights.shape[1]
        kernels = [plan.kernel(runs, span) for plan in self.plans]
        row_weights, labels = NO_WEIGHTS, NO_LABELS
        if rows.weights is not None:
            row_weights = np.ascontiguousarray(rows.weights.numpy()[span])
        if rows.labels is not None:
            shared = len(rows.labels) == 1
            labels = np.ascontiguousarray(rows.labels.numpy()[slice(1) if shared else runs, span])
        scratch, offsets = aligned((k + 2, STRIDE), self.dtype), self.offsets[runs]
        sums = np.zeros((len(offsets), k + 2))
        outputs = self.outputs.values() if summing else [o[span] for o in self.outputs.values()]
        buffers = scratch[2:], scratch[:2], sums, *outputs
        mixing = Mixing(self.weights[runs], offsets, row_weights, labels, *buffers)
        sweep(functools.reduce(Both, kernels), mixing, span.stop - span.start, summing)
        if not summing:
            return []
        return [sums, *(plan.collect(own) for plan, own in zip(self.plans, kernels, strict=True))]


@functools.cache
def _no_outputs(dtype: Any) -> dict[RowScore, np.ndarray]:
    return {
        "log_prob": np.empty(0, dtype),
        "responsibilities": np.empty((0, 0), dtype),
        "component": np.empty(0, np.int64),
    }
