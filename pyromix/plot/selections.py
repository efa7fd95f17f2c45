"""The scores of the candidates in a selection."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from pyromix.plot import style
from pyromix.results.report import Report
from pyromix.workflow.selection import Selection

CRITERIA = {
    "heldout": "held-out log-likelihood per row (higher is better)",
    "ebic": "extended BIC (lower is better)",
    "bic": "BIC (lower is better)",
    "icl": "ICL (lower is better)",
    "aic": "AIC (lower is better)",
}


def selection(selection: Selection[Any], *, by: str | None = None, ax: Axes | None = None) -> Axes:
    """The score against k, a curve for each family, or against the penalty of a lasso path.

    `selection` comes from `px.select` or `px.graphical_lasso_path`, and its best is ringed. `by`
    names the score in its table; the default is the one that made the choice. A candidate with no
    finite score leaves a gap.
    """
    style.require(selection, Selection, "selection must come from px.select or a lasso path")
    table = selection.table
    best = next(i for i, note in enumerate(table["note"]) if note.startswith("best"))
    known = [name for name in CRITERIA if name in table[0]]
    by = by or selection.by
    if by not in known:
        raise ValueError(f"by must be one of {known}, not {by!r}.")
    ax, along = style.axes_or_new(ax), "k" if "k" in table[0] else "penalty"
    places, scores = np.array(table[along]), _scores(table, by)
    families = np.array([line.get("family", "") for line in table])

    entries: dict[str, Artist] = {}
    for index, family in enumerate(dict.fromkeys(families.tolist())):
        own = families == family
        (curve,) = ax.plot(places[own], scores[own], "o-", ms=4, color=style.colour(index))
        label = style.shortened(family, 61)
        if family:
            entries[f"{label} ({index})" if label in entries else label] = curve
    chosen = f"{along} = {places[best]:.4g}"
    chosen += f", {table[best]['edges']:,} edges" if along == "penalty" else ""
    (entries[f"chosen: {chosen}"],) = ax.plot(
        places[best], scores[best], "o", ms=12, color=style.INK, markerfacecolor="none"
    )
    if along == "k":
        ax.xaxis.set_major_locator(style.whole_ticks())
    elif places.min() > 0:
        ax.set_xscale("log")
    ax.set(xlabel="components, k" if along == "k" else along, ylabel=CRITERIA[by])
    style.legend(ax, entries)
    if absent := np.isnan(scores).sum():
        style.note(ax, f"no finite score for {absent} of {len(table)} candidates")
    return ax


def _scores(table: Report, name: str) -> np.ndarray:
    scores = np.array(table[name], float)
    return np.where(np.isfinite(scores), scores, np.nan)
