"""The elliptical Laplace distribution."""

from dataclasses import dataclass
from typing import Self

import pyro.distributions as dist
import torch
from torch import Tensor

from pyromix.data.supports import Support
from pyromix.families.base import Component, Conditioned
from pyromix.families.elliptical import Elliptical
from pyromix.kernels.terms.radial import LaplaceRadial
from pyromix.priors.base import Params


@dataclass(frozen=True, repr=False)
class MultivariateLaplace(Elliptical):
    """Density ∝ exp(−√q), with q the squared Mahalanobis distance. `params`: `loc [d]`, `scale`.

    `scale` has the structures and priors of a `Gaussian`'s covariance; the covariance is d + 1
    times it. Its marginals are of another family, so it refuses them, and missing values.
    """

    covariance: str = "full"
    key = "scale"
    robust = True
    support = Support("finite numbers with none missing (StudentT allows gaps)", gaps=False)

    def radial(self, params: Params) -> LaplaceRadial:
        return LaplaceRadial()

    def draw_scales(self, params: Params, which: Tensor, q: Tensor, p: Tensor) -> Tensor:
        return dist.Chi2(torch.full_like(q, params["loc"].shape[-1] + 1)).sample().sqrt()

    def get_covariance_factor(self, params: Params) -> Tensor:
        return params["loc"].new_full((1,), params["loc"].shape[-1] + 1)

    def marginal(self, params: Params, keep: list[int]) -> tuple[Self, Params]:
        _require_all(params, len(keep))
        return super().marginal(params, keep)

    def condition(self, params: Params, x: Tensor, keep: list[int]) -> Conditioned:
        component, kept = self.marginal(params, keep)
        unchanged = {name: value[None] for name, value in kept.items()}
        return Conditioned(component, unchanged, x.new_zeros(len(x), 1))

    def affine(self, params: Params, A: Tensor, b: Tensor) -> tuple[Component, Params]:
        _require_all(params, len(A))
        if torch.linalg.slogdet(A).sign == 0:
            raise ValueError("A MultivariateLaplace takes only an invertible A.")
        return super().affine(params, A, b)


def _require_all(params: Params, columns: int) -> None:
    if columns != params["loc"].shape[-1]:
        raise TypeError(
            "The marginals and conditionals of a MultivariateLaplace have no closed form in its "
            "family. Use px.StudentT(), which has them, or work with samples."
        )
