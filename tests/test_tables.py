"""The same table gives the same fit, however it is held, weighted, labelled or copied."""

import copy
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose
from pyro.infer import Trace_ELBO
from tables import MIXED, ReusedBuffer, make_frame
from test_laws import assert_same_fit, cases, fitted
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset

import pyromix as px

TWO = px.Mixture(px.Gaussian(), 2)


def add_empty_rows(frame):
    return frame.convert_dtypes().reindex(range(-3, len(frame) + 3))


CONTAINERS = {
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda frame: frame.astype(object),
    "NaT": lambda frame: frame.astype(object).where(frame.notna(), pd.NaT),
    "float32": lambda frame: frame.astype({"mass": "f4", "size": "Int16"}),
    "category": lambda frame: frame.astype({"soil": "category", "tame": "category"}),
    "column order": lambda frame: frame[["tame", "size", "soil", "mass"]],
    "row order": lambda frame: frame.sample(frac=1, random_state=0),
    "empty rows": add_empty_rows,
    "batches": lambda frame: [frame[:1], frame[1:100], frame[100:]],
    "category batches": lambda frame: [
        part.astype({"soil": "category"}) for part in (frame[:1], frame[1:])
    ],
    "polars": pl.from_pandas,
    "polars Int128": lambda frame: pl.from_pandas(frame).cast({"mass": pl.Int128}),
    "polars categorical": lambda frame: pl.from_pandas(frame).cast({"soil": pl.Categorical}),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("container", CONTAINERS)
def test_any_container_gives_the_same_fit(container, seed):
    frame, _ = make_frame(seed)
    expected, actual = (px.fit(MIXED, x, tol=1e-9) for x in (frame, CONTAINERS[container](frame)))
    assert actual.categories == expected.categories
    assert actual.bic == pytest.approx(expected.bic, abs=1e-4)
    assert_allclose(actual.responsibilities(frame), expected.responsibilities(frame), atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_any_array_gives_the_fit_of_the_frame(seed):
    frame, _ = make_frame(seed)
    objects, expected = frame.to_numpy(object), px.fit(MIXED, frame, tol=1e-9)
    masked = np.ma.masked_array(np.where(frame.isna(), 0, objects), frame.isna())
    for x in objects, objects.tolist(), masked, list(masked):
        assert_allclose(px.fit(MIXED, x, tol=1e-9).log_prob(x), expected.log_prob(frame), atol=1e-4)


@cases(gaps=[False])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda fit: pickle.loads(pickle.dumps(fit))])
def test_a_copy_is_the_same_fit(case, clone):
    fit, x = fitted(case), case.rows()
    expected = fit.log_prob(x)
    twin = clone(fit)
    assert_same_fit(twin, fit, 0)
    assert repr(twin) == repr(fit) and torch.equal(twin.log_prob(x), expected)
    assert torch.equal(twin.sample(5, seed=0), fit.sample(5, seed=0))
    assert Trace_ELBO().loss(twin.model, twin.guide, x) == pytest.approx(-fit.log_posterior)


def test_masks_are_missing_values_in_every_reader():
    rows = np.ma.masked_equal([[1.0, 2], [3, -99], [5, 9], [4, 4]], -99)
    expected = px.fit(px.Gaussian(), rows.filled(np.nan))
    assert_same_fit(px.fit(px.Gaussian(), list(rows)), expected, 0)
    estimator = px.estimators.GaussianMixture().fit(list(rows))
    assert_allclose(estimator.means_[0], expected.params["loc"])
    assert_allclose(expected.condition({0: np.ma.masked}).mean, expected.mean[1:])
    assert px.gaussian.condition([0, 0], [[1, 0.5], [0.5, 1]], [0], rows[1, 1:]).loc == 0
    flags = px.fit(px.Table(), np.ma.masked_array([True, False, True], [0, 0, 1]))
    assert flags.categories == {0: [False, True]} and flags.n == 2


def test_durations_are_refused_with_a_remedy():
    with pytest.raises(TypeError, match="timedelta64"):
        px.fit(px.Gaussian(), np.array([1, 2, "NaT"], "m8[s]"))


def test_one_row_of_a_frame_is_a_table():
    frame, _ = make_frame(0)
    fit, row = px.fit(MIXED, frame), frame.dropna().iloc[0]
    assert_allclose(fit.log_prob(row[::-1]), fit.log_prob(frame.dropna().head(1)))
    given = fit.condition(row.drop("mass")).mean
    assert_allclose(fit.conditional(row.drop("mass"), "mass").mean[0], given)
    assert fit.marginal("mass").log_prob(frame["mass"]).shape == (240,)


