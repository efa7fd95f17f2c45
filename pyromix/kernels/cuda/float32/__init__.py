"""Triton kernels for Gaussian mixtures on float32 rows.

They use no atomics, so a pass repeats bit for bit. Only the modules `small`, `wide` and `diagonal`
lead to Triton, and they are imported when first chosen.
"""

from collections.abc import Sequence

from torch import Tensor

from pyromix.data.rows import Rows
from pyromix.kernels.cuda.expansions import is_gaussian
from pyromix.kernels.cuda.float32 import choice, launch
from pyromix.kernels.speculation import seldom
from pyromix.kernels.terms import Statistics, Term


def statistics(rows: Rows, weights: Tensor, terms: Sequence[Term]) -> Statistics | None:
    """One E step over all rows, for every run; None if no kernel does it well."""
    term = terms[0]
    if len(terms) > 1 or not is_gaussian(term):
        return None
    variant = choice.variant_for(rows, term)
    if variant is None or not choice.works(variant, rows.x.device):
        return None
    result, trusted = launch.statistics(variant.kernel, rows, weights, term)
    return None if seldom(~trusted) else result
