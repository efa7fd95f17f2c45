"""The search, its controls, and the choice of k."""

import contextlib
import io
import random
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.mixture import GaussianMixture

import pyromix as px
from pyromix import kernels
from pyromix.workflow import progress

G = px.Gaussian()
THREE = px.Mixture(G, 3)


def blobs(centres, sizes, sd=1.0):
    labels = np.repeat(np.arange(len(centres)), sizes)
    noise = np.random.default_rng(0).normal(size=(len(labels), len(centres[0])))
    return np.array(centres, float)[labels] + noise * np.resize(sd, len(centres))[
        labels, None
    ], labels


X, LABELS = blobs([[0, 0], [5, 0], [0, 5]], [60, 90, 120])
START = {"weights": [0.2, 0.3, 0.5], "loc": [[1, 1], [2, 0], [0, 2]], "covariance": [np.eye(2)] * 3}


def global_state():
    generators = (
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
        random.getstate(),
    )
    modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.get_default_dtype()
    return generators, modes, torch.get_num_threads(), list(pyro.get_param_store())


def test_a_seed_fixes_the_fit_and_nothing_else_changes():
    x, before = X.copy(), global_state()
    first = px.fit(px.Mixture(G, 5), x, seed=3, starts=6)
    first.outliers(x), first.relevance(), first.sample(5, seed=1), first.impute(x, draws=1, seed=1)
    px.select(G, x, [1, 2], "heldout", starts=2)
    assert global_state() == before
    assert np.array_equal(x, X)
    torch.manual_seed(99)
    second = px.fit(px.Mixture(G, 5), x, seed=3, starts=6)
    torch.testing.assert_close(first.params, second.params, rtol=0, atol=0)


def test_a_fit_is_not_changed_through_what_it_hands_out():
    fit = px.fit(THREE, X, starts=2)
    want = fit.log_prob(X)
    for value in *fit.params.values(), *fit.guide(X).values(), fit.mean:
        value.zero_()
    assert torch.equal(fit.log_prob(X), want)


HARD = {
    "rare cluster": ([[0, 0], [6, 0], [3, 14]], [60_000, 40_000, 25], 1.0),
    "close pair": ([[0, 0], [1.8, 0], [12, 0], [0, 12]], [25_000] * 4, 1.0),
    "nested": ([[0, 0, 0], [0, 0, 0], [9, 0, 0]], [30_000, 1000, 30_000], [1, 0.1, 1]),
    "unequal line": ([[6 * c] for c in range(8)], [400, 20] * 4, 1.0),
}


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize("method", ["map", "mle"])
def test_the_search_does_as_well_as_a_start_at_the_truth(name, method):
    x, labels = blobs(*HARD[name])
    family = px.Mixture(G, labels.max() + 1)
    told = px.fit(family, x, method=method, init=px.fit(family, x, labels=labels))
    fit = px.fit(family, x, method=method)
    assert fit.converged and fit.log_posterior > told.log_posterior - 0.1


@pytest.mark.parametrize("method", ["map", "mle"])
def test_a_few_repeated_rows_take_no_component(method):
    x = np.r_[X, [[2.5, 2.5]] * 3]
    fit = px.fit(THREE, x, method=method)
    assert torch.linalg.eigvalsh(fit.params["covariance"]).min() > 0.3


def test_rounded_values_make_no_spikes():
    fit = px.fit(px.Mixture(G, 8), X.round())
    assert torch.linalg.eigvalsh(fit.params["covariance"]).min() > 1 / (2 * np.pi) - 1e-9


@pytest.mark.parametrize("x", [[[1, 2]] * 9, [[0, 0], [1, 1]] * 5, [[0, 1], [2, 5], [3, 3]]])
@pytest.mark.parametrize("component", [G, px.Gaussian("spherical"), px.Categorical(), px.Poisson()])
def test_barely_enough_rows_give_a_finite_fit(component, x):
    fit = px.fit(px.Mixture(component, 3), x)
    assert fit.log_likelihood == pytest.approx(float(fit.log_prob(x).sum()))
    assert all(value.isfinite().all() for value in fit.params.values())


