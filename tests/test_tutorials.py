"""The tutorials run, draw their pictures, and are right in what they claim."""

import pathlib
import re
import types

import jupytext
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from torch.testing import assert_close

FOLDER = pathlib.Path(__file__).parents[1] / "tutorials"
TUTORIALS = sorted(FOLDER.glob("*.py"))


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a tutorial cell by cell, and returns the variables that it leaves."""
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    shown = []

    def show():
        figure = plt.gcf()
        figure.canvas.draw()
        assert figure.axes and all(ax.has_data() for ax in figure.axes)
        shown.append(figure)
        plt.close(figure)

    def run(name, pictures):
        variables = {"__name__": "tutorial"}
        for i, cell in enumerate(jupytext.read(FOLDER / f"{name}.py").cells):
            if cell.cell_type == "code":
                exec(compile(cell.source, f"{name}, cell {i}", "exec"), variables)
        assert len(shown) == pictures and not plt.get_fignums()
        assert not list(tmp_path.iterdir())
        return types.SimpleNamespace(**variables)

    monkeypatch.setattr(plt, "show", show)
    yield run
    plt.close("all")


def rising(values):
    return (np.diff(list(values)) > 0).all()


def by_method(comparison):
    return {row["method"]: row for row in comparison.table}


def test_every_tutorial_is_listed_and_tested_and_its_links_lead_somewhere():
    index = FOLDER / "README.md"
    for path in TUTORIALS:
        assert f"({path.name})" in index.read_text(encoding="utf-8")
        assert f"test_{path.stem[3:]}" in globals()
    for path in index, *TUTORIALS:
        for target in re.findall(r"\]\(([\w/.-]+\.(?:md|py))", path.read_text(encoding="utf-8")):
            assert (FOLDER / target).exists(), target


def test_coins_and_dice(run):
    t = run("01_coins_and_dice", pictures=3)
    assert (t.coin_mle, t.coin_map) == pytest.approx((1, 4 / 5))
    counts = np.bincount(t.train.astype(int), minlength=17)
    assert_close(t.die_mle.params["probs"][0].numpy(), counts / 30)
    assert_close(t.die_map.params["probs"][0].numpy(), (counts + 1) / (30 + 17))
    for rows in by_method(t.comparison), by_method(t.whole_images):
        assert rows["mle"]["train"] > rows["map"]["train"]
        assert rows["mle"]["heldout"] == -np.inf < rows["map"]["heldout"]
    assert by_method(t.comparison)["mle"]["zero_rows"] == (counts[t.test.astype(int)] == 0).sum()
    assert rising(t.train_scores[::-1])
    assert 0.1 < t.added[np.argmax(t.test_scores)] < 10
    assert t.test_scores[-1] == pytest.approx(-np.log(17), abs=0.01)


def test_gaussians(run):
    t = run("02_gaussians", pictures=6)
    assert rising(fit.log_likelihood for fit in t.fits.values()) and t.cov[0, 1] > 0
    assert_close(t.white.mean, torch.zeros(2).double())
    assert_close(t.white.covariance, torch.eye(2).double())

    flippers, bills = t.x.numpy().T
    assert_close(t.line[:, 0].numpy(), np.polyval(np.polyfit(flippers, bills, 1), flippers))
    assert_close(t.short.covariance, t.long.covariance)
    assert t.long.covariance < t.marginal.covariance
    assert_close(1 / t.both.covariance, 1 / t.long.covariance + 1 / t.look[1])
    assert t.look[0] < t.both.loc < t.long.mean

    assert rising(-posterior.covariance.det() for posterior in t.posteriors.values())
    assert_close(t.posteriors[123].loc, t.loc, rtol=0, atol=0.1)
    assert_close(t.posteriors[123].covariance, t.cov / 123, rtol=0.02, atol=0)

    assert [law.std() for law in t.rivals.values()] == pytest.approx([t.sd] * 3)
    assert max(t.rivals, key=lambda name: t.rivals[name].entropy()) == "Gaussian"
    assert t.entropy == pytest.approx(-t.full.log_likelihood / t.full.n)


def test_gaussians_on_digits(run):
    t = run("03_gaussians_on_digits", pictures=3)
    assert "singular" in t.refusal
    ridged = np.cov(t.train.T, ddof=0) + t.ridges[t.best] * np.eye(784)
    assert_close(t.full.covariance.numpy(), ridged, rtol=0, atol=1e-6)
    assert rising(t.train_scores[::-1]) and 0 < t.best < len(t.ridges) - 1
    roughness = {name: np.diff(np.asarray(rows)).var() for name, rows in t.rows.items()}
    assert roughness["diagonal"] > 2 * roughness["full"]
    assert len(t.edges) > 300 and (t.steps == 1).all()
    assert t.train.var(0)[t.edges].min() > 1.5 * t.train.var(0).mean()


def test_outliers(run):
    t = run("04_outliers", pictures=3)
    assert (len(t.clean), t.slipped.sum()) == (123, 5)
    assert rising(t.clean_scores.values())
    shifts = [abs(fit.mean[1] - t.bills[5:].mean()) for fit in t.fits.values()]
    assert rising(shifts[::-1])
    assert t.pulls["Gaussian"] == pytest.approx(np.array(t.errors) / 124)
    assert np.ptp(t.pulls["Laplace"][1:]) == 0
    assert 0 < t.pulls["Student-t"][-1] < t.pulls["Student-t"].max() / 5
    assert min(t.test_scores["Laplace"], t.test_scores["Student-t"]) > t.test_scores["Gaussian"]

    far = torch.linspace(150, 200, 51)
    mass = {name: 2 * fit.log_prob(far).exp().sum() for name, fit in t.tails.items()}
    assert mass["Gaussian"] < (abs(t.test) > 150).mean() < mass["Student-t"]


def test_gaussian_mixtures(run):
    t = run("05_gaussian_mixtures", pictures=3)
    assert (np.diff(t.stages[40].history) > -1e-9).all()
    assert t.matches.max().sum() / len(t.x) == pytest.approx(0.95, abs=0.01)
    middle = {
        name: ((rows - t.x.mean()).abs() < t.x.std() / 2).all(axis=1).mean()
        for name, rows in t.tables.items()
    }
    real, single, mixture = middle.values()
    assert single > 1.5 * max(real, mixture)
    table = t.selection.table
    assert rising(table["log_likelihood"])
    assert table["k"][np.argmax(table["heldout"])] == table["k"][np.argmin(table["bic"])] == 3


def test_bernoulli_mixtures(run):
    t = run("06_bernoulli_mixtures", pictures=3)
    assert rising([*t.scores["training"], t.joint_scores["training"]])
    assert t.scores["test"][0] < t.joint_scores["test"] < min(t.scores["test"][-2:])
    assert t.gain > 35
    commonest = t.members.idxmax().tolist()
    assert commonest.count(1) == 2
    shared = t.members.loc[[4, 7, 9]]
    theirs = shared[shared.sum().nlargest(2).index]
    assert (theirs > 0.1 * theirs.sum()).all(axis=None)
    assert (t.filled[:, :392] == t.test[:, :392]).all()
    assert (t.filled == (t.expected > 0.5)).all()
    assert t.wrong["mixture"] < 0.9 * t.wrong["independent"]


def test_one_density_many_uses(run):
    t = run("07_one_density_many_uses", pictures=3)
    assert t.gappy.isna().any(axis=1).mean() == pytest.approx(0.5, abs=0.05)
    assert t.error < t.mean_error / 2
    assert t.caught.all() and t.false_alarms.sum() <= 1
    assert not any(t.fit.marginal([name]).outliers(t.forged).any() for name in t.fit.columns)
    assert t.bits.mean() < t.independent_bits.mean() - 4 and t.forged_bits > t.bits.max()
    rule = t.rules[0]
    assert (rule["if_value"], rule["then_value"]) == ("Gentoo", "Biscoe")
    assert 0.9 < rule["probability"] < 1
    assert set(t.penguins.query("species == 'Gentoo'").island) == {"Biscoe"}
    assert t.accuracy["species"] > 0.95 and t.accuracy["sex"] > 0.8
    assert 0.8 < (abs(t.z) < 2).mean() < 0.95
    assert all(t.relevance[name] > 1 for name in t.train.select_dtypes("number"))
    assert min(t.relevance, key=t.relevance.get) == "island"


def test_pyro_workflow(run):
    t = run("08_pyro_workflow", pictures=3)
    for draws in t.centres.values():
        assert abs(draws.mean() - t.fit.params["loc"].max()) < 0.6
    assert t.centres["VB"].std() < t.centres["NUTS"].std()
    assert (t.shares["one Gaussian"] > t.observed).all()
    assert t.shares["mixture"].min() < t.observed < t.shares["mixture"].median()
    assert t.pooled[0] < 0 < t.em.params["slope"].min()
    gentoo = (t.penguins.species == "Gentoo").to_numpy()
    assert ((t.groups == t.em.params["centre"].argmax()).numpy() == gentoo).mean() > 0.98


def test_large_data(run):
    t = run("09_large_data", pictures=2)
    assert t.fit.params["loc"].device.type == t.device
    assert_close(t.ranks[0].params, t.ranks[1].params, rtol=0, atol=0)
    for fit in t.fits.values():
        assert fit.n == 273_280
        assert fit.log_likelihood / fit.n == pytest.approx(t.fit.log_likelihood / fit.n, abs=1e-4)
        locs = [each.params["loc"].cpu().sum(1).sort().values for each in (fit, t.fit)]
        assert_close(*locs, rtol=0.01, atol=0)
    assert not t.folder.exists()
