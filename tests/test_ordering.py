"""The order of components, starts from `init`, and what counts as converged."""

import itertools
from dataclasses import dataclass

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose
from test_laws import cases, fitted

import pyromix as px
from pyromix.families.poisson import PoissonPrior

CENTRES = np.array([[0.0, 0], [9, 0], [0, 9], [9, 9]])
SIZES = [40, 80, 120, 160]


@pytest.fixture
def clusters(rng):
    return CENTRES.repeat(SIZES, 0) + rng.normal(size=(sum(SIZES), 2))


@cases("mixture", methods=["map"], gaps=[False])
def test_the_largest_component_comes_first(case):
    assert not case.mixed or (fitted(case).params["weights"].diff() <= 0).all()


@pytest.mark.parametrize("method", ["map", "mle", "vb"])
def test_every_entry_point_sorts_the_components(clusters, method, tmp_path):
    family, path = px.Mixture(px.Gaussian("tied"), 4), tmp_path / "run.pt"
    fits = [px.fit(family, clusters, method=method, seed=seed) for seed in range(3)]
    fits += [px.fit(family, clusters, method=method, checkpoint=path) for _ in range(2)]
    fits.append(px.select(family.component, clusters, k=[3, 4], method=method).best)
    for fit in fits:
        assert_allclose(fit.params["loc"], CENTRES[::-1], atol=0.5)
        assert_allclose(fit.log_prob(clusters).sum(), fit.log_likelihood)


def test_init_keeps_its_order(clusters):
    init = {"weights": [0.25] * 4, "loc": CENTRES, "covariance": np.ones(4)}
    fit = px.fit(px.Mixture(px.Gaussian("spherical"), 4), clusters, init=init)
    assert_allclose(fit.params["loc"], CENTRES, atol=0.5)


ORDER = [2, 0, 3, 1]
MEANS = torch.tensor(CENTRES[ORDER])
ORDERED_PRIORS = {
    "normal": (px.Gaussian("diag", loc_prior=dist.Normal(MEANS, 1.0)), None),
    "tied": (px.Gaussian("tied", loc_prior=dist.MultivariateNormal(MEANS, torch.eye(2))), None),
    "conjugate": (px.Gaussian(prior=px.NormalInverseWishart(MEANS, 0.1, 4, 1)), None),
    "product": (px.Product(g=(px.Gaussian(loc_prior=dist.Normal(MEANS, 1.0)), [0, 1])), None),
    "weights": (px.Gaussian(), dist.Dirichlet(torch.tensor(SIZES)[ORDER] / 10)),
}


@pytest.mark.parametrize("method", ["map", "vb"])
@pytest.mark.parametrize("name", ORDERED_PRIORS)
def test_components_follow_their_own_priors(clusters, name, method):
    component, weights_prior = ORDERED_PRIORS[name]
    fit = px.fit(px.Mixture(component, 4, weights_prior), clusters, method=method, starts=4)
    assert fit.predict(MEANS).tolist() == [0, 1, 2, 3]


def test_a_pair_starts_in_the_order_of_its_priors(clusters):
    family = px.Mixture(ORDERED_PRIORS["normal"][0], 4)
    assert_allclose(px.pair(family, clusters)[1]()["loc"].detach(), MEANS, atol=0.5)


@pytest.mark.parametrize("kind", ["rates", "coins", "scales"])
def test_the_order_is_the_best_of_all_permutations(kind, rng):
    levels, groups = torch.tensor([[3.0], [9.0], [1.0]]), np.arange(600)[:, None] % 3
    component, x = {
        "rates": (px.Poisson(dist.Gamma(levels**2 + 1, 1.0)), rng.poisson(2 * 4**groups, (600, 3))),
        "coins": (
            px.Bernoulli(dist.Beta(levels + 1, 11 - levels)),
            rng.random((600, 30)) < 0.1 + 0.4 * groups,
        ),
        "scales": (
            px.Gaussian(
                covariance_prior=px.InverseWishart(9, levels[..., None] ** 2 * torch.eye(2))
            ),
            rng.normal(30 * groups, 1 + groups, (600, 2)),
        ),
    }[kind]
    family = px.Mixture(component, 3)
    fit = px.fit(family, x, starts=2)
    for order in map(list, itertools.permutations(range(3))):
        init = {name: value[order] for name, value in fit.params.items()}
        assert px.fit(family, x, init=init).log_posterior < fit.log_posterior + 1e-3


