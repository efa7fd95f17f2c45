"""Whether the likelihood of rows with missing values has a maximum.

A column with at most m + 1 observed values is fitted exactly by an intercept and the m columns
observed with it. The likelihood then grows without bound as the residual variance falls, though EM
may stop at a local maximum on the way.
"""

from typing import Any

import torch
from torch import Tensor

from pyromix import kernels
from pyromix.data.rows import Rows, blocks
from pyromix.families.elliptical import Elliptical
from pyromix.inference.objective import Objective

ADVICE = 'Drop the column, or use method="map" (MAP), whose prior keeps it positive definite.'


def require_observed_values(objective: Objective, theta: Tensor | None = None) -> None:
    """Refuse an MLE of a covariance from too few observed values.

    With a fit's `theta [size]`, each component is checked too.
    """
    model, names = objective.model, objective.model.schema.names
    if objective.method != "mle" or not objective.rows.gaps:
        return
    for part in model.parts:
        if not isinstance(part.component, Elliptical) or part.component.covariance == "spherical":
            continue
        structure, columns = part.component.structure, [names[j] for j in part.columns]
        if theta is not None and (model.k or 1) == 1 and not structure.diagonal:
            continue  # its one component has all the rows, which were checked before the fit
        minimum: Tensor | int = 2  # a mean and a variance
        if not structure.diagonal:
            pairs = _count_observed(objective, list(part.columns), None)
            minimum = 1 + (pairs > 0).sum(1)  # and a slope on each column that is observed with it
            _refuse_few(pairs.diagonal()[None], minimum, columns, by_component=False)
            for i, j in ((pairs > 0) & (pairs < 3)).nonzero()[:1].tolist():
                raise ValueError(
                    f"The likelihood has no maximum: columns {columns[i]!r} and {columns[j]!r} are "
                    f"observed together in only {pairs[i, j]:.0f} rows, so their covariance "
                    f"matrix becomes singular. {ADVICE}"
                )
        if theta is None:
            continue
        counts = _count_observed(objective, list(part.columns), theta)
        if structure.shared:  # one regression, with an intercept for each component
            minimum, counts = minimum - 1 + (counts > 0.5).sum(0), counts.sum(0, keepdim=True)
        _refuse_few(counts, minimum, columns, by_component=len(counts) > 1)


def _count_observed(objective: Objective, columns: list[int], theta: Tensor | None) -> Tensor:
    """Distinct rows that observe each column: `[k, d]` under `theta`, else `[d, d]` by pair."""
    model = objective.model
    params = None if theta is None else objective.unpack(theta[None])
    mixture = None if params is None else (model.weights(params), model.terms(params))

    def count_rows(rows: Rows) -> list[Tensor]:
        total: Any = 0
        for span in blocks(len(rows), max(rows.x.shape[1], model.k or 1), 2**21):
            block = rows.take(span)
            members = observed = (~block.x[:, columns].isnan()).double()
            if mixture is not None:
                members = kernels.score_rows(block, *mixture, "responsibilities").double()
            total = total + members.T @ observed
        return [total]

    return objective.profile.compressed.added(count_rows)[0]


def _refuse_few(
    counts: Tensor, minimum: Tensor | int, names: list[Any], by_component: bool
) -> None:
    """A count of 0 leaves the parameters undetermined, but the likelihood bounded."""
    for component, j in ((counts > 0.5) & (counts < minimum - 0.5)).nonzero()[:1].tolist():
        required = int(torch.as_tensor(minimum).expand(len(names))[j])
        where = f" in component {component}" * by_component
        raise ValueError(
            f"The likelihood has no maximum: column {names[j]!r} has only "
            f"{counts[component, j]:.0f} observed values{where}, and the covariance becomes "
            f"singular with fewer than {required}. {ADVICE}"
        )
