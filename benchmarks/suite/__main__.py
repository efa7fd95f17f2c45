"""Times every feature, and prints a summary and the cases that miss their target."""

import argparse
import logging
import math
import re
import sys
from collections.abc import Iterator

from common import prepare

from suite import queries, searches, updates
from suite.cases import cases
from suite.report import Line, draw, print_misses, print_summary
from suite.timing import Contest, fastest


def contests(only: str, seed: int, every_edge: bool) -> Iterator[tuple[str, str, bool, Contest]]:
    for feature, contest in (updates.FEATURES | queries.FEATURES).items():
        for case in cases(feature, seed, every_edge):
            if re.search(only, f"{feature}: {case}"):
                # `condition` reads one row, so its size is the model's.
                small = case.k * case.d < 100 if feature == "condition" else case.small
                yield feature, str(case), small, contest(case)
    yield from (each for each in searches.contests() if re.search(only, f"{each[0]}: {each[1]}"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="draws other shapes")
    parser.add_argument("--only", default="", help="a pattern that 'feature: input' must hold")
    parser.add_argument("--every-edge", action="store_true", help="all five, not one at random")
    parser.add_argument("--chart", help="where to save a picture of the speed-ups")
    options = parser.parse_args()
    prepare()
    logging.disable(logging.WARNING)
    lines = []
    for feature, case, small, contest in contests(options.only, options.seed, options.every_edge):
        line = Line(feature, case, small, contest.ours(), *fastest(contest.peers))
        print(*line.cells(), sep="  ", file=sys.stderr, flush=True)
        lines += [line] * (line.theirs < math.inf)
    print_summary(lines)
    print_misses(lines)
    if options.chart:
        draw(lines, options.chart)


if __name__ == "__main__":
    main()
