"""The scikit-learn estimators, against scikit-learn's own and against closed forms."""

import inspect
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import mixture
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks, get_tags

import pyromix as px
from pyromix.estimators import (
    GaussianMixture,
    MixtureClassifier,
    MixtureImputer,
    MixtureModel,
    MixtureOutlierDetector,
)

X, Y = load_iris(return_X_y=True)
TYPES = ["full", "tied", "diag", "spherical"]
GENERAL = [MixtureModel, MixtureClassifier, MixtureImputer, MixtureOutlierDetector]


def start(covariance_type):
    precisions = {
        "full": np.stack([np.eye(4) + 0.3] * 3),
        "tied": np.eye(4) + 0.3,
        "diag": np.full((3, 4), 2.0),
        "spherical": np.full(3, 2.0),
    }
    return {
        "n_components": 3,
        "covariance_type": covariance_type,
        "weights_init": [0.2, 0.3, 0.5],
        "means_init": X[[0, 60, 120]],
        "precisions_init": precisions[covariance_type],
    }


def with_gaps(x, rng, share=0.15):
    return np.where(rng.random(x.shape) < share, np.nan, x)


@pytest.fixture
def mixed(rng):
    """Two groups that a number and a word both tell apart, with gaps in each."""
    group = np.arange(200) % 2
    frame = pd.DataFrame({"size": rng.normal(10.0 * group), "noise": rng.normal(size=200)})
    frame["kind"] = pd.Categorical(np.where(group, "big", "small"))
    frame.loc[:3, "kind"], frame.loc[4:7, "size"] = None, np.nan
    return frame.set_axis(frame.index + 1000), group


@pytest.mark.parametrize(
    "estimator",
    [
        *(kind() for kind in [GaussianMixture, *GENERAL]),
        *(GaussianMixture(2, covariance_type=each, n_init=4) for each in TYPES),
        *(kind(px.Gaussian("diag"), 2, n_init=1) for kind in GENERAL),
    ],
    ids=repr,
)
def test_scikit_learns_checks(estimator):
    results = estimator_checks.check_estimator(estimator, on_skip=None)
    others = {each["check_name"] for each in results if each["status"] != "passed"}
    assert others <= {"check_array_api_input"}  # which skips itself without SCIPY_ARRAY_API


@pytest.mark.parametrize("kind", [GaussianMixture, *GENERAL])
def test_column_names_are_checked(kind):
    estimator_checks.check_dataframe_column_names_consistency(kind.__name__, kind())


def test_the_arguments_are_scikit_learns():
    ours, theirs = map(inspect.signature, (GaussianMixture, mixture.GaussianMixture))
    assert list(ours.parameters) == list(theirs.parameters)
    settings = mixture.GaussianMixture(3, random_state=0).get_params()
    assert GaussianMixture(**settings).fit(X).converged_


@pytest.mark.parametrize("covariance_type", TYPES)
def test_plain_updates_equal_scikit_learns(covariance_type):
    settings = start(covariance_type) | {"reg_covar": 0, "tol": 0, "max_iter": 7}
    ours, theirs = GaussianMixture(**settings), mixture.GaussianMixture(**settings)
    for estimator in ours, theirs:
        with pytest.warns(ConvergenceWarning):
            estimator.fit(X)
    for name in "weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_":
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-8, strict=True)
    for name in "predict", "predict_proba", "score", "score_samples", "bic", "aic":
        assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), atol=1e-8, strict=True)
    assert (ours.n_iter_, ours.converged_, len(ours.lower_bounds_)) == (7, False, 7)
    assert_allclose(ours.lower_bounds_[:-1], theirs.lower_bounds_[1:])  # theirs precede an update


def test_the_default_is_the_default_fit():
    ours = GaussianMixture(3, random_state=5).fit(X)
    fit = px.fit(px.Mixture(px.Gaussian(), 3), X, seed=5)
    assert_array_equal(ours.means_, fit.params["loc"].numpy())
    assert ours.lower_bound_ == ours.lower_bounds_[-1] == pytest.approx(ours.score(X))
    assert (np.diff(ours.lower_bounds_) > -1e-12).all()
    assert_array_equal(clone(ours).fit_predict(X * 1e-6), ours.predict(X))


