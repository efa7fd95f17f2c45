"""Tables as users hold them, and the refusal of bad ones."""

import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import sparse, stats

import pyromix as px

X = np.random.default_rng(0).integers(100, size=(40, 3)).astype(float)
GAPS = np.where(np.arange(120).reshape(40, 3) % 7 == 0, np.nan, X)
NULLS = np.where(np.isnan(GAPS), None, X.astype(int))
G, MIX = px.Gaussian(), px.Mixture(px.Gaussian(), 2)


def read_only(x):
    return np.broadcast_to(x, x.shape)


def by_column(x):
    return dict(zip("abc", x.T.tolist(), strict=True))


NUMPY_DTYPES = "f2", "f4", "g", ">f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "O"
COMPLETE = {dtype: X.astype(dtype) for dtype in NUMPY_DTYPES} | {
    "list": X.tolist(),
    "fortran": np.asfortranarray(X),
    "reversed": X[::-1].copy()[::-1],
    "strided": X.repeat(2, 1)[:, ::2],
    "read-only": read_only(X),
    "bfloat16": torch.tensor(X).bfloat16(),
    "tracked": torch.tensor(X, requires_grad=True),
    "transposed": torch.tensor(X.T.copy()).T,
    "pandas": pd.DataFrame(X),
    "pandas mixed": pd.DataFrame(by_column(X)).astype({"a": "u1", "b": "f4", "c": "Int64"}),
    "pandas float16": pd.DataFrame(X.astype("f2")),
    "pandas sparse": pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
    "pandas tuples": pd.DataFrame(X, columns=pd.MultiIndex.from_product([["a"], list("xyz")])),
    "pandas decimal": pd.DataFrame(X).map(decimal.Decimal),
    "polars": pl.DataFrame(by_column(X)).cast({"a": pl.UInt16, "b": pl.Decimal(9, 2)}),
}
INCOMPLETE = {
    "masked": np.ma.masked_array(X.astype(int), np.isnan(GAPS)),
    "None": NULLS.tolist(),
    "pandas object": pd.DataFrame(NULLS),
    "pandas NA": pd.DataFrame(np.where(np.isnan(GAPS), pd.NA, X)),
    "pandas NA array": pd.DataFrame(GAPS).astype("Int64").astype(object).to_numpy(),
    "pandas Int64": pd.DataFrame(GAPS, index=[7] * 40).astype("Int64"),
    "pandas Float64": pd.DataFrame(GAPS).astype("Float64"),
    "pandas category": pd.DataFrame(GAPS).astype("category"),
    "polars null": pl.DataFrame(by_column(NULLS)),
    "polars NaN": pl.DataFrame(by_column(GAPS)),
}


@pytest.mark.parametrize("name", COMPLETE)
def test_any_dtype_or_layout(name):
    fit = px.fit(G, COMPLETE[name], method="mle")
    assert_allclose(fit.params["loc"], X.mean(0), rtol=1e-6)
    assert_allclose(fit.params["covariance"], np.cov(X.T, ddof=0), rtol=1e-5)
    scores = fit.log_prob(COMPLETE[name]).detach()
    assert_allclose(
        scores, stats.multivariate_normal(X.mean(0), np.cov(X.T, ddof=0)).logpdf(X), 1e-5
    )
    narrow = name in ("f2", "f4", "bfloat16", "pandas float16")
    assert scores.dtype == (torch.float32 if narrow else torch.float64)


@pytest.mark.parametrize("name", INCOMPLETE)
def test_any_way_to_mark_a_gap(name):
    fit = px.fit(px.Gaussian("diag"), INCOMPLETE[name], method="mle", tol=1e-12)
    assert_allclose(fit.params["loc"], np.nanmean(GAPS, 0), rtol=1e-6)
    assert_allclose(fit.params["covariance"], np.nanvar(GAPS, 0), rtol=1e-6)
    filled = pd.DataFrame(np.asarray(fit.impute(INCOMPLETE[name]))).astype(float)
    assert_allclose(filled, np.where(np.isnan(GAPS), np.nanmean(GAPS, 0), X), rtol=1e-6)


@pytest.mark.parametrize("held", [list, np.array, torch.tensor, pd.Series, pl.Series])
def test_one_column_as_a_vector(held):
    fit = px.fit(G, held([1.0, 2.0, 6.0]), method="mle", weights=held([1, 2, 1]))
    assert_allclose(
        fit.log_prob(held([0.0, 1.0])), stats.norm(2.75, 3.6875**0.5).logpdf([0, 1]), 1e-6
    )


