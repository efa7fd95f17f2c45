"""The laws that every family in the registry obeys, alone and in a mixture."""

import functools
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from numpy.testing import assert_allclose
from pyro import poutine
from pyro.infer import Trace_ELBO
from registry import POSITIVE, REAL, REGISTRY, WEIGHTS, Entry

import pyromix as px
from pyromix import kernels
from pyromix.kernels import blocked


@dataclass(frozen=True)
class Case:
    entry: Entry
    mixed: bool
    method: str
    gaps: bool

    def __str__(self):
        return "-".join(
            [self.entry.name, *["mix"] * self.mixed, self.method, *["gaps"] * self.gaps]
        )

    def wrap(self, family):
        return px.Mixture(family, len(WEIGHTS)) if self.mixed else family

    @property
    def truth(self):
        if self.mixed:
            return {"weights": WEIGHTS} | self.entry.truth
        return self.entry.component(self.entry.truth, 0)

    @property
    def source(self):
        return px.Density(self.wrap(self.entry.source or self.entry.family), self.truth)

    def rows(self, n=300, seed=0):
        x = self.source.sample(n, seed=seed).numpy()
        return with_gaps(x) if self.gaps else x

    def fit(self, x, **options):
        return px.fit(self.wrap(self.entry.family), x, method=self.method, **options)

    def steps(self, x, count=3, **options):
        """Some plain EM updates from the truth."""
        return self.fit(x, init=self.truth, max_iter=count, tol=0, **options)


def with_gaps(x):
    return np.where(np.random.default_rng(1).random(x.shape) < 0.15, np.nan, x)


@functools.cache
def fitted(case):
    return case.fit(case.rows(), starts=4, tol=1e-11)


def cases(*needs, methods=("map", "mle"), gaps=(False, True)):
    chosen = [
        Case(entry, mixed, method, gap)
        for entry in REGISTRY
        for mixed in (False, True)
        for method in methods
        for gap in gaps
        if all(map(entry.has, [*needs, *["mixture"] * mixed, *["gaps"] * gap]))
        and (method != "mle" or entry.has("mle"))
    ]
    return pytest.mark.parametrize("case", chosen, ids=str)


def densities(*needs):
    """For laws in which neither the prior nor the fitting has a part."""
    return cases("mle", *needs, methods=["map"], gaps=[False])


def assert_same_fit(a, b, tolerance=1e-8):
    torch.testing.assert_close(a.params, b.params, rtol=tolerance, atol=tolerance)
    for score in "n", "log_likelihood", "log_posterior", "bic", "icl":
        assert getattr(a, score) == pytest.approx(getattr(b, score), rel=tolerance), score


@cases()
def test_1_scores_match_the_independent_density(case):
    fit, x = fitted(case), case.rows()
    want = case.entry.log_prob(fit.params, x)
    assert_allclose(fit.log_prob(x), want, atol=1e-9)
    assert_allclose(fit.distribution.log_prob(torch.tensor(x)), want, atol=1e-9)
    assert fit.log_likelihood == pytest.approx(want.sum(), rel=1e-10)


@densities()
def test_1_the_density_sums_to_one(case):
    steps = np.linspace(-4, 4, 61)
    step, far = steps[1] - steps[0], np.exp(3 * steps - 3)
    lines = {
        REAL: (1 + 2 * np.sinh(steps), 2 * np.cosh(steps) * step),
        POSITIVE: (far, 3 * far * step),
    }
    axes = [lines.get(n) or (np.arange(n), np.ones(n)) for n in case.entry.columns]
    nodes, widths = (
        np.stack(np.meshgrid(*each), -1).reshape(-1, len(axes)) for each in zip(*axes, strict=True)
    )
    total = case.source.log_prob(nodes).exp().numpy() @ widths.prod(1)
    assert total == pytest.approx(1, abs=1e-3 if case.entry.has("smooth") else 0.03)


@cases()
def test_2_a_weight_is_a_repeated_row(case, rng):
    x = case.rows()
    counts = rng.integers(4, size=len(x))
    assert_same_fit(case.steps(x, weights=counts), case.steps(rng.permutation(x.repeat(counts, 0))))


@cases(methods=["map"])
def test_2_a_row_can_be_split_in_two(case, rng):
    x = case.rows()
    share = rng.random(len(x))
    assert_same_fit(case.steps(np.r_[x, x], weights=np.r_[share, 1 - share]), case.steps(x))


@cases()
def test_3_no_pass_lowers_the_objective(case):
    x = case.rows()
    labels = {"labels": np.arange(len(x)) % 2} if case.mixed else {}
    poor = case.fit(x, max_iter=0, tol=0, **labels)
    plain = case.fit(x, init=poor, max_iter=12, tol=0)
    assert len(plain.history) == 13
    for fit in plain, fitted(case):
        assert (fit.history.diff() > -1e-8).all()
        assert fit.history[-1] == fit.log_posterior
    assert plain.log_posterior <= fitted(case).log_posterior + 1e-6