@pytest.mark.parametrize("covariance_type", TYPES)
def test_reg_covar_is_added_to_the_variances(covariance_type):
    settings = {"covariance_type": covariance_type, "reg_covar": 0.5}
    ours, theirs = GaussianMixture(**settings), mixture.GaussianMixture(**settings)
    assert_allclose(ours.fit(X).covariances_, theirs.fit(X).covariances_)


@pytest.mark.parametrize("amount", [0.005, 0.1])
@pytest.mark.parametrize("covariance_type", TYPES)
def test_reg_covar_in_a_mixture(covariance_type, amount, tmp_path):
    settings = {"covariance_type": covariance_type, "reg_covar": amount, "random_state": 0}
    ours = GaussianMixture(3, **settings).fit(X)
    begin = {"weights_init": ours.weights_, "means_init": ours.means_}
    begin |= {"precisions_init": ours.precisions_, "tol": 1e-10, "max_iter": 5000}
    theirs = mixture.GaussianMixture(3, **settings, **begin).fit(X)
    patient = mixture.GaussianMixture(3, **settings, tol=1e-10, max_iter=5000, n_init=3).fit(X)
    assert ours.converged_ and ours.score(X) > patient.score(X) - 1e-3
    assert_allclose(ours.weights_, theirs.weights_, atol=5e-3)
    assert_allclose(ours.covariances_, theirs.covariances_, atol=5e-3)
    ours.fit_.save(tmp_path / "fit.pt")
    assert px.load(tmp_path / "fit.pt").family.component.covariance_prior.penalty == amount


def test_errors_name_the_estimators_own_arguments():
    with pytest.raises(ValueError, match="Use reg_covar=None"):
        GaussianMixture(2, reg_covar=0).fit(np.c_[X, np.ones(150)])
    with pytest.raises(ValueError, match="Lower n_components"):
        GaussianMixture(5).fit(X[:3])
    with pytest.raises(ValueError, match="weights_init must"):
        GaussianMixture(3, weights_init=[0.5] * 3).fit(X)


def test_tol_is_per_row():
    ours = GaussianMixture(**start("full"), tol=1e-2).fit(X, sample_weight=4)
    at_start = GaussianMixture(**start("full"), max_iter=0).fit(X).fit_
    fit = px.fit(at_start.family, X, weights=np.full(150, 4), init=at_start, tol=6.0)
    assert_array_equal(ours.fit_.history, fit.history)
    assert ours.n_iter_ < GaussianMixture(**start("full")).fit(X, sample_weight=4).n_iter_


@pytest.mark.parametrize("covariance_type", TYPES)
@pytest.mark.parametrize("name", ["weights", "means", "precisions"])
def test_one_initial_parameter_is_enough(name, covariance_type, rng):
    given = start(covariance_type)[f"{name}_init"]
    settings = {f"{name}_init": given, "covariance_type": covariance_type, "n_init": 1}
    ours = GaussianMixture(3, max_iter=0, **settings).fit(with_gaps(X, rng))
    assert_allclose(getattr(ours, f"{name}_"), given)


def test_components_keep_the_order_of_means_init():
    means = X.reshape(3, 50, 4).mean(1)[[2, 0, 1]]
    labels = GaussianMixture(3, means_init=means).fit_predict(X)
    assert (np.array([2, 0, 1])[labels] == Y).mean() > 0.95


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_warm_start_goes_on():
    whole = GaussianMixture(**start("full"), tol=0, max_iter=6).fit(X)
    halves = GaussianMixture(**start("full"), tol=0, max_iter=3, warm_start=True).fit(X).fit(X)
    assert_allclose(halves.means_, whole.means_)
    with pytest.raises(ValueError, match="warm_start needs"):
        halves.set_params(covariance_type="diag").fit(X)
    assert_allclose(halves.precisions_, whole.precisions_)


