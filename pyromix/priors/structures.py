"""The four covariance structures. Stacked, they are `[..., k or 1, d, d]` or `[..., k, d or 1]`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor

from pyromix import linalg
from pyromix.data.arrays import as_tensor
from pyromix.distributions import InverseWishart, PrecisionWishart
from pyromix.distributions.constraints import positive_definite
from pyromix.priors.slot import Slot, broadcast


@dataclass(frozen=True)
class Structure(ABC):
    """The algebra of one structure. Each is a set of independent blocks with one prior each."""

    shared: bool  # by the components if dense (tied), by the columns if diagonal (spherical)
    diagonal: bool

    @abstractmethod
    def slot(self, d: int, k: int | None) -> Slot:
        """The covariance's slot."""

    @abstractmethod
    def outer(self, a: Tensor, b: Tensor) -> Tensor:
        """a bᵀ + b aᵀ for vectors `[..., d]`, before pooling."""

    @abstractmethod
    def pool(self, scatter: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        """Each block's scatter and number of rows, shaped to divide, from each component's."""

    @abstractmethod
    def blocks(self, stacked: Tensor) -> Tensor:
        """The blocks as matrices `[..., b, b]`."""

    @abstractmethod
    def dense(self, stacked: Tensor, d: int) -> Tensor:
        """`[..., k or 1, d, d]`."""

    @abstractmethod
    def of_matrix(self, matrix: Tensor) -> Tensor:
        """The part of `[..., d, d]` that has this structure, in stacked form."""

    @abstractmethod
    def of_variances(self, variances: Tensor) -> Tensor:
        """The same for a diagonal matrix, given as `[d]`."""

    @abstractmethod
    def times(self, matrix: Tensor, vector: Tensor) -> Tensor:
        """A stacked matrix times vectors `[..., k, d]`."""

    @abstractmethod
    def invert(self, matrix: Tensor) -> Tensor:
        """Precisions from covariances, or the reverse; public or stacked."""

    @abstractmethod
    def compute_scatter(self, rows: Tensor) -> Tensor:
        """Return Σ x xᵀ for `rows [..., n, d]`, before pooling."""

    @abstractmethod
    def compute_logdet(self, matrix: Tensor) -> Tensor:
        """Return the log-determinant `[...]`."""

    @abstractmethod
    def is_indefinite(self, matrix: Tensor) -> Tensor:
        """Return `[...]`: whether each matrix has an eigenvalue that is not positive."""

    @abstractmethod
    def compute_eigenvalues(self, matrix: Tensor, reference: Tensor) -> Tensor:
        """Return those of `reference`⁻¹ `matrix`, as `[..., d]`; none is below 0."""

    @abstractmethod
    def wishart(self, df: Tensor, scale: Tensor, inverse: bool) -> Any:
        """The law of precisions with Ψ = `scale` (public shape), or of their inverses."""

    def get_diagonal(self, matrix: Tensor) -> Tensor:
        """Return the diagonal `[..., d]` of a stacked matrix, as a view."""
        return matrix if self.diagonal else matrix.diagonal(0, -2, -1)

    def own(self, values: Tensor) -> Tensor:
        """A term's precision or pivots, without the copies that broadcasting made."""
        return values[..., :1] if self.diagonal and self.shared else values

    def read_scale(self, scale: Any, d: int, k: int | None, device: torch.device) -> Tensor:
        """A user's number, diagonal `[d]` or matrix `[d, d]` or `[k, d, d]`, in stacked form."""
        matrix, slot = as_tensor(scale, "scale"), self.slot(d, k)
        if matrix.ndim < 2:
            matrix = torch.diag(broadcast(matrix, (d,), "scale", device))
        matrix = broadcast(matrix, (slot.k or 1, d, d), "scale", device)
        if not positive_definite.check(matrix).all():
            raise ValueError("scale must be a positive number or a positive-definite matrix.")
        return self.of_matrix(linalg.symmetric(matrix))


@dataclass(frozen=True)
class Dense(Structure):
    """Full covariances, or a tied one."""

    diagonal: bool = False

    def slot(self, d: int, k: int | None) -> Slot:
        return Slot((d, d), positive_definite, None if self.shared else k)

    def outer(self, a: Tensor, b: Tensor) -> Tensor:
        product = a.unsqueeze(-1) * b.unsqueeze(-2)
        return product + product.mT

    def pool(self, scatter: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        if self.shared:
            scatter, count = scatter.sum(-3, keepdim=True), count.sum(-1, keepdim=True)
        return scatter, count[..., None, None]

    def blocks(self, stacked: Tensor) -> Tensor:
        return stacked

    def dense(self, stacked: Tensor, d: int) -> Tensor:
        return stacked

    def of_matrix(self, matrix: Tensor) -> Tensor:
        return matrix

    def of_variances(self, variances: Tensor) -> Tensor:
        return torch.diag(variances)

    def times(self, matrix: Tensor, vector: Tensor) -> Tensor:
        return torch.linalg.vecdot(matrix, vector.unsqueeze(-2))

    def invert(self, matrix: Tensor) -> Tensor:
        return torch.cholesky_inverse(torch.linalg.cholesky(matrix))

    def compute_scatter(self, rows: Tensor) -> Tensor:
        return rows.mT @ rows

    def compute_logdet(self, matrix: Tensor) -> Tensor:
        return linalg.compute_root_logdet(torch.linalg.cholesky(matrix))

    def is_indefinite(self, matrix: Tensor) -> Tensor:
        return torch.linalg.cholesky_ex(matrix).info > 0

    def compute_eigenvalues(self, matrix: Tensor, reference: Tensor) -> Tensor:
        root = torch.linalg.cholesky(reference)
        half = torch.linalg.solve_triangular(root, matrix, upper=False)
        whitened = torch.linalg.solve_triangular(root, half.mT, upper=False)
        return torch.linalg.eigvalsh(whitened).clamp(min=0)

    def wishart(self, df: Tensor, scale: Tensor, inverse: bool) -> Any:
        return (InverseWishart if inverse else PrecisionWishart)(df, scale).to_event()


@dataclass(frozen=True)
class Diagonal(Structure):
    """A variance for each column, or a spherical one."""

    diagonal: bool = True

    def slot(self, d: int, k: int | None) -> Slot:
        return Slot(() if self.shared else (d,), dist.constraints.positive, k, self.shared)

    def outer(self, a: Tensor, b: Tensor) -> Tensor:
        return (a + a) * b

    def pool(self, scatter: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        if self.shared:
            scatter, count = scatter.sum(-1, keepdim=True), count * scatter.shape[-1]
        return scatter, count.unsqueeze(-1)

    def blocks(self, stacked: Tensor) -> Tensor:
        return stacked[..., None, None]

    def dense(self, stacked: Tensor, d: int) -> Tensor:
        return torch.diag_embed(stacked.expand(*stacked.shape[:-1], d))

    def of_matrix(self, matrix: Tensor) -> Tensor:
        return self.of_variances(matrix.diagonal(0, -2, -1))

    def of_variances(self, variances: Tensor) -> Tensor:
        return variances.mean(-1, keepdim=True) if self.shared else variances

    def times(self, matrix: Tensor, vector: Tensor) -> Tensor:
        return matrix * vector

    def invert(self, matrix: Tensor) -> Tensor:
        return 1 / matrix

    def compute_scatter(self, rows: Tensor) -> Tensor:
        return rows.square().sum(-2)

    def compute_logdet(self, matrix: Tensor) -> Tensor:
        return matrix.log().sum(-1)

    def is_indefinite(self, matrix: Tensor) -> Tensor:
        return (matrix <= 0).any(-1)

    def compute_eigenvalues(self, matrix: Tensor, reference: Tensor) -> Tensor:
        return (matrix / reference).clamp(min=0)

    def wishart(self, df: Tensor, scale: Tensor, inverse: bool) -> Any:
        return (dist.InverseGamma if inverse else dist.Gamma)(df / 2, scale / 2).to_event()


STRUCTURES: dict[str, Structure] = {
    "full": Dense(shared=False),
    "tied": Dense(shared=True),
    "diag": Diagonal(shared=False),
    "spherical": Diagonal(shared=True),
}
