"""Fits the pixels of a photograph and some handwritten digits, and draws both fits.

The data comes with scikit-learn. The pictures go to the folder demo-output.
"""

import pathlib
import time
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits, load_sample_image

import pyromix as px
from pyromix import plot

FOLDER = pathlib.Path("demo-output")


def timed_fit(title: str, family: px.Mixture, x: Any) -> px.Fit:
    """Fits twice, since the first call in a new installation compiles its kernels."""
    times = []
    for _ in range(2):
        start = time.perf_counter()
        fit = px.fit(family, x)
        times.append(time.perf_counter() - start)
    print(f"\n{title}: {times[1]:.2f} s ({times[0]:.2f} s the first time)\n{fit}")
    return fit


def photograph() -> Figure:
    image = load_sample_image("china.jpg")
    pixels = image.reshape(-1, 3)
    fit = timed_fit("A photograph's pixels", px.Mixture(px.Gaussian(), k=8), pixels)
    palette = fit.params["loc"].numpy() / 255
    repainted = palette[fit.predict(pixels)].reshape(image.shape)

    figure = Figure(figsize=(11, 4), layout="constrained")
    panels = {"The photograph": image, "Each pixel as its component's mean, k = 8": repainted}
    for axes, (title, picture) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        axes.imshow(picture)
        axes.set_title(title)
        axes.set_axis_off()
    return figure


def digits() -> Figure:
    ink = load_digits().data > 7
    fit = timed_fit("Handwritten digits", px.Mixture(px.Bernoulli(), k=10), ink)
    shown = ink[:10]
    hidden = np.where(np.arange(64) < 32, shown, np.nan)
    lines = {
        "components": fit,
        "samples": fit.sample(10, seed=0),
        "top halves": hidden,
        "filled in": fit.impute(hidden),
        "originals": shown,
    }
    figure = Figure(figsize=(10, 5), layout="constrained")
    for line, (title, images) in zip(figure.subplots(5, 10), lines.items(), strict=True):
        line[0].set_ylabel(title)
        plot.images(images, axes=line)
    return figure


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for draw in photograph, digits:
        path = FOLDER / f"{draw.__name__}.png"
        draw().savefig(path, dpi=90)
        print(f"\nWrote {path}")
