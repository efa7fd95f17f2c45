"""Data and timing that the benchmarks share."""

import importlib.util
import platform
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

Fitter = Callable[[int], Any]  # makes that many EM passes, from a fixed start
HAS_TORCHGMM = importlib.util.find_spec("torchgmm") is not None


def prepare() -> None:
    """Silence the peers, which warn when stopped after a fixed number of passes."""
    warnings.simplefilter("ignore")
    print(f"{platform.machine()}, {torch.get_num_threads()} threads, torch {torch.__version__}\n")


def clusters(n: int, d: int, k: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Float32 rows from overlapping unit-variance clusters, and their centres, from N(0, 16/d)."""
    rng = np.random.default_rng(seed)
    centres = (rng.normal(size=(k, d)) * 4 / np.sqrt(d)).astype(np.float32)
    x = rng.standard_normal((n, d), np.float32)
    for start in range(0, n, 2**16):  # in blocks, so that the data sets no peak of memory
        block = x[start : start + 2**16]
        block += centres[rng.integers(k, size=len(block))]
    return x, centres


def seconds(call: Callable[[], Any], repeats: int = 1) -> float:
    """The quickest of some calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def seconds_per_call(call: Callable[[], Any], duration: float = 0.25) -> float:
    """The quickest of as many calls as fill `duration`, after one that may compile."""
    call()
    first = seconds(call)
    repeats = min(int(duration / first), 200)
    return min(first, seconds(call, repeats)) if repeats else first


def seconds_per_pass(fit: Fitter, repeats: int = 3, duration: float = 0.4) -> float:
    """The difference between a long and a short fit, so that set-up cancels."""
    slow = seconds(partial(fit, 1)) > duration  # then one call is steady enough
    repeats, extra = 1 if slow else repeats, 2
    short = seconds(partial(fit, 1), repeats)
    # The passes must outweigh the set-up, or its noise would swamp them.
    wanted = max(duration, short / 2)
    while True:
        gap = seconds(partial(fit, 1 + extra)) - short
        if gap >= wanted or extra == 200:  # which may be a hiccup, so try again
            gap = min(gap, seconds(partial(fit, 1 + extra), max(1, repeats - 1)) - short)
            if gap >= wanted / 2 or extra == 200:
                return gap / extra
        extra = int(min(extra * np.clip(1.2 * wanted / max(gap, 1e-9), 1.5, 8), 200))


def milliseconds(time: float) -> str:
    """Three significant digits."""
    return f"{time * 1e3:,.0f} ms" if time >= 0.1 else f"{time * 1e3:.3g} ms"


def print_header(*titles: str) -> None:
    """The top of a Markdown table."""
    print_row(titles)
    print_row(["---"] * len(titles))


def print_row(cells: Sequence[Any]) -> None:
    """One line of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)