IDENTICAL = {"weights": [0.2, 0.3, 0.5], "loc": [[0, 0], [9, 9], [1e-9, 0]], "covariance": [1] * 3}


def test_identical_components_in_init_are_refused(clusters):
    family = px.Mixture(px.Gaussian("spherical"), 3)
    for call in px.fit, px.pair:
        with pytest.raises(ValueError, match="Components 0 and 2 of init are identical"):
            call(family, clusters, init=IDENTICAL)
    labels = np.where(np.arange(len(clusters)) < 40, 0, -1)  # which separate them
    loc = px.fit(family, clusters, init=IDENTICAL, labels=labels).params["loc"]
    assert (loc[0] - loc[2]).norm() > 5


def test_identical_states_in_the_init_of_a_handwritten_model_are_refused(clusters):
    def model(x):
        loc = pyro.sample("loc", dist.Normal(0.0, 10.0).expand([2]).to_event(1))
        with pyro.plate("rows", len(x)):
            z = pyro.sample("z", dist.Categorical(torch.tensor([0.3, 0.7])))
            pyro.sample("x", dist.Normal(loc[z], 1.0), obs=x)

    with pytest.raises(ValueError, match="states 0 and 1 are identical at init"):
        px.EM(model, init={"loc": torch.ones(2)}).run(torch.tensor(clusters[:, 0]))


class BiasedPrior(PoissonPrior):
    def update(self, evidence):
        return {"rate": 2 * super().update(evidence)["rate"]}


@dataclass(frozen=True, repr=False)
class BiasedPoisson(px.Poisson):
    def prior_for(self, profile, k, method):
        law = super().prior_for(profile, k, method).law
        return BiasedPrior(
            self.slots(profile.schema, k)["rate"], law.concentration, law.rate, method
        )


def test_a_falling_objective_is_not_convergence(rng):
    with pytest.warns(px.ConvergenceWarning, match="objective fell"):
        fit = px.fit(BiasedPoisson(), rng.poisson(3, 100), init={"rate": [3.0]})
    assert not fit.converged


def test_a_start_narrower_than_the_prior_allows_does_not_fall(rng):
    init = {"weights": [0.5, 0.5], "loc": [[0], [3]], "covariance": [[1e-8], [4]]}
    x = np.r_[np.zeros(100), rng.integers(1, 7, 100)]
    fit = px.fit(px.Mixture(px.Gaussian("diag"), 2), x, init=init)
    assert fit.converged and (fit.history.diff() > -1e-9).all()


def test_a_concentration_below_one_has_a_mode_given_rows(clusters):
    dice = px.Categorical(dist.Dirichlet(torch.tensor([0.5, 0.5, 2])))
    assert_allclose(px.fit(dice, [0] * 6 + [1] * 3 + [2]).params["probs"], [[0.55, 0.25, 0.2]])
    assert_allclose(px.fit(px.Poisson(dist.Gamma(0.5, 1.0)), [1, 2, 4]).params["rate"], [6.5 / 4])
    joint = px.JointCategorical(dist.Dirichlet(torch.tensor([0.5])))
    assert_allclose(px.fit(joint, [0, 0, 0, 1]).params["probs"], [2.5 / 3, 0.5 / 3])
    sparse = px.Mixture(px.Gaussian(), 4, dist.Dirichlet(torch.full([4], 0.5)))
    expected = (np.array(SIZES[::-1]) - 0.5) / 398
    assert_allclose(px.fit(sparse, clusters).params["weights"], expected, atol=1e-5)


