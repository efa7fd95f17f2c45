"""`px.EM`, against hand-coded log joints, closed forms and Pyro's own enumeration."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose
from pyro import poutine
from pyro.infer import Predictive, TraceEnum_ELBO, config_enumerate, infer_discrete
from pyro.ops.indexing import Vindex
from scipy import optimize, special, stats
from torch.distributions import constraints

import pyromix as px

CLOSED = "closed form ({})".format


def fit(model, *args, starts=8, **settings):
    return px.EM(model, starts=starts, **settings).run(*args)


def pyro_log_posterior(model, guide, *args, nesting=1):
    return -TraceEnum_ELBO(max_plate_nesting=nesting).loss(config_enumerate(model), guide, *args)


def clusters(centres, sd=0.5, n=120):
    centres = torch.tensor(centres, dtype=torch.float64)
    noise = torch.randn(n, *centres.shape[1:], dtype=torch.float64)
    return centres[torch.arange(n) % len(centres)] + sd * noise


def mixture(likelihood, k=2, **priors):
    """A model with these priors, in which `likelihood(z, **values)` is each row's distribution."""

    def model(x):
        weights = pyro.sample("weights", dist.Dirichlet(torch.full([k], 2.0, dtype=x.dtype)))
        values = {name: pyro.sample(name, prior) for name, prior in priors.items()}
        with pyro.plate("rows", len(x)):
            z = pyro.sample("z", dist.Categorical(weights))
            pyro.sample("x", likelihood(z, **values), obs=x)

    return model


def each(prior, *shape):
    return prior.expand(shape).to_event(len(shape))


def bumps(x, k=2, unit=1.0, centre=0.0, mask=True, subsample=None, scale=1.0):
    weights = pyro.sample("weights", dist.Dirichlet(x.new_ones(k)))
    sd = pyro.sample("sd", dist.LogNormal(x.new_tensor(unit).log(), 2.0))
    with pyro.plate("components", k):
        loc = pyro.sample("loc", dist.Normal(x.new_tensor(centre), 10.0 * unit))
    with (
        pyro.plate("rows", len(x), subsample_size=subsample) as rows,
        poutine.mask(mask=mask),
        poutine.scale(scale=scale),
    ):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("x", dist.Normal(Vindex(loc)[..., z], sd), obs=x[rows])


def scipy_bumps(x, loc, sd):
    """The log posterior, locations and sd at the mode of `bumps` nearest to a guess."""

    def loss(u):
        log_weights, loc, sd = special.log_softmax(np.r_[0, u[k:-1]]), u[:k], np.exp(u[-1])
        rows = special.logsumexp(log_weights + stats.norm.logpdf(x[:, None], loc, sd), axis=1)
        priors = stats.norm.logpdf(loc, 0, 10).sum() + stats.lognorm.logpdf(sd, 2)
        return -(rows.sum() + priors + special.gammaln(k))

    x, k = x.numpy(), len(loc)
    found = optimize.minimize(loss, np.r_[loc, np.zeros(k - 1), np.log(sd)])
    return -found.fun, found.x[:k], np.exp(found.x[-1])


@pytest.mark.parametrize("centres", [[0, 1.2], [-4, 0, 4], [-8, -4, 0, 3, 7]])
def test_gaussian_mixture_matches_scipy(centres):
    x = clusters(centres, n=200)
    em = px.EM(bumps).run(x, k=len(centres))
    value, loc, sd = scipy_bumps(x, centres, 0.5)
    assert em.converged
    assert_allclose(em.log_posterior, value, atol=1e-5)
    assert_allclose(em.params["loc"].sort().values, loc, atol=1e-3)
    assert_allclose(em.params["sd"], sd, atol=1e-3)
    assert np.diff(em.history).min() > -1e-9
    assert em.plan == {
        "z": "summed out",
        "weights": CLOSED("Dirichlet"),
        "sd": "L-BFGS",
        "loc": CLOSED("Normal"),
    }


@pytest.mark.parametrize(("unit", "centre"), [(1e-8, 0), (1e8, 0), (1, 1e7)])
def test_units_do_not_matter(unit, centre):
    x = clusters([-2, 2])
    em = fit(bumps, x * unit + centre, 2, unit, centre)
    _, loc, sd = scipy_bumps(x, [-2, 2], 0.5)
    assert_allclose((em.params["loc"].sort().values - centre) / unit, loc, atol=1e-3)
    assert_allclose(em.params["sd"] / unit, sd, atol=1e-3)


