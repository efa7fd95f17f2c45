"""Cholesky factors of covariances that may be singular, and regression with them.

Nothing here validates its arguments: `pyromix.gaussian` does that for users.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

MAX_DEVIATIONS = 8  # of its rounding error, by which a determined coordinate may be off
NOISY_SHARE = 100  # times the usual rounding error, from which a conditional may be indefinite
RIDGE_ULPS = 4  # for each given coordinate; enough for a singular matrix to have a Cholesky factor


class Regression(NamedTuple):
    """A conditional Gaussian, and how the given values sit in their own marginal."""

    loc: Tensor
    covariance: Tensor
    distance: Tensor  # squared Mahalanobis distance; inf if the values are impossible
    logdet: Tensor  # over the given coordinates that vary freely
    rank: Tensor  # how many of them do
    slopes: Tensor  # [..., others, given]: of `loc` in the values


def select_coordinates(loc: Tensor, cov: Tensor, keep: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Return the mean `[..., m]` and covariance `[..., m, m]` of the coordinates `keep`."""
    if list(keep) == list(range(loc.shape[-1])):
        return loc, cov
    index = torch.tensor(keep, dtype=torch.long, device=cov.device)
    return loc.index_select(-1, index), cov.index_select(-2, index)[..., index]


def regress(loc: Tensor, cov: Tensor, given: Sequence[int], values: Tensor) -> Regression:
    """Condition on `x[given] = values [..., len(given)]`, in which NaN is integrated out."""
    rest = sorted(set(range(loc.shape[-1])) - set(given))
    g, (loc, cov) = len(given), select_coordinates(loc, cov, [*given, *rest])
    block, cross, before = cov[..., :g, :g], cov[..., :g, g:], cov[..., g:, g:]
    residual, absent = values - loc[..., :g], values.isnan()
    if gaps := bool(absent.any()):  # an absent coordinate becomes one that tells nothing
        residual, cross = residual.masked_fill(absent, 0), cross * ~absent[..., None]
        block = block * ~(absent[..., None] | absent[..., None, :]) + torch.diag_embed(absent)

    root, variance = cholesky(block), block.detach().diagonal(0, -2, -1)
    fixed = root.diagonal(0, -2, -1) == 0
    if singular := bool(fixed.any()):
        root = root + torch.diag_embed(fixed)
    inverse, gain = _inverse(root), solve_lower(root, cross)
    white = apply_matrix(inverse, residual.to(cov.dtype))
    distance = white.square().sum(-1)
    logdet = compute_root_logdet(root)
    if singular:
        # A coordinate that the earlier ones fix tells nothing new. But under a smooth kernel the
        # rank is unclear, and leaving those out would extrapolate from the first few. So all are
        # used, with a ridge at the level of rounding, and must then be fitted closely.
        distance = (white * ~fixed).square().sum(-1)
        ridge = RIDGE_ULPS * g * torch.finfo(cov.dtype).eps * variance * fixed.any(-1, keepdim=True)
        is_constant = variance == 0
        root = torch.linalg.cholesky(block + torch.diag_embed(ridge + is_constant))
        inverse, gain = _inverse(root), solve_lower(root, cross)
        white = apply_matrix(inverse, residual.to(cov.dtype))
        fit_error = (ridge + is_constant) * apply_matrix(inverse.mT, white)
        size = (residual.abs() / variance.sqrt()).masked_fill(is_constant, 0).amax(-1, keepdim=True)
        slack = MAX_DEVIATIONS * ridge.sqrt() * (1 + size)
        wrong = fit_error.abs() > slack + get_rounding_share(cov) * loc[..., :g].abs()
        distance = distance.masked_fill(wrong.any(-1), math.inf)

    slopes, after = gain.mT @ inverse, symmetric(before - gain.mT @ gain)
    noise = _noise(slopes, variance) + get_rounding_share(cov) * before.diagonal(0, -2, -1)
    if singular:
        noise = noise + 2 * (slopes.square() * ridge[..., None, :]).sum(-1)
    if not (varies := after.diagonal(0, -2, -1) > noise).all():
        after = after * (varies[..., None] & varies[..., None, :])
    # Rounding at the scale of `before` can leave a much narrower `after` indefinite.
    if (varies & (noise > NOISY_SHARE * get_rounding_share(cov) * after.diagonal(0, -2, -1))).any():
        after = _clip_eigenvalues(after)
    shifted = loc[..., g:] + apply_matrix(gain.mT, white)
    rank = g - (fixed | absent if gaps else fixed).sum(-1)
    return Regression(shifted, after, distance, logdet, rank, slopes)