def test_a_class_with_no_labelled_row_stays_empty():
    fit = px.fit(px.Mixture(G, 4), X, labels=LABELS)
    assert_allclose(fit.params["weights"], np.array([60, 90, 120, 0]) / 270)
    assert fit.log_prob(X).isfinite().all()


def test_a_label_counts_even_if_its_row_is_empty():
    x, labels = [1, 0, np.nan, np.nan, np.nan], [0, 1, 1, 1, -1]
    fit = px.fit(px.Mixture(px.Bernoulli(), 2), x, labels=labels)
    assert_allclose(fit.params["weights"], [1 / 4, 3 / 4])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_plain_updates_and_their_history():
    fit = px.fit(THREE, X, method="mle", init=START, max_iter=6, tol=0)
    peer = GaussianMixture(3, max_iter=7, tol=0, reg_covar=0, random_state=0)
    peer.set_params(weights_init=START["weights"], means_init=START["loc"])
    peer.set_params(precisions_init=START["covariance"]).fit(X)
    assert_allclose(fit.history / len(X), peer.lower_bounds_)
    assert not fit.converged
    unmoved = px.fit(THREE, X, init=START, max_iter=0, tol=0)
    for key, value in START.items():
        assert_allclose(unmoved.params[key], value)


@pytest.mark.parametrize("options", [{}, {"init": START}])
def test_stopping_early_warns(options):
    with pytest.warns(px.ConvergenceWarning, match="after 2 updates.*max_iter") as caught:
        fit = px.fit(THREE, X, max_iter=2, **options)
    assert caught[0].filename == __file__
    assert not fit.converged and "NOT CONVERGED" in repr(fit)


@pytest.mark.parametrize("tol", [1e-1, 1e-4])
def test_tol_bounds_the_remaining_gain(tol):
    x, _ = blobs([[0], [1.5]], [1500, 2500])
    family = px.Mixture(G, 2)
    fit = px.fit(family, x, tol=tol)
    assert px.fit(family, x, init=fit, tol=1e-10).log_posterior - fit.log_posterior < 3 * tol


def test_init_from_a_fit_matches_columns_by_name():
    frame = pd.DataFrame(X, columns=["a", "b"])
    fit = px.fit(THREE, frame, starts=2)
    again = px.fit(THREE, frame[["b", "a"]], init=fit)
    assert_allclose(again.params["loc"], fit.params["loc"].flip(1), atol=1e-3)


@pytest.mark.parametrize("structure", ["full", "tied", "diag", "spherical"])
def test_information_criteria(structure):
    fit = px.fit(px.Mixture(px.Gaussian(structure), 3), X, method="mle", tol=1e-10)
    peer = GaussianMixture(3, covariance_type=structure, tol=1e-12, reg_covar=0, random_state=0)
    peer.fit(X)
    ambiguity = -np.log(peer.predict_proba(X).max(1)).sum()
    want = peer.aic(X), peer.bic(X), peer.bic(X) + 2 * ambiguity
    assert_allclose([fit.aic, fit.bic, fit.icl], want, atol=1e-3)


@pytest.mark.parametrize(
    "family, free",
    [(px.Poisson(), 2), (px.Mixture(px.Categorical(), 2), 7), (px.JointCategorical(), 5)],
)
def test_discrete_families_are_charged_for_their_free_parameters(family, free):
    x = [[a, b] for a in range(2) for b in range(3)]
    fit = px.fit(family, x, weights=[9, 2, 3, 4, 5, 7])
    assert fit.bic == pytest.approx(free * np.log(30) - 2 * fit.log_likelihood)


