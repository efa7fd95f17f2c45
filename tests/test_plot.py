"""The artists of each picture hold the values that SciPy or NumPy gives."""

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PathCollection
from matplotlib.colors import to_hex
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from matplotlib.text import Text
from registry import BY_NAME, WEIGHTS, dense, mixture
from scipy import integrate, stats

import pyromix as px
from pyromix import plot
from pyromix.plot.style import BLUE, RED

COVARIANCE = np.array([[2.0, 0.6], [0.6, 1.0]])
NORMAL = px.Density(px.Gaussian(), {"loc": [1.0, -1.0], "covariance": COVARIANCE})
ELLIPTICAL = "full", "tied", "diag", "spherical", "student", "student_tied", "mv_laplace"


@pytest.fixture
def ax():
    return Figure().subplots()


def grid(*shape):
    return Figure().subplots(*shape)


def line(ax, label):
    return next(each for each in ax.lines if each.get_label() == label).get_xydata().T


def points(ax):
    return next(each for each in ax.collections if isinstance(each, PathCollection))


def drawn_text(ax):
    """Rendering fails on a broken formula, and a sound one would be flagged as such."""
    FigureCanvasAgg(ax.figure).draw()
    texts = [each for each in ax.figure.findobj(Text) if each.get_visible()]
    assert not any(each.get_parse_math() for each in texts if "$" in each.get_text())
    return {each.get_text() for each in texts}


def test_the_curves_are_the_weighted_densities(ax):
    params = {"weights": [0.3, 0.7], "loc": [[0.0], [4.0]], "covariance": [[1e-6], [2.0]]}
    assert plot.density(px.Density(px.Mixture(px.Gaussian("diag"), 2), params), ax=ax) is ax
    x, y = line(ax, "model")
    shares = 0.3 * stats.norm.pdf(x, 0, 1e-3), 0.7 * stats.norm.pdf(x, 4, 2**0.5)
    assert np.allclose(y, sum(shares))
    assert np.allclose(line(ax, "component 1")[1], shares[1])
    assert np.trapezoid(y[abs(x) < 0.004], x[abs(x) < 0.004]) == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize("name", ["student", "laplace", "spherical", "product"])
def test_a_curve_is_the_marginal(name, ax):
    density, log_prob = mixture(name)
    x, y = line(plot.density(density, columns=2, ax=ax), "model")
    rows = np.full((len(x), len(density.columns)), np.nan)
    rows[:, 2] = x
    assert np.allclose(y, np.exp(log_prob(rows)))


def test_a_multivariate_laplace_is_integrated_over_its_other_column(ax):
    density = px.Density(px.MultivariateLaplace(), {"loc": [0.0, 0.0], "scale": np.eye(2)})
    for x, y in line(plot.density(density, columns=0, ax=ax), "model").T[150:450:60]:
        exact = integrate.quad(lambda t, x=x: np.exp(-np.hypot(x, t)) / np.pi, 0, np.inf)[0]
        assert y == pytest.approx(exact, rel=0.02)


def test_bars_are_probabilities_and_dots_are_shares(ax):
    params = {"weights": [0.25, 0.75], "rate": [[1.0], [6.0]]}
    plot.density(px.Density(px.Mixture(px.Poisson(), 2), params), [0, 0, 3, np.nan, 7], ax=ax)
    counts, shares = line(ax, "data")
    lower, upper = ([bar.get_y() + bar.get_height() for bar in each] for each in ax.containers)
    assert np.allclose(lower, 0.25 * stats.poisson.pmf(counts, 1))
    assert np.allclose(upper, lower + 0.75 * stats.poisson.pmf(counts, 6))
    assert {c: s for c, s in zip(counts, shares, strict=True) if s} == {0: 0.5, 3: 0.25, 7: 0.25}


def test_only_the_commonest_categories_are_shown(ax):
    x = np.r_[np.arange(100), np.repeat(np.arange(70, 100), 50)] * 10
    plot.density(px.fit(px.Categorical(), x), x, ax=ax)
    assert [tick.get_text() for tick in ax.get_xticklabels()] == [*map(str, range(700, 1000, 10))]
    assert np.allclose(line(ax, "data")[1], 51 / len(x))
    assert "30 of 100" in ax.get_xlabel()


