"""The speed targets for passes and `log_prob`, each beside its peers in one run."""

import argparse
import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import peers
import torch
from common import (
    HAS_TORCHGMM,
    Fitter,
    clusters,
    milliseconds,
    prepare,
    print_header,
    print_row,
    seconds,
    seconds_per_pass,
)
from sklearn.mixture import GaussianMixture

import pyromix as px
from pyromix import kernels


class Line(NamedTuple):
    work: str
    ours: float
    peers: dict[str, float]
    target: float
    error: float  # the largest difference from float64 torch, or from the peer
    size: tuple[float, int]  # the plain algorithm's floating-point operations, and the rows' bytes


def measure(component: Any, x: np.ndarray, init: dict[str, Any]) -> tuple[float, float]:
    """A pass under the slower of MAP and MLE, and the error in the parameters after two."""
    k = len(next(iter(init.values())))
    start = init | {"weights": np.full(k, 1 / k)}
    fit = partial(px.fit, px.Mixture(component, k), x, init=start, tol=0)
    time = max(seconds_per_pass(lambda n, m=m: fit(max_iter=n, method=m)) for m in ("map", "mle"))
    fast = fit(max_iter=2).params
    with mock.patch.object(kernels, "backend", return_value=kernels.blocked):
        exact = fit(max_iter=2).params
    return time, max(float((fast[name] - exact[name]).abs().max()) for name in fast)


def line(
    work: str, ours: tuple[float, float], others: dict[str, Fitter], target: float, size: Any
) -> Line:
    times = {name: seconds_per_pass(fitter, repeats=2) for name, fitter in others.items()}
    return Line(work, ours[0], times, target, ours[1], size)


def size(x: np.ndarray, k: int, structure: str = "full") -> tuple[float, int]:
    """For each row and component: centring, a triangular product, a symmetric one and an `exp`."""
    n, d = x.shape
    return n * k * (8 * d + 20 + (2 * d * d if structure == "full" else 0)), x.nbytes


def machine_limits() -> tuple[float, float]:
    """Float32 operations a second in NumPy's matrix product, and bytes a second from memory."""
    square, long = np.ones((3000, 3000), np.float32), torch.ones(2**28)
    flops = 2 * len(square) ** 3 / seconds(lambda: square @ square, 5)
    return flops, long.nbytes / seconds(long.sum, 5)


def gaussian(n: int, d: int, k: int, structure: str, target: float) -> Iterator[Line]:
    x, centres = clusters(n, d, k)
    init = {"loc": centres, "covariance": peers.identity(structure, k, d)}
    others = {
        "scikit-learn": peers.scikit_learn(x, centres, structure),
        "pomegranate": peers.pomegranate(x, peers.normals(centres, structure)),
    }
    if HAS_TORCHGMM:
        others["torchgmm"] = peers.torchgmm(x, centres, structure)
    ours = measure(px.Gaussian(structure), x, init)
    yield line(
        f"Gaussian, {structure}: {n:,} × {d}, {k}", ours, others, target, size(x, k, structure)
    )


def bernoulli() -> Iterator[Line]:
    rng = np.random.default_rng(0)
    probs = (rng.beta(0.5, 1.5, 784) + 0.05 * rng.normal(size=(10, 784))).clip(0.02, 0.98)
    x = rng.random((60_000, 784), np.float32) < probs[rng.integers(10, size=60_000)]
    ours = measure(px.Bernoulli(), x.view(np.uint8), {"probs": probs})
    others = {"StepMix": peers.stepmix(x.view(np.uint8), 10, "binary")}
    yield line("Bernoulli: 60,000 × 784, 10", ours, others, 15, (4 * x.size * 10, x.nbytes))


def student() -> Iterator[Line]:
    x, centres = clusters(200_000, 8, 8)
    ours = measure(px.StudentT(4.0), x, {"loc": centres, "scale": peers.identity("full", 8, 8)})
    others = {"studenttmixture": peers.studenttmixture(x, 8)}
    yield line("Student-t: 200,000 × 8, 8", ours, others, 20, size(x, 8))


def gaps() -> Iterator[Line]:
    x, centres = clusters(200_000, 10, 8)
    init = {"loc": centres, "covariance": peers.identity("full", 8, 10)}
    complete = {"our complete pass": measure(px.Gaussian(), x, init)[0]}
    holes = np.random.default_rng(0).random(x.shape) < 0.1
    # The second mask has as many gaps in each row, but always in the last columns.
    for mask in holes, np.sort(holes, 1):
        time, error = measure(px.Gaussian(), np.where(mask, np.nan, x), init)
        work = f"10% missing, {len(np.unique(mask, axis=0))} patterns: 200,000 × 10, 8"
        yield Line(work, time, complete, 0.2, error, size(x, 8))


def log_prob() -> Iterator[Line]:
    x, _ = clusters(1_000_000, 8, 16)
    peer = GaussianMixture(16, max_iter=2, random_state=0).fit(x[:20_000])
    params = {"weights": peer.weights_, "loc": peer.means_, "covariance": peer.covariances_}
    density = px.Density(px.Mixture(px.Gaussian(), 16), params)
    error = abs(density.log_prob(x).numpy() - peer.score_samples(x)).max()
    theirs = {"scikit-learn": seconds(lambda: peer.score_samples(x), 3)}
    ours = seconds(lambda: density.log_prob(x), 30)
    yield Line(
        "`log_prob`: 1,000,000 × 8, 16", ours, theirs, 20, error, (size(x, 16)[0] / 2, x.nbytes)
    )


ROWS: list[Callable[[], Iterator[Line]]] = [
    partial(gaussian, 1000, 2, 3, "full", 1),
    partial(gaussian, 1_000_000, 3, 8, "full", 20),
    partial(gaussian, 200_000, 16, 32, "full", 12),
    partial(gaussian, 50_000, 64, 16, "full", 5),
    partial(gaussian, 100_000, 64, 256, "diag", 6),
    bernoulli,
    student,
    gaps,
    log_prob,
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, help="only these rows, counted from 0")
    chosen = parser.parse_args().rows or range(len(ROWS))
    prepare()
    logging.disable(logging.WARNING)
    flops, bandwidth = machine_limits()
    print(f"Limits: {flops / 1e9:.0f} GFLOP/s, {bandwidth / 1e9:.0f} GB/s\n")
    titles = "Speed-up", "Target", "Error", "Of peak arithmetic", "Of peak memory"
    print_header("Work: rows × columns, k", "pyromix", "Peers", *titles)
    lines = (each for row in chosen for each in ROWS[row]())
    for work, ours, others, target, error, (operations, held) in lines:
        ranked = sorted(others, key=others.__getitem__)
        listed = ", ".join(f"{name} {milliseconds(others[name])}" for name in ranked)
        ratios = f"{others[ranked[0]] / ours:.3g}×", f"{target}×"
        shares = f"{operations / ours / flops:.0%}", f"{held / ours / bandwidth:.0%}"
        print_row([work, milliseconds(ours), listed, *ratios, f"{error:.0e}", *shares])


if __name__ == "__main__":
    main()
