"""Pairs and distributions work with the rest of Pyro, and their gradients are torch's."""

import pickle

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose
from pyro import poutine
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoLaplaceApproximation, AutoNormal, init_to_value
from pyro.infer.inspect import get_model_relations
from registry import BY_NAME, FULL, LOC, mixture, radial_laplace
from scipy import stats
from test_laws import cases, fitted
from torch.distributions import biject_to

import pyromix as px
from pyromix.distributions import rows
from pyromix.distributions.anchored import Anchored
from pyromix.distributions.constraints import PaddedSimplex, positive_definite

TWO = px.Mixture(px.Gaussian(), 2)


def train(model, guide, *args, steps=300, rate=0.03):
    optimiser = pyro.optim.ClippedAdam({"lr": rate, "lrd": 0.02 ** (1 / steps), "clip_norm": 1e9})
    svi = SVI(model, guide, optimiser, Trace_ELBO())
    return [svi.step(*args) for _ in range(steps)]


def gradients(model, guide, *args):
    with poutine.trace(param_only=True) as stored:
        loss = Trace_ELBO().differentiable_loss(model, guide, *args)
    params = [site["value"].unconstrained() for site in stored.trace.nodes.values()]
    return loss, torch.autograd.grad(loss, params)


@pytest.fixture
def x():
    return mixture("full")[0].sample(200, seed=0)


@cases(methods=["map"])
def test_kernel_gradients_are_autograds(case, rng, monkeypatch):
    x = torch.tensor(case.rows(80))
    model, guide = px.pair(case.wrap(case.entry.family), x)
    weights = torch.tensor(rng.integers(3, size=80))
    labels = torch.tensor(rng.integers(-1, 2, size=80)) if case.mixed else None
    guide()
    for _, param in pyro.get_param_store().named_parameters():
        param.data += 0.1 * torch.randn_like(param)
    fast = [gradients(model, guide, x), gradients(model, guide, x, weights, labels)]
    monkeypatch.setattr(rows, "is_plain", lambda tensor: False)
    slow = [gradients(model, guide, x), gradients(model, guide, x, weights, labels)]
    torch.testing.assert_close(fast, slow)


@cases(gaps=[False])
def test_a_pair_starts_at_its_init(case):
    fit, x = fitted(case), torch.tensor(case.rows())
    model, guide = px.pair(case.wrap(case.entry.family), x, case.method, init=fit, prefix="p")
    assert -Trace_ELBO().loss(model, guide, x) == pytest.approx(fit.log_posterior, abs=1e-3)
    back = px.Density.from_sites(fit.family, guide(x), prefix="p")
    torch.testing.assert_close(back.params, fit.params, atol=1e-5, rtol=1e-5)


@cases(methods=["map"], gaps=[False])
def test_particles_and_autoguides(case):
    fit, x = fitted(case), torch.tensor(case.rows())
    guide = AutoNormal(fit.model, init_loc_fn=init_to_value(values=fit.guide()), init_scale=1e-9)
    losses = [
        Trace_ELBO(count, max_plate_nesting=1, vectorize_particles=count > 1).loss(
            fit.model, guide, x
        )
        for count in (1, 3)
    ]
    assert losses[0] == pytest.approx(losses[1], abs=15)  # the entropy term alone is noisy
    elbo = Trace_ELBO(3, max_plate_nesting=1, vectorize_particles=True)
    assert -elbo.loss(fit.model, fit.guide, x) == pytest.approx(fit.log_posterior)


@cases(methods=["map"], gaps=[False])
@pytest.mark.parametrize("parallel", [False, True])
def test_predictive_draws_rows(case, parallel):
    fit = fitted(case)
    draw_prior = Predictive(fit.model, num_samples=4, parallel=parallel)
    if case.entry.has("draws"):
        prior = draw_prior(None, n=4)["x"]
        assert prior.shape == (4, 4, len(fit.columns)) and prior.isfinite().all()
    else:
        with pytest.raises(NotImplementedError, match="has no draws"):
            draw_prior(None, n=4)
    drawn = Predictive(fit.model, guide=fit.guide, num_samples=5, parallel=parallel)(None, n=800)
    assert_allclose(drawn["x"].mean((0, 1)), fit.mean, atol=0.25)


def test_each_parallel_draw_has_its_own_parameters(x):
    fit = px.fit(px.Gaussian("spherical"), x)
    draws = {
        "loc": 100.0 * torch.arange(3).double()[:, None].expand(3, 3),
        "precision": torch.ones(3).double(),
    }
    drawn = Predictive(fit.model, draws, parallel=True)(None, n=3)["x"]
    assert_allclose(drawn, draws["loc"][:, None].expand(3, 3, 3), atol=6)