@cases()
def test_4_the_pyro_log_joint_is_the_objective(case, rng):
    x = case.rows()
    extra = {"weights": rng.integers(3, size=len(x))}
    if case.mixed:
        extra["labels"] = rng.integers(-1, 2, size=len(x))
    for fit, options in (fitted(case), {}), (case.steps(x, **extra), extra):
        guide = poutine.trace(fit.guide).get_trace(x, **options)
        trace = poutine.trace(poutine.replay(fit.model, guide)).get_trace(x, **options)
        log_joint = trace.log_prob_sum() - guide.log_prob_sum()
        assert float(log_joint) == pytest.approx(fit.log_posterior, rel=1e-9)
        assert (fit.log_posterior == fit.log_likelihood) == (case.method == "mle")


@cases("smooth")
def test_4_the_gradient_at_the_fit_is_zero(case):
    fit, x = fitted(case), case.rows()
    pyro.clear_param_store()
    model, guide = px.pair(case.wrap(case.entry.family), x, case.method, init=fit)
    Trace_ELBO().differentiable_loss(model, guide, x).backward()
    for name, value in pyro.get_param_store().named_parameters():
        assert_allclose(value.grad, 0, atol=1e-3, err_msg=name)
    assert len(pyro.get_param_store().keys()) == len(fit.guide())


@cases()
def test_5_a_fit_to_its_own_samples_recovers_the_model(case):
    x = case.rows(6000)
    fit = case.fit(x, starts=4)
    # Twice the gain over the truth is chi-squared, with a degree for each free parameter.
    free = fit.aic / 2 + fit.log_likelihood
    assert -1 < fit.log_likelihood - case.entry.log_prob(case.truth, x).sum() < free + 6
    order = fit.params["weights"].argsort() if case.mixed else None
    for key, value in fit.params.items():
        value = value[order] if case.mixed and key not in case.entry.shared else value
        slack = 0.05 if key.endswith(("probs", "weights")) else 0.1
        assert_allclose(value, case.truth[key], rtol=slack, atol=slack, err_msg=key)


@densities("marginals")
@pytest.mark.parametrize("many_cells", [0, 2**62], ids=["kernels", "torch"])
def test_6_joint_is_marginal_times_conditional(case, many_cells, monkeypatch):
    monkeypatch.setattr("pyromix.results.density.MANY_CELLS", many_cells)
    density, x = case.source, case.rows(20)
    keep = [2, 0]
    given = [j for j in range(x.shape[1]) if j not in keep]
    for rows in x, with_gaps(x):
        hidden = rows.copy()
        hidden[:, keep] = np.nan
        whole, evidence = (case.entry.log_prob(case.truth, each) for each in (rows, hidden))
        assert_allclose(density.log_prob(rows), whole, atol=1e-9)
        assert_allclose(density.marginal(given).log_prob(rows[:, given]), evidence, atol=1e-9)
        batched = density.conditional(rows, keep).log_prob(torch.tensor(rows[:, keep]))
        assert_allclose(batched, whole - evidence, atol=1e-9)
        single = density.condition({j: rows[0, j] for j in given})
        assert_allclose(single.log_prob(rows[:1, [0, 2]]), (whole - evidence)[0], atol=1e-9)


@cases("equivariance")
def test_7_units_and_order_do_not_matter(case, rng):
    x, fit = case.rows(), fitted(case)
    real = np.array([size is REAL for size in case.entry.columns])
    alike = getattr(case.entry.family, "covariance", None) == "spherical"
    positive = np.array([size is POSITIVE for size in case.entry.columns])
    scale = np.where(real | positive, 1e3 if alike else np.resize([1e-4, 7, 1e5], len(real)), 1)
    moved = pd.DataFrame((x + 100 * real) * scale)
    shuffled = moved.iloc[rng.permutation(len(x)), np.roll(np.arange(len(real)), 1)]
    other = case.fit(shuffled, starts=4, tol=1e-11)
    jacobian = ~np.isnan(x) @ np.log(scale)
    assert_allclose(other.log_prob(moved).numpy() + jacobian, fit.log_prob(x), atol=1e-4)


@cases("mle", methods=["map"])
def test_8_the_kernels_agree(case, monkeypatch):
    x = case.rows()
    fast, narrow = case.steps(x), case.steps(x.astype(np.float32))
    answers = [fast.log_prob(x), fast.responsibilities(x), fast.predict(x)]
    monkeypatch.setattr(kernels, "backend", lambda rows, terms: blocked)
    slow = case.steps(x)
    assert_same_fit(fast, slow)
    assert_same_fit(narrow, slow, 1e-4)
    torch.testing.assert_close(
        answers, [slow.log_prob(x), slow.responsibilities(x), slow.predict(x)]
    )