def test_rounded_values_do_not_make_a_comb(ax):
    x = np.tile(np.arange(73) / 10, 5)
    plot.density(NORMAL, x, 0, ax=ax)
    heights = ax.patches[0].get_data().values
    assert np.allclose(heights[:-2], 1 / 7.3)


def test_outliers_and_gaps_are_counted_and_stay_out_of_view(ax, rng):
    x = np.r_[rng.normal(size=95), [1e12] * 3, -1e9, np.nan]
    plot.density(NORMAL, x, 0, ax=ax)
    heights, edges, _ = ax.patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(95 / 99)
    assert -6 < ax.get_xlim()[0] < x[:95].min() < x[:95].max() < ax.get_xlim()[1] < 6
    assert ax.get_title("right") == "1 row with gaps; 4 rows out of view"


def test_a_small_cluster_and_given_limits_stay_in_view(rng):
    x, (free, fixed) = np.r_[rng.normal(size=970), rng.normal(20, 0.1, 30)], grid(2)
    fixed.set_xlim(-50, 50)
    assert plot.density(NORMAL, x, 0, ax=free).get_xlim()[1] > x.max()
    assert line(plot.density(NORMAL, x, 0, ax=fixed), "model")[0][[0, -1]].tolist() == [-50, 50]


def test_a_million_rows_are_all_counted_but_few_are_scattered(rng):
    x, (one, two) = rng.uniform(size=(10**6, 2)).astype("f4"), grid(2)
    heights = plot.density(NORMAL, x, 0, ax=one).patches[0].get_data().values
    assert np.allclose(heights[1:-2], 1, atol=0.05)
    shown = points(plot.density(NORMAL, x, ax=two)).get_offsets()
    assert len(shown) == 3000 and np.isin(shown[:, 1], x[:, 1]).all()
    assert two.get_title("right") == "3,000 of 1,000,000 rows as points"


def test_shades_hold_their_mass(ax):
    shades = plot.density(NORMAL, ax=ax).collections[0]
    peak = stats.multivariate_normal([1, -1], COVARIANCE).pdf([1, -1])
    assert np.allclose(np.exp(shades.levels[:3]) / peak, [0.01, 0.1, 0.5], rtol=0.3, atol=0)
    away = shades.get_paths()[2].vertices - [1, -1]
    distances = (away @ np.linalg.inv(COVARIANCE) * away).sum(1)
    assert np.allclose(distances, stats.chi2.ppf(0.5, 2), rtol=0.08)


@pytest.mark.parametrize("name", ELLIPTICAL)
def test_ellipses_follow_the_eigenvectors_and_hold_nine_tenths(name, ax):
    entry = BY_NAME[name]
    plot.density(mixture(name)[0], columns=[2, 0], ax=ax)
    assert len(ax.patches) == 2
    for c, ellipse in enumerate(ax.patches):
        own = entry.component(entry.truth, c)
        matrix = dense(own.get("scale", own.get("covariance")), 3)[np.ix_([2, 0], [2, 0])]
        stretch = ellipse.get_patch_transform().get_matrix()[:2, :2]
        squared_radius = ellipse.width**2 / 4 / np.linalg.eigvalsh(matrix)[1]
        assert np.allclose(stretch @ stretch.T, squared_radius * matrix)
        assert np.allclose(ellipse.center, own["loc"][[2, 0]])
        draws = px.Density(entry.family, own).sample(20_000, seed=1).numpy()[:, [2, 0]]
        inside = np.hypot(*np.linalg.solve(stretch, (draws - ellipse.center).T)) < 1
        assert inside.mean() == pytest.approx(0.9, abs=0.01)


def test_other_outlines_hold_nine_tenths(ax):
    entry = BY_NAME["laplace"]
    plot.density(mixture("laplace")[0], columns=[0, 1], ax=ax)
    outlines = [each for each in ax.collections if isinstance(each, ContourSet)][1:]
    for c, outline in zip(range(2), outlines, strict=True):
        own = entry.component(entry.truth, c)
        radii = (abs(outline.get_paths()[0].vertices - own["loc"][:2]) / own["scale"][:2]).sum(1)
        assert np.allclose(radii, stats.gamma.ppf(0.9, 2), rtol=0.06)