@pytest.mark.parametrize("by", ["bic", "icl", "aic", "heldout"])
def test_select_finds_three_clusters(by):
    chosen = px.select(px.Gaussian("tied"), X, [2, 1, 3, 12], by, starts=4)
    assert chosen.best.family.k == 3
    assert chosen.table["k"] == [1, 2, 3, 12]
    assert chosen.table["note"] == ["", "", "best", ""]
    assert chosen.table[2]["bic"] == pytest.approx(px.fit(chosen.best.family, X).bic, abs=0.01)


def test_select_among_families():
    chosen = px.select([px.Gaussian(each) for each in ("full", "spherical")], X, range(2, 5))
    assert chosen.best.family == px.Mixture(px.Gaussian("spherical"), 3)
    assert chosen.best.bic == min(chosen.table["bic"])


def test_heldout_on_five_rows_is_leave_one_out():
    x = np.array([0.0, 1, 3, 4, 9])
    rest = [np.delete(x, i) for i in range(5)]
    want = stats.norm(np.mean(rest, 1), np.std(rest, 1)).logpdf(x).mean()
    assert_allclose(px.select(G, x, 1, "heldout", method="mle").table["heldout"], [want])


def test_heldout_deals_out_weights_and_knows_rare_categories():
    chosen = px.select(px.Categorical(), ["a", "b"], 1, "heldout", weights=[4, 1])
    assert_allclose(chosen.table["heldout"], [(4 * np.log(4 / 6) + np.log(1 / 6)) / 5])


def test_heldout_with_a_column_that_one_fold_never_sees():
    x = np.c_[X, np.r_[1.0, np.full(len(X) - 1, np.nan)]]
    chosen = px.select(px.Gaussian("diag"), x, [1, 3], "heldout", starts=2)
    assert chosen.best.family.k == 3


def test_select_notes_candidates_that_cannot_be_fitted():
    chosen = px.select(G, X[:8], [1, 9])
    assert chosen.best.family.k == 1
    assert "k=9 is more than" in chosen.table[1]["note"]
    with pytest.warns(px.ConvergenceWarning):
        assert px.select(G, X, 3, max_iter=1).table["note"] == ["best; not converged"]
    assert len(px.select(G, X, 3, max_iter=4, tol=0).best.history) == 5  # as asked: no warning


@pytest.mark.parametrize(
    "message, family, options",
    [
        ("by must be", G, {"by": "mdl"}),
        ("at least one", G, {"k": []}),
        ("k must be", G, {"k": [0, 1]}),
        ("Pass the component", THREE, {}),
        ("family", px.Gaussian, {}),
        ("No candidate", G, {"k": 999}),
    ],
)
def test_select_refusals(message, family, options):
    with pytest.raises((ValueError, TypeError), match=message):
        px.select(family, X, **options)


@pytest.mark.parametrize("terminal", [False, True])
@pytest.mark.parametrize("asked", [None, False, True])
def test_the_bar_shows_when_asked_for_or_watched(terminal, asked, monkeypatch, capsys):
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    with contextlib.redirect_stderr(screen):
        px.fit(THREE, X, init=START, progress=asked)
    assert ("Fitting" in screen.getvalue()) == (terminal if asked is None else asked)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("call", [lambda: px.fit(THREE, X), lambda: px.select(G, X)])
def test_ctrl_c_stops_within_a_pass_and_restores_everything(call, monkeypatch):
    passes, statistics = [], kernels.statistics

    def interrupted(*arguments):
        passes.append(None)
        if len(passes) == 5:
            signal.default_int_handler(signal.SIGINT, None)
        return statistics(*arguments)

    monkeypatch.setattr(kernels, "statistics", interrupted)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        before = global_state()
        with pytest.raises(KeyboardInterrupt):
            call()
        assert len(passes) == 5 and global_state() == before
    finally:
        torch.set_num_threads(threads)


def test_a_model_too_large_for_memory_is_refused_before_any_pass(monkeypatch):
    monkeypatch.delattr(kernels, "statistics")
    with pytest.raises(ValueError, match=r'GB of memory.*covariance="diag"'):
        px.fit(px.Mixture(G, 10), np.ones((10, 200_000), np.float32))


