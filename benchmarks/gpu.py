"""One EM pass of a Gaussian mixture on a card, with its M step, beside torchgmm.

python benchmarks/gpu.py [--shape STRUCTURE ROWS COLUMNS K]

A file named cuda.py here would hide the `cuda` package that torch imports.
"""

import argparse
import logging
import sys
from unittest import mock

import torch
from common import HAS_TORCHGMM, Fitter, milliseconds, prepare, print_header, print_row, seconds
from torch import Tensor

import pyromix as px
from pyromix import kernels
from pyromix.inference.captured import PATIENCE

DEVICE = "cuda"
# Structure, rows, columns and k, and the target ratio to torchgmm on an H100 or H200.
SHAPES = {
    ("full", 10_000, 2, 3): "–",
    ("full", 10_000_000, 3, 8): "30×",
    ("full", 2_000_000, 16, 32): "20×",
    ("full", 1_000_000, 64, 16): "10×",
    ("full", 1_000_000, 128, 1024): "10×",
    ("diag", 1_000_000, 64, 256): "7×",
    ("spherical", 1_000_000, 128, 1024): "7×",
}


def clusters(n: int, d: int, k: int) -> tuple[Tensor, Tensor]:
    """Float32 rows from unit-variance clusters, and their centres, about 6 deviations apart."""
    torch.manual_seed(0)
    centres = torch.randn(k, d, device=DEVICE) * 6 / (2 * d) ** 0.5
    return centres[torch.arange(n, device=DEVICE) % k] + torch.randn(n, d, device=DEVICE), centres


def pyromix(structure: str, x: Tensor, centres: Tensor) -> Fitter:
    k, d = centres.shape
    unit = {
        "full": torch.eye(d).repeat(k, 1, 1),
        "diag": torch.ones(k, d),
        "spherical": torch.ones(k),
    }
    weights = torch.full((k,), 1 / k, dtype=torch.float64)
    init = {"weights": weights, "loc": centres, "covariance": unit[structure]}
    family = px.Mixture(px.Gaussian(structure), k)
    return lambda passes: px.fit(family, x, method="mle", init=init, tol=0, max_iter=passes)


def torchgmm(structure: str, x: Tensor, centres: Tensor) -> Fitter:
    from torchgmm.bayes import GaussianMixture

    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    return lambda passes: GaussianMixture(
        len(centres),
        covariance_type=structure,
        init_means=centres,
        convergence_tolerance=0,
        trainer_params={"max_epochs": passes, "accelerator": DEVICE, "devices": 1} | quiet,
    ).fit(x)


def seconds_per_pass(fit: Fitter, short: int) -> float:
    """The difference between two fits, so that set-up, compiling and capturing cancel."""

    def timed(passes: int, repeats: int) -> float:
        return seconds(lambda: (fit(passes), torch.cuda.synchronize()), repeats)

    fit(short)
    base = timed(short, 2)
    rough = max(timed(short + 4, 1) - base, base / 50) / 4
    extra = int(min(500, max(4, 1 / rough)))
    return (timed(short + extra, 2) - base) / extra


def error(fit: Fitter) -> float:
    """The largest difference in any parameter from the float64 definition, after one update."""
    fast = fit(1).params
    with mock.patch.object(kernels, "backend", return_value=kernels.blocked):
        exact = fit(1).params
    return max(float((fast[name] - exact[name]).abs().max()) for name in fast)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", nargs=4)
    shape = parser.parse_args().shape
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA card, and torch finds none.")
    print(torch.cuda.get_device_name())
    prepare()
    logging.disable(logging.WARNING)
    if not HAS_TORCHGMM:
        print("torchgmm is not installed, so pyromix is timed alone.\n")
    print_header("Shape", "pyromix", "torchgmm", "Speed-up", "Target", "Error")
    shapes = {(shape[0], *map(int, shape[1:])): "–"} if shape else SHAPES
    for (structure, n, d, k), target in shapes.items():
        problem = structure, *clusters(n, d, k)
        own, peer = seconds_per_pass(pyromix(*problem), PATIENCE + 2), ["–", "–"]
        if HAS_TORCHGMM:
            try:
                theirs = seconds_per_pass(torchgmm(*problem), 1)
                peer = [milliseconds(theirs), f"{theirs / own:.1f}×"]
            except torch.OutOfMemoryError:
                peer[0] = "out of memory"
        name = f"{n:,} × {d}, k={k}, {structure}"
        print_row([name, milliseconds(own), *peer, target, f"{error(pyromix(*problem)):.0e}"])


if __name__ == "__main__":
    main()
