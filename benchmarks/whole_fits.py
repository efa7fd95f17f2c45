"""Whole fits at default settings beside scikit-learn's, on several data sets of each size."""

import statistics

from common import clusters, milliseconds, prepare, print_header, print_row, seconds
from sklearn.mixture import GaussianMixture

import pyromix as px

# Rows, columns and k; scikit-learn's settings; the target ratio.
CASES = [((500, 4, 3), {"n_init": 10, "tol": 1e-6}, 1), ((500_000, 8, 10), {}, 2)]
DATA_SETS = 8


def measure(n: int, d: int, k: int, options: dict[str, float], seed: int) -> list[float]:
    """Our time, the peer's, and by how many nats our log-likelihood is the higher."""
    x, _ = clusters(n, d, k, seed)
    family, peer = px.Mixture(px.Gaussian(), k), GaussianMixture(k, random_state=0, **options)
    fit = px.fit(family, x)
    assert fit.converged
    ours, theirs = seconds(lambda: px.fit(family, x), 2), seconds(lambda: peer.fit(x), 2)
    return [ours, theirs, fit.log_likelihood - n * peer.score(x.astype(float))]


def main() -> None:
    prepare()
    titles = "pyromix", "scikit-learn", "Speed-up: median (least)", "Target"
    print_header("Rows × columns, k", *titles, "Nats gained: median (least)")
    for (n, d, k), options, target in CASES:
        results = [measure(n, d, k, options, seed) for seed in range(DATA_SETS)]
        ours, theirs, gains = zip(*results, strict=True)
        ratios = [b / a for a, b in zip(ours, theirs, strict=True)]
        times = (milliseconds(statistics.median(each)) for each in (ours, theirs))
        speed = f"{statistics.median(ratios):.1f}× ({min(ratios):.1f}×)"
        gain = f"{statistics.median(gains):.1f} ({min(gains):.1f})"
        print_row([f"{n:,} × {d}, {k}", *times, speed, f"{target}×", gain])


if __name__ == "__main__":
    main()
