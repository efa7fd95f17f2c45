"""Variational Bayes: exact where the posterior is conjugate, and a true bound elsewhere."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose
from pyro import poutine
from pyro.infer import Trace_ELBO
from registry import BY_NAME, FULL, REGISTRY
from scipy import special, stats
from test_laws import Case, cases

import pyromix as px

variational = cases("vb", methods=["vb"])


def pyro_elbo(model, guide, *args, particles=4000):
    elbo = Trace_ELBO(particles, max_plate_nesting=1, vectorize_particles=True)
    return -elbo.loss(model, guide, *args)


@variational
def test_no_pass_lowers_the_elbo(case):
    x = case.rows()
    for fit in case.fit(x, starts=4), case.fit(x, starts=1, max_iter=10, tol=0):
        assert (fit.history.diff() > -1e-8).all()
        assert fit.log_likelihood == pytest.approx(case.entry.log_prob(fit.params, x).sum())


@cases("vb", methods=["vb"], gaps=[False])
def test_the_elbo_is_pyros(case):
    """With labels, and no gaps, nothing but the parameters is latent, so the two must agree."""
    x = torch.tensor(case.rows(40))
    labels = case.source.predict(x) if case.mixed else None
    fit = case.fit(x, labels=labels)
    # Jensen's bound on a free size costs each component under half a nat.
    has_free_size = any("ShapeWishart" in repr(prior) for prior in fit.prior.values())
    gap = pyro_elbo(fit.model, fit.guide, x, None, labels) - fit.log_posterior
    assert -0.1 < gap < 0.1 + 0.5 * has_free_size


@variational
def test_the_elbo_is_a_bound_when_more_is_latent(case):
    x = torch.tensor(case.rows(60))
    fit = case.fit(x, starts=4)
    summed_out = pyro_elbo(fit.model, fit.guide, x, particles=300)
    assert summed_out - 8 < fit.log_posterior < summed_out + 0.4


@cases("vb", methods=["vb"], gaps=[False])
def test_params_are_the_posterior_means(case):
    fit = case.fit(case.rows(200), starts=2)
    with pyro.plate("draws", 4000, dim=-2):
        sites = fit.guide()
    averaged = px.Density.from_sites(fit.family, sites).log_prob(case.rows(50))
    assert_allclose(averaged, fit.log_prob(case.rows(50)), atol=0.05, rtol=0.01)


def test_the_conjugate_elbo_is_the_evidence(rng):
    x, (n, d) = rng.normal(size=(12, 3)), (12, 3)
    loc, shrinkage, df, scale = np.ones(3), 0.5, 6, FULL[0]
    fit = px.fit(
        px.Gaussian(prior=px.NormalInverseWishart(loc, shrinkage, df, scale)), x, method="vb"
    )
    evidence = 0
    for row in x:  # the chain rule, with the Student-t predictive of each row
        shape = scale * (shrinkage + 1) / (shrinkage * (df - d + 1))
        evidence += stats.multivariate_t(loc, shape, df - d + 1).logpdf(row)
        scale = scale + shrinkage / (shrinkage + 1) * np.outer(row - loc, row - loc)
        loc, shrinkage, df = (shrinkage * loc + row) / (shrinkage + 1), shrinkage + 1, df + 1
    assert fit.log_posterior == pytest.approx(evidence) and fit.n == n
    assert_allclose(fit.params["covariance"], scale / (df - d - 1))
    assert_allclose(fit.params["loc"], loc)


def test_a_prior_with_no_mode_has_a_posterior():
    family, tosses = px.Bernoulli(dist.Beta(0.5, 0.5)), [1, 1, 1, 0]
    fit = px.fit(family, tosses, method="vb")
    assert fit.log_posterior == pytest.approx(special.betaln(3.5, 1.5) - special.betaln(0.5, 0.5))
    with pytest.raises(ValueError, match="vb"):
        px.fit(family, [1, 1, 1])


@pytest.mark.parametrize("name, n", [("full", 600), ("diag", 30_000), ("poisson", 600)])
def test_spare_components_are_emptied(name, n):
    entry = BY_NAME[name]
    x = px.Density(px.Mixture(entry.family, 2), {"weights": [0.4, 0.6]} | entry.truth).sample(n, 0)
    fit = px.fit(px.Mixture(entry.family, 8, dist.Dirichlet(torch.full([8], 0.01))), x, method="vb")
    assert_allclose(fit.params["weights"].sort().values, [0] * 6 + [0.4, 0.6], atol=0.05)
    assert (fit.params["weights"] > 0.002).sum() == 2
    assert poutine.trace(fit.guide).get_trace().nodes["weights"][
        "fn"
    ].concentration.sum() == pytest.approx(n + 0.08)


@pytest.mark.parametrize("entry", [e for e in REGISTRY if not e.has("vb")], ids=lambda e: e.name)
def test_other_families_point_to_an_autoguide(entry):
    x = Case(entry, False, "vb", False).rows(20)
    with pytest.raises(ValueError, match=r"px\.pair.*autoguide"):
        px.fit(entry.family, x, method="vb")


def test_compare_reports_what_does_not_exist(rng):
    x, x_test = rng.normal(size=(4, 6)), rng.normal(size=(30, 6))
    result = px.compare(px.StudentT(df=5), x, x_test)
    assert list(result.fits) == ["map"] and result.table["method"] == ["mle", "map", "vb"]
    mle, mode, vb = result.table
    assert "singular" in mle["note"] and "autoguide" in vb["note"] and mle["heldout"] is None
    assert mode["heldout"] == pytest.approx(result.fits["map"].log_prob(x_test).mean())


def test_compare_counts_rows_of_probability_zero():
    result = px.compare(px.Categorical(), ["a", "a", "a", "b"], ["a", "c", "c"])
    assert result.table["zero_rows"] == [2, 0, 0]
    assert_allclose(result.table["heldout"][:2], [-np.inf, np.log([4 / 7, 1 / 7, 1 / 7]).mean()])
    assert_allclose(result.table["Δ probs"], [3 / 4 - 4 / 7, 0, 4 / 7 - 5 / 10])


def test_compare_holds_rows_out_when_given_none(rng):
    x = np.r_[rng.normal(size=(60, 2)), rng.normal(8, size=(40, 2))]
    for line in px.compare(px.Mixture(px.Gaussian(), 2), x).table:
        assert line["train"] - 0.4 < line["heldout"] < line["train"] and line["Δ loc"] < 0.01
