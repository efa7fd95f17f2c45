"""A row's scores, and their gradients, depend on nothing but the row and the parameters."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from registry import BY_NAME, REAL, mixture
from test_laws import densities, with_gaps

import pyromix as px
from pyromix.results import conditional


@pytest.mark.parametrize("has_missing", [False, True])
@pytest.mark.parametrize("name", ["full", "tied", "diag", "student", "student_diag", "laplace"])
def test_a_far_row_scores_alike_in_any_batch(name, has_missing):
    density = mixture(name)[0]
    x = density.sample(3000, seed=0).numpy()
    x = (with_gaps(x) if has_missing else x).astype("f4")
    x[:6, 0] = 1e3, -1e7, 1e15, 1e20, -1e30, 3e38
    for query in density.log_prob, density.responsibilities, density.predict:
        assert_allclose(query(x)[:10], query(x[:10]), rtol=1e-5, atol=1e-5)


def test_an_outlier_is_one_in_any_batch(rng):
    density = mixture("full")[0].affine(rng.normal(size=(3, 3)))
    x = with_gaps(1.5 * density.sample(400, seed=0).numpy())
    by_part = torch.cat([density.outliers(part, 0.1) for part in np.split(x, 40)])
    assert torch.equal(density.outliers(x, 0.1), by_part)


@pytest.mark.parametrize("query", ["log_prob", "responsibilities"])
@pytest.mark.parametrize("name", ["full", "diag", "student", "laplace", "product"])
def test_scores_are_differentiable_in_the_rows(name, query):
    density = mixture(name)[0]
    x = torch.tensor(with_gaps(density.sample(6, seed=0).numpy()))
    is_real = torch.tensor([kind is REAL for kind in BY_NAME[name].columns])
    shift, score = torch.zeros_like(x, requires_grad=True), getattr(density, query)
    assert_allclose(score(x + shift).detach(), score(x), atol=1e-10)
    assert torch.autograd.gradcheck(lambda shift: score(x + shift * is_real), shift)


def test_gradients_pass_beside_categories_and_through_batches():
    x = torch.tensor([[0.0, 7], [2, 9], [1, 7]], dtype=torch.float64)
    family = px.Product(g=(px.Gaussian(), 0), c=(px.Categorical(), 1))
    fit = px.fit(family, x, method="mle")
    for score in fit.log_prob, fit.distribution.log_prob, lambda x: fit.log_prob(x.split(2)):
        rows = x.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(score(rows).sum(), rows)
        assert_allclose(gradient, [[1.5, 0], [-1.5, 0], [0, 0]])


@pytest.mark.parametrize("batch_shape", [(), (2, 1)])
@pytest.mark.parametrize("name", ["full", "student", "bernoulli", "poisson"])
def test_the_gradient_at_a_weight_of_zero(name, batch_shape):
    entry, x = BY_NAME[name], mixture(name)[0].sample(20, seed=0)
    weights = torch.tensor([1.0, 0], dtype=torch.float64, requires_grad=True)
    params = {key: torch.tensor(np.array(value)) for key, value in entry.truth.items()}
    law = px.distributions.Mixture(entry.family, weights.expand(*batch_shape, 2), **params)
    first, second = (entry.log_prob(entry.component(entry.truth, c), x.numpy()) for c in (0, 1))
    scores = law.log_prob(x).reshape(-1, 20)[0]
    assert_allclose(scores.detach(), first)
    assert_allclose(
        torch.autograd.grad(scores.sum(), weights)[0], [20, np.exp(second - first).sum()]
    )


def test_the_gradient_at_probabilities_of_zero_and_one():
    probs = torch.tensor([[0.0, 1, 0.3], [0.5, 0.4, 0.2]], dtype=torch.float64, requires_grad=True)
    weights, x = torch.tensor([0.25, 0.75]), torch.cartesian_prod(*torch.tensor([[0.0, 1]] * 3))
    plain = (torch.where(x[:, None] == 1, probs, 1 - probs).prod(-1) @ weights.double()).log()
    scores = px.distributions.Mixture(px.Bernoulli(), weights, probs=probs).log_prob(x)
    assert_allclose(*(torch.autograd.grad(each.sum(), probs)[0] for each in (scores, plain)))


@densities("marginals")
@pytest.mark.parametrize("has_missing", [False, True])
def test_a_conditional_in_blocks_equals_the_whole(case, has_missing, monkeypatch):
    density, x, keep = case.source, case.rows(40), [2, 0]
    x = with_gaps(x) if has_missing else x
    expected = density.conditional(x, keep)
    monkeypatch.setattr(conditional, "MAX_ENTRIES", 100)
    rows = density._model.schema.encode_others(px.data.cells.Cells(x), keep, torch.device("cpu"))
    actual = conditional.Conditional(density._score, rows, keep)
    for name in "mean", "variance", "covariance_matrix":
        assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-9)
    assert_allclose(actual.variance, actual.covariance_matrix.diagonal(0, 1, 2), atol=1e-9)
    draws = actual.expand([4, 40]).sample([50]).flatten(0, 1)
    assert_allclose(actual.log_prob(draws[:3]), expected.log_prob(draws[:3]), atol=1e-8)
    error = (draws.mean(0) - expected.mean) / (expected.variance / 200).sqrt()
    assert error.abs().max() < 5


def test_a_conditional_is_differentiable_in_the_given_cells():
    density = mixture("full")[0]
    x = density.sample(4, seed=0).requires_grad_()
    assert torch.autograd.gradcheck(lambda x: density.conditional(x, [0]).mean, x)