def test_discs_and_violins_follow_the_joint_law():
    frame = pd.DataFrame({"a": list("xxxy"), "b": list("uvvv"), "c": [0.0, 1, 2, 5]})
    fit, (discs, violins) = px.fit(px.Table(), frame, method="mle"), grid(2)
    plot.density(fit, frame, ["a", "b"], ax=discs)
    for label, shares in ("model", [3, 9, 1, 3]), ("data", [4, 8, 4]):
        areas = np.array([each.radius**2 for each in discs.patches if each.get_label() == label])
        assert np.allclose(16 * areas / areas.sum(), shares)
    plot.density(fit, frame, ["c", "a"], ax=violins)
    for level, share in enumerate([1, 1 / 3]):
        x, y = violins.collections[2 * level].get_paths()[0].vertices.T
        assert np.allclose(abs(y - level), 0.46 * share * np.exp(-((x - 2) ** 2) / 7), atol=1e-3)


@pytest.mark.parametrize("kind", [torch.tensor, np.asarray, pd.DataFrame, pl.DataFrame])
def test_pairs_scatter_each_row_in_the_colour_of_its_component(kind):
    params = {"weights": [0.5, 0.5], "loc": [[0.0] * 3, [5.0] * 3], "covariance": [1.0, 1.0]}
    density = px.Density(px.Mixture(px.Gaussian("spherical"), 2), params)
    x, given = np.array([[0, 1, 0.5], [5, np.nan, 4], [np.nan, 0, 1], [2, 9, 2.25]]), grid(2, 2)
    axes = plot.pairs(density, kind(x), [2, 0], axes=given)
    assert axes is given and not axes[0, 1].axison
    dots = points(axes[1, 0])
    colours = zip(map(tuple, dots.get_offsets()), map(to_hex, dots.get_facecolors()), strict=True)
    assert dict(colours) == {(0.5, 0): BLUE, (4, 5): RED, (2.25, 2): RED}
    assert (axes[1, 0].get_xlabel(), axes[1, 0].get_ylabel()) == ("column 2", "column 0")
    assert axes[0, 0].get_xlim() == axes[1, 0].get_xlim()


@pytest.mark.parametrize(
    "name", ["mv_laplace", "bernoulli", "ragged", "poisson", "product", "joint"]
)
def test_every_kind_of_diagonal_sums_to_one(name):
    entry = BY_NAME[name]
    lone = px.Density(entry.source or entry.family, entry.component(entry.truth, 0))
    density = mixture(name)[0] if entry.has("mixture") else lone
    for ax in plot.pairs(density, density.sample(300, seed=0), [0, 1], axes=grid(2, 2)).diagonal():
        bars = sum(bar.get_height() for bars in ax.containers for bar in bars)
        assert (bars or np.trapezoid(*line(ax, "model")[::-1])) == pytest.approx(1, abs=0.02)


def test_a_table_may_hold_only_the_columns_drawn(rng):
    frame = pd.DataFrame(rng.normal(size=(20, 3)), columns=list("abc"))
    fit = px.fit(px.Gaussian(), frame)
    for x in frame[["a", "c"]], frame[["c", "a"]].to_numpy(), frame[["c", "b", "a"]]:
        shown = points(plot.density(fit, x, ["c", "a"], ax=grid())).get_offsets()
        assert sorted(shown.tolist()) == sorted(frame[["c", "a"]].to_numpy().tolist())


@pytest.mark.parametrize("library", [pd, pl])
def test_text_is_drawn_as_written(library, rng):
    names, values = ["$x_{$", "_hidden", "<b>"], ["$a^$", "_low", "<i>"]
    columns = [*rng.normal(size=(2, 30)), values * 10]
    frame = library.DataFrame(dict(zip(names, columns, strict=True)))
    fit = px.fit(px.Table(), frame)
    assert {*names, *values} <= drawn_text(plot.pairs(fit, frame, axes=grid(3, 3))[0, 0])
    assert {*names[:2]} <= drawn_text(plot.graph(fit, ax=grid()))
    chosen = px.select(px.Product(_g=(px.Gaussian(), names[:2])), frame, 1)
    assert chosen.table["family"][0] in drawn_text(plot.selection(chosen, ax=grid()))