@pytest.mark.parametrize("batch_size", [None, 50])
def test_svi_climbs_to_the_em_answer_in_any_units(x, batch_size):
    frame = pd.DataFrame(x.numpy() * [1e-4, 1, 1e5], columns=["a", "b", "c"])
    fit, (model, guide) = px.fit(TWO, frame), px.pair(TWO, frame, batch_size=batch_size)
    train(model, guide, frame)
    trained = px.Density.from_sites(TWO, guide(), x=frame)
    assert trained.columns == ["a", "b", "c"]
    assert trained.log_prob(frame).sum() == pytest.approx(fit.log_likelihood, abs=0.5)


def test_svi_keeps_the_variational_optimum(x):
    fit = px.fit(TWO, x, method="vb")
    model, guide = px.pair(TWO, x, "vb", init=dict(fit.params, loc=fit.params["loc"] + 1))
    assert -np.mean(train(model, guide, x)[-80:]) == pytest.approx(fit.log_posterior, abs=1.5)


def test_exact_zeros_can_be_trained():
    x = torch.tensor([[0.0, 1], [0, 1], [0, 0]])
    model, guide = px.pair(px.Bernoulli(), x, init=px.fit(px.Bernoulli(), x, method="mle"))
    train(model, guide, x, rate=0.5)
    assert_allclose(guide()["probs"].detach(), [1 / 5, 3 / 5], atol=0.01)


def test_pairs_share_a_model_and_no_parameters(x):
    parts = [px.pair(TWO, x + shift, prefix=name) for name, shift in [("a", 0), ("b", 50)]]
    same_names = px.pair(TWO, x - 50, prefix="a")

    def model():
        parts[0][0](x), parts[1][0](x[:70] + 50)

    values = parts[0][1]() | parts[1][1]()
    assert set(poutine.trace(model).get_trace().stochastic_nodes) >= set(values)
    assert (
        same_names[1]()["a/loc"].mean() < -40 < values["a/loc"].mean() < 40 < values["b/loc"].mean()
    )


def test_the_graph_can_be_rendered(x):
    relations = get_model_relations(px.fit(TWO, x).model, (x,))
    assert set(relations["sample_sample"]["x"]) == {"weights", "precision", "loc"}


def test_second_derivatives_include_the_likelihood(rng):
    x = torch.tensor(rng.normal(3, 2, size=(400, 1)))
    fit = px.fit(px.Gaussian("diag"), x)
    guide = AutoLaplaceApproximation(fit.model, init_loc_fn=init_to_value(values=fit.guide()))
    guide(x)
    sd = guide.laplace_approximation(x).get_posterior().stddev
    assert_allclose(sd.detach(), [np.sqrt(2 / 400), 1 / 20], rtol=0.02)  # in the log, and in sds


def test_nuts_finds_the_conjugate_posterior():
    x = torch.tensor([[0, 0], [0, 1], [1, 2], [0, 2], [0, 2.0]])
    fit = px.fit(px.Categorical(), x, method="vb")
    mcmc = MCMC(NUTS(fit.model, max_tree_depth=3), 300, 60, disable_progbar=True)
    mcmc.run(x)
    averaged = px.Density.from_sites(px.Categorical(), mcmc.get_samples(), x=x)
    assert_allclose(
        averaged.params["probs"], [[6 / 9, 3 / 9, 0], [3 / 11, 3 / 11, 5 / 11]], atol=0.05
    )


@pytest.mark.parametrize("name", ["full", "tied", "bernoulli", "product"])
def test_relabelling_undoes_label_switching(name):
    x = mixture(name)[0].sample(400, seed=0)
    fit = px.fit(px.Mixture(BY_NAME[name].family, 2), x, method="vb")
    draws = Predictive(fit.guide, num_samples=40)()
    draws = {site: value.reshape(2, 20, *fit.guide()[site].shape) for site, value in draws.items()}
    switched = {site: value.clone() for site, value in draws.items()}
    for site, value in switched.items():
        if not (name == "tied" and site == "precision"):
            value[1] = value[1].flip(1)
    torch.testing.assert_close(px.relabel(switched, fit), draws)
    assert_allclose(
        px.Density.from_sites(fit.family, switched).log_prob(x).mean(),
        fit.log_prob(x).mean(),
        atol=0.01,
    )