def test_a_series_follows_its_index():
    frame, group = make_frame(0)
    per_row = {"labels": pd.Series(group.astype(int)), "weights": pd.Series(1.0 + 3 * group)}
    some = frame.sample(150, random_state=0)
    aligned = {name: each[some.index].to_numpy() for name, each in per_row.items()}
    fit = px.fit(MIXED, some, **per_row)
    assert_same_fit(fit, px.fit(MIXED, some, **aligned), 0)
    loss = Trace_ELBO().loss(fit.model, fit.guide, some, **per_row)
    assert loss == pytest.approx(-fit.log_posterior)
    with pytest.raises(ValueError, match=r"index of weights.*to_numpy"):
        px.fit(MIXED, some, weights=pd.Series(np.ones(150)))


def test_an_estimator_refuses_a_series_in_another_order():
    frame, group = make_frame(0)
    shuffled = frame.sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="index of y"):
        px.estimators.MixtureClassifier().fit(shuffled, pd.Series(group))
    with pytest.raises(ValueError, match="index of sample_weight"):
        px.estimators.MixtureModel().fit(shuffled, sample_weight=pd.Series(1.0 + group))
    with pytest.raises(ValueError, match="index of y"):
        px.estimators.MixtureClassifier().fit(frame, group).score(shuffled, pd.Series(group))
    unrelated = pd.Series(group, index=np.arange(240) + 500)  # by position, as in scikit-learn
    assert px.estimators.MixtureClassifier().fit(frame, unrelated).score(frame, group) > 0.95


@pytest.mark.parametrize("container", ["nullable", "polars", "batches"])
def test_weights_and_labels_may_be_columns(container, tmp_path):
    frame, group = make_frame(0)
    is_known = np.arange(240) % 3 > 0
    whole = frame.assign(kind=np.where(is_known, np.where(group, "ant", "bee"), None), n=1 + group)
    fit = px.fit(MIXED, CONTAINERS[container](whole), labels="kind", weights="n")
    expected = px.fit(MIXED, frame, labels=np.where(is_known, ~group, -1), weights=1 + group)
    assert_same_fit(fit, expected, 1e-6)
    assert fit.columns == list(frame) and "ant" in repr(fit)
    fit.save(tmp_path / "fit.pt")
    loaded = px.load(tmp_path / "fit.pt")
    loss = Trace_ELBO().loss(loaded.model, loaded.guide, whole, "n", "kind")
    assert loss == pytest.approx(-fit.log_posterior)


def test_declared_labels_give_the_components_their_order():
    labels = pd.Series(pd.Categorical(["low", "low", "high", "high"], ["low", "high"]))
    fit = px.fit(px.Mixture(px.Gaussian(), 2), [0, 1, 10, 11], labels=labels, method="mle")
    assert_allclose(fit.params["loc"], [[0.5], [10.5]])


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.parametrize("container", ["nullable", "empty rows", "batches"])
def test_sampling_weights_sum_to_the_number_of_rows(container, scale, rng):
    frame, weights = make_frame(0)[0], rng.uniform(1, 5, 240)
    x = CONTAINERS[container](frame.assign(w=scale * weights))
    x = x.fillna({"w": 3 * scale}) if container == "empty rows" else x
    fit = px.fit(MIXED, x, sampling_weights="w", tol=1e-9)
    assert_same_fit(fit, px.fit(MIXED, frame, weights=weights / weights.mean(), tol=1e-9), 1e-5)
    loss = Trace_ELBO().loss(fit.model, fit.guide, frame, sampling_weights=scale * weights)
    assert loss == pytest.approx(-fit.log_posterior)


def test_a_row_with_a_sampling_weight_is_held_out_whole():
    """Each value occurs once, so under MLE every held-out row must be impossible."""
    weights = np.resize([1.0, 20, 1, 1, 1], 30)
    table = px.compare(px.Categorical(), np.arange(30), sampling_weights=weights).table
    assert table["zero_rows"][0] == 30


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(pd.Categorical(["low", "top", "low"], ["low", "mid", "top", "all"], True)),
        pd.Series(pd.Categorical([30, 20, 30], [30, 10, 20, 0])),
        pl.Series(["low", "top", "low"], dtype=pl.Enum(["low", "mid", "top", "all"])),
    ],
    ids=["ordered", "numbers", "enum"],
)
def test_declared_categories_keep_their_order_and_unseen_levels(column, tmp_path):
    frame = column.rename("c").to_frame()
    px.fit(px.Table(), frame).save(tmp_path / "fit.pt")
    fit = px.load(tmp_path / "fit.pt")
    assert fit.categories == {"c": list(column.dtype.categories)}
    assert_allclose(fit.params["categories/probs"], [[3 / 7, 1 / 7, 2 / 7, 1 / 7]])
    assert_allclose(fit.log_prob(frame).exp(), [3 / 7, 2 / 7, 3 / 7])
    assert fit.sample(5)["c"].dtype == column.dtype