@pytest.mark.parametrize("offset", [100, 1e4])
def test_data_far_from_the_prior_get_the_higher_of_two_modes(offset):
    x = clusters([offset - 2, offset + 2])
    near_data = scipy_bumps(x, [offset - 2, offset + 2], 0.5)[0]
    near_prior = scipy_bumps(x, [0, 0], offset)[0]
    assert px.EM(bumps).run(x).log_posterior > max(near_data, near_prior) - 1e-3


@pytest.mark.parametrize("seed", range(3))
def test_crossing_lines_with_an_uncentred_covariate(seed):
    def lines(t, y):
        intercept = pyro.sample("intercept", each(dist.Normal(0.0, 1e4), 3))
        slope = pyro.sample("slope", each(dist.Normal(0.0, 5.0), 3))
        with pyro.plate("rows", len(t)):
            z = pyro.sample("z", dist.Categorical(torch.ones(3)))
            pyro.sample("y", dist.Normal(intercept[z] + slope[z] * t, 0.3), obs=y)

    t, slopes = torch.linspace(-3, 3, 150), torch.tensor([-1.0, 0.5, 2.0])
    y = slopes[torch.arange(150) % 3] * t + 0.3 * torch.randn(150)
    em = px.EM(lines, seed=seed).run(t + 2000, y)
    assert_allclose(em.params["slope"].sort().values, slopes, atol=0.08)


def test_a_higher_mode_is_reached_through_a_runner_up():
    def gaussians(x):
        weights = pyro.sample("weights", dist.Dirichlet(torch.ones(4)))
        with pyro.plate("components", 4):
            loc = pyro.sample("loc", each(dist.Normal(0.0, 5.0), 2))
            scale = pyro.sample("scale", each(dist.LogNormal(0.0, 1.0), 2))
        with pyro.plate("rows", len(x)):
            z = pyro.sample("z", dist.Categorical(weights))
            pyro.sample("x", dist.Normal(loc[z], scale[z]).to_event(1), obs=x)

    rng = np.random.default_rng(0)
    centres = rng.normal(size=(4, 2)) * np.sqrt(8)
    x = rng.standard_normal((400, 2), np.float32) + centres[rng.integers(4, size=400)]
    em = px.EM(gaussians, seed=7).run(torch.tensor(x).float())
    assert em.log_posterior > -1537.8  # the next two modes are at −1537.98 and −1538.65


def test_components_with_their_own_priors_get_the_right_clusters():
    centres = torch.tensor([-6.0, -3, 0, 3, 6])
    model = mixture(
        lambda z, loc: dist.Normal(loc[z], 0.3), k=5, loc=dist.Normal(centres, 3.0).to_event(1)
    )
    em = px.EM(model).run(clusters(centres.tolist(), 0.3).float())
    assert_allclose(em.params["loc"], centres, atol=0.2)


def scatter(r, x):
    return torch.einsum("nk,ni,nj->kij", r, x, x)


def number(value):
    return torch.tensor(value, dtype=torch.float64)


