"""Which kernel suits a problem, and whether it works on a device."""

import functools
import importlib.util
import warnings
from typing import NamedTuple

import torch

from pyromix.data.rows import Rows
from pyromix.kernels import blocked
from pyromix.kernels.cuda.float32 import launch
from pyromix.kernels.cuda.float32.records import is_spherical
from pyromix.kernels.terms import Quadratic

# On less, the float64 products are too quick to repay seconds of compiling.
FEWEST_ROWS, LEAST_WORK = 2**17, 2**24
TRIAL_ROWS = 1061  # a prime, so that the last tile is ragged


class Variant(NamedTuple):
    """A kernel, and all that its compiled code depends on."""

    kernel: str  # the name of its module
    d: int
    k: int
    spherical: bool
    weighted: bool


def variant_for(rows: Rows, term: Quadratic) -> Variant | None:
    """The kernel that pays for a Gaussian mixture on these rows, if there is one."""
    _, k, d = term.loc.shape
    plain = not rows.gaps and rows.labels is None and rows.x.dtype == torch.float32
    if not plain or term.columns not in (None, tuple(range(rows.x.shape[1]))):
        return None
    if len(rows) < FEWEST_ROWS or len(rows) * k * d < LEAST_WORK or k > 2**14:
        return None
    if term.diagonal:
        kernel = "diagonal"
    elif d <= 8 and k <= 64:
        kernel = "small"
    elif d <= 128:
        kernel = "wide"
    else:
        return None
    return Variant(kernel, d, k, is_spherical(term), rows.weights is not None)


@functools.cache
def works(variant: Variant, device: torch.device) -> bool:
    """Whether the device can run this variant, and it then agrees with `blocked` on a few rows."""
    if not supports_triton(device):
        return False
    try:
        if _agrees(variant, device):
            return True
        reason = "its results are wrong"
    except Exception as error:  # Triton needs a C compiler, a cache folder and a recent driver
        if type(error).__name__ == "OutOfResources":
            return False  # too little shared memory, which Triton finds out before it launches
        reason = f"{type(error).__name__}: {error}"
    message = f"pyromix's {variant.kernel} kernel fails on {device}, so torch is used: {reason}"
    warnings.warn(message, RuntimeWarning, stacklevel=2)
    return False


def supports_triton(device: torch.device) -> bool:
    """Whether Triton is installed, and this is an NVIDIA card with bfloat16 tensor cores."""
    if device.type != "cuda" or torch.version.hip or not importlib.util.find_spec("triton"):
        return False
    return torch.cuda.get_device_capability(device) >= (8, 0)


def _agrees(variant: Variant, device: torch.device) -> bool:
    """Try overlapping components of about unit scale, for which any kernel is accurate."""
    kernel, d, k, spherical, weighted = variant
    generator = torch.Generator("cpu").manual_seed(0)

    def uniform(*shape: int) -> torch.Tensor:
        return torch.rand(shape, generator=generator, dtype=torch.float64, device="cpu").to(device)

    covariance = 1 + uniform(1, k, 1 if spherical else d) / d**0.5
    if kernel != "diagonal":
        axis = uniform(1, k, d, 1)
        covariance = covariance.diag_embed() + axis * axis.mT / d
    term = Quadratic((4 * uniform(1, k, d) - 2) / d**0.5, covariance, kernel == "diagonal")
    x = (4 * uniform(TRIAL_ROWS, d) - 2).float()
    rows = Rows(x, weights=0.5 + uniform(TRIAL_ROWS) if weighted else None)
    weights = uniform(1, k).softmax(1)

    got, want = (
        launch.statistics(kernel, rows, weights, term)[0],
        blocked.statistics(rows, weights, [term]),
    )
    ours, theirs = got.sums[0], want.sums[0]
    if spherical:
        ours, theirs = (each._replace(second=each.second.mean(-1)) for each in (ours, theirs))
    scores = zip(got[:2], want[:2], strict=True)
    moments = zip(ours, theirs, strict=True)
    return all(torch.allclose(a, b, 1e-4, 1e-5 * TRIAL_ROWS) for a, b in scores) and all(
        torch.allclose(a, b, 2e-4, 2e-4 * (1 + TRIAL_ROWS / k)) for a, b in moments
    )
