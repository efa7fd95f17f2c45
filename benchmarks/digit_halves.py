"""Filling in the hidden lower half of unseen digits: a Bernoulli mixture beside independent pixels.

The folder holds `mnist5k.npz`: 5,000 MNIST digits in an array `x`.
"""

import argparse
import pathlib

import numpy as np
from common import print_header, print_row

import pyromix as px


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=pathlib.Path)
    ink = np.load(parser.parse_args().folder / "mnist5k.npz")["x"] > 127
    train, test = np.split(np.random.default_rng(0).permutation(ink), [4000])
    hidden = np.arange(784) >= 392
    print_header("Model", "Wrong pixels of 392, per digit")
    for family in px.Bernoulli(), px.Mixture(px.Bernoulli(), k=10):
        filled = px.fit(family, train).impute(np.where(hidden, np.nan, test)).numpy()
        print_row([f"`{family}`", f"{(filled != test).sum(1).mean():.1f}"])


if __name__ == "__main__":
    main()