EYE = torch.eye(2, dtype=torch.float64)
LINKED = EYE + 0.5
CONJUGATE = {  # the form; the prior; the likelihood; rows; the mode, from responsibilities and rows
    "Bernoulli": (
        "Beta",
        each(dist.Beta(number(2), 3), 2, 4),
        lambda z, v: dist.Bernoulli(v[z]).to_event(1),
        lambda: clusters([[0.2] * 4, [0.8] * 4], 0).bernoulli(),
        lambda r, x: (1 + r.T @ x) / (3 + r.sum(0)[:, None]),
    ),
    "table": (
        "Dirichlet",
        each(dist.Dirichlet(number([2, 2, 2])), 2, 4),
        lambda z, v: dist.Categorical(v[z]).to_event(1),
        lambda: torch.randint(3, (60, 4)).double(),
        lambda r, x: (
            (1 + torch.einsum("nk,ndc->kdc", r, (x[..., None] == torch.arange(3)).double()))
            / (3 + r.sum(0)[:, None, None])
        ),
    ),
    "Poisson": (
        "Gamma",
        each(dist.Gamma(number(2), 0.5), 2),
        lambda z, v: dist.Poisson(v[z]),
        lambda: torch.poisson(clusters([2, 9], 0)),
        lambda r, x: (1 + r.T @ x) / (0.5 + r.sum(0)),
    ),
    "precision": (
        "Gamma",
        each(dist.Gamma(number(2), 1), 2),
        lambda z, v: dist.Normal(0, v[z].rsqrt()),
        lambda: clusters([0, 3]),
        lambda r, x: (1 + r.sum(0) / 2) / (1 + r.T @ x**2 / 2),
    ),
    "variance": (
        "inverse gamma",
        each(dist.InverseGamma(number(2), 1), 2),
        lambda z, v: dist.Normal(0, v[z].sqrt()),
        lambda: clusters([0, 3]),
        lambda r, x: (1 + r.T @ x**2 / 2) / (3 + r.sum(0) / 2),
    ),
    "vector mean": (
        "Normal",
        each(dist.MultivariateNormal(number([0, 0]), EYE), 2),
        lambda z, v: dist.MultivariateNormal(v[z], precision_matrix=LINKED),
        lambda: clusters([[0, 0], [3, 1]]),
        lambda r, x: torch.linalg.solve(EYE + r.sum(0)[:, None, None] * LINKED, r.T @ x @ LINKED),
    ),
    "precision matrix": (
        "Wishart",
        each(dist.Wishart(number(5), EYE), 2),
        lambda z, v: dist.MultivariateNormal(number([0, 0]), precision_matrix=v[z]),
        lambda: clusters([[0, 0], [3, 1]]),
        lambda r, x: (2 + r.sum(0))[:, None, None] * (EYE + scatter(r, x)).inverse(),
    ),
    "covariance": (
        "inverse Wishart",
        each(px.distributions.InverseWishart(5, EYE), 2),
        lambda z, v: dist.MultivariateNormal(number([0, 0]), v[z]),
        lambda: clusters([[0, 0], [3, 1]]),
        lambda r, x: (EYE + scatter(r, x)) / (8 + r.sum(0))[:, None, None],
    ),
}


@pytest.mark.parametrize("case", CONJUGATE)
def test_a_step_is_the_textbook_update(case):
    form, prior, likelihood, rows, mode = CONJUGATE[case]
    model, x = mixture(likelihood, v=prior), rows()
    em = px.EM(model, starts=2)
    before, r = em.step(x), em.responsibilities
    after = em.step(x)
    assert em.plan["v"] == CLOSED(form)
    assert_allclose(em.params["v"], mode(r, x), rtol=1e-7)
    assert_allclose(em.params["weights"], (1 + r.sum(0)) / (2 + len(x)), rtol=1e-7)
    assert after >= before - 1e-9
    assert_allclose(after, pyro_log_posterior(model, em.guide, x), atol=1e-4)


def assert_stationary(model, em, *args, nesting=1):
    """Pyro agrees on the value, and finds no slope in the real sites."""
    for value in em.params.values():
        value.requires_grad_()
    elbo = TraceEnum_ELBO(max_plate_nesting=nesting)
    loss = elbo.differentiable_loss(config_enumerate(model), em.guide, *args)
    assert_allclose(em.log_posterior, -loss.item(), atol=1e-3)
    assert torch.autograd.grad(loss, em.params["loc"])[0].abs().max() < 0.02


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda z, loc: dist.Normal(loc.clamp(-50, 50)[z], 0.5),  # conjugate at ordinary values
        lambda z, loc: dist.Normal(loc[z], 0.01 * loc[z].abs() + 0.5),  # a second child
        lambda z, loc: dist.StudentT(4.0, loc[z], 0.5),
        lambda z, loc: dist.Normal(loc[z], 0.5 if loc.max() < 20 else 0.5 + loc.max() / 100),
    ],
)
def test_lookalikes_are_not_taken_as_conjugate(likelihood):
    model = mixture(likelihood, loc=each(dist.Normal(number(0), 10), 2))
    x = clusters([45, 49])
    em = fit(model, x, starts=4)
    assert em.plan["loc"] == "L-BFGS"
    assert_stationary(model, em, x)


