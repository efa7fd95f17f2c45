"""Whether cancellation was mild enough for a float32 pass. The limits are empirical.

They aim at errors below 1e-5 in the mean log-likelihood (relative, where that is above 1) and
1e-4 in means and covariances, in a component's own scale. Anything NaN fails them.
"""

import torch
from torch import Tensor

from pyromix.kernels.cuda.float32.records import Gaussians, RawSums


def trusted(mixture: Gaussians, sums: RawSums, total: Tensor | int) -> Tensor:
    """A 0-d bool. The rows' weights are at most 1, and add up to `total`."""
    in_range = (mixture.variance > 1e-16) & (mixture.variance < 1e24)
    # Tiny responsibilities underflow or are skipped, so they must not be all that a component has.
    alive = sums.mass > (total * (1e-7 + 1e-3 * mixture.weights)).clamp(min=1e-3)
    finite = (sums.scores.sum() + sums.second.sum()).isfinite()
    if sums.second.ndim == 3:
        mild = _dense_is_mild(mixture, sums)
    else:
        mild = _diagonal_is_mild(mixture, sums, total)
    return in_range.all() & alive.all() & finite & mild


def _dense_is_mild(mixture: Gaussians, sums: RawSums) -> Tensor:
    """No mean jumps by over 4 of its new deviations, and no covariance is near singular."""
    jump = sums.first / sums.mass[:, None]
    covariance = sums.second / sums.mass[:, None, None] - jump[:, :, None] * jump[:, None]
    variance = covariance.diagonal(0, 1, 2)
    singular = torch.linalg.cholesky_ex(covariance - 1e-4 * variance.diag_embed()).info.any()
    collinear = (mixture.whiten.square() * mixture.variance[:, None] > 100**2).any()
    return (jump.square() <= 16 * variance).all() & ~singular & ~collinear


def _diagonal_is_mild(mixture: Gaussians, sums: RawSums, total: Tensor | int) -> Tensor:
    """The square is expanded about one centre, so every component must be near that."""
    jump = (sums.first / sums.mass[:, None]).square()
    variance = sums.second / sums.mass[:, None] - jump
    cancelling = (mixture.loc - sums.centre).square() / mixture.variance
    reach = cancelling + mixture.spread(sums.centre) / mixture.variance
    drift = 5e-9 * max(64, cancelling.shape[1]) * cancelling.sum(1).amax()
    allowed = 1e-5 * (sums.scores[0] / total + mixture.level).abs().clamp(min=1)
    return (jump <= 400 * variance).all() & (reach <= 400).all() & (drift <= allowed)
