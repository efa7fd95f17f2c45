"""The default covariance prior is a real distribution, and each fit is its posterior's mode."""

import numpy as np
import pyro
import pytest
import torch
from numpy.testing import assert_allclose
from pyro import poutine
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoNormal, init_to_value
from scipy import integrate, stats
from sklearn import covariance, datasets
from sklearn.mixture import GaussianMixture

import pyromix as px
from pyromix.distributions import PrecisionWishart
from pyromix.distributions.shape_wishart import ShapeWishart
from pyromix.inference.objective import Objective

SCALE = torch.tensor([[2.0, 0.5], [0.5, 1.0]]).double()
FAMILIES = [px.Gaussian(each) for each in ("full", "tied", "diag")] + [px.StudentT(5)]


def make_clusters(rng, sizes=(90, 60), d=3):
    return np.concatenate([rng.normal(7 * c, size=(n, d)) for c, n in enumerate(sizes)])


def add_redundant_columns(x):
    return np.c_[x, x.sum(1), np.full(len(x), 3.0)]


def make_shape_wishart(scale, axis_count, max_size=30.0):
    return ShapeWishart(torch.tensor(7.0).double(), scale, axis_count, max_size, 1e6)


def test_one_variance_has_a_truncated_gamma_root():
    prior = make_shape_wishart(torch.tensor(3.0).double(), 0, max_size=4.0)
    total, _ = integrate.quad(lambda t: prior.log_prob(torch.tensor(t).double()).exp(), 0, 20 / 3)
    assert total == pytest.approx(1, abs=1e-5)
    roots, gamma = prior.compute_size(prior.sample([4000])).sqrt(), stats.gamma(2, scale=1 / 2)
    assert stats.kstest(roots, lambda root: gamma.cdf(root) / gamma.cdf(2)).pvalue > 0.001


@pytest.mark.parametrize("axis_count", [1, 2])
def test_the_density_is_that_of_the_draws(axis_count):
    """Weighting the draws by another normalised density over theirs must give 1."""
    scale = SCALE if axis_count == 2 else SCALE.diagonal()
    prior, df = make_shape_wishart(scale, axis_count), torch.tensor(9.0).double()
    other = pyro.distributions.Gamma(df / 2, scale).to_event(1)
    other = PrecisionWishart(df, 2 * scale) if axis_count == 2 else other
    draws = prior.sample([40_000])
    assert (other.log_prob(draws) - prior.log_prob(draws)).exp().mean() == pytest.approx(
        1, abs=0.03
    )


@pytest.mark.parametrize("method", ["map", "vb"])
@pytest.mark.parametrize("family", FAMILIES[:3], ids=repr)
def test_prior_draws_are_as_wide_as_the_clusters_at_any_n(family, method, rng):
    for size in 40, 20_000:
        fit = px.fit(px.Mixture(family, 2), make_clusters(rng, (size, size)), method=method)
        rows = Predictive(fit.model, num_samples=100)(None, n=30, labels=[0] * 30)["x"]
        assert 0.4 < rows.reshape(100, 30, 3).std(1).median() < 3


@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize("has_missing", [False, True])
@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_redundant_columns_keep_the_fit_a_mode(family, has_missing, k, rng, tmp_path):
    x = add_redundant_columns(make_clusters(rng))
    x[rng.random(x.shape) < 0.03 * has_missing] = np.nan
    px.fit(px.Mixture(family, k), x, tol=1e-9).save(tmp_path / "fit.pt")
    fit = px.load(tmp_path / "fit.pt")
    assert fit.converged and (fit.history.diff() > -1e-4).all()
    assert Trace_ELBO().loss(fit.model, fit.guide, x) == pytest.approx(-fit.log_posterior, abs=1e-3)
    pyro.clear_param_store()
    model, guide = px.pair(fit.family, x, init=fit)
    Trace_ELBO().differentiable_loss(model, guide, x).backward()
    for name, value in pyro.get_param_store().named_parameters():
        assert_allclose(value.grad, 0, atol=0.02, err_msg=name)


@pytest.mark.parametrize("structure", ["full", "diag"])
def test_pyro_infers_only_what_varies(structure, rng):
    x = torch.tensor(add_redundant_columns(make_clusters(rng, d=2)))
    family = px.Mixture(px.Gaussian(structure), 2)
    fit = px.fit(family, x)
    kernel = NUTS(fit.model, init_strategy=init_to_value(values=fit.guide()), max_tree_depth=2)
    mcmc = MCMC(kernel, num_samples=5, warmup_steps=5, disable_progbar=True)
    mcmc.run(x)
    bayes = px.fit(family, x, method="vb")
    pyro.clear_param_store()
    automatic = AutoNormal(fit.model)
    assert np.isfinite(SVI(fit.model, automatic, pyro.optim.Adam({}), Trace_ELBO()).step(x))
    from_prior = poutine.trace(fit.model).get_trace(None, n=1).nodes
    for sites in (
        mcmc.get_samples(),
        bayes.guide(),
        {key: from_prior[key]["value"] for key in fit.prior},
    ):
        variances = px.Density.from_sites(family, sites).marginal([3]).params["covariance"]
        assert_allclose(variances, fit.marginal([3]).params["covariance"], rtol=1e-6)
    assert (bayes.history.diff() > -1e-4).all()


