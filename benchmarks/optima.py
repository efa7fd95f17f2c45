"""How often default settings reach the best known optimum, beside scikit-learn's defaults.

The folder holds `cases.json` and the `.npz` files that it names, each with an array `x`.
"""

import argparse
import json
import pathlib
import statistics
from collections import defaultdict

import numpy as np
from common import prepare, print_header, print_row
from sklearn.mixture import GaussianMixture

import pyromix as px


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=pathlib.Path)
    folder = parser.parse_args().folder
    prepare()
    shortfalls = defaultdict(list)
    for case in json.loads((folder / "cases.json").read_text()):
        x, k, structure = np.load(folder / case["data"])["x"], case["k"], case["covariance"]
        if (case["family"], case["metric"]) != ("gaussian", "loglik") or np.isnan(x).any():
            continue
        x = x.astype(float)
        if case["transform"] == "standardize":
            x = (x - x.mean(0)) / x.std(0)
        ours = px.fit(px.Mixture(px.Gaussian(structure), k), x, method="mle").log_likelihood
        peers = (GaussianMixture(k, covariance_type=structure, random_state=s) for s in range(5))
        theirs = statistics.median(len(x) * peer.fit(x).score(x) for peer in peers)
        for name in case["data"].removesuffix(".npz"), "all":
            shortfalls[name].append((case["value"] - ours, case["value"] - theirs))

    shortfalls["**All**"] = shortfalls.pop("all")
    columns = (
        f"{who}: {what}" for who in ("pyromix", "scikit-learn") for what in ("reached", "worst")
    )
    print_header("Data", "Cases", *columns)
    for name, pairs in shortfalls.items():
        each = ((sum(gaps < 1), f"{max(0, gaps.max()):.1f}") for gaps in np.array(pairs).T)
        print_row([name, len(pairs), *(cell for pair in each for cell in pair)])


if __name__ == "__main__":
    main()