@pytest.mark.parametrize(
    "entry", [BY_NAME[name] for name in ("student", "bernoulli", "poisson", "ragged")]
)
def test_images_are_the_components_means(entry):
    truth = next(
        np.array(entry.truth[key]) for key in ("loc", "rate", "probs") if key in entry.truth
    )
    means = truth @ np.arange(truth.shape[2]) if truth.ndim == 3 else truth
    axes = plot.images(mixture(entry.name)[0], (1, means.shape[1]), axes=grid(1, 2))
    assert np.allclose([ax.images[0].get_array()[0] for ax in axes], means)
    assert [ax.get_title() for ax in axes] == [f"#{c} ({w:.0%})" for c, w in enumerate(WEIGHTS)]


@pytest.mark.parametrize("kind", [torch.tensor, pd.DataFrame, pl.DataFrame])
def test_rows_become_squares_on_one_scale(kind):
    rows, given = np.arange(27.0).reshape(3, 9), grid(2, 2)
    rows[1, 5] = np.nan
    shown = [ax.images[0] for ax in plot.images(kind(rows), axes=given)]
    np.testing.assert_equal(
        [each.get_array().filled(np.nan) for each in shown], rows.reshape(3, 3, 3)
    )
    assert {each.get_clim() for each in shown} == {(0, 26)}
    assert not given[1, 1].axison


def test_colour_images_are_scaled_to_one(ax):
    plot.images([[0, 51, 255, 102, 0, 0]], (1, 2, 3), axes=ax)
    assert np.allclose(ax.images[0].get_array(), [[[0, 0.2, 1], [0.4, 0, 0]]])


def test_convergence_adds_a_curve_for_each_fit(ax, rng):
    x = rng.normal(size=(80, 2))
    for method, label in ("mle", "log-likelihood"), ("map", "objective"):
        fit = px.fit(px.Mixture(px.Gaussian(), 2), x, method=method, starts=1, tol=0, max_iter=4)
        assert plot.convergence(fit, ax=ax).get_ylabel() == label
        assert ax.lines[-1].get_xydata().tolist() == [*map(list, enumerate(fit.history.tolist()))]
    assert ax.lines[0].get_color() != ax.lines[1].get_color()


@pytest.mark.parametrize("by", ["bic", "heldout"])
def test_selection_draws_each_family_and_rings_the_best(by, ax, rng):
    x = rng.normal(size=(40, 2)) + np.repeat([[0], [9]], 20, 0)
    families = [px.Gaussian(), px.Gaussian("tied")]
    chosen = px.select(families, x, [1, 2, 50], by, method="mle", starts=1)
    *curves, ring = plot.selection(chosen, ax=ax).lines
    scores = np.array(chosen.table[by], float).reshape(2, 3)
    np.testing.assert_equal([curve.get_ydata()[:2] for curve in curves], scores[:, :2])
    assert all(np.isnan(curve.get_ydata()[2]) for curve in curves)
    assert ring.get_xydata().tolist() == [[2, (np.nanmin if by == "bic" else np.nanmax)(scores)]]
    assert ax.get_title("right") == "no finite score for 2 of 6 candidates"
    with pytest.raises(ValueError, match="by must be one of"):
        plot.selection(chosen, by="ebic", ax=ax)


def test_a_lasso_path_has_a_curve_and_a_named_graph(rng):
    frame = pd.DataFrame(rng.normal(size=(200, 3)).cumsum(1), columns=list("abc"))
    path = px.graphical_lasso_path(frame, [3.0, 0.3, 0.03])
    curve = plot.selection(path, ax=grid()).lines[0]
    assert curve.get_xydata().T.tolist() == [path.table["penalty"], path.table["ebic"]]
    assert curve.axes.get_xscale() == "log"
    assert [text.get_text() for text in plot.graph(path, ax=grid()).texts] == list("abc")