@pytest.mark.parametrize("structure", ["full", "diag"])
def test_the_elbo_beside_a_constant_column_is_pyros(structure, rng):
    x, labels = torch.tensor(np.c_[make_clusters(rng), np.ones(150)]), [0] * 90 + [1] * 60
    fit = px.fit(px.Mixture(px.Gaussian(structure), 2), x, labels=labels, method="vb")
    elbo = Trace_ELBO(2000, max_plate_nesting=1, vectorize_particles=True)
    assert -0.15 < -elbo.loss(fit.model, fit.guide, x, None, labels) - fit.log_posterior < 0.5


def test_a_binding_size_limit_gives_the_constrained_mode(rng):
    """One class is constant in a column of whole numbers, so its likelihood has no maximum."""
    x, labels = rng.normal(0, 2, (4000, 2)).round(), np.arange(4000) % 2
    x[labels == 0, 0] = 1
    fit = px.fit(px.Mixture(px.Gaussian(), 2), x, labels=labels, tol=1e-10)
    assert 0.03 < fit.params["covariance"][0, 0, 0] < 1 / (2 * np.pi)
    prior, sites = fit.prior["precision"].base_dist, fit.guide()
    assert prior.compute_size(sites["precision"])[0] == pytest.approx(prior.max_size)

    def compute_log_joint(precision):
        model = poutine.condition(fit.model, sites | {"precision": precision})
        return poutine.trace(model).get_trace(x, labels=labels).log_prob_sum()

    for _ in range(10):  # other points on the limit
        moved, noise = sites["precision"].clone(), torch.randn(2, 2).double() * 1e-3
        moved[0] += noise + noise.T
        moved[0] *= prior.max_size / prior.compute_size(moved)[0]
        assert compute_log_joint(moved) < compute_log_joint(sites["precision"])


@pytest.mark.parametrize("n", [25, 80, 400])
def test_one_gaussian_predicts_sparse_pixels_better_than_ledoit_wolf(n, rng):
    x = rng.permutation(datasets.load_digits().data)
    score = px.fit(px.Gaussian(), x[:n]).log_prob(x[1000:]).mean()
    assert score > covariance.LedoitWolf().fit(x[:n]).score(x[1000:])


@pytest.mark.parametrize("load, k", [(datasets.load_digits, 3), (datasets.load_breast_cancer, 2)])
def test_a_mixture_predicts_better_than_any_ridge(load, k, rng):
    x = rng.permutation(load().data)
    x = x / np.where(x.std(0).min() > 0, x.std(0), x.std())
    train, test = x[:150], x[150:]
    peers = [GaussianMixture(k, reg_covar=r, random_state=0) for r in np.logspace(-3, 0, 7)]
    score = px.fit(px.Mixture(px.Gaussian(), k), train, starts=4).log_prob(test).mean()
    assert score > max(peer.fit(train).score(test) for peer in peers)


@pytest.mark.parametrize("k", [1, 2])
def test_the_chosen_prior_follows_units_order_weights_and_batches(k, rng):
    x, counts = make_clusters(rng, (20, 15), d=6), rng.integers(1, 4, 35)
    family, units = px.Mixture(px.Gaussian(), k), np.logspace(-3, 3, 6)
    expected = px.fit(family, x, weights=counts, tol=1e-12).log_prob(x)
    moved = rng.permutation(x.repeat(counts, 0) * units + 5)[:, ::-1]
    fit = px.fit(family, np.array_split(moved, 3), tol=1e-12)
    assert_allclose(
        fit.log_prob((x * units + 5)[:, ::-1]) + np.log(units).sum(), expected, atol=1e-5
    )


def test_many_rows_give_nearly_the_sample_covariance(rng):
    x = (
        rng.normal(size=(3000, 4))
        @ np.diag([1, 1e-1, 1e-2, 1e-3])
        @ stats.ortho_group.rvs(4, 1, rng)
    )
    fitted = px.fit(px.Gaussian(), x).params["covariance"].numpy()
    assert_allclose(np.linalg.eigvals(np.linalg.solve(fitted, np.cov(x.T))), 1, rtol=0.01)


def test_a_tight_cluster_inside_a_wide_one_keeps_its_width(rng):
    x = np.r_[rng.normal(size=(600, 4)), rng.normal(0.5, 0.01, (400, 4))]
    variances = px.fit(px.Mixture(px.Gaussian(), 2), x).params["covariance"].diagonal(0, 1, 2)
    assert_allclose(variances.sqrt().mean(1), [1, 0.01], rtol=0.2)


def test_a_cluster_a_thousand_times_tighter_keeps_its_width(rng):
    x = np.r_[rng.normal(size=(200, 2)), rng.normal(3, 0.001, (200, 2))]
    variances = px.fit(px.Mixture(px.Gaussian(), 2), x).params["covariance"].diagonal(0, 1, 2)
    assert_allclose(variances.sqrt().amin(0), 0.001, rtol=0.2)


