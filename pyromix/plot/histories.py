"""How a fit converged."""

import numpy as np
from matplotlib.axes import Axes

from pyromix.plot import style
from pyromix.results.fit import Fit

OBJECTIVES = {"map": "log posterior", "mle": "log-likelihood", "vb": "ELBO"}


def convergence(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """`fit.history [passes]`: the winning run's objective at its start and after each update.

    Further calls on the same `ax` add curves in other colours. A start so low that it would
    flatten the curves is left out of view, unless `ax` already has limits.
    """
    style.require(fit, Fit, "fit must be the result of px.fit")
    ax = style.axes_or_new(ax)
    history, colour = fit.history.numpy(force=True), style.colour(len(ax.lines))
    state = "converged" if fit.converged else "not converged"
    label = f"{fit.method.upper()}: {history[-1]:,.2f}, {state}"
    ax.plot(history, color=colour, marker="o", markersize=3 * (len(history) <= 60), label=label)
    name = OBJECTIVES[fit.method]
    ax.set(xlabel="update", ylabel=name if ax.get_ylabel() in ("", name) else "objective")
    ax.xaxis.set_major_locator(style.whole_ticks())
    if ax.get_yscale() == "linear":
        ax.ticklabel_format(axis="y", useOffset=False)
        if ax.get_autoscaley_on():
            _look_past_the_starts(ax)
    ax.legend(loc="lower right", fontsize="small", frameon=False)
    return ax


def _look_past_the_starts(ax: Axes) -> None:
    curves = [np.asarray(line.get_ydata(), float) for line in ax.lines]
    later = np.concatenate([curve[len(curve) > 1 :] for curve in curves])
    low, high = later.min(), later.max()
    # If the later updates gain next to nothing, the first is the whole story.
    hidden = high - low > 0.01 and low - np.concatenate(curves).min() > 2 * (high - low)
    if hidden:
        margin = 0.05 * (high - low)
        ax.set_ylim(low - margin, high + margin, auto=None)
    style.note(ax, "update 0 is out of view" if hidden else "")