def test_listed_categories_work_in_tensors():
    die = px.fit(px.Categorical(categories=[6, 1, 4]), torch.tensor([1, 6, 6]))
    assert_allclose(die.log_prob(torch.tensor([6, 1, 4])).exp(), [3 / 6, 2 / 6, 1 / 6])
    assert float(die.mean) == pytest.approx(4)
    assert px.Density(die.family, die.params).categories == {0: [6, 1, 4]}


CODES = [2**60 + 1, 2**60, 2**60 + 1]
LARGE_CODES = {
    "list": CODES,
    "list with None": [*CODES, None],
    "tensor": torch.tensor(CODES),
    "uint64": np.array(CODES, "u8"),
    "masked": np.ma.masked_array([*CODES, 0], [0, 0, 0, 1]),
    "pandas": pd.DataFrame({0: CODES}),
    "pandas Int64": pd.DataFrame({0: pd.array([*CODES, None], "Int64")}),
    "pandas category": pd.DataFrame({0: pd.array([*CODES, None], "Int64")}).astype("category"),
    "polars": pl.DataFrame({"c": [*CODES, None]}),
    "polars Int128": pl.DataFrame({"c": [*CODES, None]}, {"c": pl.Int128}),
    "polars Decimal": pl.DataFrame({"c": [*CODES, None]}).cast(pl.Decimal(30, 0)),
}


@pytest.mark.parametrize("name", LARGE_CODES)
def test_large_codes_stay_distinct(name, tmp_path):
    x = LARGE_CODES[name]
    px.fit(px.Categorical(), x).save(tmp_path / "fit.pt")
    fit = px.load(tmp_path / "fit.pt")
    assert list(fit.categories.values()) == [[2**60, 2**60 + 1]]
    assert_allclose(fit.log_prob(x).exp()[:3], [0.6, 0.4, 0.6])
    filled = fit.impute(x)
    filled = filled["c"].to_list() if name.startswith("polars") else np.ravel(filled).tolist()
    assert filled == [*CODES, CODES[0]][: len(x)]
    assert set(np.asarray(fit.sample(40, seed=0)).ravel().tolist()) == set(CODES)


def test_codes_beyond_64_bits_stay_distinct(tmp_path):
    frame = pl.DataFrame({"c": [2**100 + 1, 2**100, None, 2**100]}, {"c": pl.Int128})
    px.fit(px.Categorical(), [frame[:1], frame[1:]]).save(tmp_path / "fit.pt")
    fit = px.load(tmp_path / "fit.pt")
    assert fit.impute(frame)["c"].to_list() == [2**100 + 1, 2**100, 2**100, 2**100]
    assert set(fit.sample(40, seed=0)["c"]) == {2**100, 2**100 + 1}


@pytest.mark.parametrize(
    "x",
    [
        pd.DataFrame({"c": pd.array([2**60 + 1, 3, None], "Int64")}),
        pl.DataFrame({"c": [2**60 + 1, 3, None]}),
        pl.DataFrame({"c": [Decimal("0.12345678901234567891"), Decimal(3), None]}),
        pd.DataFrame({"c": [Decimal("0.12345678901234567891"), Decimal(3), None]}),
        np.array([[2**60 + 1], [3], [None]]),
    ],
    ids=["pandas", "polars", "polars decimal", "pandas decimal", "objects"],
)
def test_impute_keeps_values_that_floats_would_round(x):
    filled = px.fit(px.Gaussian(), [1, 2], method="mle").impute(x)
    before, after = (
        each[:, 0] if isinstance(each, np.ndarray) else each["c"] for each in (x, filled)
    )
    assert list(after)[:2] == list(before)[:2] and abs(float(list(after)[2]) - 1.5) <= 0.5


@pytest.mark.parametrize(
    "training, x, expected",
    [
        (["a", "a", "b"], np.array(["z", None, "b"]), ["z", "a", "b"]),
        ([1, 1, 5], torch.tensor([7, torch.nan, 5]), [7, 1, 5]),
        ([1, 1, 5], [7, None, 5], [7, 1, 5]),
        (pd.DataFrame({"c": [1, 1, 5]}), np.array([7, np.nan, 5]), [7, 1, 5]),
        (pl.DataFrame({"c": [*"aab"]}), pl.DataFrame({"c": ["z", None]}), ["z", "a"]),
    ],
)
def test_impute_keeps_unseen_categories(training, x, expected):
    with pytest.warns(UserWarning, match="Unseen"):
        filled = px.fit(px.Categorical(), training).impute(x)
    assert np.asarray(filled).ravel().tolist() == expected