@pytest.mark.parametrize(
    "family, x",
    [
        (px.Poisson(dist.Gamma(0.5, 1.0)), [0, 0]),
        (px.Categorical(dist.Dirichlet(torch.full([3], 0.5)), 3), [0, 1]),
        (px.JointCategorical(dist.Dirichlet(torch.tensor([0.5]))), np.eye(3)),
        (px.Mixture(px.Bernoulli(dist.Beta(0.5, 0.5)), 2), np.eye(2).repeat(30, 0).repeat(4, 1)),
    ],
    ids=["rate", "category", "joint state", "mixture"],
)
def test_a_concentration_below_one_has_no_mode_without_rows(family, x):
    with pytest.raises(ValueError, match="no mode"):
        px.fit(family, x)
    assert np.isfinite(px.fit(family, x, method="vb").log_posterior)


@pytest.mark.parametrize("family", [px.Gaussian(), px.StudentT(5)], ids=str)
def test_no_mle_from_too_few_observed_values(family, rng):
    x = rng.normal(size=(100, 4))
    rare = np.where((np.arange(100)[:, None] < 4) | (np.arange(4) < 3), x, np.nan)
    for rows in rare, rare.repeat(3, 0):
        with pytest.raises(ValueError, match="column 3 has only 4 observed values"):
            px.fit(family, rows, method="mle")
    apart = x.copy()
    apart[:48, 0] = apart[50:, 1] = np.nan
    with pytest.raises(ValueError, match="columns 0 and 1 are observed together in only 2"):
        px.fit(family, apart, method="mle")
    assert px.fit(px.Gaussian("diag"), rare, method="mle").converged


def test_no_mle_from_too_few_observed_values_in_a_class(rng):
    for _ in range(6):
        x, labels = rng.normal(size=(300, 6)), np.arange(300) % 2
        x[9::2, 5] = np.nan
        with pytest.raises(ValueError, match="no maximum"):
            px.fit(px.Mixture(px.Gaussian(), 2), x, labels=labels, method="mle")


@pytest.mark.parametrize("seed", range(3))
def test_no_mle_where_the_likelihood_keeps_rising(seed):
    rng = np.random.default_rng(seed)
    collinear, lone = rng.normal(size=(2, 5000, 3))
    collinear[:, 2] = np.where(np.arange(5000) < 100, collinear[:, 0] + collinear[:, 1], np.nan)
    lone[3::2, 2] = np.nan
    for family, x, labels in (
        (px.Gaussian(), collinear, None),
        (px.Mixture(px.Gaussian("diag"), 2), lone, np.arange(5000) % 2),
        (px.StudentT(1), np.r_[np.zeros(101), rng.normal(size=100)], None),
    ):
        with pytest.raises(ValueError, match="no maximum"):
            px.fit(family, x, labels=labels, method="mle")


def test_a_column_needs_observed_values_only_for_the_columns_beside_it(rng):
    x = rng.normal(size=(200, 10))
    x[8:, 0] = x[:8, 2:] = np.nan
    fit = px.fit(px.Gaussian(), x, method="mle")
    slope = np.polyfit(x[:8, 1], x[:8, 0], 1)[0]
    assert float(fit.covariance[0, 1] / fit.covariance[1, 1]) == pytest.approx(slope, abs=0.02)


def test_different_priors_separate_identical_components(clusters):
    init = {"weights": [0.25] * 4, "loc": np.full((4, 2), 4.5), "covariance": np.full((4, 2), 20)}
    fit = px.fit(px.Mixture(ORDERED_PRIORS["normal"][0], 4), clusters, init=init)
    assert_allclose(fit.params["loc"], MEANS, atol=0.5)