def test_edges_join_their_columns_with_the_partial_correlation(ax):
    precision = np.array([[1, -1, 0], [-1, 4, 1.5], [0, 1.5, 9]])  # 0.5 and −0.25
    params = {"weights": [0.5, 0.5], "loc": np.zeros((2, 3))}
    params["covariance"] = np.array([np.eye(3), np.linalg.inv(precision)])
    density, places = (
        px.Density(px.Mixture(px.Gaussian(), 2), params),
        {2: (5, 5), 0: (0, 0), 1: (1, 0)},
    )
    edges = plot.graph(density, places, component=1, ax=ax).collections[0]
    assert np.array(edges.get_segments()).tolist() == [[[1, 0], [5, 5]], [[0, 0], [1, 0]]]
    assert [*map(to_hex, edges.get_colors())] == [RED, BLUE]
    assert edges.get_linewidths()[0] < edges.get_linewidths()[1]
    assert "component 1: 2 edges, |partial correlation| ≤ 0.50" in drawn_text(ax)
    assert not plot.graph(density, ax=grid()).collections[0].get_segments()


def test_a_dense_lattice_keeps_its_strongest_edges(ax):
    places = np.indices((28, 28)).reshape(2, -1).T
    apart = np.hypot(*(places[:, None] - places).T)
    precision = 10 * np.eye(784) - np.exp(-apart)
    density = px.Density(
        px.Gaussian(), {"loc": np.zeros(784), "covariance": np.linalg.inv(precision)}
    )
    ends = np.array(plot.graph(density, places, ax=ax).collections[0].get_segments())
    lengths = np.hypot(*(ends[:, 0] - ends[:, 1]).T)
    assert len(lengths) == 5000 and (lengths[-2 * 28 * 27 :] == 1).all() and lengths.max() < 2.3
    assert not ax.texts


def test_a_comparison_with_impossible_rows():
    result = px.compare(px.Bernoulli(), [[0, 1], [0, 0], [0, 1], [0, 1]], [[1, 0], [0, 1], [1, 1]])
    ax = plot.comparison(result, ax=grid())
    assert np.allclose(line(ax, "train").ravel(), [-stats.bernoulli.entropy(0.75), 0])
    assert np.allclose(line(ax, "heldout").ravel(), [np.log(1 / 18 * 5 / 9 * 1 / 9) / 3, 1])
    assert "−∞: 2 rows have probability 0" in drawn_text(ax)
    entries = points(plot.comparison(result, "probs", ax=grid())).get_offsets()
    assert np.allclose(sorted(entries.tolist()), [[0, 1 / 6], [3 / 4, 4 / 6]])


def test_a_comparison_matches_the_components(ax, rng):
    x, family = rng.normal(size=90) + np.repeat([0, 20, 40], 30), px.Mixture(px.Gaussian(), 3)
    result = px.compare(family, x, x)
    params = {key: value.roll(1, 0) for key, value in result.fits["map"].params.items()}
    result.fits["mle"] = px.fit(family, x, method="mle", init=params)
    mle, mode = points(plot.comparison(result, "loc", ax=ax)).get_offsets().T
    assert np.allclose(mle, mode, atol=0.01)


def test_a_comparison_says_why_a_method_failed(ax):
    x = pd.DataFrame({"$x_{$": [1.0] * 6})
    result = px.compare(px.Gaussian(), x, x)
    assert any("$x_{$" in text for text in drawn_text(plot.comparison(result, ax=ax)))
    with pytest.raises(ValueError, match="no MLE fit"):
        plot.comparison(result, "loc", ax=ax)


