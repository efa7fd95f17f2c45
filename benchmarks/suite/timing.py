"""Timing pyromix and its peers on one piece of work."""

import contextlib
import math
import os
import pathlib
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from common import Fitter, seconds, seconds_per_call, seconds_per_pass

MCLUST_MODELS = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}
PATIENCE = 30  # seconds, after which a peer's call is given up
Timer = Callable[[], float]


class Contest(NamedTuple):
    """Each side's timer. A peer that cannot do the work takes for ever."""

    ours: Timer
    peers: dict[str, Timer]


def passes(fit: Fitter) -> Timer:
    return partial(seconds_per_pass, fit, repeats=2, duration=0.12)


def calls(call: Callable[..., Any], *args: Any, **options: Any) -> Timer:
    return partial(seconds_per_call, partial(call, *args, **options))


def mclust(work: str, x: np.ndarray, k: int, structure: str) -> Timer:
    """Timed inside R, if the variable RSCRIPT names an Rscript that has mclust."""

    def timer() -> float:
        if "RSCRIPT" not in os.environ:
            return math.inf
        with tempfile.NamedTemporaryFile() as rows:
            x.astype(float).tofile(rows.name)
            program = pathlib.Path(__file__).with_name("mclust.R")
            arguments = program, rows.name, *x.shape, k, MCLUST_MODELS[structure], work
            command = [os.environ["RSCRIPT"], *map(str, arguments)]
            return float(subprocess.run(command, check=True, capture_output=True).stdout)

    return timer


def fastest(peers: dict[str, Timer]) -> tuple[str, float]:
    """The quickest peer and its time. One that is far behind an earlier one is cut short."""
    times, patience = {"none": math.inf}, PATIENCE
    for name, timer in peers.items():

        def attempt(name: str = name, timer: Timer = timer) -> None:
            times[name] = timer()

        try:
            with _at_most(patience):
                took = seconds(attempt)
            patience = min(patience, 1 + 1.5 * took) if times[name] < math.inf else patience
        except (ValueError, RuntimeError, TimeoutError, subprocess.SubprocessError) as error:
            print(f"  {name}: {type(error).__name__} {str(error)[:60]}", file=sys.stderr)
    return min(times.items(), key=lambda pair: pair[1])


@contextlib.contextmanager
def _at_most(limit: float) -> Iterator[None]:
    def give_up(*_: Any) -> None:
        raise TimeoutError(f"after {limit:.0f} s")

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, limit)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