def test_several_latents_and_observed_sites_with_nested_plates():
    def model(x, counts, extra):
        p = pyro.sample("p", dist.Beta(number(2), 2))
        loc = pyro.sample("loc", each(dist.Normal(number(0), 10), 2))
        rate = pyro.sample("rate", each(dist.Gamma(number(2), 0.2), 3))
        table = pyro.sample("table", each(dist.Dirichlet(number([2, 2, 2])), 2))
        pyro.sample("extra", dist.Normal(loc.sum(), 1.0), obs=extra)
        with pyro.plate("rows", len(x), dim=-2):
            flag = pyro.sample("flag", dist.Bernoulli(p)).long()
            kind = pyro.sample("kind", dist.Categorical(table[flag]))
            pyro.sample("counts", dist.Poisson(rate[kind]), obs=counts)
            with pyro.plate("repeats", 3, dim=-1):
                pyro.sample("x", dist.Normal(pyro.deterministic("at", loc[flag], 0), 0.5), obs=x)

    data = clusters([[0] * 3, [3] * 3]), torch.poisson(clusters([[1], [9], [30]], 0)), number(2)
    em = fit(model, *data)
    assert em.responsibilities.shape == (120, 2, 3)
    assert_stationary(model, em, *data, nesting=2)


def test_masked_rows_count_for_nothing():
    x, mask = clusters([-2, 2]), torch.arange(120) % 5 > 0
    em = px.EM(bumps, starts=8).run(x.where(mask, 1e3), mask=mask)
    assert_allclose(em.log_posterior, scipy_bumps(x[mask], [-2, 2], 0.5)[0], atol=1e-5)


def test_a_mode_at_the_end_of_an_interval_is_kept_inside():
    model = mixture(lambda z, loc: dist.Normal(loc[z], 0.5), loc=each(dist.Uniform(-1.0, 3.0), 2))
    x = clusters([-2, 5]).float()
    em = fit(model, x)
    assert_allclose(pyro_log_posterior(model, em.guide, x), em.log_posterior, atol=1e-2)


def test_a_mode_on_the_boundary_stays_finite():
    probs = each(dist.Beta(1.0, 1.0), 2, 4)
    model = mixture(lambda z, probs: dist.Bernoulli(probs[z]).to_event(1), probs=probs)
    x = torch.tensor([[1.0, 1, 0, 0], [0, 1, 1, 0]]).repeat(20, 1)
    em = fit(model, x)
    assert em.plan["probs"] == CLOSED("Beta")
    assert_allclose(em.log_posterior, 40 * np.log(0.5) + np.log(1.5), atol=1e-4)
    assert_allclose(pyro_log_posterior(model, em.guide, x), em.log_posterior, atol=1e-3)


def test_full_covariances_and_float32_tensors_kept_by_the_model():
    x, turn = clusters([[0, 0], [4, 1], [0, 5]]).float(), torch.eye(2)
    model = mixture(
        lambda z, loc, sd, corr: dist.MultivariateNormal(
            (loc @ turn)[z], scale_tril=(sd[..., None] * corr)[z]
        ),
        k=3,
        loc=each(dist.MultivariateNormal(torch.zeros(2), 100 * turn), 3),
        sd=each(dist.LogNormal(0.0, 1.0), 3, 2),
        corr=each(dist.LKJCholesky(2, 2.0), 3),
    )
    em = fit(model, x, starts=4)
    assert {value.dtype for value in em.params.values()} == {torch.float32}
    assert_allclose(em.params["sd"], 0.5, atol=0.2)
    assert_stationary(model, em, x)


@pytest.mark.parametrize("k", [1, 2])
def test_float64_data_under_priors_made_of_floats(k):
    model = mixture(
        lambda z, loc, unused: dist.Normal(loc[z], 0.5),
        k=k,
        loc=each(dist.Normal(0.0, 10.0), k),
        unused=dist.Uniform(0.0, 1.0),
    )
    x = clusters([-2, 2])
    em = fit(model, x)
    assert {value.dtype for value in em.params.values()} == {torch.float64}
    assert_stationary(model, em, x)


def test_the_guide_works_with_pyro():
    x = clusters([-3, 3]).float()
    em = fit(bumps, x)
    assert_allclose(pyro_log_posterior(bumps, em.guide, x), em.log_posterior, atol=1e-3)
    draws = Predictive(bumps, guide=em.guide, num_samples=3, return_sites=["loc"])(x)
    assert_allclose(draws["loc"], em.params["loc"].expand(3, 2))
    fitted = poutine.replay(config_enumerate(bumps), poutine.trace(em.guide).get_trace(x))
    decode = infer_discrete(fitted, first_available_dim=-2, temperature=0)
    z = poutine.trace(decode).get_trace(x).nodes["z"]["value"]
    assert torch.equal(z, em.responsibilities.argmax(1))


