"""The graphical lasso against its optimality conditions, closed forms and scikit-learn."""

import dataclasses
from concurrent.futures import CancelledError
from threading import Event

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import linalg

from pyromix.priors.lasso import graphical_lasso
from pyromix.priors.lasso.inputs import read_problem
from pyromix.priors.lasso.inverse import invert
from pyromix.priors.lasso.solver import solve_block


def walks(rows=200, d=30, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, d)).cumsum(1) / 3


def covariance_of(x):
    return np.cov(x.T, ddof=0)


def objective(s, penalty, precision):
    precision = np.asarray(precision)
    logdet = 2 * np.log(np.linalg.cholesky(precision).diagonal()).sum()
    return (s * precision).sum() - logdet + (penalty * abs(precision)).sum()


def assert_optimal(s, penalty, result):
    """The KKT conditions: Θ⁻¹ − S is λ·sign(Θ) on the support, and within ±λ off it."""
    precision = result.precision.numpy()
    assert (precision == precision.T).all()
    inverse = np.linalg.inv(precision)
    assert (np.linalg.eigvalsh(precision) > 0).all()
    units = np.sqrt(np.outer(inverse.diagonal(), inverse.diagonal()))
    assert_allclose(result.covariance.numpy() / units, inverse / units, atol=1e-8)
    residual = inverse - s
    wanted = np.where(
        precision != 0, penalty * np.sign(precision), residual.clip(-penalty, penalty)
    )
    assert_allclose((residual - wanted) / units, 0, atol=1e-4)


DATA = {
    "random walks": walks(),
    "more columns than rows": walks(rows=10),
    "mixed units": walks() * np.logspace(-2, 3, 30),
    "repeated columns": walks()[:, [*range(30), 0, 0, 29]],
    "constant column": np.column_stack([walks(), np.ones(200)]),
    "one strong factor": 0.05 * walks() + walks()[:, :1],
    "sparse chain": np.diff(np.random.default_rng(0).normal(size=(1000, 201))) / 4,
}


@pytest.mark.parametrize("penalty", [0.01, 0.2])
@pytest.mark.parametrize("name", DATA)
def test_the_answer_is_optimal_and_the_gap_bounds_its_error(name, penalty):
    s = covariance_of(DATA[name])
    tight = graphical_lasso(s, penalty, tol=1e-11)
    assert_optimal(s, penalty, tight)
    for tol in (1e-1, 1e-4):
        loose = graphical_lasso(s, penalty, tol=tol)
        excess = objective(s, penalty, loose.precision) - objective(s, penalty, tight.precision)
        assert excess - 1e-9 <= loose.gap <= tol


def test_two_columns_have_a_closed_form():
    result = graphical_lasso([[2, 1], [1, 3]], 0.25, tol=1e-12)
    assert_allclose(result.covariance, [[2.25, 0.75], [0.75, 3.25]])
    assert result.edges == [(0, 1)]
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.gap = 0


def test_a_large_penalty_leaves_the_diagonal():
    s = covariance_of(walks())
    result = graphical_lasso(s, 10)
    assert_allclose(result.precision, np.diag(1 / (s.diagonal() + 10)))
    assert (result.edges, result.gap) == ([], 0)


def test_no_penalty_gives_the_inverse():
    s = covariance_of(walks(d=60))
    assert_allclose(graphical_lasso(s, 0).precision, np.linalg.inv(s), atol=1e-8)


def test_an_unpenalised_diagonal_matches_scikit_learn():
    peer = pytest.importorskip("sklearn.covariance")
    s = covariance_of(walks(d=8))
    _, wanted = peer.graphical_lasso(s, 0.1, tol=1e-10, enet_tol=1e-12, max_iter=1000)
    result = graphical_lasso(s, 0.1, penalize_diagonal=False, tol=1e-13)
    assert_allclose(result.precision, wanted, atol=1e-5)
    assert result.edges == [(i, j) for i, j in np.argwhere(np.triu(wanted, 1))]


@pytest.mark.parametrize("rows", [200, 10])
def test_a_penalty_matrix_may_hold_zeros(rows):
    s = covariance_of(walks(rows))
    penalty = 0.1 * np.maximum(abs(np.subtract.outer(range(30), range(30))) - 1, 0)
    assert_optimal(s, penalty, graphical_lasso(s, penalty, tol=1e-11))


def test_an_indefinite_matrix_is_solved_if_the_penalty_reaches_a_definite_one():
    s = np.array([[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]])
    penalty = np.array([[0, 0, 1.6], [0, 0, 0], [1.6, 0, 0]])
    assert_optimal(s, penalty, graphical_lasso(s, penalty, tol=1e-11))
    with pytest.raises(ValueError, match="no solution"):
        graphical_lasso(s, 0.9 * penalty)