def test_verbose_shows_a_bar(capsys):
    GaussianMixture().fit(X)
    assert not capsys.readouterr().err
    GaussianMixture(verbose=1).fit(X)
    assert "Fitting" in capsys.readouterr().err


@pytest.mark.parametrize(
    "settings",
    [
        {"n_components": 0},
        {"covariance_type": "round"},
        {"tol": -1},
        {"reg_covar": -1},
        {"max_iter": -1},
        {"n_init": 0},
        {"init_params": "best"},
        {"weights_init": [0.5, 0.5]},
        {"means_init": [[np.nan] * 4]},
        {"precisions_init": [-np.eye(4)]},
        {"precisions_init": [np.tri(4)]},
        {"precisions_init": [0.0], "covariance_type": "spherical"},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        GaussianMixture(**settings).fit(X)


def test_parameters_come_only_from_a_fit():
    with pytest.raises(NotFittedError):
        GaussianMixture().sample()
    assert not hasattr(GaussianMixture(), "means_")
    with pytest.raises(AttributeError):
        GaussianMixture().fit(X).means_ = np.zeros((1, 4))


def test_samples_follow_their_components():
    ours = GaussianMixture(**start("full"), random_state=0).fit(pd.DataFrame(X))
    x, y = ours.sample(30_000)
    assert type(x) is np.ndarray
    assert_allclose(np.bincount(y) / len(y), ours.weights_, atol=0.01)
    for c in range(3):
        assert_allclose(x[y == c].mean(0), ours.means_[c], atol=0.03)
        assert_allclose(np.cov(x[y == c].T), ours.covariances_[c], atol=0.02)
    assert_array_equal(ours.sample(3)[0], ours.sample(3)[0])
    ours.set_params(random_state=None)
    assert (ours.sample(3)[0] != ours.sample(3)[0]).all()


def test_scores_count_rows_as_the_fit_does(rng):
    x, weights = with_gaps(X, rng), rng.integers(0, 4, 150)
    x[:5] = np.nan
    ours = GaussianMixture(**start("full")).fit(x, sample_weight=weights)
    assert ours.bic(x, weights) == pytest.approx(ours.fit_.bic)
    assert ours.aic(x, weights) == pytest.approx(ours.fit_.aic)
    assert ours.score(x.repeat(weights, 0)) == pytest.approx(ours.lower_bound_)
    with pytest.raises(ValueError, match="no observed value"):
        ours.score(x[:5])


@pytest.mark.parametrize(
    "family",
    [
        px.StudentT(4.0, "diag", loc_prior=dist.Normal(0.0, 100.0)),
        px.Gaussian(covariance_prior=px.InverseWishart(6, np.eye(4))),
        px.Product(a=(px.Gaussian(), [0, 1]), b=(px.Gaussian("diag"), [2, 3])),
    ],
    ids=lambda family: type(family).__name__,
)
def test_families_survive_copying(family):
    ours = MixtureModel(n_components=2, n_init=1, random_state=0).set_params(family=family)
    expected = px.fit(px.Mixture(family, 2), X, starts=1).log_prob(X).numpy()
    assert_allclose(pickle.loads(pickle.dumps(clone(ours))).fit(X).score_samples(X), expected)
    assert_allclose(pickle.loads(pickle.dumps(ours.fit(X))).score_samples(X), expected)
    assert type(family).__name__ in repr(ours)


def test_the_nan_tag_follows_the_family():
    ours = MixtureModel(px.MultivariateLaplace())
    assert not get_tags(ours).input_tags.allow_nan
    with pytest.raises(ValueError, match="NaN"):
        ours.fit([[0.0, np.nan], [1.0, 2.0]])


def as_polars(frame):
    kinds = [None if pd.isna(each) else each for each in frame["kind"]]
    return pl.DataFrame({"size": frame["size"].tolist(), "noise": [*frame["noise"]], "kind": kinds})


@pytest.mark.parametrize("form", [pd.DataFrame, as_polars, pd.DataFrame.to_numpy])
def test_mixed_tables(form, mixed):
    frame, group = mixed
    table, settings = form(frame), {"n_components": 2, "n_init": 4, "random_state": 0}
    model = MixtureModel(**settings).fit(table)
    assert abs(np.corrcoef(model.predict(table), group)[0, 1]) == pytest.approx(1)
    assert model.bic(table) == pytest.approx(model.fit_.bic)
    rows, components = model.sample(50)
    assert type(rows) is type(table)
    assert (model.predict(rows) == components).all()

    filled = MixtureImputer(**settings).fit_transform(table)
    assert type(filled) is type(table)
    assert np.asarray(filled)[:4, 2].tolist() == ["small", "big"] * 2
    assert_allclose(np.asarray(filled)[4:8, 0].astype(float), [0, 10, 0, 10], atol=2)

    assert MixtureClassifier(**settings).fit(table, group).score(table, group) == 1
    flags = MixtureOutlierDetector(contamination=0.05, **settings).fit_predict(table)
    assert (flags == -1).sum() == 10


def test_an_unseen_category(mixed):
    frame, group = mixed
    new = frame.tail(1).assign(kind="huge")
    with pytest.warns(UserWarning, match="Unseen category"):
        assert MixtureClassifier().fit(frame, group).predict(new) == [1]
    with pytest.warns(UserWarning, match="Unseen category"):
        assert MixtureOutlierDetector().fit(frame).predict(new.assign(noise=np.nan)) == [-1]
    ignored = MixtureOutlierDetector().fit(pd.concat([frame, new]), sample_weight=[1] * 200 + [0])
    assert ignored.offset_ == pytest.approx(MixtureOutlierDetector().fit(frame).offset_)


@pytest.mark.parametrize(
    ("ours", "theirs", "x"),
    [
        (MixtureClassifier(px.Gaussian("diag"), method="mle"), GaussianNB(var_smoothing=0), X),
        (
            MixtureClassifier(px.Gaussian("tied"), method="mle"),
            LinearDiscriminantAnalysis(solver="lsqr"),
            X,
        ),
        (MixtureClassifier(px.Bernoulli()), BernoulliNB(), X.mean(0) < X),
    ],
    ids=["naive", "linear", "bernoulli"],
)
def test_classifiers_equal_scikit_learns(ours, theirs, x):
    expected = theirs.fit(x[20:], Y[20:]).predict_proba(x)
    assert_allclose(ours.fit(x[20:], Y[20:]).predict_proba(x), expected, atol=1e-8)


@pytest.mark.parametrize(
    "y",
    [
        Y - 1,
        Y == 2,
        Y * 10.0,
        Y.astype(object),
        Y.astype("datetime64[D]"),
        np.array(["c", "a", "b"])[Y],
        pd.Series(np.array(["c", "a", "b"])[Y], dtype="category"),
        pd.Series(Y, dtype="Int64"),
        pl.Series(np.array(["c", "a", "b"])[Y]),
    ],
    ids=lambda y: str(y.dtype),
)
def test_any_labels(y):
    assert (MixtureClassifier().fit(X, y).predict(X) == np.asarray(y)).mean() > 0.95


def test_a_missing_label_is_refused():
    with pytest.raises(ValueError, match="partly labelled"):
        MixtureClassifier().fit(X[:3], ["a", None, "b"])


def test_several_components_for_each_class(rng):
    corners = rng.integers(0, 2, (400, 2))
    x, y = rng.normal(4.0 * corners), corners.sum(1) % 2
    ours = MixtureClassifier(px.Gaussian("diag"), 2, method="mle", tol=1e-12, random_state=0)
    joint = np.zeros((400, 2))
    for c in range(2):
        own = mixture.GaussianMixture(2, covariance_type="diag", reg_covar=0, tol=1e-12)
        density = own.set_params(random_state=0).fit(x[y == c]).score_samples(x)
        joint[:, c] = (y == c).mean() * np.exp(density)
    assert_allclose(ours.fit(x, y).predict_proba(x), joint / joint.sum(1)[:, None], atol=1e-4)
    y[0] = 2  # a class of one row
    tied = MixtureClassifier(px.Gaussian("tied"), 2, n_init=4, random_state=0).fit(x, y)
    assert tied.component_classes_.tolist() == [0, 0, 1, 1, 2]
    assert tied.score(x, y) > 0.9


def test_imputing_is_regression():
    x = X.copy()
    x[::3, 3] = np.nan
    design, seen = np.c_[np.ones(150), X[:, :3]], ~np.isnan(x[:, 3])
    expected = design @ np.linalg.lstsq(design[seen], X[seen, 3])[0]
    filled = MixtureImputer(method="mle", tol=1e-14).fit_transform(x)
    assert_allclose(filled[~seen, 3], expected[~seen], atol=1e-5)
    assert_array_equal(filled[~np.isnan(x)], X[~np.isnan(x)])
    masked = np.ma.masked_array(X, np.isnan(x))
    assert_array_equal(MixtureImputer(method="mle", tol=1e-14).fit_transform(masked), filled)


@pytest.mark.parametrize(
    "check",
    [
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
    ],
)
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")  # on purpose
def test_the_imputers_output(check):
    getattr(estimator_checks, check)("MixtureImputer", MixtureImputer())


def test_the_imputer_keeps_a_mixed_frames_dtypes(mixed):
    frame, _ = mixed
    filled = MixtureImputer().set_output(transform="pandas").fit_transform(frame)
    pd.testing.assert_frame_equal(filled.iloc[8:], frame.iloc[8:])
    assert filled.notna().all(axis=None)
    assert type(MixtureImputer().fit_transform(frame[["size", "noise"]])) is np.ndarray


def test_outliers_are_the_furthest_rows(rng):
    x = rng.normal(size=(500, 3)).cumsum(1)
    ours = MixtureOutlierDetector(contamination=0.04, method="mle").fit(x)
    expected = stats.multivariate_normal(x.mean(0), np.cov(x.T, ddof=0)).logpdf(x)
    assert_allclose(ours.score_samples(x), expected)
    assert set(np.flatnonzero(ours.predict(x) == -1)) == set(expected.argsort()[:20])
    with pytest.raises(ValueError, match="contamination"):
        ours.set_params(contamination=0.6).fit(x)


def test_gaps_neither_hide_nor_make_outliers(rng):
    x = rng.normal(size=(40_000, 3)) * [1e-3, 1, 1e3]
    ours = MixtureOutlierDetector(contamination=0.05).fit(x[:20_000])
    for hidden in [0], [2], [0, 1]:
        gappy = x[20_000:].copy()
        gappy[:, hidden] = np.nan
        assert (ours.predict(gappy) == -1).mean() == pytest.approx(0.05, abs=0.01)
    scores = ours.decision_function([[np.nan, value, np.nan] for value in (np.nan, 0, 3, 10, 20)])
    assert (np.diff(scores) <= 0).all()
    assert scores[1] > 0 > scores[2] > scores[3] > scores[4]


def test_a_grid_search_finds_k(rng):
    x = rng.normal(8.0 * (np.arange(300) % 3)[:, None], size=(300, 2))
    pipeline = make_pipeline(StandardScaler(), GaussianMixture(n_init=4, random_state=0))
    grid = {"gaussianmixture__n_components": [1, 2, 3]}
    search = GridSearchCV(pipeline, grid, cv=KFold(2), error_score="raise").fit(with_gaps(x, rng))
    assert search.best_estimator_[-1].means_.shape == (3, 2)


def test_a_grid_search_over_families(rng):
    pipeline = make_pipeline(MixtureImputer(), MixtureClassifier())
    grid = {"mixtureclassifier__family": [px.Gaussian("spherical"), px.Gaussian("tied")]}
    search = GridSearchCV(pipeline, grid, error_score="raise").fit(with_gaps(X, rng, 0.05), Y)
    assert search.best_params_ == {"mixtureclassifier__family": px.Gaussian("tied")}
    assert search.best_score_ > 0.9
