"""Outliers, code lengths, association rules and relevance."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from registry import BY_NAME, FULL, LOC, WEIGHTS, mixture
from scipy import integrate, special, stats

import pyromix as px


@pytest.mark.parametrize("level", [0.001, 0.05, 0.9])
@pytest.mark.parametrize("missing", [0, 0.3])
def test_gaussian_outliers_are_the_chi_squared_tail(level, missing, rng):
    d = 5
    x = np.where(rng.random((3000, d)) < missing, np.nan, 1.3 * rng.normal(size=(3000, d)))
    sd = np.geomspace(1e-3, 1e6, d)
    density = px.Density(px.Gaussian(), {"loc": np.zeros(d), "covariance": np.diag(sd**2)})
    flagged, seen = density.outliers(x * sd, level).numpy(), (x == x).sum(1)
    tail = np.where(seen > 0, stats.chi2(seen).sf(np.nansum(x**2, 1)), 1)
    clear = np.abs(special.logit(tail) - special.logit(level)) > 0.25
    assert_array_equal(flagged[clear], tail[clear] < level)


@pytest.mark.parametrize("name", ["full", "product", "poisson"])
@pytest.mark.parametrize("missing", [0, 0.1])
def test_outliers_are_calibrated_in_a_mixture(name, missing, rng):
    density, _ = mixture(name)
    x = density.sample(20_000, seed=1).numpy()
    x[rng.random(x.shape) < missing] = np.nan
    assert density.outliers(x, 0.05).double().mean() == pytest.approx(0.05, abs=0.008)


@pytest.mark.parametrize("level", [0.01, 0.1, 0.5])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_discrete_outliers_match_enumeration(level, dtype):
    density, log_prob = mixture("bernoulli")
    x = np.array(list(itertools.product([0, 1, np.nan], repeat=6)))
    mass, pattern = np.exp(log_prob(x)), np.isnan(x) @ 2 ** np.arange(6)
    # The chance of a row with the same gaps that is no likelier.
    tail = ((pattern[:, None] == pattern) & (mass <= mass[:, None] * (1 + 1e-9))) @ mass
    clear = np.abs(tail / level - 1) > 0.2
    assert_array_equal(density.outliers(x.astype(dtype), level)[clear], tail[clear] < level)


def test_equally_likely_rows_are_no_outliers_and_impossible_ones_are():
    density = px.Density(px.Bernoulli(), {"probs": [0.5, 0.5, 0]})
    assert density.outliers([[0, 1, 0], [1, 1, 0], [0, 0, 1]], 0.4).tolist() == [False, False, True]


def test_code_length_is_in_bits():
    density = px.Density(px.Categorical(), {"probs": [[0.5, 0.25, 0.25, 0]]})
    assert_allclose(density.code_length([0, 1, 3, np.nan]), [1, 2, np.inf, 0], atol=1e-12)


def enumerated_rules(states, mass):
    """`(pair of (column, value), P(both), lift, the larger conditional)`, strongest first."""
    items = [(j, value) for j in range(states.shape[1]) for value in np.unique(states[:, j])]
    found = []
    for pair in itertools.combinations(items, 2):
        a, b = (states[:, j] == value for j, value in pair)
        both, apart = mass @ (a & b), (mass @ a) * (mass @ b)
        if pair[0][0] != pair[1][0] and both > apart + 1e-12:
            found.append((frozenset(pair), both, both / apart, both / min(mass @ a, mass @ b)))
    return sorted(found, key=lambda rule: -rule[1] * np.log(rule[2]))


JOINT, CATEGORICAL = px.JointCategorical(), px.Categorical()


@pytest.mark.parametrize(
    "family",
    [
        px.Mixture(CATEGORICAL, 3),
        px.Mixture(px.Product(a=(CATEGORICAL, [2, 0]), b=(px.Bernoulli(), [3, 1])), 2),
        JOINT,
        px.Product(a=(CATEGORICAL, [2]), b=(JOINT, [3, 0, 1])),
        px.Product(a=(JOINT, [0, 2]), b=(JOINT, [3, 1])),
    ],
    ids=str,
)
def test_rules_match_enumeration(family, rng):
    states = np.array(list(itertools.product([1, 2, 99], [0, 1], [5, 6, 7], [0, 1])))
    fit = px.fit(family, states, weights=rng.exponential(9, 36) * (rng.random(36) < 0.6), starts=2)
    mass = fit.log_prob(states).exp().numpy()
    want, rules = enumerated_rules(states, mass), fit.rules(100)
    got = {frozenset((r[k], r[f"{k}_value"]) for k in ("if", "then")): r for r in rules}
    assert set(got) == {pair for pair, *_ in want}
    for pair, *numbers in want:
        rule = got[pair]
        assert_allclose([rule["support"], rule["lift"], rule["probability"]], numbers)
        given = mass @ (states[:, rule["if"]] == rule["if_value"])
        assert rule["probability"] == pytest.approx(rule["support"] / given)
    top = fit.rules(3)
    strongest = [both * np.log(lift) for _, both, lift, _ in want[:3]]
    assert_allclose(top["support"] * np.log(top["lift"]), strongest)


def test_rules_speak_in_names_and_values():
    frame = pd.DataFrame({"sky": ["rain"] * 2 + ["sun"] * 8, "wet": [True] * 3 + [False] * 7})
    rules = pd.DataFrame(px.fit(JOINT, frame, method="mle").rules())
    assert rules.iloc[0].tolist() == pytest.approx(["sky", "rain", "wet", True, 1, 1 / 0.3, 0.2])
    assert px.fit(CATEGORICAL, frame).rules() == []
    with pytest.raises(TypeError, match="two Bernoulli or categorical"):
        mixture("full")[0].rules()


def information(laws, weights=WEIGHTS):
    """What a value adds to the mutual information, in bits, from its density in each component."""
    joint = np.asarray(weights) * laws
    return special.rel_entr(joint, joint.sum(-1, keepdims=True) * weights).sum() / np.log(2)


def test_relevance_of_numbers_matches_quadrature():
    laws = [stats.norm(LOC[:, j], FULL[:, j, j] ** 0.5) for j in range(3)]
    want = [integrate.quad(lambda t, law=law: information(law.pdf(t)), -12, 14)[0] for law in laws]
    assert_allclose(mixture("full")[0].relevance(), want, atol=1e-4)


def test_relevance_of_a_needle_in_a_haystack():
    params = {"weights": WEIGHTS, "loc": [[1e6], [1e6]], "covariance": [[1e-6], [1]]}
    law = stats.norm(0, [1e-3, 1])
    want = integrate.quad(lambda t: information(law.pdf(t)), -9, 9, points=[-0.01, 0, 0.01])[0]
    density = px.Density(px.Mixture(px.Gaussian("diag"), 2), params)
    assert_allclose(density.relevance(), [want], atol=1e-4)


def test_relevance_of_discrete_columns_matches_enumeration():
    probs = BY_NAME["ragged"].truth["probs"]
    assert_allclose(
        mixture("ragged")[0].relevance(), [information(probs[:, j].T) for j in range(4)]
    )
    rate = np.array([[0, 3, 1000], [2, 3, 1040]])
    density = px.Density(px.Mixture(px.Poisson(), 2), {"weights": WEIGHTS, "rate": rate})
    want = [information(stats.poisson(each).pmf(np.arange(1300)[:, None])) for each in rate.T]
    assert_allclose(density.relevance(), want, atol=1e-4)


def test_relevance_with_an_empty_component_or_only_one():
    params = {"weights": [0.5, 0.5, 0], "probs": [[0, 0.3], [1, 0.3], [0.5, 0.9]]}
    assert_allclose(
        px.Density(px.Mixture(px.Bernoulli(), 3), params).relevance(), [1, 0], atol=1e-9
    )
    assert torch.equal(px.fit(px.Gaussian(), LOC.T).relevance(), torch.zeros(2).double())


def test_relevance_refuses_a_column_that_never_varies():
    with pytest.raises(ValueError, match="Column 0 has variance 0"):
        mixture("full")[0].affine(np.zeros((1, 3))).relevance()


@pytest.mark.parametrize("dtype", ["float32", "float64", "Float32", "Float64"])
def test_a_frame_of_floats_is_filled_as_its_array_is(dtype):
    density = mixture("full")[0]
    x = density.sample(50, seed=0).numpy().astype(dtype.lower())
    x[::3, 0] = x[::4, 2] = np.nan
    want = density.impute(x).numpy()
    frame = pd.DataFrame(x, index=np.arange(50) // 2, columns=[*"abc"]).astype(dtype)
    expected = pd.DataFrame(want, frame.index, frame.columns).astype(dtype)
    pd.testing.assert_frame_equal(density.impute(frame), expected)
    assert frame.isna().to_numpy().sum() == np.isnan(x).sum()
    filled = density.impute(pl.DataFrame(x, [*"abc"], orient="row").fill_nan(None))
    assert filled.equals(pl.DataFrame(want, [*"abc"], orient="row"))