def make_two_clusters(rng):
    labels = np.arange(200) % 2
    return torch.tensor(rng.normal(10 * labels[:, None], 1, (200, 2))), labels


def test_a_shuffling_loader_is_read_in_the_order_of_its_data_set(rng):
    x, labels = make_two_clusters(rng)
    loader, state = DataLoader(TensorDataset(x), 64, shuffle=True), torch.get_rng_state()
    fit = px.fit(TWO, loader, labels=labels, weights=1 + labels)
    assert_same_fit(fit, px.fit(TWO, x, labels=labels, weights=1 + labels))
    assert fit.predict(loader).tolist() == labels.tolist()
    assert torch.equal(state, torch.get_rng_state())


class ShuffledBatches:
    def __init__(self, x, permute):
        self.x, self.permute = x, permute

    def __iter__(self):
        return iter(self.x[self.permute(len(self.x))].split(50))


def test_labels_beside_batches_of_unknown_order_are_refused(rng):
    x, labels = make_two_clusters(rng)
    for batches in (
        DataLoader(TensorDataset(x), 64, sampler=SubsetRandomSampler(range(200))),
        ShuffledBatches(x, torch.randperm),
        ShuffledBatches(x, rng.permutation),
    ):
        with pytest.raises(ValueError, match="any order, so labels"):
            px.fit(TWO, batches, labels=labels)
    in_order = px.fit(TWO, ShuffledBatches(x, torch.arange), labels=labels)
    assert_same_fit(in_order, px.fit(TWO, x, labels=labels))


@pytest.mark.parametrize("is_held", [False, True])
def test_a_reused_buffer_gives_the_right_fit(is_held, monkeypatch):
    monkeypatch.setattr("pyromix.data.stream.PART_CELLS", 100)  # so no batch is joined to another
    monkeypatch.setattr("pyromix.data.stream.fits_on_card", lambda size, device: is_held)
    fit = px.fit(px.Gaussian(), ReusedBuffer(torch.empty(500, 1)), method="mle")
    assert float(fit.mean) == pytest.approx(10)


def test_a_series_follows_its_index_through_batches_and_closed_forms(rng):
    frame, weights = pd.DataFrame(rng.normal(size=(9, 2))), pd.Series(rng.random(9))
    expected = np.average(frame, 0, weights)
    fit = px.fit(px.Gaussian(), [frame[:4], frame[4:]], weights=weights[::-1], method="mle")
    assert_allclose(fit.mean, expected)
    assert_allclose(px.gaussian.mle(frame, weights[::-1]).loc, expected)
    with pytest.raises(ValueError, match="index of weights"):  # both count from 0
        px.fit(px.Gaussian(), [frame[:4], frame[4:].reset_index(drop=True)], weights=weights)


def test_init_must_have_the_classes_of_the_labels():
    x = [0, 1, 10, 11]
    fit = px.fit(TWO, x, labels=[*"aabb"])
    assert fit.classes == ["a", "b"]
    with pytest.raises(ValueError, match="init has components for the labels"):
        px.fit(TWO, x, labels=[None, None, "b", "b"], init=fit)


def test_intervals_are_categories():
    frame = pd.DataFrame({"c": pd.cut([5, 1, np.nan, 5], [0, 2, 9])})
    fit = px.fit(px.Table(), frame)
    assert fit.categories == {"c": ["(0, 2]", "(2, 9]"]}
    assert fit.impute(frame).equals(frame.fillna(frame["c"][0]))


def test_a_column_of_nat_is_missing():
    frame = pd.DataFrame({"a": [1.0, 2, 6], "b": [0.0, 2, 1]}, index=[7, 8, 9])
    fit = px.fit(px.Gaussian("diag"), frame, method="mle")
    assert_allclose(fit.impute(frame.assign(a=pd.NaT)), frame.assign(a=3))


def test_imputed_codes_are_not_rounded():
    fit = px.fit(px.Categorical(), [20_000_001, 20_000_001, 20_000_003])
    assert fit.impute(torch.tensor([torch.nan])).item() == 20_000_001
    frame = pd.DataFrame({"a": [2**60 + 1, 2**60 + 1000, 5], "b": [1.0, np.nan, 2]})
    imputer = px.estimators.MixtureImputer(px.Gaussian("diag"))
    assert imputer.fit_transform(frame)["a"].equals(frame["a"])