def test_shuffled_blocks_are_solved_alike_on_any_number_of_threads():
    blocks = [covariance_of(walks(d=d, seed=d)) for d in (70, 3, 80)]
    order = np.random.default_rng(0).permutation(154)
    s = linalg.block_diag(*blocks, 1.0)[np.ix_(order, order)]
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            results.append(graphical_lasso(s, 0.1, tol=1e-11))
    finally:
        torch.set_num_threads(before)
    assert_optimal(s, 0.1, results[0])
    assert torch.equal(results[0].precision, results[1].precision)


@pytest.mark.parametrize("rows", [200, 10])
def test_a_warm_start_reaches_the_same_answer_and_is_never_worse(rows):
    s = covariance_of(walks(rows))
    far = graphical_lasso(covariance_of(walks(seed=1)), 0.5)
    exact = graphical_lasso(s, 0.05, tol=1e-12, init=far)
    assert_optimal(s, 0.05, exact)
    start = exact.precision.clone()
    again = graphical_lasso(s, 0.05, tol=0.1, init=start)
    assert objective(s, 0.05, again.precision) <= objective(s, 0.05, start) + 1e-12
    assert torch.equal(start, exact.precision)
    assert again.precision.data_ptr() != start.data_ptr()


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_answer_follows_the_units(scale):
    s = covariance_of(walks())
    wanted = graphical_lasso(s, 0.1, tol=1e-11).precision
    scaled = graphical_lasso(s * scale, 0.1 * scale, tol=1e-11).precision
    assert_allclose(scaled * scale, wanted, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_any_float_tensor_gives_float64_and_is_left_alone(dtype):
    s = torch.tensor(covariance_of(walks(d=5)), dtype=dtype)
    s[0, 1] *= 1 + 1e-6
    before = s.clone()
    result = graphical_lasso(s.requires_grad_().T, torch.tensor(0.1))
    assert result.precision.dtype == result.covariance.dtype == torch.float64
    assert torch.equal(s, before)


@pytest.mark.parametrize(
    ("s", "penalty", "options", "reason"),
    [
        ([[1, 0.5], [0.4, 1]], 0.1, {}, "S is not symmetric"),
        ([[1, np.nan], [np.nan, 1]], 0.1, {}, "S must be finite"),
        (np.ones((2, 3)), 0.1, {}, "square"),
        (np.eye(2), -0.1, {}, "negative"),
        (np.eye(2), np.inf, {}, "penalty must be finite"),
        (np.eye(2), np.ones((3, 3)), {}, "shape of S"),
        (np.eye(2), [[0, 1], [2, 0]], {}, "penalty is not symmetric"),
        (np.eye(2), 0.1, {"tol": 0}, "tol"),
        (np.ones((2, 2)), 0.1, {"init": [[1, 2], [2, 1]]}, "init is not positive definite"),
        (np.diag([1, 0]), 0.1, {"penalize_diagonal": False}, "column 1 has variance 0"),
        (covariance_of(walks(rows=30)), 0, {}, "no solution"),
        ([[1, 2], [2, 1]], 0.1, {}, "no solution"),
    ],
)
def test_bad_input_is_refused_with_the_reason(s, penalty, options, reason):
    with pytest.raises(ValueError, match=reason):
        graphical_lasso(s, penalty, **options)


def test_a_gap_out_of_reach_is_reported():
    with pytest.warns(RuntimeWarning, match="stalled"):
        result = graphical_lasso(covariance_of(walks(d=10)), 0.01, tol=1e-300)
    assert 0 < result.gap < 1e-15


def test_a_worker_stops_when_cancelled():
    cancelled = Event()
    cancelled.set()
    with pytest.raises(CancelledError):
        solve_block(read_problem(covariance_of(walks()), 0.1, True), 1e-4, None, cancelled)


@pytest.mark.parametrize("density", [0.005, 0.03, 1])
def test_the_inverse_with_no_core_some_core_or_all_core(density):
    rng = np.random.default_rng(0)
    links = np.triu(rng.normal(size=(200, 200)) * (rng.random((200, 200)) < density), 1)
    links += links.T
    matrix = links + (0.5 - np.linalg.eigvalsh(links)[0]) * np.eye(200)
    inverse = np.empty_like(matrix)
    assert_allclose(invert(matrix, inverse), np.linalg.slogdet(matrix)[1])
    assert_allclose(inverse, np.linalg.inv(matrix), atol=1e-12)
    assert np.isnan(invert(matrix - 0.6 * np.eye(200), inverse))
