"""A density that was fitted, with the record of how."""

import math
import os
from typing import Any

import torch

from pyromix.inference.loop import Run
from pyromix.inference.objective import Objective, statistics_of
from pyromix.inference.programs import Guide, Laws, PyroModel, anchors_at, point_laws
from pyromix.inference.variational import Elbo
from pyromix.results import files
from pyromix.results.density import Density

# A component below both limits holds outliers, and is no cluster.
MAX_OUTLIER_ROWS, MAX_OUTLIER_SHARE = 3.5, 0.05

# The keys of a saved file, and the attributes that they hold.
SAVED = {
    name.lstrip("_"): name
    for name in (
        "method",
        "n",
        "log_likelihood",
        "log_posterior",
        "history",
        "converged",
        "posterior",
        "_ambiguity",
        "_sites",
        "_notes",
        "_outlier_components",
    )
}


class Fit(Density):
    """The result of `px.fit`. Scores are floats, taken at the returned parameters.

    Attributes:
        method: "map", "mle" or "vb". Under VB, `params` are posterior means.
        n: the total weight of the training rows that have any observed value.
        log_likelihood: the total over the training rows.
        log_posterior: that plus the log prior: −`Trace_ELBO` of the pair. Under VB, the ELBO.
        history: `[passes]`, the winning run's objective after each pass over all rows.
        converged: whether the estimated remaining gain fell below `tol`.
        posterior: under VB, each site's posterior. Otherwise empty.
    """

    _outlier_components: tuple[int, ...] = ()

    def __init__(self, objective: Objective, run: Run) -> None:
        model, single = objective.model, objective.unpack(run.theta[None].clone())
        params = {name: value[0] for name, value in single.items()}
        self._adopt(model, {name: params[name] for name in model.slots})
        self.method, self.n = objective.method, objective.rows.total
        self.log_likelihood, self.log_posterior = run.log_likelihood, run.value
        self.history = torch.tensor(run.history, dtype=torch.float64, device="cpu")
        self.converged = run.converged
        self._ambiguity, self._sites = run.ambiguity, objective.sites()
        self.posterior: Laws = {}
        if isinstance(objective, Elbo):
            self.posterior = objective.laws(params)
            at_mean = statistics_of(objective.rows, model.weights(single), model.terms(single))
            self.log_likelihood, self._ambiguity = map(float, at_mean[:2])
        parts = zip(model.each(single), objective.priors, strict=True)
        self._notes = [note for (_, own), prior in parts for note in prior.notes(own)]
        if model.k:
            self._find_small_components(has_labels=bool(objective.rows.labelled_weight))

    @property
    def prior(self) -> Laws:
        """Each Pyro site's prior, as used. Empty under MLE."""
        return {} if self.method == "mle" else dict(self._sites)

    @property
    def aic(self) -> float:
        """Akaike's criterion; lower is better."""
        return 2 * (self._model.free_parameters - self.log_likelihood)

    @property
    def bic(self) -> float:
        """The Bayesian information criterion; lower is better."""
        return self._model.free_parameters * math.log(self.n) - 2 * self.log_likelihood

    @property
    def icl(self) -> float:
        """BIC with each row taken together with its likeliest component; lower is better."""
        return self.bic + 2 * self._ambiguity

    @property
    def model(self) -> PyroModel:
        """The Pyro model: `model(x, weights=None, labels=None)`; `model(None, n=100)` draws."""
        anchors = anchors_at(self._model, self._params, self._sites)
        return PyroModel(self._model, self._sites, self.method == "mle", self._device, anchors)

    @property
    def guide(self) -> Guide:
        """The Pyro guide: the posterior under VB, else every site at its fitted value."""
        laws = self.posterior or point_laws(self.prior, self._model.to_sites(self.params))
        return Guide(self._model, laws.copy)

    @property
    def _inliers(self) -> Density:
        """Without the outlier components, under which a mistyped row would look typical."""
        if not self._outlier_components:
            return self
        weights = self._params["weights"].clone()
        weights[list(self._outlier_components)] = 0
        return Density._of(self._model, self._params | {"weights": weights / weights.sum()})

    def _find_small_components(self, has_labels: bool) -> None:
        """Record the components that are empty, and without labels those that hold outliers."""
        weights = self._params["weights"]
        if empty := (weights * self.n < 0.5).nonzero()[:, 0].tolist():
            self._notes.append(f"Components {empty} are empty: only their prior sets them.")
        if has_labels:
            return
        limit = min(MAX_OUTLIER_ROWS / self.n, MAX_OUTLIER_SHARE, float(weights.max()))
        small = (weights < limit).nonzero()[:, 0].tolist()
        if found := [index for index in small if index not in empty]:
            self._outlier_components = tuple(found)
            self._notes.append(
                f"Components {found} are too small to be clusters: they hold outliers."
            )

    def _record(self) -> dict[str, Any]:
        return super()._record() | {
            "fit": {key: getattr(self, name) for key, name in SAVED.items()}
        }

    def _summary_lines(self) -> list[str]:
        state = "converged after" if self.converged else "NOT CONVERGED after"
        scores = {"log-likelihood": self.log_likelihood, "BIC": self.bic, "ICL": self.icl}
        return [
            f"{self.method.upper()} fit to {self.n:,.10g} rows, {state} {len(self.history)} passes",
            ", ".join(f"{name} {value:,.2f}" for name, value in scores.items()),
            *self._notes,
        ]


def load(path: str | os.PathLike[str], device: Any = "cpu") -> Density:
    """The `Density` or `Fit` that was saved at `path`, on `device`. No code in the file can run."""
    record = files.read(path, device)
    result = object.__new__(Fit if "fit" in record else Density)
    result._adopt(record["model"], record["model"].stack(record["params"]))
    for key, value in record.get("fit", {}).items():
        setattr(result, SAVED[key], value)
    return result
