"""Heavy-tailed families and penalised Gaussians."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from registry import FULL, LOC, mixture
from scipy import optimize, stats
from sklearn.datasets import load_sample_image

import pyromix as px

ROBUST = [px.StudentT(), px.StudentT(3, "diag"), px.Laplace(), px.MultivariateLaplace()]


def chain(rng, n, d):
    """Rows whose true precision links each column only to its neighbours."""
    x = rng.normal(size=(n, d))
    for j in range(1, d):
        x[:, j] += 0.6 * x[:, j - 1]
    return pd.DataFrame(x, columns=[f"c{j}" for j in range(d)])


@pytest.mark.parametrize("n", [2, 10, 11, 100_000, 100_001])
def test_laplace_is_the_exact_median(n, rng):
    x = rng.laplace(size=(n, 2)) * [1e-6, 1] + [0, 1e6]
    params = px.fit(px.Laplace(), x, method="mle").params
    assert_allclose(params["loc"], np.median(x, 0), rtol=1e-12)
    assert_allclose(params["scale"], abs(x - np.median(x, 0)).mean(0), rtol=1e-8)


def test_one_update_of_a_laplace_mixture_takes_weighted_medians():
    start = mixture("laplace")[0]
    x = start.sample(3000, seed=0).numpy()
    fit = px.fit(start.family, x, method="mle", init=start, max_iter=1, tol=0)
    for c, resp in enumerate(start.responsibilities(x).numpy().T):
        median = np.quantile(x, 0.5, axis=0, weights=resp, method="inverted_cdf")
        assert_allclose(fit.params["loc"][c], median, atol=1e-8)
        assert_allclose(fit.params["scale"][c], resp @ abs(x - median) / resp.sum())


@pytest.mark.parametrize("df", [0.7, 3, 15])
def test_degrees_of_freedom_maximise_the_likelihood(df, rng):
    x = 5 + 2 * rng.standard_t(df, 3000)
    fit = px.fit(px.StudentT(), x, method="mle")
    best = optimize.minimize(lambda p: stats.t.nnlf(p, x), [df, 5, 2], method="Nelder-Mead")
    assert fit.log_likelihood > -best.fun - 1e-4 and len(fit.history) < 60
    assert_allclose(fit.params["df"], best.x[0], rtol=0.01)


def test_light_tails_reach_the_cap_quickly(rng):
    fit = px.fit(px.StudentT(), rng.random((2000, 3)), method="mle")
    assert fit.params["df"] == 1000 and len(fit.history) < 40


@pytest.mark.parametrize("df, n, far", [(None, 900, 1e8), (None, 30_000, 1e3), (3, 900, 300)])
def test_outliers_take_no_component(df, n, far, rng):
    family = px.StudentT(df)
    centres = np.array([[0, 0], [7, 0], [0, 7]])
    x = centres[np.arange(n) % 3] + rng.normal(size=(n, 2))
    loc = px.fit(px.Mixture(family, 3), np.r_[x, rng.uniform(-far, far, (n // 50, 2))]).params[
        "loc"
    ]
    assert_allclose(loc[np.argsort(loc.numpy() @ [1, 2])], centres, atol=0.3)


@pytest.mark.parametrize("family", ROBUST, ids=repr)
def test_repeated_values_make_no_spike(family, rng):
    x = np.rint(rng.normal(size=(400, 2)))
    assert px.fit(px.Mixture(family, 3), x).log_prob(x).mean() < -2


@pytest.mark.parametrize("name", ["student", "student_diag", "student_tied"])
def test_student_draws_for_gaps_follow_the_conditional(name):
    density = mixture(name)[0]
    given = density.condition({0: 6.0, 2: -3.0})
    draws = density.impute([[6.0, np.nan, -3.0]] * 4000, draws=1, seed=0)[0, :, 1]
    weights, loc, scale, df = (value.flatten().numpy() for value in given.params.values())
    assert (
        stats.kstest(draws, lambda v: stats.t.cdf(v[:, None], df, loc, scale**0.5) @ weights).pvalue
        > 0.01
    )


def test_what_does_not_exist_is_refused():
    cauchy = px.Density(px.StudentT(df=1), {"loc": LOC[0], "scale": FULL[0]})
    laplace = px.Density(px.MultivariateLaplace(), {"loc": LOC[0], "scale": FULL[0]})
    refused = {
        "no mean": lambda: cauchy.mean,
        "no closed form": lambda: laplace.marginal([0]),
        "StudentT": lambda: laplace.condition({0: 1.0}),
        "row 1.*none missing": lambda: laplace.log_prob([[0, 0, 0], [1, np.nan, 0]]),
        "invertible": lambda: laplace.affine(np.ones((3, 3))),
        "positive": lambda: px.Ridge(0),
    }
    for message, call in refused.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    assert_allclose(laplace.affine(2 * np.eye(3)).covariance, 16 * FULL[0])


@pytest.mark.parametrize("prior", [px.Ridge(0.3), px.GraphicalLasso(0.3)], ids=repr)
@pytest.mark.parametrize("structure", ["diag", "spherical"])
def test_a_penalty_adds_to_each_variance(prior, structure, rng):
    x = rng.normal(size=(20, 4))
    want = x.var(0) if structure == "diag" else x.var(0).mean()
    fit = px.fit(px.Gaussian(structure, covariance_prior=prior), x)
    assert_allclose(fit.params["covariance"], want + 0.3, rtol=1e-6)


def test_a_lasso_fit_has_exact_zeros_and_named_edges(rng):
    frame = chain(rng, 500, 8) * np.logspace(0, 0.5, 8)
    fit = px.fit(px.Gaussian(covariance_prior=px.GraphicalLasso(0.8)), frame)
    alone = px.graphical_lasso(np.cov(frame.T, ddof=0), 0.8, tol=1e-10)
    assert_allclose(fit.precision, alone.precision, rtol=1e-3)
    assert fit.edges == [(f"c{i}", f"c{j}") for i, j in alone.edges] and 0 < len(fit.edges) < 20


def test_a_penalty_keeps_its_meaning_for_equal_components(rng):
    parts = [chain(rng, 200, 5).to_numpy(), rng.normal(40, size=(200, 5))]
    family = px.Mixture(px.Gaussian(covariance_prior=px.GraphicalLasso(0.25)), 2)
    fit = px.fit(family, np.concatenate(parts))
    for c, part in zip(fit.params["loc"][:, 0].argsort(), parts, strict=True):
        assert fit.edges[c] == px.graphical_lasso(np.cov(part.T, ddof=0), 0.25, tol=1e-10).edges


@pytest.mark.parametrize("by", ["ebic", "heldout"])
def test_the_path_finds_the_chain_in_any_units(by, rng):
    frame = chain(rng, 400, 12)
    path, scaled = (px.graphical_lasso_path(frame * s, by=by) for s in (1, np.logspace(-3, 3, 12)))
    assert {(f"c{j}", f"c{j + 1}") for j in range(11)} <= set(path.best.edges)
    assert path.table["edges"][0] == 0 and len(path.best.edges) < 60
    assert scaled.best.penalty == pytest.approx(path.best.penalty)


def test_given_penalties_are_in_the_units_of_the_covariance(rng):
    x = 3 * chain(rng, 100, 6).to_numpy()
    path = px.graphical_lasso_path(x, [2.0])
    want = px.graphical_lasso(np.cov(x.T, ddof=0), 2.0)
    assert_allclose(path.best.precision, want.precision, atol=1e-9)
    likelihood = stats.multivariate_normal(x.mean(0), want.covariance).logpdf(x).sum()
    assert_allclose(path.table["log_likelihood"], likelihood)


def test_the_extended_bic_scores_the_graph_without_its_shrinkage(rng):
    x = chain(rng, 2000, 20)
    path, pairs = px.graphical_lasso_path(x), [(f"c{j}", f"c{j + 1}") for j in range(19)]
    assert path.best.edges == pairs

    # On a chain the likelihood is that of its pairs, less that of the columns between them.
    def gaussian(columns):
        return px.fit(px.Gaussian(), x[list(columns)], method="mle").log_likelihood

    likelihood = sum(map(gaussian, pairs)) - sum(gaussian([name]) for name in x.columns[1:-1])
    assert min(path.table["ebic"]) == pytest.approx(
        19 * np.log(2000 * 20**2) - 2 * likelihood, abs=0.5
    )


@pytest.mark.parametrize("prior", [None, px.Ridge(0.1), px.GraphicalLasso(0.1)], ids=repr)
def test_a_strong_prior_does_not_make_gaussian_rows_heavy_tailed(prior, rng):
    x = rng.normal(size=(30, 50))
    fit = px.fit(px.StudentT(covariance_prior=prior), x)
    assert fit.params["df"] > 10 and 0.5 < fit.covariance.diagonal().mean() < 3


def test_far_outliers_leave_the_median_exact(rng):
    x = np.r_[rng.normal(size=201), 1e12, 1e12]
    assert_allclose(px.fit(px.Laplace(), x, method="mle").params["loc"], np.median(x), atol=1e-9)


def test_the_default_path_goes_on_while_smaller_penalties_gain(rng):
    x = rng.normal(size=(500, 1)) + 0.01 * rng.normal(size=(500, 4))
    assert px.graphical_lasso_path(x, by="heldout").best.penalty < 1e-3


def test_one_student_t_is_no_narrower_than_the_recorded_values():
    gray = load_sample_image("china.jpg").mean(2)
    x = np.random.default_rng(0).permutation(np.diff(gray).ravel())[:5000]  # 23% zeros, step 1/3
    fit, floor = px.fit(px.StudentT(), x), 1 / 3 / np.sqrt(2 * np.pi)

    def loss(df):
        return -stats.t.logpdf(x, df, 0, floor).sum() - stats.gamma.logpdf(df, 2, scale=10)

    assert_allclose(fit.params["scale"].sqrt(), floor)
    assert_allclose(fit.params["df"], optimize.minimize_scalar(loss, bounds=(0.1, 9)).x, rtol=1e-3)


@pytest.mark.parametrize("covariance", ["full", "diag", "spherical"])
def test_a_rare_value_widens_no_family(covariance):
    x = np.repeat([0.0, 1.0], [990, 10])
    assert_allclose(px.fit(px.StudentT(4, covariance), x).params["scale"], x.var() / 4)
    assert_allclose(px.fit(px.Gaussian(covariance), x).params["covariance"], x.var(), rtol=1e-3)


@pytest.mark.filterwarnings("ignore:The fit has not converged. its objective fell")
@pytest.mark.parametrize("batches", [False, True])
def test_an_extreme_value_that_spoils_a_fit_is_named(batches, rng):
    messages = set()
    for _ in range(6):  # rounding decides whether such a fit fails
        x = pd.DataFrame(rng.normal(size=(300, 3)), columns=list("abc"))
        x.loc[207, ["b", "c"]] = -1e37, 1e36
        x.loc[3, "b"] = np.nan
        try:
            px.fit(px.Mixture(px.Gaussian(), 2), [x[:100], x[100:]] if batches else x)
        except ValueError as error:
            messages.add(str(error).split(",")[0])
    assert messages == {"Column 'b' holds the extreme value -1e+37"}


@pytest.mark.parametrize("seed", [368, 501, 508])
def test_a_tie_beside_two_close_values_gives_a_median(seed):
    x = np.random.default_rng(seed).laplace([0, 1, -1], size=(6000, 3))
    fit = px.fit(px.Laplace(), x, method="mle")
    low, high = np.sort(x, 0)[2999:3001]
    assert ((low <= fit.params["loc"].numpy()) & (fit.params["loc"].numpy() <= high)).all()
    assert fit.converged and (fit.history.diff() > -1e-8).all()
