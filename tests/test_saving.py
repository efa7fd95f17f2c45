"""A saved fit loads equal, in this release and in every later one."""

import json
import pathlib

import numpy as np
import pandas as pd
import pytest
import torch
from pyro.infer import Trace_ELBO
from registry import mixture
from test_laws import assert_same_fit, cases

import pyromix as px
from pyromix.results.files import FORMAT

SAVED = pathlib.Path(__file__).parent / "saved"
TWO = px.Mixture(px.Gaussian(), 2)


def seeded_loss(fit, x):
    torch.manual_seed(0)
    return Trace_ELBO().loss(fit.model, fit.guide, x)


def assert_round_trip(case, path):
    x = case.rows(100)
    fit = case.fit(x, starts=4)
    fit.save(path)
    torch.load(path, weights_only=True)
    loaded = px.load(path)
    assert_same_fit(loaded, fit, 0)
    assert torch.equal(loaded.log_prob(x), fit.log_prob(x)) and torch.equal(
        loaded.history, fit.history
    )
    assert seeded_loss(loaded, x) == pytest.approx(seeded_loss(fit, x), rel=1e-12)
    assert loaded.prior.keys() == fit.prior.keys() and loaded.converged == fit.converged
    refit = px.fit(loaded.family, x, method=case.method, starts=4)
    assert refit.log_posterior == pytest.approx(fit.log_posterior)


@cases(gaps=[False])
def test_8_a_saved_fit_loads_equal(case, tmp_path):
    assert_round_trip(case, tmp_path / "fit.pt")


@cases("vb", methods=["vb"], gaps=[False])
def test_8_a_saved_posterior_loads_equal(case, tmp_path):
    assert_round_trip(case, tmp_path / "fit.pt")


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_every_format_still_opens(version):
    answers = json.loads((SAVED / f"format{version}.json").read_text())
    rows = pd.DataFrame(answers["rows"])
    for name, want in answers["fits"].items():
        fit = px.load(SAVED / f"format{version}-{name}.pt")
        assert (fit.method, sorted(fit.guide())) == (name, want["sites"])
        assert fit.log_prob(rows).tolist() == pytest.approx(want["log_prob"], rel=1e-10)
        assert fit.bic == pytest.approx(want["bic"], rel=1e-12)
        if "loss" in want:  # the priors came along too
            assert seeded_loss(fit, rows) == pytest.approx(want["loss"], rel=1e-10)


def test_a_derived_density_keeps_its_names(tmp_path, rng):
    frame = pd.DataFrame({"a": rng.normal(size=50), 7: rng.normal(size=50), "c": ["u", "v"] * 25})
    density = px.fit(px.Mixture(px.Table(), 2), frame).condition({"a": 1.0})
    density.save(tmp_path / "d.pt")
    loaded = px.load(tmp_path / "d.pt")
    assert type(loaded) is px.Density and loaded.sample(9, seed=1).equals(density.sample(9, seed=1))


def test_a_file_holds_no_rows(tmp_path, rng):
    px.fit(TWO, rng.normal(size=(50_000, 3)), max_iter=3, tol=0).save(tmp_path / "fit.pt")
    assert (tmp_path / "fit.pt").stat().st_size < 10_000


def test_damaged_foreign_and_newer_files_are_named(tmp_path):
    density = mixture("full")[0]
    density.save(tmp_path / "good.pt")
    good, weight = (tmp_path / "good.pt").read_bytes(), np.float64(0.4).tobytes()
    (tmp_path / "cut.pt").write_bytes(good[:300])
    (tmp_path / "flipped.pt").write_bytes(good.replace(weight, np.float64(0.5).tobytes()))
    torch.save({"weights": torch.ones(2)}, tmp_path / "foreign.pt")
    torch.save({"pyromix_format": FORMAT + 1}, tmp_path / "newer.pt")
    for name, cause in {
        "cut": "damaged",
        "flipped": "damaged",
        "foreign": "not a",
        "newer": "Upgrade",
    }.items():
        with pytest.raises(ValueError, match=f"{name}.pt.*{cause}"):
            px.load(tmp_path / f"{name}.pt")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    mixture("full")[0].save(tmp_path / "d.pt")
    monkeypatch.setattr(torch, "save", lambda content, file: file.write(b"half") / 0)
    with pytest.raises(ZeroDivisionError):
        mixture("diag")[0].save(tmp_path / "d.pt")
    assert px.load(tmp_path / "d.pt").family.component.covariance == "full"
    assert [path.name for path in tmp_path.iterdir()] == ["d.pt"]


class Interrupted:
    """Batches that can be read only so often."""

    def __init__(self, x, reads):
        self.x, self.reads = x, reads

    def __iter__(self):
        self.reads -= 1
        if self.reads < 0:
            raise KeyboardInterrupt
        return iter(self.x.split(200))


@pytest.mark.parametrize("method", ["map", "vb"])
def test_a_fit_resumes_where_it_was_stopped(method, tmp_path, monkeypatch):
    monkeypatch.setattr("pyromix.data.stream.PART_CELLS", 100)  # or so few rows would be held
    start = mixture("full")[0]
    x, path = start.sample(500, seed=0) * 0.3, tmp_path / "run.pt"
    options = {"method": method, "init": start, "max_iter": 20, "tol": 0}
    with pytest.raises(KeyboardInterrupt):
        px.fit(TWO, Interrupted(x, 16), checkpoint=path, **options)
    assert type(px.load(path)) is px.Density
    resumed = px.fit(TWO, Interrupted(x, 20), checkpoint=path, **options)  # too few to start anew
    unbroken = px.fit(TWO, x, **options)
    assert_same_fit(resumed, unbroken)
    torch.testing.assert_close(resumed.history, unbroken.history)
    assert_same_fit(px.load(path), resumed, 0)


def test_a_checkpoint_of_something_else_is_left_alone(tmp_path):
    x, path = mixture("full")[0].sample(200, seed=0), tmp_path / "run.pt"
    px.fit(TWO, x, checkpoint=path)
    before = path.read_bytes()
    for family, rows in (px.Mixture(px.Gaussian(), 3), x), (TWO, x + 1), (TWO, x[1:]):
        with pytest.raises(ValueError, match=r"run\.pt is not a checkpoint of this"):
            px.fit(family, rows, checkpoint=path)
    for options in {"labels": np.arange(200) % 2}, {"starts": 2}:
        with pytest.raises(ValueError, match="not a checkpoint of this"):
            px.fit(TWO, x, checkpoint=path, **options)
    again = px.fit(TWO, x.flip(0), checkpoint=path)
    assert again.converged and len(again.history) == len(px.load(path).history)
    assert path.read_bytes() == before
