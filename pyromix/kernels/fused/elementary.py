"""exp, log, sine and cosine on SIMD vectors, to the precision of their dtype."""

import math
from typing import Any

from numba.extending import overload

from pyromix.kernels.fused.compiling import INLINED, compiled
from pyromix.kernels.fused.simd import Vector, exponent, if_above, nearest_whole, power_of_two

LOG_2 = math.log(2)
SINE = tuple((-1) ** i / math.factorial(2 * i + 1) for i in range(10, -1, -1))
COSINE = tuple((-1) ** i / math.factorial(2 * i) for i in range(10, -1, -1))


def exp_nonpositive(x: Vector) -> Vector:
    """eˣ for x ≤ 0. It is exactly 0 for NaN, and where later products would be slow denormals."""
    raise TypeError("Only compiled code can call this.")


def log_shifted(x: Vector, shift: float) -> Vector:
    """log(x + shift), accurate also for small x when the shift is 1."""
    raise TypeError("Only compiled code can call this.")


@compiled
def _polynomial(x: Vector, coefficients: tuple[float, ...]) -> Vector:
    value = x * coefficients[0] + coefficients[1]
    for i in range(2, len(coefficients)):
        value = value * x + coefficients[i]
    return value


@compiled
def sine_and_cosine(x: Vector) -> tuple[Vector, Vector]:
    """For |x| ≤ π/2."""
    return x * _polynomial(x * x, SINE), _polynomial(x * x, COSINE)


@overload(exp_nonpositive, jit_options=INLINED, strict=False)
def _exp_for(x: Any) -> Any:
    cutoff, degree = (-40, 7) if x.dtype.bitwidth == 32 else (-300, 12)
    series = tuple(LOG_2**i / math.factorial(i) for i in range(degree, -1, -1))

    def exp(x: Vector) -> Vector:
        power = if_above(x, cutoff, x, cutoff) * (1 / LOG_2)
        whole = nearest_whole(power)
        return if_above(x, cutoff, _polynomial(power - whole, series) * power_of_two(whole), 0)

    return exp


@overload(log_shifted, jit_options=INLINED, strict=False)
def _log_for(x: Any, shift: Any) -> Any:
    terms = 5 if x.dtype.bitwidth == 32 else 10
    series = tuple(2 / (2 * i + 1) for i in range(terms - 1, -1, -1))

    def log(x: Vector, shift: float) -> Vector:
        # x + shift = 2^whole · (1 + rest), and log(1 + rest) = 2 artanh(rest / (rest + 2)).
        whole = exponent((x + shift) * math.sqrt(2))
        scale = power_of_two(0 - whole)
        rest = x * scale + (scale * shift - 1)
        ratio = rest / (rest + 2)
        return whole * LOG_2 + ratio * _polynomial(ratio * ratio, series)

    return log