@pytest.mark.parametrize("correlation", [0, 0.8])
def test_variational_regions_for_the_mean_cover_it(correlation, rng):
    matrix, distances = np.eye(8) * (1 - correlation) + correlation, []
    for _ in range(80):
        x = rng.multivariate_normal(np.zeros(8), matrix, 25)
        loc = px.fit(px.Gaussian(), x, method="vb").posterior["loc"]
        distances.append(2 * float(loc.log_prob(loc.mean) - loc.log_prob(0 * loc.mean)))
    assert np.mean(np.array(distances) < stats.chi2.ppf(0.95, 8)) > 0.75


def test_variational_bayes_empties_every_spare_component_on_wide_rows(rng):
    family = px.Mixture(px.Gaussian(), 8, pyro.distributions.Dirichlet(torch.full([8], 0.01)))
    fit = px.fit(family, make_clusters(rng, (500, 400), d=40), method="vb", starts=4)
    assert (fit.params["weights"] > 1e-3).sum() == 2


def test_pixels_that_are_seldom_inked_keep_a_ridge_in_a_mixture(rng):
    x = rng.permutation(datasets.load_digits().data)
    fit = px.fit(px.Mixture(px.Gaussian(), 4), x[:400], starts=2)
    peer = GaussianMixture(4, reg_covar=1, random_state=0).fit(x[:400])
    assert fit.log_prob(x[400:]).mean() > peer.score(x[400:])


def test_labels_set_the_shape_that_classes_are_drawn_towards(rng):
    """Clusters by distance would cut across these long, parallel classes."""
    labels = np.arange(600) % 2
    x = rng.normal(size=(600, 2)) * [10, 0.1] + np.outer(labels, [0, 1])
    scale = (
        px.fit(px.Mixture(px.Gaussian(), 2), x, labels=labels).prior["precision"].base_dist.scale
    )
    assert (scale[0, 0, 0] / scale[0, 1, 1]).sqrt() == pytest.approx(100, rel=0.2)


@pytest.mark.parametrize("has_outlier", [False, True])
def test_a_penalty_on_every_run_does_not_prolong_the_search(has_outlier, monkeypatch, rng):
    x, k = datasets.load_iris().data, 2
    if has_outlier:
        x, k = np.r_[make_clusters(rng), [[0, 1e5, 0]]], 3
    steps, step = [], Objective.step
    monkeypatch.setattr(Objective, "step", lambda *given: steps.append(1) or step(*given))
    px.fit(px.Mixture(px.Gaussian(), k), x)
    assert len(steps) < 300


@pytest.mark.parametrize("seed", range(6))
def test_a_few_distinct_rows_with_large_weights_converge(seed):
    rng = np.random.default_rng(seed)
    x, weights = rng.normal(size=(5, 7)), 100 * rng.random(5) + 50
    for fit in (
        px.fit(px.MultivariateLaplace(), x, weights=weights),
        px.fit(px.Mixture(px.Gaussian(), 5), x[:4, :2], weights=weights[:4] / 10, method="vb"),
    ):
        assert fit.converged and fit.history.max() - fit.log_posterior < 1e-3


def test_a_tiny_table_in_very_different_units_is_not_taken_for_pixels(rng):
    for _ in range(8):
        x = np.c_[rng.normal(size=(12, 4)), rng.exponential(size=12) * (rng.random(12) < 0.4)]
        x = np.c_[x, x[:, -1]] * [1e-5, 1, 1e3, 1e6, 1e-3, 1e4]
        fit = px.fit(px.Mixture(px.Gaussian(), 4), x, starts=4)
        assert fit.covariance[0, 0] < 10 * x[:, 0].var()


def test_a_pixel_seen_once_and_faintly_does_not_ruin_the_score(rng):
    x = rng.random((6000, 70)) * (rng.random((6000, 70)) < np.logspace(-3.7, 0, 70))
    x[0, :8], x[1:3000, :8] = 1e-3, 0
    score = px.fit(px.Gaussian(), x[:3000]).log_prob(x[3000:]).mean()
    assert score > covariance.LedoitWolf().fit(x[:3000]).score(x[3000:]) - 70


def test_a_rare_indicator_imposes_no_common_unit(rng):
    x = np.c_[rng.normal(size=(300, 3)) * [60, 1, 1], np.arange(300) == 0]
    assert_allclose(px.fit(px.Gaussian(), x).covariance.diagonal()[:3], x.var(0)[:3], rtol=0.1)


def test_smooth_curves_get_almost_no_ridge(rng):
    grid = np.linspace(0, 1, 30)
    matrix = np.exp(-np.square(grid - grid[:, None]) / 0.1) + 1e-5 * np.eye(30)
    x = rng.multivariate_normal(np.zeros(30), matrix, 1060)
    best = stats.multivariate_normal(cov=matrix).logpdf(x[60:]).mean()
    assert px.fit(px.Gaussian(), x[:60]).log_prob(x[60:]).mean() > best - 0.25 * 30