TEXT, TRUTH = ["b", "a", None, "b"], [True, False, None, True]
CATEGORICAL = {
    "pandas text": pd.DataFrame({"c": TEXT}),
    "pandas object": pd.DataFrame({"c": TEXT}, dtype=object),
    "pandas string": pd.DataFrame({"c": TEXT}, dtype="string"),
    "pandas category": pd.DataFrame({"c": pd.Categorical(TEXT, ["a", "b"], ordered=True)}),
    "pandas number category": pd.DataFrame({"c": pd.Categorical([99, 1, None, 99])}),
    "pandas boolean": pd.DataFrame({"c": TRUTH}, dtype="boolean"),
    "pandas boolean object": pd.DataFrame({"c": TRUTH}),
    "pandas boolean category": pd.DataFrame({"c": pd.Categorical(TRUTH)}),
    "pandas bins": pd.DataFrame({"c": pd.cut([5, 1, np.nan, 5], [0, 2, 9], labels=["a", "b"])}),
    "polars text": pl.DataFrame({"c": TEXT}),
    "polars categorical": pl.DataFrame({"c": TEXT}, {"c": pl.Categorical}),
    "polars enum": pl.DataFrame({"c": TEXT}, {"c": pl.Enum(["a", "b"])}),
    "polars boolean": pl.DataFrame({"c": TRUTH}),
}


@pytest.mark.parametrize("name", CATEGORICAL)
def test_categorical_columns_in_and_out(name):
    frame = CATEGORICAL[name]
    values = list(frame["c"])
    fit = px.fit(px.Table(), frame)
    assert fit.categories == {"c": [values[1], values[0]]}
    assert_allclose(fit.log_prob(frame).exp(), [0.6, 0.4, 1, 0.6])
    filled = fit.impute(frame)
    assert list(filled["c"]) == [*values[:2], values[0], values[3]]
    assert filled["c"].dtype == frame["c"].dtype
    assert set(fit.sample(50, seed=0)["c"]) == set(values[:2])
    assert_allclose(fit.log_prob(frame[2:3]), [0], atol=1e-12)
    lone = fit.impute(frame[2:3])["c"]  # no other row shows that the dtype can hold the value
    assert list(lone) == values[:1]
    assert lone.dtype == frame["c"].dtype or name == "pandas boolean object"


@pytest.mark.parametrize(
    "family, frame",
    [
        (px.Poisson(), pd.DataFrame({"c": [1, None]}, dtype="Int8")),
        (px.Poisson(), pl.DataFrame({"c": [1, None]}, {"c": pl.UInt8})),
        (G, pl.DataFrame({"c": [1, None]}).cast(pl.Decimal(9, 2))),
        (G, pd.DataFrame({"c": [1, None]}, dtype="category")),
    ],
)
def test_a_dtype_that_cannot_hold_an_imputed_value_widens(family, frame):
    fit = px.fit(family, [1000, 1001], method="mle")
    assert list(fit.impute(frame)["c"]) == [1, 1000.5 if family is G else 1000]


@pytest.mark.parametrize("fitted, asked", [("f4", "f8"), ("f8", "f4")])
def test_fractional_categories_match_across_precisions(fitted, asked):
    fit = px.fit(px.Categorical(), np.array([0.1, 0.2, 0.1], fitted))
    assert_allclose(fit.log_prob(np.array([0.1, 0.2], asked)).exp(), [0.6, 0.4], 1e-6)


@pytest.mark.parametrize(
    "held", [np.array, torch.tensor, pd.DataFrame, lambda x: pl.DataFrame(np.array(x))]
)
def test_booleans_are_coins(held):
    x = held([[True, False], [True, True], [True, False]])
    assert_allclose(px.fit(px.Bernoulli(), x).params["probs"], [4 / 5, 2 / 5])
    assert_allclose(px.fit(px.Table(), x).log_prob(x).exp(), [3 / 5, 2 / 5, 3 / 5])


def test_frames_match_by_name_across_libraries():
    frame = pd.DataFrame(by_column(X))
    fit = px.fit(G, frame, method="mle")
    want = stats.multivariate_normal(X.mean(0), np.cov(X.T, ddof=0)).logpdf(X)
    other = frame[["c", "a", "b"]].assign(when=pd.Timestamp(0))
    for x in other, pl.DataFrame(by_column(X))[["b", "c", "a"]], X:
        assert_allclose(fit.log_prob(x), want)


