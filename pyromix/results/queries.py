"""Densities derived from a density, and values for gaps. Parameters are stacked, with no batch."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from pyromix import kernels
from pyromix.data.memory import require_memory
from pyromix.data.rows import Rows, blocks, pad_columns, zeros
from pyromix.data.schema import Schema
from pyromix.data.supports import REAL
from pyromix.families.base import Component
from pyromix.families.model import Model, Part
from pyromix.kernels import blocked
from pyromix.kernels.draws import choose
from pyromix.kernels.terms import RowScore
from pyromix.priors.base import Params

# The law of each part that keeps columns, the weights `[n, k]`, and which rows are possible.
Conditionals = tuple[list[tuple[Part, tuple[Component, Params]]], Tensor, Tensor]


class Scorer:
    """Gives each row's log density, responsibilities or likeliest component. It keeps the terms,
    and so their factors, for the next call."""

    def __init__(self, model: Model, params: Params) -> None:
        self.model, self.params = model, params
        single = {name: value[None] for name, value in params.items()}
        self._weights, self._terms = model.weights(single), model.terms(single)

    def __call__(self, rows: Rows, what: RowScore = "log_prob") -> Tensor:
        return kernels.score_rows(rows, self._weights, self._terms, what)

    def score_differentiably(self, x: Tensor, what: RowScore) -> Tensor:
        """`log_prob` or `responsibilities` of encoded rows `x [n, d]`, in torch and float64."""
        terms = self.model.terms(self.params)  # cached factors may be inference tensors
        weights = self.model.weights(self.params)
        joint = blocked.log_joint(x.double(), weights.log(), terms)
        is_possible = (joint > -torch.inf).any(0)
        joint = joint.where(is_possible, weights.log()[:, None])  # all −inf would give NaN
        if what == "responsibilities":
            return joint.softmax(0).T
        return joint.logsumexp(0).where(is_possible, -torch.inf)


def marginal(model: Model, params: Params, keep: Sequence[int]) -> tuple[Model, Params]:
    """The law of the columns `keep`, in that order."""
    parts, result = [], {} if model.k is None else {"weights": params["weights"]}
    for part, own in model.each(params):
        inside, placed = _kept(part, keep)
        if inside:
            component, kept = part.component.marginal(own, inside)
            parts.append(Part(part.name, component, placed))
            result |= part.qualified(kept)
    return _fitted_to_slots(Model(model.schema.select(keep), tuple(parts), model.k), result)


def conditional(
    model: Model, params: Params, rows: Rows, keep: Sequence[int], quick: bool
) -> tuple[Model, Params]:
    """The law of the columns `keep` for each of `rows`, which hold all the other columns.

    If `quick`, the kernels weigh the components.
    """
    others = sorted(set(range(len(model.schema))) - set(keep))
    laws, weights, possible = (_by_kernels if quick else _in_torch)(
        model, params, rows, others, keep
    )
    require_possible(model.schema, rows, others, possible)
    parts, result = [], {} if model.k is None else {"weights": weights}
    for part, (component, kept) in laws:
        parts.append(Part(part.name, component, _kept(part, keep)[1]))
        result |= part.qualified(kept)
    result = {name: value.expand(len(rows), *value.shape[1:]) for name, value in result.items()}
    return _fitted_to_slots(Model(model.schema.select(keep), tuple(parts), model.k), result)


def require_possible(schema: Schema, rows: Rows, others: list[int], possible: Tensor) -> None:
    """Refuse to condition on the first of `rows`, of the columns `others`, that is impossible."""
    if not possible.all():
        row = int((~possible).nonzero()[0])
        cells = zip(others, rows.x[row].tolist(), strict=True)
        given = {schema.names[j]: schema.value(j, cell) for j, cell in cells if cell == cell}
        where = f" in row {row}" * (len(rows) > 1)
        raise ValueError(f"The model gives {given}{where} probability 0: it is impossible.")


def _by_kernels(
    model: Model, params: Params, rows: Rows, others: list[int], keep: Sequence[int]
) -> Conditionals:
    laws, score = [], Scorer(*marginal(model, params, others))
    for part, own in model.each(params):
        if inside := _kept(part, keep)[0]:
            given, at = _kept(part, others)
            values = rows.x if len(at) == len(others) else rows.x[:, list(at)]
            laws.append((part, part.component.law_given(own, values, given, inside)))
    weights = score(rows, "responsibilities")
    if set(score.model.schema.supports) == {REAL}:
        return laws, weights, weights.new_ones((), dtype=torch.bool)
    return laws, weights, score(rows) > -torch.inf


def _in_torch(
    model: Model, params: Params, rows: Rows, others: list[int], keep: Sequence[int]
) -> Conditionals:
    x = pad_columns(rows.x, others, len(model.schema))
    laws, joint = [], model.weights(params).log()
    for part, own in model.each(params):
        if inside := _kept(part, keep)[0]:
            component, kept, evidence = part.component.condition(own, part.pick(x), inside)
            laws.append((part, (component, kept)))
        else:
            evidence = part.component.term(own).log_prob(part.pick(x)).T
        joint = joint + evidence
    return laws, joint.T.softmax(0).T, (joint > -torch.inf).any(1)


def affine(model: Model, params: Params, A: Tensor, b: Tensor) -> tuple[Model, Params]:
    """The law of `A x + b`. Its columns have no names."""
    if len(model.parts) > 1:
        raise TypeError(
            "An affine image of a Product has no closed form. Take one part's marginal."
        )
    part = model.parts[0]
    component, image = part.component.affine(part.own(params), A[:, part.columns], b)
    schema = Schema(range(len(A)), [REAL] * len(A))
    parts = (Part(None, component, tuple(range(len(A)))),)
    return replace(model, schema=schema, parts=parts, weights_prior=None), params | image


def impute(score: Scorer, rows: Rows, draws: int | None) -> Tensor:
    """`[draws or 1, n, d]`: the rows with each gap filled by its best guess, or by draws."""
    model, params = score.model, score.params
    (n, d), k = rows.x.shape, model.k or 1
    byte_count = 2 * (draws or 1) * n * d * rows.result_dtype.itemsize
    require_memory(
        byte_count, rows.device, f"{draws or 1:,} imputations of x", "Make fewer at a time."
    )
    filled = zeros((draws or 1, n, d), rows.result_dtype, rows.device)
    # Some families take an entry for each cell and component. Wide ones take long to set up.
    for span in blocks(n, k * d, max(2**21, min(16 * k * d * d, 2**25))):
        filled[:, span] = rows.x[span]
        incomplete = filled[0, span].isnan().any(1).nonzero()[:, 0]
        if not len(incomplete):
            continue
        x = filled[0, span].index_select(0, incomplete)
        resp = x.new_ones(len(x), 1) if k == 1 else score(Rows(x, gaps=True), "responsibilities")
        x, resp = x.double(), resp.double()
        for version in filled[:, span]:
            if draws is None:
                guess = model.fill(params, x, resp)
            else:
                which = choose(resp, torch.arange(len(x), device=x.device))
                guess = model.draw_from(params, which, x)
            version.index_copy_(0, incomplete, x.where(x == x, guess).to(filled.dtype))
    return filled


def _kept(part: Part, keep: Sequence[int]) -> tuple[list[int], tuple[int, ...]]:
    """Where a part's share of `keep` stands within the part, and within `keep`."""
    if part.name is None:  # it has every column, in order
        return list(keep), tuple(range(len(keep)))
    inside = {j: position for position, j in enumerate(part.columns)}
    placed = tuple(position for position, j in enumerate(keep) if j in inside)
    return [inside[keep[position]] for position in placed], placed


def _fitted_to_slots(model: Model, params: Params) -> tuple[Model, Params]:
    """Without the padding that only the dropped columns' categories needed."""
    return model, {
        name: params[name][..., : slot.stacked[-1]] for name, slot in model.slots.items()
    }
