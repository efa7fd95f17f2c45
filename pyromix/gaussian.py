"""Closed forms for Gaussians, as batched, differentiable torch functions.

Means are `[..., d]`, covariances `[..., d, d]`, and leading dimensions broadcast. Everything is
computed from Cholesky factors and triangular solves; no covariance is inverted.
Arrays, lists and integer tensors take the covariance's dtype, and results are tensors.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyromix import linalg
from pyromix.autocast import disable_autocast
from pyromix.data.arguments import align_series, get_index, whole_number
from pyromix.data.arrays import as_tensor
from pyromix.data.memory import require_memory

__all__ = [
    "affine",
    "condition",
    "entropy",
    "kl",
    "log_prob",
    "logdet",
    "marginal",
    "mle",
    "posterior_mean",
    "product",
    "sample",
]

LOG_2PI = math.log(2 * math.pi)
Indices = Sequence[int] | Tensor | np.ndarray
Array = Tensor | np.ndarray | Sequence[Any] | float


class Gaussian(NamedTuple):
    """A mean, `loc [..., d]`, and a `covariance [..., d, d]`."""

    loc: Tensor
    covariance: Tensor


class ScaledGaussian(NamedTuple):
    """A Gaussian, `loc [..., d]` and `covariance [..., d, d]`, times exp of `log_scale [...]`."""

    loc: Tensor
    covariance: Tensor
    log_scale: Tensor


@disable_autocast()
def log_prob(x: Array, loc: Array, cov: Array) -> Tensor:
    """The log density `[...]` at `x [..., d]`."""
    cov, x, loc = _read_arguments({"cov": cov}, {"x": x, "loc": loc})
    return _compute_log_prob(_definite_root(cov), x - loc)


@disable_autocast()
def logdet(cov: Array) -> Tensor:
    """The log-determinant `[...]`; −inf for a singular covariance."""
    return linalg.compute_logdet(*_read_arguments({"cov": cov}))


@disable_autocast()
def entropy(cov: Array) -> Tensor:
    """The differential entropy `[...]`, in nats."""
    (cov,) = _read_arguments({"cov": cov})
    return (linalg.compute_logdet(cov) + cov.shape[-1] * (1 + LOG_2PI)) / 2


@disable_autocast()
def kl(loc1: Array, cov1: Array, loc2: Array, cov2: Array) -> Tensor:
    """KL(first ‖ second) `[...]`, in nats."""
    cov1, cov2, loc1, loc2 = _read_arguments(
        {"cov1": cov1, "cov2": cov2}, {"loc1": loc1, "loc2": loc2}
    )
    first, second = linalg.cholesky(cov1), _definite_root(cov2)
    trace = linalg.solve_lower(second, first).square().sum((-2, -1))
    distance = linalg.whiten(second, loc1 - loc2).square().sum(-1)
    return (
        trace
        + distance
        - cov1.shape[-1]
        + linalg.compute_root_logdet(second)
        - linalg.compute_root_logdet(first)
    ) / 2


@disable_autocast()
def mle(x: Array, weights: Array | None = None) -> Gaussian:
    """The mean and covariance (ddof 0) of rows `x [..., n, d]`, with counts `weights [..., n]`."""
    weights = align_series(weights, get_index(x), "weights")
    (x,) = _convert_arguments({"x": x})
    _require_rows(x)
    n, d = x.shape[-2:]
    require_memory(
        24 * x.shape[:-2].numel() * d * d,
        x.device,
        f"A covariance of {d:,} columns",
        "Use fewer columns.",
    )
    weights = x.new_ones(n) if weights is None else _convert_arguments({"weights": weights})[0]
    weights = weights.to(x.device, torch.float64)
    if x.ndim == 2 and weights.shape == (n, 1):  # one column of a table
        weights = weights[:, 0]
    if weights.shape[-1:] != (n,):
        raise ValueError(f"weights must have shape [..., {n}], not {list(weights.shape)}.")
    total, dtype = weights.sum(-1, keepdim=True), x.dtype
    if (weights < 0).any() or not ((total > 0) & total.isfinite()).all():
        raise ValueError("mle needs at least one row, and finite weights >= 0 that are not all 0.")
    share = (weights / total)[..., None]  # in float64, as float32 sums would hide a lost rank
    loc = (share * x).sum(-2)
    centred = x - loc[..., None, :]
    return Gaussian(loc.to(dtype), linalg.symmetric((share * centred).mT @ centred).to(dtype))


@disable_autocast()
def sample(loc: Array, cov: Array, n: int, generator: torch.Generator | None = None) -> Tensor:
    """`n` draws `[n, ..., d]`. The covariance may be singular."""
    cov, loc = _read_arguments({"cov": cov}, {"loc": loc})
    shape = whole_number(n, "n", 0), *torch.broadcast_shapes(loc.shape, cov.shape[:-1])
    require_memory(3 * cov.itemsize * math.prod(shape), cov.device, f"{n:,} draws", "Lower n.")
    noise = torch.randn(shape, generator=generator, dtype=cov.dtype, device=cov.device)
    return loc + linalg.apply_matrix(linalg.sampling_root(cov), noise)


@disable_autocast()
def affine(loc: Array, cov: Array, A: Array, b: Array) -> Gaussian:
    """The law of `A x + b`, for `A [..., m, d]` and `b [..., m]`. It may be singular."""
    cov, loc, A, b = _read_arguments({"cov": cov}, {"loc": loc}, A=A, b=b)
    if A.ndim < 2 or A.shape[-1] != loc.shape[-1]:
        raise ValueError(f"A must have shape [m, {loc.shape[-1]}], not {list(A.shape)}.")
    if b.shape[-1:] not in ((), (1,), A.shape[-2:-1]):
        raise ValueError(f"b must have shape [..., {A.shape[-2]}], not {list(b.shape)}.")
    A = A.to(cov.dtype)
    return Gaussian(linalg.apply_matrix(A, loc) + b, linalg.symmetric(A @ cov @ A.mT))


@disable_autocast()
def marginal(loc: Array, cov: Array, keep: Indices) -> Gaussian:
    """The law of the `m` coordinates `keep`, in that order: `[..., m]` and `[..., m, m]`."""
    cov, loc = _read_arguments({"cov": cov}, {"loc": loc})
    return Gaussian(*linalg.select_coordinates(loc, cov, _positions(keep, loc.shape[-1], "keep")))


@disable_autocast()
def condition(loc: Array, cov: Array, given: Indices, values: Array) -> Gaussian:
    """The law of the other coordinates, in order, when `x[given] = values [..., len(given)]`.

    For `m` others it is `[..., m]` and `[..., m, m]`. The covariance may be singular. A NaN
    value is integrated out.
    """
    cov, loc, values = _read_arguments({"cov": cov}, {"loc": loc}, values=values)
    given = _positions(given, loc.shape[-1], "given")
    if values.shape[-1:] != (len(given),):
        raise ValueError(f"values must have shape [..., {len(given)}], not {list(values.shape)}.")
    result = linalg.regress(loc, cov, given, values)
    if result.distance.isinf().any():
        raise ValueError(f"The values of coordinates {list(given)} are impossible together.")
    return Gaussian(result.loc, result.covariance)


@disable_autocast()
def product(loc1: Array, cov1: Array, loc2: Array, cov2: Array) -> ScaledGaussian:
    """The pointwise product of two densities: a Gaussian times exp of `log_scale [...]`."""
    cov1, cov2, loc1, loc2 = _read_arguments(
        {"cov1": cov1, "cov2": cov2}, {"loc1": loc1, "loc2": loc2}
    )
    root = _definite_root(cov1 + cov2)
    first, second = linalg.solve_lower(root, cov1).mT, linalg.solve_lower(root, cov2)
    loc = loc1 + linalg.apply_matrix(first, linalg.whiten(root, loc2 - loc1))
    return ScaledGaussian(
        loc, linalg.symmetric(first @ second), _compute_log_prob(root, loc1 - loc2)
    )


@disable_autocast()
def posterior_mean(x: Array, cov: Array, prior_loc: Array, prior_cov: Array) -> Gaussian:
    """The posterior of the mean of rows `x [..., n, d]` whose covariance `cov` is known."""
    cov, prior_cov, x, prior_loc = _read_arguments(
        {"cov": cov, "prior_cov": prior_cov}, {"x": x, "prior_loc": prior_loc}
    )
    _require_rows(x)
    if x.shape[-2] == 0:
        return Gaussian(prior_loc, prior_cov)
    return Gaussian(*product(x.mean(-2), cov / x.shape[-2], prior_loc, prior_cov)[:2])


def _read_arguments(
    covariances: dict[str, Array], vectors: dict[str, Array] | None = None, **others: Array
) -> list[Tensor]:
    """Return the arguments as validated tensors, in order. A vector `[..., d]` may be a number."""
    vectors = vectors or {}
    tensors = _convert_arguments(covariances, vectors | others)
    d = tensors[0].shape[-1] if tensors[0].ndim else 1
    for name, cov in zip(covariances, tensors, strict=False):
        _validate_covariance(cov, d, name)
    for index, name in enumerate(vectors, len(covariances)):
        shape = tensors[index].shape
        if shape[-1:] != (d,) and (name == "x" or shape.numel() != 1):
            raise ValueError(f"{name} must have shape [..., {d}], not {list(shape)}.")
        tensors[index] = tensors[index].expand(*shape[:-1], d)
    return tensors


def _convert_arguments(leading: dict[str, Any], rest: dict[str, Any] | None = None) -> list[Tensor]:
    """Float32 and float64 tensors stay as they are, since a covariance's dtype says how much of it
    is rounding error. The others are float32 if the `leading` argument is, and else float64."""
    arguments = leading | (rest or {})
    floats = [
        each for each in leading.values() if isinstance(each, Tensor) and each.is_floating_point()
    ]
    lead = (floats or list(leading.values()))[0]
    is_narrow = str(getattr(lead, "dtype", "")).endswith(("float32", "float16"))
    dtype = torch.float32 if is_narrow else torch.float64
    device = next((each.device for each in arguments.values() if isinstance(each, Tensor)), None)

    def convert(name: str, value: Any) -> Tensor:
        if not isinstance(value, Tensor) or not value.is_floating_point():
            return as_tensor(value, name).to(device, dtype, copy=True)
        return value if value.itemsize >= 4 else value.to(dtype)

    return [convert(name, value) for name, value in arguments.items()]


def _validate_covariance(cov: Tensor, d: int, argument: str) -> None:
    if cov.shape[-2:] != (d, d):
        raise ValueError(f"{argument} must have shape [..., {d}, {d}], not {list(cov.shape)}.")
    if not cov.numel() or torch._C._are_functorch_transforms_active():  # vmap cannot branch
        return
    cov, share = cov.detach(), linalg.get_rounding_share(cov)
    variance = cov.diagonal(0, -2, -1)
    # A variance of 0 may carry the rounding error of the largest.
    floor = (share * variance.amax(-1, keepdim=True)).clamp(min=torch.finfo(cov.dtype).tiny)
    scale, tolerance = torch.maximum(variance, floor).rsqrt(), max(1e-5, share**0.5)
    correlation = cov * scale[..., None] * scale[..., None, :]
    if not ((correlation - correlation.mT).abs() <= tolerance).all():
        raise ValueError(f"{argument} must be finite and symmetric, as a covariance is.")
    correlation.diagonal(0, -2, -1).add_(torch.where(variance > floor, tolerance, 1))
    if torch.linalg.cholesky_ex(correlation).info.any():
        try:  # this slow test also allows for cancellation, as in a conditional of a smooth kernel
            linalg.cholesky(cov)
        except ValueError:
            raise ValueError(f"{argument} must be positive semidefinite.") from None


def _require_rows(x: Tensor) -> None:
    if x.ndim < 2:
        raise ValueError(f"x must have shape [..., n, d], not {list(x.shape)}.")
    if not x.detach().sum().isfinite() and not x.isfinite().all():
        raise ValueError("x must be finite. For rows with missing values, use px.fit.")


def _compute_log_prob(root: Tensor, centred: Tensor) -> Tensor:
    distance = linalg.whiten(root, centred).square().sum(-1)
    return -(distance + linalg.compute_root_logdet(root) + root.shape[-1] * LOG_2PI) / 2


def _definite_root(cov: Tensor) -> Tensor:
    root = linalg.cholesky(cov)
    if (root.diagonal(0, -2, -1) == 0).any():
        raise ValueError("The covariance is singular, so it has no density. Take a marginal.")
    return root


def _positions(indices: Indices, d: int, argument: str) -> list[int]:
    listed = indices.tolist() if hasattr(indices, "tolist") else indices
    listed = [index.item() if hasattr(index, "item") else index for index in listed]
    if any(type(index) is not int for index in listed):
        raise ValueError(f"{argument} must be whole numbers, not {listed}.")
    positions = [index % d for index in listed if -d <= index < d]
    if len(set(positions)) != len(listed):
        raise ValueError(f"{argument} must be distinct coordinates below {d}, not {listed}.")
    return positions
