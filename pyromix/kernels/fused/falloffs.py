"""The compiled forms of `terms.radial`.

`falloff` turns a strip of squared distances into log densities, relative to the centre of a
complete row. `weigh` multiplies a strip of responsibilities by the rows' weights in the moments.
"""

from typing import NamedTuple

import numpy as np

from pyromix.gaussian import LOG_2PI
from pyromix.kernels.fused.compiling import compiled_method
from pyromix.kernels.fused.elementary import log_shifted
from pyromix.kernels.fused.simd import Vector, if_above, load_strip, sqrt, store, strip_width, total
from pyromix.kernels.terms.radial import LaplaceRadial

NEAREST = LaplaceRadial.NEAREST


class GaussianFalloff(NamedTuple):
    missing: np.ndarray  # [STRIDE]: each row's number of gaps

    @compiled_method
    def falloff(self, run: int, c: int, b: int, q: Vector) -> Vector:
        return load_strip(self.missing, b) * (LOG_2PI / 2) - q * 0.5

    @compiled_method
    def weigh(self, run: int, c: int, b: int, resp: Vector) -> Vector:
        return resp


class LaplaceFalloff(NamedTuple):
    distances: np.ndarray  # [k, STRIDE]

    @compiled_method
    def falloff(self, run: int, c: int, b: int, q: Vector) -> Vector:
        store(self.distances, (c, b), q)
        return 0 - sqrt(q)

    @compiled_method
    def weigh(self, run: int, c: int, b: int, resp: Vector) -> Vector:
        q = load_strip(self.distances, (c, b))
        return resp / sqrt(if_above(q, NEAREST, q, NEAREST))


class StudentFalloff(NamedTuple):
    d: int
    gaps: bool
    df: np.ndarray  # [runs, k]
    constants: np.ndarray  # [runs, k, gaps in the row, 3]: the log constant and its two derivatives
    missing: np.ndarray  # [STRIDE]
    saved: np.ndarray  # [2, k, STRIDE]: q/df and log(1 + q/df)
    line: np.ndarray  # [STRIDE]
    sums: np.ndarray  # [runs, k, ...]: the derivatives go in entries 1 and 2 of the last line

    @compiled_method
    def falloff(self, run: int, c: int, b: int, q: Vector) -> Vector:
        df = self.df[run, c]
        ratio = q * (1 / df)
        log = log_shifted(ratio, 1.0)
        store(self.saved, (0, c, b), ratio)
        store(self.saved, (1, c, b), log)
        if self.gaps:
            for i in range(strip_width(self.line)):
                constant = self.constants[run, c, int(self.missing[b + i]), 0]
                self.line[i] = constant - self.constants[run, c, 0, 0]
        value = (load_strip(self.missing, b) - (df + self.d)) * 0.5 * log
        return value + load_strip(self.line, 0) if self.gaps else value

    @compiled_method
    def weigh(self, run: int, c: int, b: int, resp: Vector) -> Vector:
        df, p = self.df[run, c], self.d - load_strip(self.missing, b)
        ratio, log = load_strip(self.saved, (0, c, b)), load_strip(self.saved, (1, c, b))
        near = 1 / (ratio + 1)
        far, weight = ratio * near, (p + df) * (1 / df)
        first = total(if_above(resp, 0, resp * (weight * far - log), 0)) / 2
        second = total(if_above(resp, 0, resp * far * ((p + df) * far - p * 2), 0)) / (2 * df * df)
        if self.gaps:
            store(self.line, 0, resp)
            for i in range(strip_width(self.line)):
                first += self.line[i] * self.constants[run, c, int(self.missing[b + i]), 1]
                second += self.line[i] * self.constants[run, c, int(self.missing[b + i]), 2]
        else:
            first += total(resp) * self.constants[run, c, 0, 1]
            second += total(resp) * self.constants[run, c, 0, 2]
        self.sums[run, c, -1, 1] += first
        self.sums[run, c, -1, 2] += second
        return resp * weight * near