def test_the_mixture_distribution_batches_and_differentiates(x):
    weights = torch.tensor([[0.4, 0.6], [0.9, 0.1]]).double()[:, None].requires_grad_()
    loc, covariance = torch.tensor(LOC, requires_grad=True), torch.tensor(FULL)
    x = x[:5].clone().requires_grad_()
    ours = px.distributions.Mixture(px.Gaussian(), weights, loc=loc, covariance=covariance)
    parts = dist.MultivariateNormal(loc, covariance).log_prob(x[:, None])
    got, want = ours.log_prob(x), (parts + weights.log()).logsumexp(-1)
    assert (ours.batch_shape, ours.event_shape) == ((2, 1), (3,))
    assert ours.expand((2, 7)).sample((4,)).shape == (4, 2, 7, 3)
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(
        *(torch.autograd.grad(v.sum(), [weights, loc, x]) for v in (got, want))
    )
    with pytest.raises(ValueError, match="covariance"):
        px.distributions.Mixture(px.Gaussian(), weights, loc=loc, covariance=-covariance)


def test_gradients_of_any_function_of_the_scores(x):
    def scores(loc):
        law = px.distributions.Mixture(
            px.Gaussian("diag"), torch.tensor([0.5, 0.5]), loc=loc, covariance=torch.ones(2, 3)
        )
        return law.log_prob(x[:6]).sin().sum()

    loc = torch.tensor(LOC, requires_grad=True)
    assert torch.autograd.gradcheck(scores, loc) and torch.autograd.gradgradcheck(scores, loc)
    torch.testing.assert_close(
        torch.func.grad(scores)(loc), torch.autograd.grad(scores(loc), loc)[0]
    )


def test_the_wisharts_are_scipys():
    scale, value = torch.tensor(FULL)
    laws = {
        px.distributions.InverseWishart(9, scale): stats.invwishart(9, FULL[0]),
        px.distributions.PrecisionWishart(9, scale): stats.wishart(9, np.linalg.inv(FULL[0])),
    }
    for ours, theirs in laws.items():
        assert_allclose(ours.expand([2]).log_prob(value), [theirs.logpdf(FULL[1])] * 2)
        draws = ours.rsample([40_000])
        assert_allclose(ours.mean, theirs.mean())
        assert_allclose((draws.mean(0) - ours.mean) / draws.std(0), 0, atol=0.03)
        assert_allclose(draws.std(0), np.sqrt(theirs.var()), rtol=0.15)


def test_the_multivariate_laplace_distribution(x):
    law = px.distributions.MultivariateLaplace(torch.tensor(LOC[0]), torch.tensor(FULL[0]))
    want = radial_laplace({"loc": LOC[0], "scale": FULL[0]}, x.numpy(), range(3))
    assert_allclose(law.expand([200]).log_prob(x), want)
    assert_allclose(law.rsample([100_000]).T.cov(), 4 * FULL[0], atol=0.12)


@pytest.mark.parametrize(
    "allowed",
    [
        positive_definite,
        PaddedSimplex([3, 2, 4]),
        Anchored(positive_definite, torch.tensor(FULL[0])),
    ],
)
def test_bijections_have_the_right_jacobian(allowed):
    transform, u = biject_to(allowed), torch.randn(6).double()
    free = torch.ones(3, 3).tril().bool()
    if isinstance(allowed, PaddedSimplex):
        free = allowed.mask("cpu") & (torch.arange(4) > 0)
    jacobian = torch.autograd.functional.jacobian(lambda u: transform(u)[free], u)
    assert allowed.check(transform(u))
    torch.testing.assert_close(transform.inv(transform(u)), u)
    torch.testing.assert_close(
        transform.log_abs_det_jacobian(u, transform(u)), jacobian.slogdet()[1]
    )


def test_autoguides_work_in_the_fits_own_units(x):
    def shortfall(rows):
        pyro.clear_param_store()
        torch.manual_seed(0)
        fit = px.fit(TWO, rows)
        return np.mean(train(fit.model, AutoNormal(fit.model), rows, steps=40)) + fit.log_likelihood

    assert shortfall(x * torch.tensor([1e-3, 1, 1e4]) + 5e4) == pytest.approx(shortfall(x), abs=0.5)
    assert shortfall(x) < 150


def test_labelled_rows_are_drawn_from_their_component(x):
    fit, labels = px.fit(TWO, x), torch.arange(400) % 2
    drawn = Predictive(fit.model, guide=fit.guide, num_samples=1)(None, labels=labels, n=400)["x"]
    assert (fit.predict(drawn[0]) == labels).double().mean() > 0.95


@pytest.mark.parametrize("method", ["map", "vb"])
def test_a_pair_can_be_pickled(x, method):
    pair, losses = px.pair(TWO, x, method), []
    for model, guide in pair, pickle.loads(pickle.dumps(pair)):
        torch.manual_seed(0)
        losses.append(Trace_ELBO().loss(model, guide, x, 2.0))
    assert losses[0] == losses[1]
