"""The inputs: shapes drawn at random, held in every way that users hold them."""

import itertools
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import peers
import polars as pl
import torch

HOLDERS: dict[str, Callable[[np.ndarray], Any]] = {
    "array": lambda x: x,
    "pandas": pd.DataFrame,
    "tensor": torch.from_numpy,
    "batches": lambda x: np.array_split(x, 8),
    "Polars": lambda x: pl.DataFrame(x, orient="row"),
}
# Columns and k at the ends of their ranges.
EDGES = [(1, 2), (784, 2), (2, 1024), (40, 1), (200, 8)]


@dataclass
class Case:
    """Unit-variance clusters. Their centres are from N(0, 16/d), or ten times as far apart."""

    n: int
    d: int
    k: int
    holder: str
    dtype: type
    apart: bool

    @property
    def small(self) -> bool:
        return self.n < 2000

    def __str__(self) -> str:
        spacing = "apart" if self.apart else "overlapping"
        return f"{self.n:,} × {self.d}, {self.k}; {self.dtype.__name__} {self.holder}, {spacing}"

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng([self.n, self.d, self.k])

    @cached_property
    def centres(self) -> np.ndarray:
        spread = (40 if self.apart else 4) / np.sqrt(self.d)
        return (spread * self.rng.normal(size=(self.k, self.d))).astype(self.dtype)

    @cached_property
    def labels(self) -> np.ndarray:
        return self.rng.permutation(self.n) % self.k

    @cached_property
    def x(self) -> np.ndarray:
        return self.centres[self.labels] + self.rng.standard_normal((self.n, self.d), self.dtype)

    @cached_property
    def table(self) -> Any:
        """The rows as peers get them: in the same holder, but never in batches."""
        return self.held(self.x, batches=False)

    @property
    def weights(self) -> np.ndarray:
        return np.full(self.k, 1 / self.k)

    def start(self, structure: str = "full", key: str = "covariance") -> dict[str, np.ndarray]:
        """The true parameters."""
        matrix = peers.identity(structure, self.k, self.d)
        return {"weights": self.weights, "loc": self.centres, key: matrix}

    def held(self, x: np.ndarray, batches: bool = True) -> Any:
        """`x` as this case's user holds it. Not every call takes batches."""
        return x if self.holder == "batches" and not batches else HOLDERS[self.holder](x)


def cases(feature: str, seed: int, every_edge: bool) -> Iterator[Case]:
    """A small case, and large ones of about equal work: at random, and at an edge."""
    rng = np.random.default_rng([seed, zlib.crc32(feature.encode())])
    small = int(rng.integers(300, 1500)), int(rng.integers(2, 7)), int(rng.integers(2, 6))
    drawn = np.exp(rng.uniform(0.7, [5, 4.5])).astype(int).tolist()
    edge = EDGES[rng.integers(len(EDGES))]
    sizes = [drawn, *(EDGES if every_edge else [edge])]
    if feature.endswith("one Gaussian"):
        small, sizes = (*small[:2], 1), [(d, 1) for d, _ in sizes]
    if feature.startswith("condition"):  # one column would leave nothing to give
        sizes = [(max(d, 2), k) for d, k in sizes]
    large = [(_rows(d, k), d, k) for d, k in sizes]
    holders = itertools.cycle(rng.permutation(list(HOLDERS)).tolist())
    for shape, holder in zip([small, *large], holders, strict=False):
        yield Case(*shape, holder, (np.float32, np.float64)[rng.integers(2)], rng.random() < 0.4)


def _rows(d: int, k: int) -> int:
    return min(10**6, max(int(4e7 / (k * (d + 12) * (1 + d / 60))), 10 * k, 5 * d * k))
