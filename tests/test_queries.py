"""Marginals, conditionals, moments, imputation, sampling and labels."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from registry import BY_NAME, LOC, MATRICES, WEIGHTS, dense, mixture
from scipy import stats
from sklearn import discriminant_analysis, naive_bayes

import pyromix as px

NAN = np.nan
STRUCTURES = pytest.mark.parametrize("name", MATRICES)


def assert_moments(mean, covariance, points, mass, tolerance=1e-9):
    assert_allclose(mean, np.average(points, 0, mass), atol=tolerance)
    assert_allclose(covariance, np.cov(points.T, aweights=mass, ddof=0), atol=tolerance)


def assert_frequencies(draws, states, mass):
    counts = (np.asarray(draws)[:, None] == states).all(2).sum(0)
    assert counts.sum() == len(draws) and not counts[mass == 0].any()
    share = mass / mass.sum()
    assert (np.abs(counts - len(draws) * share) <= 4.5 * np.sqrt(len(draws) * share)).all()


VALUES = [1, 2, 99], [-0.5, 4], [0, 1, 2]
STATES = np.array(list(itertools.product(*VALUES)), float)


@pytest.fixture(params=["latent classes", "joint", "joint with a prior", "joint mle", "product"])
def discrete(request, rng):
    """A fit, and the probability of each of STATES, worked out by hand."""
    x = STATES[rng.choice([0, 0, 0, 1, 4, 4, 8, 8, 8, 9, 14, 17, 17], 37)]
    counts = (x[:, None] == STATES).all(2).sum(0)
    if request.param == "latent classes":
        fit = px.fit(px.Mixture(px.Categorical(), 2), x, starts=2)
        p = {key: value.numpy() for key, value in fit.params.items()}
        a, b, c = p["probs"].swapaxes(0, 1)
        return fit, np.einsum("k,ka,kb,kc->abc", p["weights"], a, b[:, :2], c).ravel()
    if request.param == "product":
        family = px.Product(pair=(px.JointCategorical(), [2, 0]), one=(px.Categorical(), 1))
        table = counts.reshape(3, 2, 3)
        pair, one = table.sum(1, keepdims=True) + 1 / 9, table.sum((0, 2), keepdims=True) + 1
        return px.fit(family, x), (pair / pair.sum() * one / one.sum()).ravel()
    prior, method, extra = {
        "joint": (None, "map", 1 / len(STATES)),
        "joint with a prior": (dist.Dirichlet(torch.tensor([3.0])), "map", 2),
        "joint mle": (None, "mle", 0),
    }[request.param]
    fit = px.fit(px.JointCategorical(prior), x, method=method)
    return fit, (counts + extra) / (counts + extra).sum()


def agreeing(row):
    return ((row == STATES) | np.isnan(row)).all(1)


PARTIAL = np.array(list(itertools.product(*([*each, NAN] for each in VALUES))))


def test_discrete_scores_moments_and_draws(discrete):
    fit, mass = discrete
    assert_allclose(
        fit.log_prob(PARTIAL).exp(), [mass @ agreeing(row) for row in PARTIAL], atol=1e-12
    )
    assert_moments(fit.mean, fit.covariance, STATES, mass)
    assert_frequencies(fit.sample(20_000, seed=0), STATES, mass)
    assert_frequencies(fit.distribution.sample([20_000]), STATES, mass)


@pytest.mark.parametrize("keep", [[1], [2, 0], [1, 2, 0]])
def test_discrete_marginals_and_conditionals(discrete, keep):
    fit, mass = discrete
    same = (STATES[:, None, keep] == STATES[:, keep]).all(2)
    assert_allclose(fit.marginal(keep).log_prob(STATES[:, keep]).exp(), same @ mass, atol=1e-12)
    rows = PARTIAL[np.isnan(PARTIAL[:, keep]).all(1)]
    joint = np.array([mass * agreeing(row) for row in rows])
    rows, joint = rows[joint.any(1)], joint[joint.any(1)]
    joint /= joint.sum(1, keepdims=True)
    law = fit.conditional(rows, keep)
    points = torch.tensor(STATES[:, None, keep])
    assert_allclose(law.log_prob(points).exp(), same @ joint.T, atol=1e-12)
    for mean, covariance, own in zip(law.mean, law.covariance_matrix, joint, strict=True):
        assert_moments(mean, covariance, STATES[:, keep], own)
    distinct, first = np.unique(STATES[:, keep], axis=0, return_index=True)
    assert_frequencies(law.sample([5000])[:, 0], distinct, (same @ joint[0])[first])


def test_discrete_imputation(discrete):
    fit, mass = discrete
    for row, filled in zip(PARTIAL, fit.impute(PARTIAL).numpy(), strict=True):
        assert_array_equal(filled[row == row], row[row == row])
        for j in np.isnan(row).nonzero()[0]:
            chances = {v: mass @ (agreeing(row) & (STATES[:, j] == v)) for v in VALUES[j]}
            assert chances[filled[j]] == pytest.approx(max(chances.values()))
    row = np.array([NAN, -0.5, NAN])
    draws = fit.impute(np.tile(row, (5000, 1)), draws=2, seed=0)
    assert_frequencies(draws.flatten(0, 1), STATES, mass * agreeing(row))


def test_a_joint_table_over_a_vast_space(rng):
    x = rng.integers(2, size=(30, 1200))
    fit = px.fit(px.JointCategorical(), x)
    new, row = 1 - x[:1], np.r_[NAN, NAN, 1 - x[0, 2:]]
    assert_allclose(fit.log_prob(np.r_[x[:1], new]), -np.log(31) - np.array([0, 1200 * np.log(2)]))
    assert_allclose(fit.conditional([row], [0, 1]).mean, 0.5)
    assert_allclose(fit.marginal([0]).mean, (x[:, 0].sum() + 0.5) / 31)
    assert_allclose(fit.impute([row] * 400, draws=1, seed=0)[0, :, :2].mean(0), 0.5, atol=0.1)
    known = np.r_[NAN, NAN, x[0, 2:]]
    assert_array_equal(fit.impute([known] * 5, draws=1, seed=0)[0], x[[0] * 5])


@STRUCTURES
def test_gaussian_conditionals_match_quadrature(name):
    density, log_prob = mixture(name)
    line = np.linspace(-10, 14, 97)
    plane = np.array([[a, -0.4, c] for a in line for c in line])
    points, mass = plane[:, [0, 2]], np.exp(log_prob(plane))
    given = density.condition({1: -0.4})
    assert_moments(given.mean, given.covariance, points, mass)
    for x in [[-0.4]], [[7, -0.4, 7]]:
        law = density.conditional(x, [2, 0])
        assert_moments(law.mean[0], law.covariance_matrix[0], points[:, ::-1], mass)
    rows = np.tile([NAN, -0.4, NAN], (20_000, 1))
    assert_allclose(density.impute(rows[:1])[0], np.average(plane, 0, mass))
    imputed = density.impute(rows, draws=1, seed=0)[0][:, [2, 0]]
    for draws in imputed, law.sample([20_000])[:, 0], given.sample(20_000, seed=0).flip(1):
        assert_moments(draws.mean(0), draws.T.cov(), points[:, ::-1], mass, 0.15)


@STRUCTURES
def test_affine_images_and_moments(name, rng):
    density, _ = mixture(name)
    entry, A, b, y = BY_NAME[name], rng.normal(size=(2, 3)), [1, -2], rng.normal(size=(9, 2))
    within = [dense(entry.component(entry.truth, c)["covariance"], 3) for c in range(2)]
    images = [stats.multivariate_normal(A @ LOC[c] + b, A @ within[c] @ A.T) for c in range(2)]
    assert_allclose(
        density.affine(A, b).log_prob(y).exp(), WEIGHTS @ [each.pdf(y) for each in images]
    )
    assert_allclose(density.mean, WEIGHTS @ LOC)
    between = np.cov(LOC.T, aweights=WEIGHTS, ddof=0)
    assert_allclose(density.covariance, np.average(within, 0, WEIGHTS) + between)


def test_a_singular_image_can_be_sampled_and_conditioned():
    density, _ = mixture("full")
    image = density.affine(np.r_[np.eye(3), [[1, 1, 1]]])
    draws = image.sample(50, seed=0)
    assert_allclose(draws[:, :3].sum(1), draws[:, 3], atol=1e-9)
    assert_allclose(image.condition({0: 1, 1: 2, 3: 7}).sample(3), 4)
    with pytest.raises(ValueError, match="singular"):
        image.log_prob(draws)


def test_poisson_gaps_get_the_likeliest_count():
    density, log_prob = mixture("poisson")
    for row in itertools.product([NAN], range(8), range(8)):
        chances = log_prob(np.array([[count, *row[1:]] for count in range(30)], float))
        assert chances[int(density.impute([row])[0, 0])] == pytest.approx(chances.max())


def test_queries_cross_the_parts_of_a_product():
    density, log_prob = mixture("product")
    grid = np.array([[a, c, 0.5, 3] for a in np.linspace(-10, 12, 89) for c in range(3)])
    mass, given = np.exp(log_prob(grid)), density.condition({2: 0.5, 3: 3})
    assert_moments(given.mean, given.covariance, grid[:, :2], mass)
    likeliest = mass.reshape(-1, 3).sum(0).argmax()
    want = [np.average(grid[:, 0], 0, mass), likeliest, 0.5, 3]
    assert_allclose(density.impute([[NAN, NAN, 0.5, 3]])[0], want)


def test_ragged_marginals_keep_their_own_categories():
    x = [["a", 1], ["b", 2], ["a", 99], ["a", 99]]
    fit = px.fit(px.Categorical(), x)
    assert_allclose(fit.marginal([0]).params["probs"], [[4 / 6, 2 / 6]])
    assert_allclose(fit.condition({0: "b"}).mean, [(2 * 1 + 2 * 2 + 3 * 99) / 7])
    assert fit.impute([[None, 2], ["b", None]]).tolist() == [["a", 2], ["b", 99]]


def test_a_row_that_no_component_allows():
    params = {"weights": [0.3, 0.7], "probs": [[1, 0.2], [1, 0.9]]}
    density = px.Density(px.Mixture(px.Bernoulli(), 2), params)
    assert density.log_prob([[0, 1]]) == -np.inf
    assert_allclose(density.responsibilities([[0, 1]]), [[0.3, 0.7]])
    assert density.impute([[0, NAN]]).tolist() == [[0, 1]]
    with pytest.raises(ValueError, match=r"0: 0.* impossible"):
        density.condition({0: 0})


@pytest.fixture
def animals(rng):
    big = np.arange(60) % 3 == 0
    columns = {
        "mass": (rng.normal(size=60) + 20 * big).astype("f4"),
        "legs": pd.array(rng.integers(2, 9, 60), "Int64"),
        "kind": pd.Categorical(np.where(big, "cow", "hen"), ["hen", "yak", "cow"]),
        "tame": pd.array(~big, "boolean"),
        "home": np.where(big, "field", "coop"),
    }
    return pd.DataFrame(columns, pd.Index(list("zyx") * 20, name="tag"))


@pytest.mark.parametrize(
    "index", [None, range(59, -1, -1), pd.MultiIndex.from_product([range(30), list("ab")])]
)
def test_imputing_a_frame_touches_only_its_gaps(animals, index):
    fit = px.fit(px.Mixture(px.Table(), 2), animals, starts=2)
    animals = animals if index is None else animals.set_axis(index)
    holes = np.arange(60)[:, None] % 7 == np.arange(5)
    x = animals.mask(holes).assign(note=NAN).iloc[:, ::-1]
    before = x.copy()
    for filled in fit.impute(x), *fit.impute(x, draws=2, seed=0):
        pd.testing.assert_frame_equal(x, before)
        pd.testing.assert_frame_equal(filled.mask(x.isna()), x, check_dtype=False)
        assert filled.drop(columns="legs").dtypes.equals(x.drop(columns="legs").dtypes)
        assert filled["legs"].dtype == "Float64"
        assert filled.drop(columns="note").notna().all(axis=None)
    words = ["kind", "tame", "home"]
    pd.testing.assert_frame_equal(fit.impute(x)[words], animals[words])


def test_polars_frames_come_back_as_polars():
    frame = pl.DataFrame({"a": [1, 2, None, 6], "b": [0.5, NAN, None, 1.5], "c": [7, None, 7, 9]})
    frame = frame.cast({"b": pl.Float32, "c": pl.UInt8})
    family = px.Product(g=(px.Gaussian("diag"), ["a", "b"]), c=(px.Categorical(), "c"))
    fit = px.fit(family, frame, method="mle", tol=1e-14)
    filled = fit.impute(frame)
    assert_allclose(filled, [[1, 0.5, 7], [2, 1, 7], [3, 1, 7], [6, 1.5, 9]], 1e-6)
    assert filled.dtypes[1:] == frame.dtypes[1:]
    draws = fit.marginal(["c", "a"]).sample(30, seed=0)
    assert draws.columns == ["c", "a"] and set(draws["c"]) == {7, 9}


@pytest.mark.parametrize("library", [pd, pl])
def test_a_column_of_nothing_but_gaps_is_filled(animals, library):
    fit = px.fit(px.Mixture(px.Table(), 2), animals, starts=2)
    for gap in None, NAN:
        x = library.DataFrame({name: [gap] * 2 for name in animals} | {"mass": [20.0, 0.0]})
        filled = fit.impute(x)
        assert list(filled["kind"]) == ["cow", "hen"]
        assert list(filled["tame"]) == [False, True]
        assert all(2 < legs < 8 for legs in filled["legs"])


def test_samples_carry_names_and_values(animals):
    fit = px.fit(px.Mixture(px.Table(), 2), animals, starts=2)
    draws = fit.condition({"kind": "cow", "tame": False}).sample(2000, seed=0)
    assert list(draws) == ["mass", "legs", "home"]
    assert draws["mass"].median() == pytest.approx(20, abs=0.5)
    assert fit.sample(9, seed=1).equals(fit.sample(9, seed=1))
    assert not fit.sample(9).equals(fit.sample(9))
    assert fit.sample(9)["tame"].dtype == bool


def test_unseen_categories(animals):
    fit = px.fit(px.Mixture(px.Table(), 2), animals, starts=2)
    odd, blank = animals[:3].assign(home="moon"), animals[:3].assign(home=None)
    with pytest.warns(UserWarning, match="'moon' in column 'home'") as caught:
        assert (fit.log_prob(odd) == -np.inf).all()
    assert len(caught) == 1 and caught[0].filename == __file__
    with pytest.warns(UserWarning, match="Unseen"):
        assert_allclose(fit.responsibilities(odd), fit.responsibilities(blank), atol=1e-6)
        assert fit.impute(odd).equals(odd)
        assert fit.outliers(odd).all()


BAD_QUERIES = [
    ("Unknown column 'mas'.*mass", lambda fit, x: fit.marginal(["mas"])),
    ("Unknown column 5", lambda fit, x: fit.condition({5: 1})),
    ("twice", lambda fit, x: fit.marginal(["mass", 0])),
    ("empty", lambda fit, x: fit.marginal([])),
    ("mask", lambda fit, x: fit.marginal(["mass", "legs"]).marginal([True, False])),
    ("'kind' has no category 'elk'", lambda fit, x: fit.condition({"kind": "elk"})),
    ("'mass' holds 'big'", lambda fit, x: fit.condition({"mass": "big"})),
    ("'mass' holds inf", lambda fit, x: fit.condition({"mass": np.inf})),
    ("one value", lambda fit, x: fit.condition({"mass": [1, 2]})),
    ("none is left", lambda fit, x: fit.condition(dict(x.iloc[0]))),
    (r"lacks the columns \['legs'\]", lambda fit, x: fit.predict(x.drop(columns="legs"))),
    ("has 2 columns, but the model has 5", lambda fit, x: fit.log_prob([[1, 2]])),
    ("'kind' holds text", lambda fit, x: fit.mean),
    ("no closed form", lambda fit, x: fit.affine(np.eye(5))),
    ("A must have shape", lambda fit, x: fit.affine(np.eye(2))),
    ("n must be", lambda fit, x: fit.sample(-1)),
    ("draws must be", lambda fit, x: fit.impute(x, draws=0)),
    ("level must be", lambda fit, x: fit.outliers(x, level=5)),
]


@pytest.mark.parametrize("message, query", BAD_QUERIES)
def test_bad_queries_name_the_cause(animals, message, query):
    fit = px.fit(px.Table(), animals)
    with pytest.raises((ValueError, TypeError), match=message):
        query(fit, animals)


CLASSIFIERS = {
    "full": ("mle", discriminant_analysis.QuadraticDiscriminantAnalysis()),
    "tied": ("mle", discriminant_analysis.LinearDiscriminantAnalysis(solver="lsqr")),
    "diag": ("mle", naive_bayes.GaussianNB(var_smoothing=0)),
    "bernoulli": ("map", naive_bayes.BernoulliNB()),
    "ragged": ("map", naive_bayes.CategoricalNB()),
}


def labelled(name, n, rng):
    density, _ = mixture(name)
    x = density.sample(n, seed=0).numpy()
    return x, (rng.random(n) < density.responsibilities(x)[:, 1].numpy()).astype(int)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_labels_give_the_classical_classifiers(name, rng):
    (method, peer), (x, y) = CLASSIFIERS[name], labelled(name, 3000, rng)
    fit = px.fit(px.Mixture(BY_NAME[name].family, 2), x, labels=y, method=method)
    tolerance = 2e-3 if name == "full" else 1e-9  # some versions of QDA divide by n − 1
    assert_allclose(fit.responsibilities(x), peer.fit(x, y).predict_proba(x), atol=tolerance)


def test_partial_labels_reach_the_semi_supervised_fixed_point(rng):
    x, y = labelled("diag", 300, rng)
    y = np.where(np.arange(300) < 12, 1 - y, -1)
    fit = px.fit(px.Mixture(px.Gaussian("diag"), 2), x, labels=y, method="mle", tol=1e-12)
    weights, loc, variance = (fit.params[key].numpy() for key in ("weights", "loc", "covariance"))
    joint = weights * stats.norm(loc, variance**0.5).pdf(x[:, None]).prod(2)
    joint[:12] *= np.eye(2)[y[:12]]
    resp = joint / joint.sum(1, keepdims=True)
    assert fit.log_likelihood == pytest.approx(np.log(joint.sum(1)).sum())
    assert_allclose(loc, resp.T @ x / resp.sum(0)[:, None], atol=1e-6)
    assert_allclose(loc, LOC[::-1], atol=0.3)


def test_a_conditional_gives_the_probabilities_of_categories():
    frame = pd.DataFrame({"a": ["u", "u", "u", "v"], "b": [5, 5, 99, 99]})
    fit = px.fit(px.JointCategorical(), frame, method="mle")
    assert_allclose(fit.conditional(frame[2:], "b").probs, [[2 / 3, 1 / 3], [0, 1]], atol=1e-12)
