"""Tables on which a default prior must not change the answer."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import BernoulliNB

import pyromix as px
from pyromix.estimators import MixtureModel, MixtureOutlierDetector

TWO = px.Mixture(px.Gaussian(), 2)


def make_groups(rng, n=600, d=3, distance=3.0):
    group = (rng.random(n) < 0.35).astype(int)
    return rng.normal(size=(n, d)) + distance * group[:, None], group


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("method", ["map", "vb"])
def test_derived_columns_leave_overlapping_clusters_alone(method, dtype, rng):
    x, _ = make_groups(rng, 1500, distance=2)
    derived = (x @ rng.normal(size=(3, 20))).astype(dtype)
    fit, expected = (px.fit(TWO, each, method=method) for each in (derived, x))
    assert_allclose(fit.params["weights"], expected.params["weights"], atol=0.01)
    assert adjusted_rand_score(fit.predict(derived), expected.predict(x)) > 0.97


def test_rare_rows_that_break_a_relation_set_its_variance(rng):
    x = rng.normal(size=(300_000, 3))
    x[3:, 2] = x[3:, :2].sum(1)
    assert px.fit(px.Gaussian(), x).log_likelihood == pytest.approx(
        px.fit(px.Gaussian(), x, method="mle").log_likelihood, rel=1e-4
    )


@pytest.mark.parametrize("error", [0, 1, 1e4])
def test_a_total_with_exceptions_leaves_the_groups(error, rng):
    x, group = make_groups(rng, 300, distance=4)
    x = np.c_[x, x.sum(1), np.arange(300) == 9]  # and an indicator of a single row
    x[:2, 3] += [error, -error / 3]
    assert adjusted_rand_score(px.fit(TWO, x).predict(x), group) > 0.95


@pytest.mark.parametrize("structure", ["full", "diag"])
@pytest.mark.parametrize("first_level", [0, 1])
def test_unrelated_one_hot_columns_leave_the_groups(first_level, structure, rng):
    group = np.arange(300) % 3
    x = rng.normal(size=(300, 3)) + 4.5 * np.eye(3)[group]
    x = np.c_[x, np.eye(5)[rng.integers(5, size=300), first_level:]]
    assert (
        adjusted_rand_score(px.fit(px.Mixture(px.Gaussian(structure), 3), x).predict(x), group)
        > 0.9
    )


def test_ages_heaped_on_multiples_of_five_have_two_groups(rng):
    ages = rng.normal(35, 7, 3000) + 30 * (rng.random(3000) < 0.4)
    ages = np.where(rng.random(3000) < 0.4, (ages / 5).round() * 5, ages.round())
    assert_allclose(
        px.select(px.Gaussian(), ages, range(1, 6)).best.params["loc"], [[35], [65]], atol=1
    )


def test_answers_heaped_on_three_marks_of_a_scale_keep_their_groups(rng):
    x, group = make_groups(rng, d=5, distance=1.8)
    fine = (2.5 * x + 3).round().clip(0, 10)
    x = np.where(rng.random(x.shape) < 0.85, (fine / 5).round() * 5, fine)
    assert adjusted_rand_score(px.fit(TWO, x).predict(x), group) > 0.65


def test_a_constant_column_takes_no_large_units_from_the_others(rng):
    fit = px.fit(TWO, np.c_[1000 * make_groups(rng, 100)[0], np.zeros(100)])
    assert fit.outliers([[0, 0, 0, 0], [0, 0, 0, 10]]).tolist() == [False, True]


def test_a_small_labelled_class_holds_no_outliers(rng):
    labels = np.arange(100) < 3
    x = rng.normal(size=(100, 2)) + 8 * labels[:, None]
    assert not px.fit(TWO, x, labels=labels.astype(int)).outliers(x[:3]).any()


@pytest.mark.parametrize("structure", ["full", "tied", "diag"])
def test_a_constant_column_changes_no_other_parameter(structure, rng):
    (x, _), family = make_groups(rng, 100, distance=2), px.Mixture(px.Gaussian(structure), 2)
    fit, expected = (px.fit(family, each, tol=1e-12) for each in (np.insert(x, 1, 9, 1), x))
    for key, value in fit.marginal([0, 2, 3]).params.items():
        assert_allclose(value, expected.params[key], atol=1e-5)


@pytest.mark.parametrize("by", ["bic", "heldout"])
def test_a_constant_column_changes_no_choice(by, rng):
    frame = pd.DataFrame(make_groups(rng, 300)[0], columns=[*"abc"])
    families = [px.Gaussian(structure) for structure in ("full", "diag", "spherical")]
    chosen, expected = (px.select(families, x, [1, 2], by) for x in (frame.assign(z=1.0), frame))
    assert_allclose(chosen.table[by], expected.table[by], rtol=1e-4)
    assert chosen.best.family == expected.best.family
    assert chosen.best.columns == [*"abcz"] and chosen.best.converged
    assert_allclose(chosen.best.params["weights"], expected.best.params["weights"], atol=0.02)


@pytest.mark.parametrize("share", [0.02, 0.3])
def test_a_dummy_column_keeps_its_effect(share, rng):
    (x, _), dummy = make_groups(rng, 4000, distance=6), rng.random(4000) < share
    x[:, 0] += 2 * dummy
    filled = px.fit(TWO, np.c_[x, dummy]).impute([[np.nan, 0, 0, 0], [np.nan, 0, 0, 1]])
    assert float(filled[1, 0] - filled[0, 0]) == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize("family", [px.Gaussian(), px.Gaussian("diag"), px.Laplace()], ids=repr)
@pytest.mark.parametrize("share", [0.3, 0.8])
def test_a_column_of_zeros_does_not_replace_the_groups(share, family, rng):
    x, group = make_groups(rng, distance=4)
    x = np.c_[x, rng.exponential(size=600) * (rng.random(600) > share)]
    assert adjusted_rand_score(px.fit(px.Mixture(family, 2), x).predict(x), group) > 0.95


@pytest.mark.parametrize("method", ["map", "vb"])
def test_ratings_have_their_groups_and_no_more(method, rng):
    x, group = make_groups(rng, d=4, distance=2.5)
    ratings = (0.8 * x + 3).round()
    selection = px.select(px.Gaussian(), ratings, range(1, 5), method=method)
    assert adjusted_rand_score(selection.best.predict(ratings), group) > 0.9
    assert selection.table[1].get("ties", 0) < 5


@pytest.mark.parametrize("width", [1, 2, 3])
def test_a_histogram_has_the_peaks_of_its_rows(width, rng):
    centres = np.array([10, 25, 40])
    counts, edges = np.histogram(rng.normal(centres, 2.2, (2000, 3)), np.arange(0, 52, width))
    best = px.select(px.Gaussian(), edges[1:] - width / 2, range(1, 7), weights=counts).best
    assert_allclose(best.params["loc"][:, 0].sort().values, centres, atol=0.3)


@pytest.mark.parametrize("k", [2, 3])
def test_a_mistyped_value_is_an_outlier(k, rng):
    x = make_groups(rng, 300, distance=6)[0] + 20
    x[7, 1] *= 100
    fit = px.fit(px.Mixture(px.Gaussian(), k), x)
    assert fit.outliers(x)[7] and fit.outliers(x).sum() < 12
    assert "they hold outliers" in repr(fit)
    assert MixtureOutlierDetector(n_components=k, random_state=0).fit(x).predict(x)[7] == -1


@pytest.mark.parametrize("n", [20, 80])
def test_the_detector_flags_the_extreme_row_of_a_small_table(n, rng):
    x = rng.normal(size=(n, 3))
    x[4] = -50
    assert np.flatnonzero(MixtureOutlierDetector().fit_predict(x) == -1).tolist() == [4]


def test_a_new_category_has_a_finite_score(rng):
    x, _ = make_groups(rng, 300, d=1, distance=7)
    frame = pd.DataFrame({"size": x[:, 0], "kind": [*rng.choice([*"ab"], 299), "new"]})
    search = GridSearchCV(MixtureModel(random_state=0), {"n_components": [1, 2]}).fit(frame)
    assert search.best_params_ == {"n_components": 2}
    model = MixtureModel().fit(frame[:200])
    unknown = model.fit_.log_prob(frame[-1:].assign(kind=None))
    assert_allclose(model.score_samples(frame[-1:]), unknown - np.log(202))


def test_rare_rates_keep_their_values(rng):
    low, high = rng.poisson(0.02, 20_000), rng.poisson(300, 4)
    rates = px.fit(px.Mixture(px.Poisson(), 2), np.r_[low, high]).params["rate"][:, 0]
    assert_allclose(rates, [low.mean(), high.mean()], rtol=0.01)


@pytest.mark.parametrize("family", [px.Bernoulli(), px.Categorical(categories=2)], ids=repr)
def test_wide_sparse_rows_keep_their_classes(family, rng):
    group, probs = np.arange(120) % 4, np.full((4, 1500), 0.005)
    probs[np.arange(160) // 40, np.arange(160)] = 0.35
    x = (rng.random((120, 1500)) < probs[group]).astype(int)
    assert adjusted_rand_score(px.fit(px.Mixture(family, 4), x).predict(x), group) > 0.9


def test_only_latent_classes_are_smoothed_towards_the_column_rates(rng):
    x, labels, family = rng.random((50, 4)) < 0.2, np.arange(50) % 2, px.Mixture(px.Bernoulli(), 2)
    expected = np.exp(BernoulliNB().fit(x, labels).feature_log_prob_)
    assert_allclose(px.fit(family, x, labels=labels).params["probs"], expected)
    prior = px.fit(family, [x[:20], x[20:]]).prior["probs"].base_dist
    assert_allclose(prior.concentration1[0], 1 + 2 * (x.sum(0) + 1) / 52)
