"""MAP beside MLE."""

import math
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from pyromix.plot import style
from pyromix.plot.components import matched_params
from pyromix.workflow.comparison import Comparison

MOST_ENTRIES = 20_000


def comparison(
    comparison: Comparison, parameter: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Each method's mean log-likelihood on the training rows and on held-out rows.

    `comparison` comes from `px.compare`. A score of −inf is an arrow off the left edge, with the
    number of rows that caused it. A method that has no fit gives its reason.

    With `parameter`, a key of `params` of any shape, the picture is instead each of its entries
    under MAP against the same under MLE, after matching the components.
    """
    style.require(comparison, Comparison, "comparison must come from px.compare")
    if parameter is not None:
        return _entries(ax, comparison, parameter)
    ax, table = style.axes_or_new(ax, 6.5, 3.0), comparison.table
    scores = table["train"] + table["heldout"]
    finite = [score for score in scores if score is not None and math.isfinite(score)] or [0.0]
    span = max(finite) - min(finite) or 1.0
    left = min(finite) - span * (0.6 if -math.inf in scores else 0.15)
    for row, line in enumerate(table):
        _method(ax, row, line, left)
    ax.set(xlim=(left, max(finite) + 0.15 * span), ylim=(len(table) - 0.4, -1))
    ax.set_yticks(range(len(table)), [method.upper() for method in table["method"]])
    ax.set_xlabel("log-likelihood per row (higher is better)")
    entries = {
        "training rows": Line2D([], [], ls="", marker="o", color=style.GREY),
        "held-out rows": Line2D([], [], ls="", marker="o", color=style.BLUE),
    }
    style.legend(ax, entries, loc="upper center", ncols=2)
    return ax


def _entries(ax: Axes | None, comparison: Comparison, parameter: str) -> Axes:
    fits = comparison.fits
    for line in comparison.table:
        if line["method"] in {"map", "mle"} - set(fits):
            raise ValueError(f"There is no {line['method'].upper()} fit to draw. {line['note']}")
    both = matched_params(fits["mle"], fits["map"]), fits["map"].params
    if parameter not in both[1]:
        raise ValueError(f"parameter must be one of {list(both[1])}, not {parameter!r}.")
    mle, mode = (params[parameter].numpy(force=True).ravel() for params in both)
    some = np.random.default_rng(0).permutation(len(mle))[:MOST_ENTRIES]
    ax = style.axes_or_new(ax, 4.6, 4.4)
    ax.axline((mle[0], mle[0]), slope=1, color=style.GREY, linewidth=0.8, zorder=1)
    size = np.interp(len(mle), [50, 2000], [25, 6])
    ax.scatter(mle[some], mode[some], size, color=style.BLUE, alpha=0.6, linewidths=0, zorder=2)
    ax.set_xlabel(f"{parameter} under MLE", **style.LITERAL)
    ax.set_ylabel(f"{parameter} under MAP", **style.LITERAL)
    if len(some) < len(mle):
        style.note(ax, f"{len(some):,} of {len(mle):,} entries")
    return ax


def _method(ax: Axes, row: int, line: dict[str, Any], left: float) -> None:
    """One method's line of the picture."""

    def write(text: str, x: float, offset: tuple[int, int], colour: str, side: str) -> None:
        placing: dict[str, Any] = {"textcoords": "offset points", "ha": side, "va": "center"}
        ax.annotate(text, (x, row), offset, size="small", color=colour, **placing, **style.LITERAL)

    train, heldout = line["train"], line["heldout"]
    if heldout is not None:
        ax.plot([max(heldout, left), train], [row, row], color=style.PALE, linewidth=2.5)
    if train is not None:
        ax.plot(train, row, "o", color=style.GREY, label="train")
        write(f"{train:,.2f}", train, (0, 10), style.GREY, "center")
    if heldout == -math.inf:
        ax.plot(left, row, "<", color=style.RED, markersize=9, clip_on=False, zorder=3)
        rows = "1 row has" if line["zero_rows"] == 1 else f"{line['zero_rows']:,} rows have"
        write(f"−∞: {rows} probability 0", left, (8, -11), style.RED, "left")
    elif heldout is not None:
        ax.plot(heldout, row, "o", color=style.BLUE, label="heldout")
        write(f"{heldout:,.2f}", heldout, (0, -11), style.BLUE, "center")
    if line["note"]:
        reason = textwrap.fill(line["note"], 60, max_lines=2, placeholder=" …")
        offset = 0 if train is None else -14 if heldout is None else 11
        write(reason, left, (8, offset), style.GREY, "left")