@pytest.mark.parametrize("width", [1e4, 1e5])
def test_a_redundant_column_beside_a_far_wider_cluster(width, rng):
    x = rng.normal(size=(5000, 3)) * np.where(np.arange(5000) < 300, width, 1)[:, None]
    x = np.c_[x, x.sum(1)]
    fit = px.fit(px.Mixture(G, 2), x)
    assert_allclose(fit.params["weights"].sort().values, [0.06, 0.94], atol=1e-3)
    assert float(fit.log_prob(x).sum()) == pytest.approx(fit.log_likelihood)


def test_a_collapse_through_gaps_is_no_maximum(rng):
    x = rng.normal(size=(100, 3))
    x[2:, 0] = np.nan  # two rows fix a regression on two columns exactly
    with pytest.raises(ValueError, match="singular"):
        px.fit(G, x, method="mle")


def test_a_class_with_no_rows_is_named(rng):
    x, labels = rng.normal(size=(40, 2)), np.arange(40) % 2 * 2
    with pytest.raises(ValueError, match=r"labels \[1\]"):
        px.fit(px.Mixture(G, 3), x, labels=labels, method="mle")
    assert "Components [1] are empty" in repr(px.fit(px.Mixture(G, 3), x, labels=labels))


@pytest.mark.parametrize("far", [1e9, 1e15])
def test_one_extreme_row_costs_one_component(far, rng):
    x = 7 * np.eye(3)[np.arange(600) % 3, :2] + rng.normal(size=(600, 2))
    fit = px.fit(px.Mixture(G, 4), np.r_[x, [[far, far]]])
    assert_allclose(fit.params["weights"].sort().values * 601, [1, 200, 200, 200], atol=2)


def test_a_subsample_does_not_spend_components_on_halves_of_large_clusters(rng):
    shares = 0.6 ** np.arange(12)
    labels = rng.choice(12, 60_000, p=shares / shares.sum())
    x, family = (
        2 * rng.normal(size=(12, 8))[labels] + rng.normal(size=(60_000, 8)),
        px.Mixture(G, 12),
    )
    from_truth = px.fit(family, x, init=px.fit(family, x, labels=labels))
    assert px.fit(family, x).log_posterior > from_truth.log_posterior - 1


def test_large_batched_solves_work_after_a_fit_and_in_one():
    # MKL hangs on them, for the rest of the process, once torch.set_num_threads has been called.
    program = """
import torch, pyromix as px
x = torch.randn(900, 200, dtype=torch.float64)
px.fit(px.Mixture(px.Gaussian(), 2), x[:, :2], starts=1)
matrices = x[:800].view(4, 200, 200) + 50 * torch.eye(200)
assert torch.allclose(matrices @ torch.linalg.solve(matrices, matrices), matrices)
torch.set_num_threads(2)
fit = px.fit(px.Mixture(px.Gaussian(), 16), x, labels=torch.arange(900) % 16, max_iter=1, tol=0)
assert torch.allclose(fit.params["loc"][0], x[::16].mean(0), atol=0.01)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_differences_keep_their_step(rng):
    levels = rng.integers(30, size=4000) / 3 + 1000 * rng.random(4000)
    steps = (levels + rng.integers(-3, 4, size=4000) / 3) - levels  # thirds, with rounding errors
    fit = px.fit(px.Mixture(px.Gaussian(), 7), steps, starts=4)
    exact = px.fit(px.Mixture(px.Gaussian(), 7), (3 * steps).round() / 3, starts=4)
    assert fit.params["covariance"].min() == pytest.approx(exact.params["covariance"].min())
    assert fit.params["covariance"].min() > 1 / 9 / (8 * np.pi) * (1 - 1e-6)


def test_two_rows_in_huge_units_can_be_fitted(rng):
    x, family = rng.normal(size=(2, 7)), px.Mixture(px.Gaussian(), 2)
    want = px.fit(family, x).log_likelihood - 14 * np.log(1e80)
    assert px.fit(family, x * 1e80).log_likelihood == pytest.approx(want)
