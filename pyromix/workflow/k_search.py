"""The fits of one family for several numbers of components, and their scores."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pyromix.inference.degeneracy import sum_overfit
from pyromix.inference.explorer import Settings
from pyromix.priors.base import Method
from pyromix.results.fit import Fit
from pyromix.workflow.fitting import solve
from pyromix.workflow.folds import FOLDS, folds
from pyromix.workflow.problem import Problem

FOLD_STARTS = 12
FOLD_TOL = 0.05
GROWTH = 1.25  # of k, so that the number of fits grows with its logarithm
Results = dict[int, Fit | ValueError]  # by k: the fit, or why there is none


class KSearch:
    """Each search starts from the fit with the nearest smaller k. `by` names the criterion."""

    def __init__(
        self, problem: Problem, method: Method, settings: Settings, by: str, tick: Callable[[], Any]
    ) -> None:
        if by == "heldout" and problem.profile.n < FOLDS:
            raise ValueError(f'by="heldout" needs at least {FOLDS} rows. Use by="bic".')
        self.problem, self.settings, self.by = problem, settings, by
        self.method, self.tick = method, tick
        self.results: Results = {}
        self.heldout: dict[int, float] = {}
        self.tie_gains: dict[int, float] = defaultdict(float)
        self._fold_results: dict[int, Results] = defaultdict(dict)

    def fit_candidates(self, k_values: list[int]) -> None:
        """Fit and score each k in `k_values`, which rise."""
        for k in k_values:
            self._fit(self.problem, k, self.settings, self.results)
            if isinstance(fit := self.results[k], Fit) and self.method != "mle":
                self.tie_gains[k] = self._sum_tie_gains(fit)
        if self.by == "heldout":
            self.heldout |= self._compute_heldout(k_values)

    def propose_candidates(self, max_k: int) -> list[int]:
        """Return a larger k while the score improves, then midpoints beside the best, if any.

        Until k reaches the number of clusters the score can stall, so one loss does not stop it.
        """
        k_values = sorted(self.results)
        best, (previous, last) = min(k_values, key=self.compute_loss), k_values[-2:]
        is_improving = best >= previous or self.compute_loss(last) < self.compute_loss(previous)
        if is_improving and last < max_k:
            return [min(max_k, math.ceil(last * GROWTH))]
        index = k_values.index(best)
        adjacent = k_values[max(0, index - 1) : index + 2]
        return [(best + other) // 2 for other in adjacent if abs(best - other) > 1]

    def describe_candidate(self, k: int) -> dict[str, Any]:
        """Return the scores and the note for a line of the table."""
        result = self.results[k]
        line = {key: getattr(result, key, None) for key in ("log_likelihood", "bic", "icl", "aic")}
        line |= {"heldout": self.heldout[k]} if self.heldout else {}
        if isinstance(result, ValueError):
            return line | {"ties": None, "note": str(result)}
        line["ties"] = self.tie_gains[k]
        return line | {"note": "" if result.converged else "not converged"}

    def compute_loss(self, k: int) -> float:
        """Return the criterion without what repeated values add to it. Lower is better."""
        if isinstance(fit := self.results[k], ValueError):
            return math.inf
        if self.heldout:
            return self.tie_gains[k] / fit.n - self.heldout[k]
        return getattr(fit, self.by) + 2 * self.tie_gains[k]

    def _sum_tie_gains(self, fit: Fit) -> float:
        model, params = fit._model, {name: value[None] for name, value in fit._params.items()}
        _, priors = model.priors(self.problem.profile, self.method)
        return float(sum_overfit(model, priors, params, params["weights"] * fit.n).sum())

    def _fit(self, problem: Problem, k: int, settings: Settings, results: Results) -> None:
        smaller = {j: fit for j, fit in results.items() if j < k and isinstance(fit, Fit)}
        sized = replace(problem, model=replace(problem.model, k=k))
        neighbour = smaller[max(smaller)] if smaller else None
        try:
            results[k] = solve(sized, self.method, settings, self.tick, neighbour)
        except ValueError as error:
            results[k] = error.with_traceback(None)  # whose frames would hold the rows

    def _compute_heldout(self, k_values: list[int]) -> dict[int, float]:
        """For each k, the mean log-likelihood of rows under fits that did not see them."""
        settings, totals, tested = self.settings, dict.fromkeys(k_values, 0.0), 0.0
        quick = replace(
            settings, starts=settings.starts or FOLD_STARTS, tol=max(settings.tol, FOLD_TOL)
        )
        for fold, (train, test) in enumerate(folds(self.problem, settings.seed)):
            if train.x.isnan().all(0).any():
                continue  # this fold holds all the values of some column
            tested += test.total
            problem, results = Problem.on(self.problem.model, train), self._fold_results[fold]
            for k in k_values:
                self._fit(problem, k, quick, results)
                if isinstance(fit := results[k], Fit):
                    totals[k] += float(fit._score(test).double() @ test.counts())
                else:
                    totals[k] = -math.inf
        if not tested:
            raise ValueError('Some columns have too few values to hold any out. Use by="bic".')
        return {k: total / tested for k, total in totals.items()}
