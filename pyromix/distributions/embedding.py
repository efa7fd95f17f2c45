"""Parameters that vary only on a subspace."""

from typing import Any

import torch
from torch import Tensor
from torch.distributions import ComposeTransform, Transform, biject_to, constraints, transform_to

from pyromix import linalg
from pyromix.distributions.constraints import positive_definite

DOMAINS = {
    "vector": constraints.real_vector,
    "diagonal": constraints.independent(constraints.positive, 1),
    "matrix": positive_definite,
}


class Embedding(Transform):
    """From a vector v `[..., r]` to B v + `offset`, or from a matrix A to B A Bᵀ + `offset`.

    Densities of the result are taken on the subspace, so the Jacobian is 1.

    Args:
        form: a key of `DOMAINS`.
        offset: `[d]` or `[d, d]`, the fixed part, which `dual_basis` maps to 0.
        columns: `[v]`, the columns that the subspace involves.
        basis, dual_basis: B and its dual, `[v, r]`, with `dual_basis`ᵀ B = I. None is the identity.
    """

    bijective = True

    def __init__(
        self,
        form: str,
        offset: Tensor,
        columns: Tensor,
        basis: Tensor | None,
        dual_basis: Tensor | None,
    ) -> None:
        super().__init__()
        self.form, self.offset, self.columns = form, offset, columns
        self.basis, self.dual_basis = basis, dual_basis
        self.rank = len(columns) if basis is None else basis.shape[1]
        self._index = (columns[:, None], columns) if form == "matrix" else (columns,)
        self.domain, self.codomain = DOMAINS[form], Embedded(self)

    def extend(self, x: Tensor) -> Tensor:
        """Return the image of `x` without `offset`."""
        result = x.new_zeros(self.forward_shape(x.shape))
        result[..., *self._index] = x if self.basis is None else self._multiply(x, self.basis.T)
        return result

    def project(self, y: Tensor) -> Tensor:
        """Return `y` with its part outside the subspace replaced by `offset`."""
        return self._call(self._inverse(y))

    def _call(self, x: Tensor) -> Tensor:
        return self.extend(x) + self.offset

    def _inverse(self, y: Tensor) -> Tensor:
        x = y[..., *self._index]
        return x if self.dual_basis is None else self._multiply(x, self.dual_basis)

    def _multiply(self, x: Tensor, basis: Tensor) -> Tensor:
        return linalg.symmetric(basis.T @ x @ basis) if self.form == "matrix" else x @ basis

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(x.shape[: -self.offset.ndim])

    def forward_shape(self, shape: Any) -> torch.Size:
        return torch.Size((*shape[: -self.offset.ndim], *self.offset.shape))

    def inverse_shape(self, shape: Any) -> torch.Size:
        return torch.Size((*shape[: -self.offset.ndim], *[self.rank] * self.offset.ndim))


class Embedded(constraints.Constraint):
    """The image of an `Embedding`."""

    def __init__(self, embedding: Embedding) -> None:
        self.embedding, self.event_dim = embedding, embedding.offset.ndim

    def check(self, value: Tensor) -> Tensor:
        return self.embedding.domain.check(self.embedding.inv(value))


def _make_bijection(support: Embedded) -> Transform:
    return ComposeTransform([biject_to(support.embedding.domain), support.embedding])


for registry in biject_to, transform_to:
    registry.register(Embedded, _make_bijection)