def test_large_integers_beside_float32_lose_nothing():
    frame = pd.DataFrame({"a": X[:, 0].astype("f4"), "b": X[:, 1].astype("i4") + 2**30})
    for x in frame, frame.astype({"b": "category"}):
        fit = px.fit(px.Gaussian("diag"), x, method="mle")
        assert_allclose(fit.params["covariance"], X[:, :2].var(0))


def test_empty_and_weightless_rows_count_for_nothing():
    x = np.r_[X, np.full((3, 3), np.nan), [[1e9, 0, 0]]]
    fit = px.fit(G, x, weights=[1] * 43 + [0], method="mle")
    assert fit.n == 40
    assert_allclose(fit.params["covariance"], np.cov(X.T, ddof=0))
    assert_allclose(fit.log_prob(x[40:43]), 0, atol=1e-12)
    assert px.fit(px.Categorical(), list("aab"), weights=[1, 2, 0]).categories == {0: ["a"]}


@pytest.mark.parametrize("x", [X, GAPS, pd.DataFrame(GAPS), pl.DataFrame(by_column(GAPS))])
def test_queries_on_no_rows(x):
    fit = px.fit(MIX, x, starts=1)
    assert (
        fit.log_prob(x[:0]).shape == fit.predict(x[:0]).shape == fit.outliers(x[:0]).shape == (0,)
    )
    assert fit.responsibilities(x[:0]).shape == (0, 2)
    assert fit.impute(x[:0]).shape == fit.sample(0).shape == (0, 3)
    assert fit.conditional(x[:0], [0]).mean.shape == (0, 1)


def spoilt(value):
    return np.where(np.arange(120).reshape(40, 3) == 16, value, X)


BAD_FITS = [
    ("Column 1 holds inf in row 5", G, spoilt(np.inf), {}),
    ("Column 1 holds -1.0 in row 5.*counts", px.Poisson(), spoilt(-1), {}),
    ("Column 1 holds 0.5 in row 5.*counts", px.Poisson(), spoilt(0.5), {}),
    ("holds 2 in row 1.*binary", px.Bernoulli(), [0, 2], {}),
    ("holds 3 in row 1.*codes 0 to 2", px.Categorical(categories=3), [0, 3], {}),
    ("holds inf", px.Categorical(), [0, 1, np.inf], {}),
    ("too large to be a category", px.Categorical(), [2.0**60, 1.0], {}),
    ("beyond float64", G, X * 1e200, {}),
    ("no rows", G, X[:0], {}),
    ("no rows", G, [], {}),
    ("shape", G, X[:, :0], {}),
    ("shape", G, X[None], {}),
    ("shape", G, 3.0, {}),
    ("not a str", G, "rows.csv", {}),
    ("differ in length", G, [[1, 2], [3]], {}),
    ("complex", G, X + 1j, {}),
    ("sparse", G, sparse.csr_array(X), {}),
    ("sparse", G, torch.tensor(X).to_sparse(), {}),
    ("iterator", G, iter(X), {}),
    ("lazy", G, pl.LazyFrame({"a": [1]}), {}),
    ("unique|twice", G, pd.DataFrame(X, columns=list("aab")), {}),
    ("'c' holds 'b'.*px.Table", G, CATEGORICAL["pandas text"], {}),
    ("'t' has dtype", px.Table(), pd.DataFrame({"t": pd.date_range("2020", periods=3)}), {}),
    ("not a number|dates", G, np.arange(3).astype("datetime64[ns]"), {}),
    ("'l' holds list", px.Table(), pd.DataFrame({"l": [[1], [2]]}), {}),
    ("'l' holds ndarray", px.Table(), pd.DataFrame({"l": [np.ones(2), np.ones(2)]}), {}),
    ("'id' is text that differs", px.Table(), pl.DataFrame({"id": list("abc")}), {}),
    (r"\[1\] have no observed", G, X * [1, np.nan, 1], {}),
    ("'n'.* no observed", px.Table(), pl.DataFrame({"a": [1, 2], "n": [None, None]}), {}),
    ("needs complete rows", px.JointCategorical(), GAPS, {}),
    ("cannot be a mixture", px.Mixture(px.JointCategorical(), 2), X, {}),
    (r"columns \[2\]", px.Product(a=(G, [0, 1])), X, {}),
    ("twice", px.Product(a=(G, [0, 1]), b=(G, [1, 2])), X, {}),
    ("Unknown column 'z'", px.Product(a=(G, "z")), pd.DataFrame(by_column(X)), {}),
    ("k=41 is more than the 40 rows", px.Mixture(G, 41), X, {}),
    ("family must be", px.Gaussian, X, {}),
    ("column 1 is constant.*MAP", G, X * [1, 0, 1], {"method": "mle"}),
    ("column 3 is a linear.*MAP", G, np.c_[X, X.sum(1)], {"method": "mle"}),
    ("only 2 distinct rows.*MAP", G, X[:2], {"method": "mle"}),
    ("(?i)vb", px.Bernoulli(dist.Beta(0.5, 0.5)), [1, 1], {}),
    ("does not broadcast", px.Poisson(dist.Gamma(torch.ones(2) + 1, 1)), X, {}),
    ("df must be", px.Gaussian(covariance_prior=px.InverseWishart(1, 1)), X, {}),
    ("definite|positive", px.Gaussian(covariance_prior=px.InverseWishart(5, -1)), X, {}),
    ("each of the 40 rows", G, X, {"weights": [1, 2]}),
    ("weights must be.*row 5 has -1", G, X, {"weights": spoilt(-1)[:, 1]}),
    ("weights must be.*row 5 has nan", G, X, {"weights": spoilt(np.nan)[:, 1]}),
    ("all weights are 0", G, X, {"weights": np.zeros(40)}),
    ("must be a px.Mixture", G, X, {"labels": np.zeros(40)}),
    ("components 0 to 1.*row 2 has 2", MIX, X, {"labels": np.arange(40)}),
    ("labels has 3 values.*k=2", MIX, X, {"labels": [*"abc"] * 13 + ["a"]}),
    ("weights must be numbers, not 'a'", G, X, {"weights": ["a"] * 40}),
    ("weights='w' must name a column", G, X, {"weights": "w"}),
    ("not both", G, X, {"weights": np.ones(40), "sampling_weights": np.ones(40)}),
    ("no category 7 .row 1", px.Categorical(categories=[1, 2]), [1, 7], {}),
    ("starts must be from 1 to 10000", MIX, X, {"starts": 10**9}),
    ("method must be", G, X, {"method": "em"}),
    ("starts must be", MIX, X, {"starts": 0}),
    ("max_iter must be", MIX, X, {"max_iter": 1.5}),
    ("tol must be", MIX, X, {"tol": -1}),
    ("seed must be", MIX, X, {"seed": None}),
    ("device must be", G, X, {"device": "abacus"}),
    ("init must have the keys", G, X, {"init": {"loc": X[0]}}),
    ("init.*must have shape", G, X, {"init": {"loc": X[0], "covariance": np.eye(2)}}),
    ("leave out starts", G, X, {"init": {}, "starts": 2}),
]


