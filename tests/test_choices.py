"""`select`, `compare`, the lasso path and checkpoints choose by scores that can be compared."""

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose
from test_laws import assert_same_fit

import pyromix as px
from pyromix.workflow import selection


def make_grid(rng, cluster_count, rows_each=30):
    labels = np.arange(cluster_count).repeat(rows_each)
    return 12.0 * np.c_[labels // 4, labels % 4] + rng.normal(size=(len(labels), 2))


@pytest.mark.parametrize("by, cluster_count", [("bic", 9), ("bic", 17), ("heldout", 11)])
def test_the_default_k_goes_on_while_the_score_improves(rng, by, cluster_count):
    result = px.select(px.Gaussian("spherical"), make_grid(rng, cluster_count), by=by, starts=8)
    assert result.best.family.k == cluster_count
    sizes = result.table["k"]
    assert sizes == sorted(set(sizes)) and {cluster_count - 1, cluster_count + 1} <= set(sizes)


def test_an_explicit_k_is_kept_and_the_default_has_a_limit(rng, monkeypatch):
    x, family = make_grid(rng, 16), px.Gaussian("spherical")
    assert px.select(family, x, k=range(1, 4), starts=2).table["k"] == [1, 2, 3]
    monkeypatch.setattr(selection, "MAX_DEFAULT_K", 11)
    with pytest.warns(UserWarning, match="still improves at k=11"):
        px.select(family, x, starts=8)
    with pytest.raises(ValueError, match="limit is 10,000"):
        px.select(family, x, k=range(1, 10**12))


def test_a_density_is_not_ranked_against_a_mass_function(rng):
    frame = pd.DataFrame({"size": rng.normal(size=50), "tame": rng.random(50) < 0.5})
    with pytest.raises(ValueError, match=r"Table\(\) gives column 'tame' a probability"):
        px.select([px.Gaussian(), px.Table()], frame)
    counts = rng.poisson(3, 300)
    best = px.select([px.Categorical(), px.Poisson()], counts, k=1).best
    assert isinstance(best.family.component, px.Poisson)


def test_families_with_different_priors_have_different_names(rng):
    late = torch.tensor([2.0] * 7 + [9.0])
    priors = dist.Beta(2.0, 9.0), dist.Beta(late, 2.0), dist.Beta(late.clamp(max=5), 2.0)
    names = px.select(map(px.Bernoulli, priors), rng.random((40, 8)) < 0.5, k=1).table["family"]
    assert names[0] == "Bernoulli(prior=Beta(concentration1=2, concentration0=9))"
    assert len(set(names)) == 3


def test_compare_counts_only_rows_with_a_value(rng):
    x, x_test = rng.normal(size=(2, 60, 2))
    empty = np.full((30, 2), np.nan)
    expected = px.compare(px.Gaussian(), x, x_test).table["heldout"]
    assert_allclose(px.compare(px.Gaussian(), x, np.r_[x_test, empty]).table["heldout"], expected)
    # A label keeps an empty row in the fit, but it has nothing to score.
    family, labels = px.Mixture(px.Gaussian(), 1), np.zeros(90)
    heldout = px.compare(family, np.r_[x, empty], labels=labels).table["heldout"]
    assert_allclose(heldout, px.compare(family, x).table["heldout"], atol=0.15)


def test_a_column_of_weights_applies_to_the_test_rows_too(rng):
    train, test = (pd.DataFrame({"a": rng.normal(size=30), "n": [1, 4] * 15}) for _ in range(2))
    repeated = (each.loc[each.index.repeat(each.n), ["a"]] for each in (train, test))
    expected = px.compare(px.Gaussian(), *repeated).table["heldout"]
    assert_allclose(px.compare(px.Gaussian(), train, test, weights="n").table["heldout"], expected)


def test_the_detector_counts_only_rows_with_a_value(rng):
    x = np.r_[rng.normal(size=(100, 2)), np.full((100, 2), np.nan)]
    detector = px.estimators.MixtureOutlierDetector(contamination=0.05)
    assert (detector.fit_predict(x) == -1).sum() == 5


def test_an_estimator_fitted_to_an_array_reads_a_frame_by_position(rng):
    x = rng.normal(size=(100, 3)) * [1, 10, 100]
    x[:20, 0] = np.nan
    detector = px.estimators.MixtureOutlierDetector().fit(x)
    frame = pd.DataFrame(x, columns=[2, 0, 1])
    assert_allclose(detector.score_samples(frame), detector.score_samples(x))


@pytest.mark.parametrize("by", ["ebic", "heldout"])
def test_a_constant_column_leaves_the_lasso_path_unchanged(rng, by):
    x = rng.normal(size=(300, 6)).cumsum(1)
    expected = px.graphical_lasso_path(x, by=by)
    actual = px.graphical_lasso_path(np.c_[x, np.full(300, 0.1)], by=by)
    assert actual.best.edges == expected.best.edges
    assert_allclose(actual.table[by], expected.table[by], rtol=1e-4)


@pytest.mark.parametrize("row_count, mix", [(300, [1, 1, 0]), (300, [0, 2, 0]), (8, [0, 2, 0])])
def test_the_lasso_path_refuses_a_redundant_column(rng, row_count, mix):
    x = rng.normal(size=(row_count, 10))
    for dtype in "f8", "f4":
        with pytest.raises(ValueError, match="Column 10 is a linear combination"):
            px.graphical_lasso_path(np.c_[x, x[:, :3] @ mix].astype(dtype))


@pytest.mark.parametrize("decimals", [1, 2, 3])
def test_a_rounded_total_adds_only_its_own_edges(rng, decimals):
    x = rng.normal(size=(500, 10))
    path = px.graphical_lasso_path(np.c_[x, (x[:, 0] + x[:, 1]).round(decimals)])
    assert path.best.edges == [(0, 1), (0, 10), (1, 10)]


def test_the_lasso_path_refuses_to_choose_among_infinite_scores(rng):
    with pytest.raises(ValueError, match="finite ebic"):
        px.graphical_lasso_path(rng.normal(size=(10, 30)).cumsum(1), [0.01, 0.02])


@pytest.mark.filterwarnings("ignore::pyromix.ConvergenceWarning")
@pytest.mark.parametrize("options", [{"max_iter": 1}, {"max_iter": 3, "tol": 0}, {"tol": 1e4}])
def test_a_checkpoint_of_a_short_search_does_not_replace_the_search(rng, tmp_path, options):
    x, family = rng.normal(size=(200, 2)), px.Mixture(px.Gaussian(), 5)
    px.fit(family, x, checkpoint=tmp_path / "run.pt", **options)
    assert_same_fit(px.fit(family, x, checkpoint=tmp_path / "run.pt"), px.fit(family, x))


def test_a_checkpoint_from_init_is_refused_without_it(rng, tmp_path):
    x, family = make_grid(rng, 2), px.Mixture(px.Gaussian("spherical"), 2)
    init = {"weights": [0.5, 0.5], "loc": [[0, 5], [1, 6]], "covariance": [30, 30]}
    px.fit(family, x, init=init, checkpoint=tmp_path / "run.pt")
    for other in None, init | {"covariance": [1, 1]}:
        with pytest.raises(ValueError, match="not a checkpoint of this family, method, init"):
            px.fit(family, x, init=other, checkpoint=tmp_path / "run.pt")
