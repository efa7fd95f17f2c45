"""The suite's tables and chart."""

import statistics
from typing import NamedTuple

from common import milliseconds, print_header, print_row
from matplotlib.figure import Figure


class Line(NamedTuple):
    feature: str
    case: str
    small: bool
    ours: float
    peer: str
    theirs: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    @property
    def target(self) -> int:
        return 1 if self.small or self.peer == "NumPy" else 2

    def cells(self) -> list[str]:
        times = milliseconds(self.ours), f"{self.peer} {milliseconds(self.theirs)}"
        return [self.feature, self.case, *times, f"{self.ratio:.1f}×", f"{self.target}×"]


def features(lines: list[Line]) -> list[str]:
    return list(dict.fromkeys(line.feature for line in lines))


def print_summary(lines: list[Line]) -> None:
    """For each feature, the median speed-up and its range."""
    print_header("Feature", "Small input", "Large input", "Fastest peers")
    for feature in features(lines):
        own, cells = [line for line in lines if line.feature == feature], []
        for small in True, False:
            ratios = sorted(line.ratio for line in own if line.small == small)
            spread = f" ({ratios[0]:.1f} to {ratios[-1]:.1f})" if len(ratios) > 1 else ""
            cells.append(f"{statistics.median(ratios):.1f}×{spread}" if ratios else "")
        print_row([feature, *cells, ", ".join(sorted({line.peer for line in own}))])


def print_misses(lines: list[Line]) -> None:
    """The cases below their target, worst first."""
    misses = [line for line in lines if line.ratio < line.target]
    print(f"\n{len(misses)} of {len(lines)} cases miss their target.\n")
    print_header("Feature", "Rows × columns, k", "pyromix", "Fastest peer", "Speed-up", "Target")
    for line in sorted(misses, key=lambda line: line.ratio / line.target):
        print_row(line.cells())


def draw(lines: list[Line], path: str) -> None:
    """A dot for each case."""
    names, figure = features(lines), Figure((7.5, 7.5), layout="constrained")
    ax = figure.subplots()
    for small, label, marker in (False, "large input", "o"), (True, "small input", "x"):
        own = [line for line in lines if line.small == small]
        places = [names.index(line.feature) for line in own]
        ax.scatter([line.ratio for line in own], places, 25, marker=marker, label=label, zorder=2)
    ax.axvline(1, color="black", linewidth=1)
    ax.axvline(2, color="grey", linewidth=1, linestyle=":")
    ax.set(xscale="log", xlabel="Speed-up over the fastest peer", ylim=(len(names) - 0.5, -0.5))
    ax.set_yticks(range(len(names)), names)
    ax.xaxis.set_major_formatter("{x:g}×")
    ax.grid(axis="y", color="0.92")
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path, dpi=100)
