"""`px.compare`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pyromix.data.batches import read_batch
from pyromix.data.cells import Cells
from pyromix.data.rows import Rows
from pyromix.data.training import encode_batch, informative, normalize_weights
from pyromix.families.base import Family
from pyromix.inference.explorer import Settings
from pyromix.priors.base import Method
from pyromix.results import relabelling
from pyromix.results.fit import Fit
from pyromix.results.report import Report
from pyromix.workflow.fitting import solve
from pyromix.workflow.folds import FOLDS, folds
from pyromix.workflow.problem import Problem
from pyromix.workflow.progress import passes_bar

METHODS: tuple[Method, ...] = "mle", "map", "vb"


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `px.compare`.

    Attributes:
        fits: the fits that exist, by method.
        table: a row for every method, with its scores or the reason that it has no fit.
    """

    fits: dict[str, Fit]
    table: Report

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()


def compare(
    family: Family,
    x: Any,
    x_test: Any = None,
    *,
    weights: Any = None,
    sampling_weights: Any = None,
    labels: Any = None,
    seed: int = 0,
    device: Any = None,
    progress: bool | None = None,
) -> Comparison:
    """Fit by MLE, MAP and VB, and set the results side by side.

    In the table, `train` and `heldout` are mean log-likelihoods, and `zero_rows` counts held-out
    rows of probability 0. Rows with no observed value are not counted. Without `x_test`, rows are
    held out over five folds. Each `Δ` column is a parameter's largest difference from the MAP fit,
    once the components are matched. A method that fails or does not apply has its reason in `note`.
    """
    weighting = {"weights": weights, "sampling_weights": sampling_weights}
    problem = Problem.read(
        family, x, device, also=x_test, whole=x_test is None, labels=labels, **weighting
    )
    problem.check_size()
    model, settings = problem.model, problem.settings(None, None, None, seed)
    test = None if x_test is None else _read_test_rows(problem, x_test, weighting)

    fits: dict[str, Fit] = {}
    table = Report()
    with passes_bar(progress, "Comparing") as tick:
        for method in METHODS:
            line: dict[str, Any] = {"method": method} | dict.fromkeys(
                ("train", "heldout", "zero_rows")
            )
            line |= dict.fromkeys(f"Δ {name}" for name in model.slots) | {"note": ""}
            try:
                fit = fits[method] = solve(problem, method, settings, tick)
                line |= {
                    "train": fit.log_likelihood / fit.n,
                    "note": "not converged" * (not fit.converged),
                }
                line |= _held_out(
                    [(fit, test)] if test else _refits(problem, method, settings, tick)
                )
            except ValueError as error:
                line["note"] = f"On a fold: {error}" if method in fits else str(error)
            table.append(line)
    for line in table:
        if line["method"] in fits:
            line |= _differences(fits[line["method"]], fits.get("map", next(iter(fits.values()))))
    return Comparison(fits, table)


def _read_test_rows(problem: Problem, x_test: Any, weighting: dict[str, Any]) -> Rows:
    """The rows with an observed value. A column of weights applies here too, if it is present."""
    names = Cells(x_test).names
    columns = {key: name for key, name in weighting.items() if isinstance(name, str)}
    batch = read_batch(x_test, **{key: name for key, name in columns.items() if name in names})
    rows = encode_batch(batch, problem.model.schema, None)[0]
    if not len(rows):
        raise ValueError("x_test has no rows with an observed value.")
    return (normalize_weights(rows) if batch.has_sampling_weights else rows).to(
        problem.profile.device
    )


def _refits(
    problem: Problem, method: Method, settings: Settings, tick: Callable[[], Any]
) -> list[tuple[Fit, Rows]]:
    if problem.profile.n < FOLDS:
        raise ValueError("there are too few rows to hold any out. Pass x_test.")
    return [
        (
            solve(Problem.on(problem.model, train), method, settings, tick),
            informative(Rows(test.x, test.gaps, test.weights))[0],
        )
        for train, test in folds(problem, settings.seed)
    ]


def _held_out(pairs: list[tuple[Fit, Rows]]) -> dict[str, float]:
    total = zeros = 0.0
    for fit, rows in pairs:
        log_prob: Tensor = fit._score(rows).double()
        total += float(log_prob @ rows.counts())
        zeros += float(rows.counts()[log_prob == -math.inf].sum())
    return {"heldout": total / sum(rows.total for _, rows in pairs), "zero_rows": round(zeros)}


def _differences(fit: Fit, reference: Fit) -> dict[str, float]:
    model, own = fit._model, {name: value[None] for name, value in fit._params.items()}
    own = relabelling.align_components(model, own, reference._params)
    return {
        f"Δ {name}": float((own[name] - value).abs().max())
        for name, value in reference._params.items()
    }