@pytest.mark.parametrize(
    "message, family, x, options", BAD_FITS, ids=[each[0] for each in BAD_FITS]
)
def test_bad_fits_name_the_cause(message, family, x, options):
    with pytest.raises((ValueError, TypeError), match=message):
        px.fit(family, x, **options)


BAD_FAMILIES = [
    ("covariance must be one of", lambda: px.Gaussian("diagonal")),
    ("covariance must be one of", lambda: px.Table("diagonal")),
    ("dist.Beta", lambda: px.Bernoulli(dist.Normal(0, 1))),
    ("distinct values", lambda: px.Categorical(categories=["a", "a"])),
    ("text or finite numbers, not None", lambda: px.Categorical(categories=["a", None])),
    ("must be a list", lambda: px.Categorical(categories={"a", "b"})),
    ("k must be at least 1", lambda: px.Mixture(G, 0)),
    ("component must be", lambda: px.Mixture(MIX, 2)),
    ("at least one", lambda: px.Product()),
    ("family, columns", lambda: px.Product(a=G)),
    ("shrinkage", lambda: px.NormalInverseWishart(0, 0, 5, 1)),
    ("sum to 1", lambda: px.Density(px.Categorical(), {"probs": [[0.5, 0.6]]})),
    ("must lie in", lambda: px.Density(px.Bernoulli(), {"probs": [1.5]})),
    ("finite", lambda: px.Density(px.Poisson(), {"rate": [np.nan]})),
    ("do not fit", lambda: px.Density(G, {"mean": [0]})),
    ("symmetric", lambda: px.Density(G, {"loc": [0, 0], "covariance": [[2, 1], [0, 2]]})),
    ("semidefinite", lambda: px.Density(G, {"loc": [0, 0], "covariance": [[1, 2], [2, 1]]})),
]


@pytest.mark.parametrize("message, call", BAD_FAMILIES)
def test_bad_families_and_params_name_the_cause(message, call):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
