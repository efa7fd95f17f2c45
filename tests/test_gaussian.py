"""The closed forms of `px.gaussian`."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats
from torch.distributions import MultivariateNormal, kl_divergence

import pyromix as px
from pyromix import gaussian as g
from pyromix import linalg

normal = stats.multivariate_normal


def randn(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def double(values):
    return torch.tensor(values, dtype=torch.float64)


def law(d=4):
    root = randn(d, d + 3)
    return randn(d), root @ root.T


def arguments(name):
    """A function of tensors alone, and values for them."""
    return {
        "log_prob": (g.log_prob, [randn(4), *law()]),
        "logdet": (g.logdet, law()[1:]),
        "entropy": (g.entropy, law()[1:]),
        "kl": (g.kl, [*law(), *law()]),
        "mle": (g.mle, [randn(7, 4), randn(7).exp()]),
        "affine": (g.affine, [*law(), randn(2, 4), randn(2)]),
        "marginal": (lambda loc, cov: g.marginal(loc, cov, [3, 1]), law()),
        "condition": (lambda loc, cov, at: g.condition(loc, cov, [3, 1], at), [*law(), randn(2)]),
        "product": (g.product, [*law(), *law()]),
        "posterior_mean": (g.posterior_mean, [randn(7, 4), law()[1], *law()]),
    }[name]


every_function = pytest.mark.parametrize("name", sorted(set(g.__all__) - {"sample"}))


def results(value):
    return list(value) if isinstance(value, tuple) else [value]


@pytest.mark.parametrize("d", [1, 4])
def test_density_entropy_and_divergence(d):
    (loc, cov), other, x = law(d), law(d), randn(5, d)
    assert_allclose(g.log_prob(x, loc, cov), normal(loc, cov).logpdf(x))
    assert_allclose(g.entropy(cov), normal(loc, cov).entropy())
    assert_allclose(g.logdet(cov), np.linalg.slogdet(cov.numpy())[1])
    want = kl_divergence(MultivariateNormal(loc, cov), MultivariateNormal(*other))
    assert_allclose(g.kl(loc, cov, *other), want)


def test_mle_counts_weights_as_rows():
    x, counts = 1e6 + randn(9, 3), torch.arange(9)
    repeated = x.repeat_interleave(counts, 0)
    for result in g.mle(x, counts), g.mle(repeated):
        assert_allclose(result.loc, repeated.numpy().mean(0), rtol=1e-14)
        assert_allclose(result.covariance, np.cov(repeated.numpy().T, ddof=0))


def test_condition_matches_the_precision_form():
    (loc, cov), values = law(), randn(2)
    precision, rest, given = cov.inverse(), [0, 2], [3, 1]
    want = precision[rest][:, rest].inverse()
    result = g.condition(loc, cov, given, values)
    assert_allclose(result.covariance, want)
    assert_allclose(
        result.loc, loc[rest] - want @ precision[rest][:, given] @ (values - loc[given])
    )


def test_condition_integrates_out_nan():
    loc, cov = law(3)
    result = g.condition(loc, cov, [1, 2], double([np.nan, 2]))
    assert_allclose(result.loc, [loc[0] + cov[0, 2] / cov[2, 2] * (2 - loc[2])])
    assert_allclose(result.covariance, [[cov[0, 0] - cov[0, 2] ** 2 / cov[2, 2]]])


def test_marginal_and_affine():
    (loc, cov), A, b, x = law(), randn(4, 4), randn(4), randn(5, 4)
    want = normal(loc, cov).logpdf(x) - np.linalg.slogdet(A.numpy())[1]
    assert_allclose(normal(*g.affine(loc, cov, A, b)).logpdf(x @ A.T + b), want)
    kept = g.marginal(loc, cov, [-1, 0])
    assert_allclose(kept.loc, loc[[3, 0]])
    assert_allclose(kept.covariance, cov[[3, 0]][:, [3, 0]])


def test_product_and_posterior_are_pointwise_products():
    first, second, x, rows = law(), law(), randn(5, 4), randn(6, 4)
    loc, cov, log_scale = g.product(*first, *second)
    want = normal(*first).logpdf(x) + normal(*second).logpdf(x)
    assert_allclose(normal(loc, cov).logpdf(x) + float(log_scale), want)
    joint = normal(*second).logpdf(x) + [normal(mean, first[1]).logpdf(rows).sum() for mean in x]
    posterior = normal(*g.posterior_mean(rows, first[1], *second)).logpdf(x)
    assert np.ptp(joint - posterior) < 1e-9
    torch.testing.assert_close(tuple(g.posterior_mean(rows[:0], first[1], *second)), second)


@every_function
def test_each_argument_broadcasts(name):
    (function, first), (_, second) = arguments(name), arguments(name)
    for at in range(len(first)):
        both = [*first[:at], torch.stack([first[at], second[at]]), *first[at + 1 :]]
        for index in range(2):
            single = results(function(*first[:at], both[at][index], *first[at + 1 :]))
            for got, want in zip(results(function(*both)), single, strict=True):
                assert_allclose(got.expand(2, *want.shape)[index], want, atol=1e-12)


@every_function
def test_gradients(name):
    function, values = arguments(name)

    def symmetrised(*each):
        return function(*(linalg.symmetric(v) if v.shape == (4, 4) else v for v in each))

    assert torch.autograd.gradcheck(symmetrised, [value.requires_grad_() for value in values])


@every_function
def test_float32_stays_float32(name):
    function, values = arguments(name)
    want = [each.float() for each in results(function(*values))]
    got = results(function(*(value.float() for value in values)))
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)


def test_columns_in_wildly_different_units():
    (loc, cov), x, units = law(), randn(4), double([1e-9, 1, 1e9, 1e3])
    got = g.log_prob(x * units, loc * units, cov * units.outer(units))
    assert_allclose(got + units.log().sum(), normal(loc, cov).logpdf(x))


@pytest.mark.parametrize(
    "d, rank, dtype", [(3, 2, torch.float32), (3, 2, torch.float64), (20, 12, torch.float64)]
)
def test_rounding_does_not_hide_a_singular_covariance(d, rank, dtype):
    A = randn(500, d, rank).to(dtype)
    assert (g.logdet(A @ A.mT) == -np.inf).all()
    assert ((linalg.cholesky(A @ A.mT).diagonal(0, -2, -1) > 0).sum(1) == rank).all()
    estimate = g.mle(randn(50, 2000, rank).to(dtype) @ A[:50].mT).covariance
    assert (g.logdet(estimate) == -np.inf).all()


@pytest.mark.parametrize("d, rank", [(3, 2), (6, 3), (12, 8)])
def test_singular_images_can_be_sampled_and_conditioned(d, rank):
    A = randn(300, d, rank)
    loc, cov = g.affine(*law(rank), A, 0)
    x = g.sample(loc, cov, 1)[0]
    assert_allclose((A @ A.pinverse() @ x[..., None])[..., 0], x, atol=1e-5)
    for known in rank, d - 1:
        result = g.condition(loc, cov, range(known), x[:, :known])
        assert_allclose(result.loc, x[:, known:], atol=1e-4)
        assert not result.covariance.any()


def test_a_point_mass():
    (loc, cov), point = law(2), (double([1, 2]), torch.zeros(2, 2).double())
    assert g.kl(*point, loc, cov) == np.inf
    result = g.product(*point, loc, cov)
    torch.testing.assert_close(result[:2], point)
    assert_allclose(result.log_scale, normal(loc, cov).logpdf([1, 2]))


ZERO, EYE, LINE = torch.zeros(2).double(), torch.eye(2).double(), torch.ones(2, 2).double()
REFUSALS = [
    ("singular", lambda: g.log_prob(ZERO, ZERO, LINE)),
    ("singular", lambda: g.kl(ZERO, EYE, ZERO, LINE)),
    ("semidefinite", lambda: g.logdet(double([[1, 2], [2, 1]]))),
    ("semidefinite", lambda: g.logdet(-EYE)),
    ("finite", lambda: g.logdet(EYE * np.nan)),
    ("finite", lambda: g.logdet(double([[np.inf, 0], [0, 1]]))),
    ("impossible", lambda: g.condition(ZERO, LINE, [0, 1], double([1, 2]))),
    ("distinct", lambda: g.marginal(ZERO, EYE, [0, -2])),
    ("below 2", lambda: g.marginal(ZERO, EYE, [2])),
    ("whole", lambda: g.marginal(ZERO, EYE, [0.5])),
    ("whole", lambda: g.marginal(ZERO, EYE, torch.tensor([True, False]))),
    ("values must have shape", lambda: g.condition(ZERO, EYE, [0], ZERO)),
    ("A must have shape", lambda: g.affine(ZERO, EYE, ZERO, ZERO)),
    ("x must have shape", lambda: g.log_prob(ZERO[:, None], ZERO, EYE)),
    ("x must have shape", lambda: g.mle(ZERO)),
    ("x must have shape", lambda: g.posterior_mean(ZERO, EYE, ZERO, EYE)),
    ("weights", lambda: g.mle(EYE, double([2, -1]))),
    ("one row", lambda: g.mle(EYE[:0])),
]


@pytest.mark.parametrize("message, call", REFUSALS)
def test_refusals(message, call):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("kind", [np.array, list])
def test_arrays_and_lists_give_what_tensors_do(kind):
    loc, cov, x = [1, 2], [[2, 1], [1, 2]], [[0, 1], [3, 1], [2, 5]]
    calls = {
        g.log_prob: (x, loc, cov),
        g.logdet: (cov,),
        g.entropy: (cov,),
        g.kl: (loc, cov, x[0], [[3, 0], [0, 1]]),
        g.mle: (x, [1, 2, 3]),
        g.affine: (loc, cov, x, [1, 0, 2]),
        g.product: (loc, cov, x[0], cov),
        g.posterior_mean: (x, cov, loc, cov),
    }
    for function, arguments in calls.items():
        expected = function(*map(double, arguments))
        torch.testing.assert_close(function(*map(kind, arguments)), expected)
    loc, cov = kind(loc), kind(cov)
    assert_allclose(g.entropy(cov), normal(loc, cov).entropy())
    assert g.marginal(loc, cov, kind([1])).loc.tolist() == [2]
    assert_allclose([*map(float, g.condition(loc, cov, kind([0]), kind([3.0])))], [3, 1.5])
    assert_allclose(g.sample(loc, cov, 10_000).T.cov(), cov, atol=0.15)


def test_a_covariance_keeps_its_dtype_among_arrays():
    cov = torch.tensor([[1, 1], [1, 1 + 2e-7]])  # singular only to float32
    assert g.logdet(cov.numpy()) == -np.inf < g.logdet(cov.tolist())
    assert g.kl(np.zeros(2), cov, [0, 0], np.eye(2)) == np.inf
    assert g.kl([0, 0], np.eye(2)[::-1, ::-1], [0, 0], torch.eye(2)).dtype == torch.float32
    given = g.condition(np.zeros(2), cov, [0], [1.0])
    assert (given.covariance.dtype, given.covariance.item()) == (torch.float32, 0)


@pytest.mark.parametrize("moments", [torch.float32, torch.float64])
@pytest.mark.parametrize("matrix", [torch.float32, torch.float64, torch.int64])
def test_affine_works_in_the_dtype_of_the_moments(moments, matrix):
    loc, cov = torch.ones(50, dtype=moments), torch.eye(50, dtype=moments)
    image = g.affine(loc, cov, torch.ones(50, 50, dtype=matrix), torch.ones(50))
    torch.testing.assert_close(image, (51 * loc, torch.full_like(cov, 50)))


def smooth_kernel(n):
    points = torch.linspace(0, 1, n, dtype=torch.float64)
    return torch.exp(-((points[:, None] - points) ** 2) / 0.1)


def test_a_smooth_kernel_is_conditioned_exactly():
    cov, given = smooth_kernel(100), [0, 33, 66, 99]
    rest = [j for j in range(100) if j not in given]
    cross = cov[given][:, rest]
    want = cov[rest][:, rest] - cross.T @ torch.linalg.solve(cov[given][:, given], cross)
    got = g.condition(torch.zeros(100), cov, list(torch.tensor(given)), torch.ones(4))
    torch.testing.assert_close(got.covariance, want, atol=1e-12, rtol=0)


def test_draws_from_a_smooth_kernel_have_its_covariance():
    cov, loc = smooth_kernel(100), torch.zeros(100, dtype=torch.float64)
    density = px.Density(px.Gaussian(), {"loc": loc, "covariance": cov})
    for draws in g.sample(loc, cov, 40_000), density.sample(40_000):
        torch.testing.assert_close(draws.T.cov(), cov, atol=0.03, rtol=0)


def test_integer_and_half_tensors_truncate_nothing():
    cov = torch.tensor([[2, 1], [1, 2]])
    for each in cov, cov.half(), cov.numpy():
        image = g.affine(torch.tensor([4, 2]), each, torch.tensor([[0.5, 0.5]]), [0.25])
        assert (image.loc.item(), image.covariance.item()) == (3.25, 1.5)
        assert g.condition([0, 0], each, [0], torch.tensor([1])).loc.item() == pytest.approx(0.5)
    rows = 2**40 + torch.tensor([[0], [1]])
    assert g.mle(rows).loc.item() == 2**40 + 0.5
    assert g.posterior_mean(rows - 2**40, [[2]], [0], [[1]]).loc.item() == pytest.approx(0.25)


def test_mle_reads_a_column_of_weights():
    x, weights = np.arange(6.0).reshape(3, 2), np.array([[1.0], [2], [3]])
    assert g.mle(x, weights).loc.tolist() == pytest.approx(np.average(x, 0, weights[:, 0]))
    for wrong in [2.0], [1, 2], [1, np.inf, 1], [1, np.nan, 1]:
        with pytest.raises(ValueError, match="weights"):
            g.mle(x, wrong)
    with pytest.raises(ValueError, match="x must be finite"):
        g.mle([[1.0], [np.nan]])


COVARIANCE_CALLS = {
    "log_prob": lambda cov: g.log_prob([0, 0], [0, 0], cov),
    "logdet": g.logdet,
    "entropy": g.entropy,
    "kl": lambda cov: g.kl([0, 0], cov, [0, 0], np.eye(2)),
    "sample": lambda cov: g.sample([0, 0], cov, 1),
    "affine": lambda cov: g.affine([0, 0], cov, np.eye(2), 0),
    "marginal": lambda cov: g.marginal([0, 0], cov, [0]),
    "condition": lambda cov: g.condition([0, 0], cov, [0], [1]),
    "product": lambda cov: g.product([0, 0], 9 * np.eye(2), [0, 0], cov),
    "posterior_mean": lambda cov: g.posterior_mean([[1, 1]], 9 * np.eye(2), [0, 0], cov),
}


@pytest.mark.parametrize("name", COVARIANCE_CALLS)
@pytest.mark.parametrize(
    "cause, cov",
    [
        ("semidefinite", [[1, 2], [2, 1]]),
        ("semidefinite", [[1, 0], [0, -1e-3]]),
        ("semidefinite", [[1e4, 2], [2, 1e-4]]),
        ("symmetric", [[2, 1], [0, 2]]),
        ("finite", [[1, 0], [0, np.nan]]),
        ("shape", [1, 1]),
    ],
)
def test_a_matrix_that_is_no_covariance_is_refused(name, cause, cov):
    with pytest.raises(ValueError, match=cause):
        COVARIANCE_CALLS[name](cov)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("d, length", [(12, 3), (21, 1), (21, 5), (60, 0.5), (100, 1), (200, 2)])
@pytest.mark.parametrize("step", [1, 2])
def test_a_smooth_kernel_can_be_conditioned_on_its_own_draws(d, length, step, dtype):
    inputs = torch.linspace(0, 5, d, dtype=dtype) / length
    loc, cov = torch.zeros_like(inputs), (-((inputs[:, None] - inputs) ** 2) / 2).exp()
    draws = g.sample(loc, cov, 50, torch.Generator().manual_seed(0))
    given = list(range(0, d - 1, step))
    rest = [j for j in range(d) if j not in given]
    result = g.condition(loc, cov, given, draws[:, given])
    # With a little noise the problem is well posed, and its error bounds that of the exact answer.
    wide, noise = cov.double(), 1e-10 if dtype == torch.float64 else 1e-4
    block, cross = wide[given][:, given] + noise * torch.eye(len(given)), wide[given][:, rest]
    bound = (wide[rest][:, rest] - cross.T @ torch.linalg.solve(block, cross)).diagonal().sqrt()
    assert ((result.loc - draws[:, rest]).abs() < 6 * bound).all()
    if d > 60:
        with pytest.raises(ValueError, match="impossible"):
            g.condition(loc, cov, given, draws[0, given] + torch.tensor(given).eq(20))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("length", [0.2, 1])
@pytest.mark.parametrize("seed", range(8))
def test_a_conditional_of_a_smooth_kernel_is_a_covariance(seed, length, dtype):
    generator = torch.Generator().manual_seed(seed)
    inputs = torch.rand(40, generator=generator, dtype=dtype) / length
    loc, cov = torch.zeros_like(inputs), (-((inputs[:, None] - inputs) ** 2) / 2).exp()
    for _ in range(3):
        draw = g.sample(loc, cov, 1, generator)[0]
        loc, cov = g.condition(loc, cov, range(4), draw[:4])
    assert (g.sample(loc, cov, 1, generator)[0] - draw[4:]).abs().median() < 0.1