def test_it_is_repeatable_and_leaves_no_mark():
    x = clusters([-2, 2]).float()
    state = torch.get_rng_state()
    with poutine.trace() as outer:
        first = fit(config_enumerate(bumps), x)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_default_dtype() == torch.float32
    assert torch.distributions.Distribution._validate_args
    assert not outer.trace.nodes
    assert not list(pyro.get_param_store())
    torch.manual_seed(1)
    with torch.no_grad():
        assert fit(bumps, x).history == first.history


def test_init_and_max_iter():
    x = clusters([0, 1, 5])
    assert fit(bumps, x, init={"loc": [5, 0]}).params["loc"][0] > 4
    with pytest.warns(px.ConvergenceWarning):
        assert not fit(bumps, x, init={"loc": [1, 0]}, max_iter=1).converged
    for init in {"mean": 0}, {"loc": [0]}, {"sd": -1}:
        with pytest.raises(ValueError, match="init"):
            fit(bumps, x, init=init)
    with pytest.raises(ValueError, match="run or step"):
        px.EM(bumps).guide(x)
    with pytest.raises((TypeError, ValueError), match="starts"):
        px.EM(bumps, starts=2.5)
    with torch.inference_mode(), pytest.raises(ValueError, match="inference_mode"):
        fit(bumps, x)


def chain(x):
    moves, state = pyro.sample("moves", each(dist.Dirichlet(torch.ones(2)), 2)), 0
    for t in pyro.markov(range(3)):
        state = pyro.sample(f"state_{t}", dist.Categorical(moves[state]))
        pyro.sample(f"x_{t}", dist.Normal(state.float(), 1.0), obs=x[t])


def summed_out(x):
    loc = pyro.sample("loc", each(dist.Normal(0.0, 1.0), 2))
    with pyro.plate("rows", len(x)):
        choice = dist.Categorical(torch.ones(2))
        pyro.sample("x", dist.MixtureSameFamily(choice, dist.Normal(loc, 1.0)), obs=x)


def around(mean, **priors):
    return mixture(lambda z, **values: dist.Normal(mean(z, **values), 1.0), **priors)


def dependent_support(x):
    top = pyro.sample("top", dist.Gamma(2.0, 1.0))
    around(lambda z, loc: z * loc, loc=dist.Uniform(0.0, top))(x)


REFUSED = {
    "'noise'.*continuous latent": around(lambda z: z + pyro.sample("noise", dist.Normal(0, 1.0))),
    "'count'.*enumerated": around(lambda z: z + pyro.sample("count", dist.Poisson(1.0))),
    "'shift'.*pyro.param": around(
        lambda z: z + pyro.param("shift", torch.ones(()), constraint=constraints.real)
    ),
    "'p'.*below 1": around(lambda z, p: z * p, p=dist.Beta(0.5, 0.5)),
    "'x'.*rows independent": around(lambda z: z.roll(1, -1).float()),
    "'z'.*fails when it is enumerated": around(lambda z: torch.zeros(120).add_(z)),
    "'loc'.*autograd": around(lambda z, loc: z * loc.item(), loc=dist.Normal(1.0, 1.0)),
    "'state_0'.*outside any": chain,
    "'x'.*MixtureSameFamily": summed_out,
    "'loc'.*support depends": dependent_support,
    "'rows'.*subsampled": lambda x: bumps(x, subsample=10),
    "'z'.*scaled": lambda x: bumps(x, scale=2.0),
    "'x'.*NaN": lambda x: bumps(x.where(x > 0, torch.nan)),
    "'x'.*rejects the data": mixture(lambda z: dist.Poisson(z + 1.0)),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_refusals_name_the_site_and_the_reason(reason):
    with pytest.raises(ValueError, match=reason):
        fit(REFUSED[reason], clusters([-2, 2]).float())
    assert torch.get_default_dtype() == torch.float32
    assert not list(pyro.get_param_store())


def test_a_collapsing_scale_is_refused_only_if_every_start_collapses():
    model = mixture(
        lambda z, loc, sd: dist.Normal(loc[z], sd[z]),
        loc=each(dist.Normal(0.0, 10.0), 2),
        sd=each(dist.HalfNormal(5.0), 2),
    )
    with_ties = torch.cat([clusters([-2, 2]).float(), torch.full([2], 4.0)])
    assert fit(model, with_ties).params["sd"].min() > 0.3
    with pytest.raises(ValueError, match=r"'sd'.*without bound"):
        fit(model, torch.ones(20), starts=4)
