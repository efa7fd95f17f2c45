"""The fused loop: score a block of rows, normalise, and add to the sums while it is in cache.

Rows lie along the SIMD lanes. A kernel is a named tuple of arrays with three compiled methods:
`read(start, size)` takes in a block, `score(run, size, logits)` adds its log densities to
`logits [k, STRIDE]`, and `add(run, size, resp)` adds the block to its own `sums`.
"""

from typing import Any, NamedTuple

import numpy as np

from pyromix.kernels.fused.compiling import compiled, compiled_method, entry_point
from pyromix.kernels.fused.elementary import exp_nonpositive, log_shifted
from pyromix.kernels.fused.layout import transpose
from pyromix.kernels.fused.simd import if_above, load_strip, store, strip_width, total, zero_strip

BLOCK = 256
STRIDE = BLOCK + 80  # room for a strip past the end; not a power of two, which caches dislike
# The lines of `Mixing.per_row`.
WEIGHT, LOG_PROB = range(2)


class Both(NamedTuple):
    """Two kernels as one."""

    first: Any
    second: Any

    @compiled_method
    def read(self, start: int, size: int) -> None:
        self.first.read(start, size)
        self.second.read(start, size)

    @compiled_method
    def score(self, run: int, size: int, logits: np.ndarray) -> None:
        self.first.score(run, size, logits)
        self.second.score(run, size, logits)

    @compiled_method
    def add(self, run: int, size: int, resp: np.ndarray) -> None:
        self.first.add(run, size, resp)
        self.second.add(run, size, resp)


class Mixing(NamedTuple):
    """What the loop needs beside the kernel. An array that does not apply is empty."""

    weights: np.ndarray  # [runs, k]
    offsets: np.ndarray  # [runs, k] float64: log weights plus the terms' constants
    row_weights: np.ndarray  # [n] float64
    labels: np.ndarray  # [1 or runs, n]
    logits: np.ndarray  # [k, STRIDE]
    per_row: np.ndarray  # [2, STRIDE]
    sums: np.ndarray  # [runs, 2 + k]: the log-likelihood, the ambiguity and the counts
    log_prob: np.ndarray  # [n]
    responsibilities: np.ndarray  # [n, k]
    component: np.ndarray  # [n]


@compiled
def _start_logits(mixing: Mixing, run: int, start: int, size: int) -> float:
    """Fill in the offsets, less the largest one, which is returned: small logits round less."""
    logits, labels, largest = mixing.logits, mixing.labels, -1e300
    for c in range(len(logits)):
        if mixing.offsets[run, c] > largest:
            largest = mixing.offsets[run, c]
    for c in range(len(logits)):
        offset = zero_strip(logits) + (mixing.offsets[run, c] - largest)
        for b in range(0, size, strip_width(logits)):
            store(logits, (c, b), offset)
        if labels.size:
            for b in range(size):
                label = labels[run if len(labels) > 1 else 0, start + b]
                logits[c, b] = -np.inf if (label >= 0) & (label != c) else logits[c, b]
    return largest


@compiled
def _normalise(mixing: Mixing, run: int, size: int, shift: float) -> None:
    """Turn the logits into responsibilities times row weights, and add up the scores."""
    logits, per_row, sums = mixing.logits, mixing.per_row, mixing.sums
    log_likelihood = ambiguity = zero_strip(logits)
    for b in range(0, size, strip_width(logits)):
        top = zero_strip(logits) - np.inf
        for c in range(len(logits)):
            logit = load_strip(logits, (c, b))
            top = if_above(logit, top, logit, top)
        norm = zero_strip(logits)
        for c in range(len(logits)):
            share = exp_nonpositive(load_strip(logits, (c, b)) - top)
            share = if_above(top, -np.inf, share, mixing.weights[run, c])  # an impossible row
            store(logits, (c, b), share)
            norm += share
        weight, log_norm = load_strip(per_row, (WEIGHT, b)), log_shifted(norm, 0.0)
        store(per_row, (LOG_PROB, b), top + log_norm)
        log_likelihood += if_above(weight, 0, weight * (top + log_norm), 0)
        ambiguity += weight * log_norm
        scale = weight / norm
        for c in range(len(logits)):
            store(logits, (c, b), load_strip(logits, (c, b)) * scale)
    sums[run, 0] += total(log_likelihood)
    sums[run, 1] += total(ambiguity)
    for c in range(len(logits)):
        count = zero_strip(logits)
        for b in range(0, size, strip_width(logits)):
            count += load_strip(logits, (c, b))
        sums[run, 2 + c] += total(count)
        # Put back the shift and the offset's rounding error, which every row shares.
        lost = mixing.offsets[run, c] - logits.dtype.type(mixing.offsets[run, c] - shift)
        if total(count) > 0:
            sums[run, 0] += total(count) * lost


@compiled
def _write_rows(mixing: Mixing, start: int, size: int, shift: float) -> None:
    resp = mixing.logits
    if mixing.log_prob.size:
        for b in range(size):
            mixing.log_prob[start + b] = mixing.per_row[LOG_PROB, b] + shift
    if mixing.responsibilities.size:
        transpose(resp, 0, len(resp), size, mixing.responsibilities, start)
    if mixing.component.size:
        for b in range(0, size, strip_width(resp)):
            top = best = zero_strip(resp)
            for c in range(len(resp)):
                share = load_strip(resp, (c, b))
                best, top = if_above(share, top, c, best), if_above(share, top, share, top)
            store(mixing.per_row, (LOG_PROB, b), best)
        for b in range(size):
            mixing.component[start + b] = mixing.per_row[LOG_PROB, b]


@entry_point
def sweep(kernel: Any, mixing: Mixing, n: int, summing: bool) -> None:
    for start in range(0, n, BLOCK):
        size = BLOCK if n - start > BLOCK else n - start
        kernel.read(start, size)
        for b in range(BLOCK):
            mixing.per_row[WEIGHT, b] = b < size
        if mixing.row_weights.size:
            for b in range(size):
                mixing.per_row[WEIGHT, b] = mixing.row_weights[start + b]
        for run in range(len(mixing.offsets)):
            shift = _start_logits(mixing, run, start, size)
            kernel.score(run, size, mixing.logits)
            _normalise(mixing, run, size, shift)
            if summing:
                kernel.add(run, size, mixing.logits)
            else:
                _write_rows(mixing, start, size, shift)