def cholesky(cov: Tensor) -> Tensor:
    """A lower triangle L with L Lᵀ = `cov`, and a zero column where `cov` loses rank."""
    variance = cov.detach().diagonal(0, -2, -1)
    root, failed = torch.linalg.cholesky_ex(cov)
    # Success alone proves nothing: rounding lets many singular matrices through.
    if not failed.any() and (_noise(_inverse(root.detach()), variance) < 1).all():
        return root

    eye = torch.eye(cov.shape[-1], dtype=cov.dtype, device=cov.device)
    columns, left, mix = [], cov, eye.expand_as(cov)  # left is the covariance of mix @ x
    for j in range(cov.shape[-1]):
        pivot = left[..., j, j]
        free = pivot > _noise(mix[..., j, None, :], variance)[..., 0]
        scale = (free / torch.where(free, pivot, 1).sqrt())[..., None]
        column = left[..., j] * scale
        left = left - column[..., None] * column[..., None, :]
        slopes = (column * scale).detach() * (eye[j].cumsum(0) - eye[j])
        mix = mix - slopes[..., None] * mix[..., j, None, :]
        columns.append(column)
    size = apply_matrix(mix.square(), variance).sqrt()
    if not (
        left.abs() <= get_rounding_share(cov) ** 0.5 * size[..., None] * size[..., None, :]
    ).all():
        raise ValueError("The covariance must be finite, symmetric and positive semidefinite.")
    return torch.stack(columns, -1).tril()


def sampling_root(cov: Tensor) -> Tensor:
    """A lower triangle L with L Lᵀ = `cov` to rounding, even where its rank is unclear.

    `cholesky` must decide the rank, and for a smooth kernel matrix that costs it much accuracy.
    """
    root = cholesky(cov)
    if root.diagonal(0, -2, -1).all():
        return root
    sd = cov.diagonal(0, -2, -1).sqrt()[..., None]
    units = (sd * sd.mT).clamp(min=torch.finfo(cov.dtype).tiny)
    if ((root @ root.mT - cov).abs() <= 4 * get_rounding_share(cov) * units).all():
        return root
    values, vectors = torch.linalg.eigh(cov / units)
    kept = values > get_rounding_share(cov)
    return (
        sd
        * torch.linalg.qr((vectors * (values.where(kept, 1).sqrt() * kept)[..., None, :]).mT).R.mT
    )


def solve(matrix: Tensor, right: Tensor) -> Tensor:
    """`matrix⁻¹ right` for a batch of square matrices; not finite where one is singular."""
    if matrix.is_cpu and matrix.ndim > 2 and matrix.shape[-1] > 128:
        # After `torch.set_num_threads`, MKL can hang on a batch of large ones.
        return torch.stack([solve(*pair) for pair in zip(matrix, right, strict=True)])
    return torch.linalg.solve_ex(matrix, right).result


def symmetric(matrix: Tensor) -> Tensor:
    """The symmetric part of `matrix [..., d, d]`."""
    return (matrix + matrix.mT) / 2


def compute_logdet(cov: Tensor) -> Tensor:
    """Return the log-determinant `[...]`; −inf for a singular covariance."""
    return compute_root_logdet(cholesky(cov))


def get_rounding_share(cov: Tensor) -> float:
    """The share of a variance below which what is left of it is rounding error."""
    return torch.finfo(cov.dtype).eps * (1024 if cov.dtype == torch.float64 else 8)


def _clip_eigenvalues(cov: Tensor) -> Tensor:
    """Return the nearest positive semidefinite matrix, with the gradient of `cov` itself."""
    sd = cov.detach().diagonal(0, -2, -1).sqrt()[..., None]
    values, vectors = torch.linalg.eigh((cov.detach() / (sd * sd.mT)).nan_to_num(0, 0, 0))
    root = sd * vectors * values.clamp(min=0).sqrt()[..., None, :]
    return symmetric(root @ root.mT) + (cov - cov.detach())


def _noise(mix: Tensor, variance: Tensor) -> Tensor:
    """`[..., m]`: the rounding error in the variance of `mix @ x`. Large terms that cancel leave
    a large one."""
    share = torch.finfo(mix.dtype).eps * (16 if mix.dtype == torch.float64 else 8)
    return share * (mix.square() * variance[..., None, :]).sum(-1)


def compute_root_logdet(root: Tensor) -> Tensor:
    """Return the log-determinant of L Lᵀ for L = `root`."""
    return 2 * root.diagonal(0, -2, -1).log().sum(-1)


def solve_lower(root: Tensor, right: Tensor) -> Tensor:
    """Return `root⁻¹ right` for a lower triangle."""
    return torch.linalg.solve_triangular(root, right, upper=False)


def apply_matrix(matrix: Tensor, vector: Tensor) -> Tensor:
    """Return `matrix [..., m, d]` times `vector [..., d]`, broadcast."""
    if vector.numel() * matrix.numel() < 2**16:  # then it is the call that costs
        return (matrix * vector.unsqueeze(-2)).sum(-1)
    # Unlike matmul, einsum does not copy the matrix for each vector that it broadcasts over.
    dtype = torch.promote_types(matrix.dtype, vector.dtype)
    return torch.einsum("...ij,...j->...i", matrix.to(dtype), vector.to(dtype))


def whiten(root: Tensor, vector: Tensor) -> Tensor:
    """Return `root⁻¹ vector`, broadcast."""
    # Solve for the d×d map, not against the rows: CUDA's solver is wrong past 524,280 of them.
    return apply_matrix(_inverse(root), vector.to(root.dtype))


def _inverse(root: Tensor) -> Tensor:
    return solve_lower(root, torch.eye(root.shape[-1], dtype=root.dtype, device=root.device))
