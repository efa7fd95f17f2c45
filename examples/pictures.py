"""Draws the pictures of the README and the manual into docs/images, from scikit-learn's data."""

import io
import pathlib

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_digits, load_iris

import pyromix as px
from pyromix import plot

FOLDER = pathlib.Path(__file__).parents[1] / "docs" / "images"


def save(figure: Figure, name: str, dpi: int) -> None:
    """With a palette, the file is much smaller."""
    full = io.BytesIO()
    figure.savefig(full, dpi=dpi)
    small = Image.open(full).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1)
    small.save(FOLDER / name, optimize=True)


iris, digits = load_iris(as_frame=True).data, load_digits().data
fit = px.fit(px.Mixture(px.Gaussian(), k=3), iris)
save(plot.pairs(fit, iris)[0, 0].figure, "readme.png", 110)

gallery = Figure(figsize=(13, 8.6), layout="constrained")
top, bottom = gallery.subfigures(2, 1, height_ratios=[5.5, 1])
axes, ink = top.subplots(2, 3).ravel(), digits > 7
mixture = px.fit(px.Mixture(px.Bernoulli(), k=10), ink)
lattice = [(pixel % 8, -(pixel // 8)) for pixel in range(64)]

plot.density(fit, iris, "petal length (cm)", ax=axes[0])
plot.density(fit, iris, ["petal length (cm)", "petal width (cm)"], ax=axes[1])
plot.selection(px.select([px.Gaussian(), px.Gaussian("tied")], iris, range(1, 7)), ax=axes[2])
plot.convergence(mixture, ax=axes[3])
plot.graph(px.graphical_lasso(np.cov(digits.T), 10.0), lattice, ax=axes[4])
plot.comparison(px.compare(px.Bernoulli(), ink[:40], ink[40:]), ax=axes[5])
plot.images(mixture, axes=bottom.subplots(1, 10))

names = "density", "density", "selection", "convergence", "graph", "comparison"
for ax, name in zip(axes, names, strict=True):
    ax.set_title(name, fontweight="bold")
bottom.suptitle("images", fontweight="bold")
save(gallery, "gallery.png", 90)
