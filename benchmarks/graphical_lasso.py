"""Time the graphical lasso beside R's glassoFast and glasso, and scikit-learn.

    python benchmarks/graphical_lasso.py DATA --rscript PATH [--rscript PATH]

DATA is a folder with `mnist5k.npz`, whose `x` holds 5,000 MNIST digits as values from 0 to 255.
Each R package runs under the first Rscript that has it. Every solver keeps its default
tolerance; its gap is its objective minus a lower bound on the minimum, proven to within 1e-9.
"""

import argparse
import functools
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import covariance

from pyromix.priors.lasso import graphical_lasso

Timed = tuple[float, np.ndarray]  # seconds, and the precision
Solver = Callable[[np.ndarray, float], Timed]

# Each solver gets the best of this many runs, or of as many as start within the time.
RUNS, SECONDS = 7, 4

R_PROGRAM = f"""
args <- commandArgs(TRUE)
solver <- getExportedValue(args[1], args[1])
d <- as.integer(args[3])
S <- matrix(readBin(args[2], "double", d * d), d)
times <- c()
while (length(times) < {RUNS} && sum(times) < {SECONDS})
  times <- c(times, system.time(fit <- solver(S, as.numeric(args[4])))[["elapsed"]])
writeBin(c(min(times), fit$wi), args[2])
"""


def factors(d: int, count: int = 5, rows: int = 1000) -> np.ndarray:
    rng = np.random.default_rng(0)
    common = rng.normal(size=(rows, count)) @ rng.normal(size=(count, d))
    return np.corrcoef((common + 1.5 * rng.normal(size=(rows, d))).T)


def chain(d: int, rows: int = 2000, correlation: float = 0.5) -> np.ndarray:
    """Each column depends on the one before, so the true precision is tridiagonal."""
    columns = np.random.default_rng(0).normal(size=(d, rows))
    for j in range(1, d):
        columns[j] = correlation * columns[j - 1] + np.sqrt(1 - correlation**2) * columns[j]
    return np.corrcoef(columns)


def digits(folder: Path) -> np.ndarray:
    return np.cov(np.load(folder / "mnist5k.npz")["x"].reshape(-1, 784).T / 255, ddof=0)


def best_time(solve: Callable[[], np.ndarray]) -> Timed:
    times: list[float] = []
    while len(times) < RUNS and sum(times) < SECONDS:
        start = time.perf_counter()
        precision = solve()
        times.append(time.perf_counter() - start)
    return min(times), precision


def run_ours(s: np.ndarray, penalty: float) -> Timed:
    return best_time(lambda: graphical_lasso(s, penalty).precision.numpy())


def run_sklearn(s: np.ndarray, penalty: float) -> Timed:
    warnings.simplefilter("ignore")
    # It leaves the diagonal unpenalised; adding the penalty to S poses the same problem as ours.
    shifted = s + penalty * np.eye(len(s))
    return best_time(lambda: covariance.graphical_lasso(shifted, penalty)[1])


def run_r(rscript: str, package: str, limit: float, s: np.ndarray, penalty: float) -> Timed:
    with tempfile.TemporaryDirectory() as folder:
        program, matrix = Path(folder, "solve.R"), Path(folder, "matrix")
        program.write_text(R_PROGRAM)
        s.tofile(matrix)
        command = [rscript, program, package, matrix, str(len(s)), str(penalty)]
        subprocess.run(command, check=True, timeout=limit)
        answer = np.fromfile(matrix)
    return answer[0], answer[1:].reshape(s.shape)


def in_child(work: Callable[..., Any], limit: float | None, *args: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply_async(work, args).get(limit)


def find_solvers(rscripts: list[str], limit: float) -> dict[str, Solver]:
    solvers: dict[str, Solver] = {"pyromix": run_ours}
    for package in ("glassoFast", "glasso"):
        for rscript in rscripts:
            probe = subprocess.run([rscript, "-e", f"library({package})"], capture_output=True)
            if probe.returncode == 0:
                solvers[package] = functools.partial(run_r, rscript, package, limit)
                break
        else:
            print(f"Skipping {package}: no --rscript has it.", file=sys.stderr)
    solvers["scikit-learn"] = functools.partial(in_child, run_sklearn, limit)
    return solvers


def objective(s: np.ndarray, penalty: float, precision: np.ndarray) -> float:
    precision = (precision + precision.T) / 2
    logdet = 2 * np.log(np.linalg.cholesky(precision).diagonal()).sum()
    return (s * precision).sum() - logdet + penalty * abs(precision).sum()


def compare(solvers: dict[str, Solver], s: np.ndarray, penalty: float) -> list[str]:
    """One table cell per solver. Ours comes first, and the others are measured against it."""
    tight = graphical_lasso(s, penalty, tol=1e-9)
    bound = objective(s, penalty, tight.precision.numpy()) - tight.gap
    cells, ours = [], None
    for solve in solvers.values():
        try:
            seconds, precision = solve(s, penalty)
            gap = objective(s, penalty, precision) - bound
        except (subprocess.TimeoutExpired, multiprocessing.TimeoutError):
            cells.append("over the limit")
        except (FloatingPointError, np.linalg.LinAlgError, subprocess.CalledProcessError):
            cells.append("fails")
        else:
            ratio = "" if ours is None else f" ({seconds / ours:.1f}×)"
            cells.append(f"{seconds * 1000:,.0f} ms{ratio}, gap {gap:.0e}")
            ours = ours or seconds
    return cells


def large_problem() -> str:
    s = chain(5000)
    graphical_lasso(chain(10), 0.1)  # load the compiled kernels
    start = time.perf_counter()
    result = graphical_lasso(s, 0.1)
    seconds = time.perf_counter() - start
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return (
        f"Chain, 5,000 columns, λ = 0.1: {seconds:.2f} s, gap {result.gap:.0e}, "
        f"{peak / 1e9:.2f} GB at the peak for the whole process."
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--rscript", action="append", default=[], metavar="PATH")
    parser.add_argument("--limit", type=float, default=30, help="seconds per peer and problem")
    args = parser.parse_args()

    solvers = find_solvers(args.rscript, args.limit)
    problems = {
        "Five factors, 450 columns": (factors(450), 0.1),
        "MNIST pixels, 784 columns": (digits(args.data), 0.01),
        "Chain, 1,000 columns": (chain(1000), 0.1),
    }
    print("| Problem | λ |", " | ".join(solvers), "|")
    print("|---" * (len(solvers) + 2) + "|")
    for name, (s, penalty) in problems.items():
        print(f"| {name} | {penalty} |", " | ".join(compare(solvers, s, penalty)), "|", flush=True)
    print("\n" + in_child(large_problem, None))


if __name__ == "__main__":
    main()
