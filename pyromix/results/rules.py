"""Association rules between the values of discrete columns."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pyromix.data.rows import blocks
from pyromix.families.model import Model
from pyromix.priors.base import Params
from pyromix.results.report import Report

Item = tuple[int, int]  # a column and a code
MIN_STRENGTH = 1e-12  # below this, a rule is rounding error


class Rule(NamedTuple):
    """An association between two items."""

    strength: float
    given: Item
    then: Item
    probability: float
    lift: float
    support: float


def find_rules(model: Model, params: Params, top: int) -> Report:
    """The pairs of values with the largest P(both) · log lift, each in its surer direction."""
    groups = []
    for part, own in model.each(params):
        schema = model.schema.part(part.columns)
        if (mixture := part.component.items(own, model.weights(params), schema)) is not None:
            sizes = (support.size for support in schema.supports)
            items = [
                (j, c) for j, size in zip(part.columns, sizes, strict=True) for c in range(size)
            ]
            groups.append((*mixture, items))
    if len({j for *_, items in groups for j, _ in items}) < 2:
        raise TypeError("rules needs at least two Bernoulli or categorical columns.")
    if model.k is not None:  # only the components tie the parts together
        weights, tables, each = zip(*groups, strict=True)
        groups = [(weights[0], np.hstack(tables), [*itertools.chain(*each)])]

    report, found = Report(), (rule for group in groups for rule in _find_strongest(*group, top))
    for rule in sorted(found, key=lambda rule: -rule.strength)[:top]:
        row: dict[str, object] = {}
        for role, (j, code) in ("if", rule.given), ("then", rule.then):
            row |= {role: model.schema.names[j], f"{role}_value": model.schema.value(j, code)}
        report.append(
            row | {"probability": rule.probability, "lift": rule.lift, "support": rule.support}
        )
    return report


def _find_strongest(weights: np.ndarray, table: Any, items: list[Item], top: int) -> Iterator[Rule]:
    """Yield rules that include the `top` strongest, in a mixture with P(item) `table [m, items]`.

    Each column is paired only with those after it, so no work goes to pairs within a column.
    """
    single, start, floor = weights @ table, 0, MIN_STRENGTH
    for _, own in itertools.groupby(items, key=lambda item: item[0]):
        stop = start + len(list(own))
        later = table[:, stop:]
        for span in blocks(stop - start if stop < len(items) else 0, len(items) - stop, 2**20):
            first, last = start + span.start, start + span.stop
            both = (table[:, first:last] * weights[:, None]).T @ later
            both = both.toarray() if sparse.issparse(both) else both
            with np.errstate(divide="ignore", invalid="ignore"):  # an item may be impossible
                strength = (
                    both * np.log(both / np.outer(single[first:last], single[stop:]))
                ).ravel()
            found = np.flatnonzero(strength > floor)
            if len(found) > top:
                found = found[strength[found].argpartition(-top)[-top:]]
                floor = strength[found].min()
            for at in found.tolist():
                row, other = divmod(at, both.shape[1])
                a, b = sorted((first + row, stop + other), key=single.__getitem__)
                support = float(both[row, other])
                probability = min(1.0, support / float(single[a]))
                lift = probability / float(single[b])
                yield Rule(strength[at], items[a], items[b], probability, lift, support)
        start = stop
