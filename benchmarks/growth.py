"""How a pass grows with rows and shrinks with threads, and what a new process waits for."""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from common import (
    Fitter,
    clusters,
    milliseconds,
    prepare,
    print_header,
    print_row,
    seconds_per_pass,
)

import pyromix as px

FIRST_FIT = """
import time, torch, pyro
x = torch.randn(500, {d}) + 3 * (torch.rand(500, 1) < 0.4)
start = time.perf_counter()
import pyromix as px
px.fit(px.Mixture(px.Gaussian(), 2), x)
print(time.perf_counter() - start)
"""


def fitter(component: Any, x: np.ndarray, k: int) -> Fitter:
    family = px.Mixture(component, k)
    init = px.fit(family, x[:4000], starts=1, max_iter=3, tol=0)
    return lambda passes: px.fit(family, x, init=init, tol=0, max_iter=passes)


def works() -> Iterator[tuple[str, Any, np.ndarray, int]]:
    yield "Gaussian, full", px.Gaussian(), clusters(5_000_000, 8, 16)[0], 16
    yield "Gaussian, tied", px.Gaussian("tied"), clusters(1_000_000, 50, 12)[0], 12
    yield "Gaussian, diag", px.Gaussian("diag"), clusters(1_000_000, 40, 50)[0], 50
    yield "Student-t", px.StudentT(), clusters(5_000_000, 5, 8)[0], 8
    yield "Bernoulli", px.Bernoulli(), clusters(1_000_000, 200, 12)[0] > 0, 12


def working_megabytes(fit: Fitter) -> float:
    """The peak of what NumPy allocates, which is where the kernels work."""
    tracemalloc.start()
    fit(2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def first_fit(cache: str, d: int) -> float:
    """Seconds beyond importing torch and Pyro, in a new process."""
    command, variables = [sys.executable, "-c", FIRST_FIT.format(d=d)], {"NUMBA_CACHE_DIR": cache}
    return float(subprocess.check_output(command, env=os.environ | variables))


def main() -> None:
    prepare()
    with tempfile.TemporaryDirectory() as cache:
        times = [first_fit(cache, d) for d in (4, 4, 20)]
    print("First fit: {:.1f} s; again {:.2f} s; with other columns {:.2f} s\n".format(*times))
    titles = "A tenth of the rows", "All rows", "Growth", "Memory: tenth, all", "Two threads"
    print_header("Pass: rows × columns, k", *titles)
    timed = partial(seconds_per_pass, duration=0.6)
    for name, component, x, k in works():
        few, many = fitter(component, x[: len(x) // 10], k), fitter(component, x, k)
        torch.set_num_threads(1)
        alone = timed(many)
        torch.set_num_threads(2)
        short, long = timed(few), timed(many)
        memory = f"{working_megabytes(few):.0f}, {working_megabytes(many):.0f} MB"
        cells = milliseconds(short), milliseconds(long), f"{long / short:.1f}×", memory
        print_row([f"{name}: {len(x):,} × {x.shape[1]}, {k}", *cells, f"{alone / long:.2f}×"])


if __name__ == "__main__":
    main()