def test_new_figures_leave_global_state_alone():
    density, before = mixture("full")[0], dict(matplotlib.rcParams.copy(), backend=None)
    x, states = density.sample(50), (torch.get_rng_state(), np.random.get_state()[1:3])
    first, second = plot.pairs(density, x), plot.density(density, x, [0, 1])
    tiles = plot.images(np.zeros((12, 4)))
    for ax in first[0, 0], second, tiles[0]:
        pyplot.close(ax.figure)
    assert (first.shape, tiles.shape) == ((3, 3), (12,))
    assert (points(first[1, 0]).get_offsets() == points(second).get_offsets()).all()
    assert dict(matplotlib.rcParams.copy(), backend=None) == before
    assert torch.equal(torch.get_rng_state(), states[0])
    np.testing.assert_equal(np.random.get_state()[1:3], states[1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: plot.density(mixture("full")[0]), ValueError, "1 to 2 columns, not 3"),
        (lambda: plot.density(NORMAL, columns="z"), ValueError, "Unknown column 'z'"),
        (lambda: plot.density(NORMAL, np.zeros((4, 5))), ValueError, "x has 5 columns"),
        (lambda: plot.density(NORMAL, [np.zeros((4, 2))]), TypeError, "not batches"),
        (lambda: plot.density(np.zeros((4, 2))), TypeError, "must be a Density"),
        (lambda: plot.density(NORMAL, ax=grid(2)), TypeError, "one matplotlib Axes"),
        (lambda: plot.pairs(NORMAL, axes=grid(3, 3)), ValueError, r"shape \[2, 2\]"),
        (
            lambda: plot.pairs(NORMAL, axes=Figure().subplots(2, 2, sharey=True)),
            ValueError,
            "sharey",
        ),
        (lambda: plot.images(NORMAL), ValueError, "do not make a square"),
        (lambda: plot.images(NORMAL, (2, 2)), ValueError, "with 2 cells"),
        (lambda: plot.images(np.zeros(64)), ValueError, r"as \[row\]"),
        (lambda: plot.images(np.zeros((3, 4)), axes=grid(2)), ValueError, "only 2 axes"),
        (lambda: plot.convergence(NORMAL), TypeError, "result of px.fit"),
        (lambda: plot.selection(NORMAL), TypeError, "px.select"),
        (lambda: plot.comparison(NORMAL), TypeError, "px.compare"),
        (lambda: plot.graph(np.eye(2)), TypeError, "takes a fit"),
        (lambda: plot.graph(mixture("poisson")[0]), TypeError, "needs one Gaussian"),
        (lambda: plot.graph(NORMAL, [[0, 0]]), ValueError, r"shape \[2, 2\]"),
        (lambda: plot.graph(NORMAL, {0: (0, 0)}), ValueError, r"lacks the columns \[1\]"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_no_figure(call, error, message):
    figures = pyplot.get_fignums()
    with pytest.raises(error, match=message):
        call()
    assert pyplot.get_fignums() == figures


def test_a_selection_is_drawn_by_its_own_criterion(ax, rng):
    chosen = px.select(px.Gaussian(), rng.normal(size=40), [1], "aic")  # BIC picks it too
    assert chosen.by == "aic"
    assert plot.selection(chosen, ax=ax).lines[0].get_ydata().tolist() == [chosen.best.aic]


def test_a_path_names_its_unconnected_columns(ax, rng):
    path = px.graphical_lasso_path(pd.DataFrame(rng.normal(size=(50, 3)), columns=[*"abc"]), [9.0])
    assert (path.by, path.best.edges, path.best.columns) == ("ebic", [], [*"abc"])
    assert [text.get_text() for text in plot.graph(path, ax=ax).texts] == [*"abc"]


def test_a_poor_start_does_not_flatten_the_curves(rng):
    fit, (free, fixed) = px.fit(px.Gaussian(), rng.normal(size=9)), grid(2)
    fixed.set_ylim(-7, 7)
    for history, view in ([-1e6, -20, -10], (-20.5, -9.5)), ([-1e5, -30, -25], (-31, -9)):
        fit.history = torch.tensor(history)
        assert plot.convergence(fit, ax=free).get_ylim() == view
        assert plot.convergence(fit, ax=fixed).get_ylim() == (-7, 7)
    assert "update 0 is out of view" in drawn_text(free)
    fit.history = torch.tensor([-1e6, -10, -10])
    assert plot.convergence(fit, ax=grid()).get_ylim()[0] < -1e6


def test_shades_are_whole_when_the_view_is_widened(ax):
    ax.set(xlim=(0, 2), ylim=(-2, 0))
    outer = plot.density(NORMAL, ax=ax).collections[0].get_paths()[0].vertices
    reach = np.sqrt(stats.chi2.ppf(0.99, 2) * COVARIANCE.diagonal())
    assert np.allclose(np.ptp(outer, axis=0), 2 * reach, rtol=0.06)
    assert ax.get_xlim() == (0, 2)


def test_a_legend_leaves_axes_that_the_rows_fill(rng):
    ax = Figure((4, 2.5), layout="constrained").subplots()
    drawn_text(plot.density(NORMAL, rng.uniform(-9, 9, (500, 2)), ax=ax))
    box = ax.get_legend().get_window_extent()
    assert ax.bbox.x1 <= box.x0 < box.x1 <= ax.figure.bbox.x1
