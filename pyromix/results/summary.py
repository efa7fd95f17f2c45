"""What a density shows of itself, as text and in a notebook."""

import html
from collections.abc import Sequence

from pyromix.families.model import Model
from pyromix.families.student_t import StudentT
from pyromix.priors.base import Params
from pyromix.results.report import Report

MOST_COLUMNS = 12
MOST_COMPONENTS = 8


def as_text(model: Model, params: Params, lines: Sequence[str]) -> str:
    """The family, some `lines`, and a table of the components."""
    return "\n".join([_heading(model), *lines, "", repr(_components(model, params))])


def as_html(model: Model, params: Params, lines: Sequence[str]) -> str:
    """The same for a notebook."""
    head = "<br>".join([f"<b>{html.escape(_heading(model))}</b>", *map(html.escape, lines)])
    return f"<div><p>{head}</p>{_components(model, params)._repr_html_()}</div>"


def _heading(model: Model) -> str:
    family, d = repr(model.family), len(model.schema)
    family = family if len(family) < 300 else f"{family[:296]} ..."
    hidden = d > MOST_COLUMNS or (model.k or 1) > MOST_COMPONENTS
    shown = f" (at most {MOST_COLUMNS} columns and {MOST_COMPONENTS} components shown)" * hidden
    return f"{family} on {d} column{'s' * (d > 1)}{shown}"


def _components(model: Model, params: Params) -> Report:
    """A line for each column, with its family and what each component says of it. The
    weights come before them, and each Student-t's df after."""
    shown = range(min(model.k or 1, MOST_COMPONENTS))
    titles = ["value"] if model.k is None else [f"component {c}" for c in shown]
    if (classes := model.schema.classes) is not None:
        titles[: classes.size] = [
            f"{c}: {label}" for c, label in enumerate(classes.values[: len(shown)])
        ]
    lines, tails = {}, []
    if model.k is not None:
        weights = params["weights"].tolist()
        lines[-1] = {"column": "(weight)", "family": ""} | dict(zip(titles, weights, strict=False))
    for part, own in model.each(params):
        if isinstance(part.component, StudentT):
            (name,) = part.qualified({"df": own["df"]})
            line = {"column": f"({name})", "family": ""}
            tails.append(line | dict(zip(titles, own["df"].tolist(), strict=False)))
        for position, j in enumerate(part.columns):
            if j < MOST_COLUMNS:
                cells = part.component.describe(own, position, model.schema.supports[j])
                line = {
                    "column": str(model.schema.names[j]),
                    "family": type(part.component).__name__,
                }
                lines[j] = line | dict(zip(titles, cells, strict=False))
    return Report([*(lines[j] for j in sorted(lines)), *tails])
