"""The parts of the CUDA back end that are plain torch, run on the CPU."""

import contextlib
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from registry import BY_NAME, WEIGHTS, mixture
from test_laws import assert_same_fit, cases

import pyromix as px
from pyromix import kernels
from pyromix.data.rows import Rows
from pyromix.inference import captured, loop
from pyromix.kernels import blocked, cuda
from pyromix.kernels.cuda import float32, graphs, products
from pyromix.kernels.cuda.float32 import choice, launch
from pyromix.kernels.speculation import seldom, speculating
from pyromix.kernels.terms import Linear, Lookup, Quadratic
from pyromix.kernels.terms.radial import LaplaceRadial

STRUCTURES = "full", "tied", "diag", "spherical"
CPU = torch.device("cpu")


def rand(*shape):
    return torch.rand(*shape, dtype=torch.float64)


def gaussians(structure, n, d, k, runs=1, far=0.0, offset=0.0, weighted=False, device=CPU):
    """Float32 rows, and a mixture near theirs: means 6 deviations apart, in pairs `far` apart."""
    pairs = torch.randn(k, d).double()[torch.arange(k) // 2]
    loc = (6 * torch.randn(k, d).double() + far * pairs) / (2 * d) ** 0.5 + offset
    x = (loc[torch.arange(n) % k] + torch.randn(n, d)).float()
    covariance = 1 + rand(runs, k, 1 if structure == "spherical" else d) / d**0.5
    diagonal = structure in ("diag", "spherical")
    if not diagonal:
        axis = rand(runs, k, d, 1)
        covariance = (covariance.diag_embed() + axis * axis.mT / d)[
            :, : 1 if structure == "tied" else k
        ]
    term = Quadratic((loc + rand(runs, k, d) / d).to(device), covariance.to(device), diagonal)
    rows = Rows(x.to(device), weights=(1e3 * rand(n) + 1).to(device) if weighted else None)
    return rows, rand(runs, k).softmax(1).to(device), term


def assert_within_limits(got, want, term):
    """1e-5 for the mean log-likelihood; 1e-4 for means and covariances, in their own scale."""

    def estimates(statistics):
        mass, first, second, _ = statistics.sums[0]
        mean = first / mass[..., None]
        if not term.diagonal:
            return mean, second / mass[..., None, None] - mean[..., None] * mean[..., None, :]
        variance = second / mass[..., None] - mean.square()
        return mean, variance.mean(-1, keepdim=True) if term.covariance.shape[-1] == 1 else variance

    (mean, covariance), (true_mean, true_covariance) = estimates(got), estimates(want)
    sd, total = term.along_diagonal(true_covariance).sqrt(), want.count.sum(1)
    units = sd.square() if term.diagonal else sd[..., None] * sd[..., None, :]
    size = want.log_likelihood.abs().maximum(total)
    assert ((got.log_likelihood - want.log_likelihood).abs() / size).max() < 1e-5
    assert ((got.ambiguity - want.ambiguity).abs() / total).max() < 1e-5
    assert (got.count / want.count - 1).abs().max() < 1e-4
    assert ((mean - true_mean).abs() / sd).max() < 1e-4
    assert ((covariance - true_covariance).abs() / units).max() < 1e-4


def assert_products_agree(rows, weights, terms, tolerance=1e-10):
    got, want = (path.statistics(rows, weights, terms) for path in (products, blocked))
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance * rows.total)


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("n, d, k", [(1, 1, 1), (700, 9, 5), (40_000, 3, 4)])
@pytest.mark.parametrize("extras", [False, True], ids=["plain", "weights and labels"])
def test_products_match_blocked(structure, n, d, k, extras):
    rows, weights, term = gaussians(structure, n, d, k, runs=3, offset=1e4, weighted=extras)
    if extras:
        rows = rows.labelled(torch.randint(-3 * k, k, (3, n)).clamp(min=-1))
    assert_products_agree(rows, weights, [term])


def test_products_serve_several_terms_with_zeros_in_them():
    rows, weights, term = gaussians("full", 500, 2, 4, runs=2)
    table, rate = rand(2, 4, 2, 3).log_softmax(-1), 5 * rand(2, 4, 1)
    table[:, 0, 0, 1], rate[:, 1], weights[0, 2], term.columns = -torch.inf, 0, 0, (0, 1)
    linear = Linear(rate.log(), -rate, factorial=True, columns=(4,))
    rows = Rows(torch.cat([rows.x, torch.randint(3, (500, 3))], 1))
    assert_products_agree(rows, weights, [term, Lookup(table, columns=(2, 3)), linear])


@pytest.mark.parametrize("structure", STRUCTURES)
def test_products_hold_for_far_clusters_and_decline_farther_ones(structure):
    rows, weights, term = gaussians(structure, 900, 4, 4, far=1e3)
    assert_products_agree(rows, weights, [term], 1e-9)
    rows, weights, term = gaussians(structure, 900, 4, 4, far=1e6)
    assert products.statistics(rows, weights, [term]) is None
    got, want = (path.statistics(rows, weights, [term]) for path in (cuda, blocked))
    torch.testing.assert_close(got, want, rtol=0, atol=0)


def test_products_decline_gaps_other_radials_collinear_columns_and_impossible_rows():
    rows, weights, term = gaussians("full", 50, 2, 2)
    thin = torch.ones_like(term.covariance) + 1e-10 * term.covariance
    never = Lookup(torch.tensor([0, -torch.inf]).double().expand(1, 2, 1, 2))
    assert products.statistics(replace(rows, gaps=True), weights, [term]) is None
    assert products.statistics(rows, weights, [replace(term, radial=LaplaceRadial())]) is None
    assert products.statistics(rows, weights, [replace(term, covariance=thin)]) is None
    assert products.statistics(Rows(torch.ones(3, 1)), weights, [never]) is None


def test_a_failed_run_does_not_touch_the_others():
    rows, weights, term = gaussians("full", 200, 3, 2, runs=2)
    term.covariance[0, 1] *= -1
    got, want = (path.statistics(rows, weights, [term]) for path in (products, blocked))
    assert got.log_likelihood[0].isnan()
    torch.testing.assert_close(got.sums[0].second[1], want.sums[0].second[1])


@cases(methods=["map"], gaps=[False])
def test_every_family_fits_alike_by_the_routes_of_a_card(monkeypatch, case):
    usual = case.steps(case.rows())
    monkeypatch.setattr(kernels, "backend", lambda rows, terms: cuda)
    assert_same_fit(case.steps(case.rows()), usual)


def shaped(structure, n, d, k):
    rows, weights, term = gaussians(structure, 1, d, k)
    return Rows(rows.x.expand(n, d)), weights, term


@pytest.mark.parametrize(
    "problem, kernel",
    [
        (("full", 10**7, 3, 8), "small"),
        (("tied", 10**6, 8, 64), "small"),
        (("full", 10**6, 3, 65), "wide"),
        (("full", 10**6, 128, 2), "wide"),
        (("diag", 10**6, 300, 4), "diagonal"),
        (("spherical", 10**6, 16, 4), "diagonal"),
        (("full", 10**6, 129, 2), None),
        (("full", 10**4, 64, 64), None),
        (("full", 10**6, 2, 2), None),
    ],
)
def test_the_choice_of_kernel(problem, kernel):
    rows, _, term = shaped(*problem)
    assert getattr(choice.variant_for(rows, term), "kernel", None) == kernel


def test_kernels_take_only_complete_unlabelled_float32_rows_on_a_card():
    rows, weights, term = shaped("full", 10**6, 3, 8)
    labelled = rows.labelled(torch.zeros(1, len(rows)))
    for other in Rows(rows.x.double()), replace(rows, gaps=True), labelled:
        assert choice.variant_for(other, term) is None
    assert choice.variant_for(rows, replace(term, columns=(2, 1, 0))) is None
    assert float32.statistics(rows, weights, [term]) is None


@pytest.mark.parametrize("fault", [None, "wrong", "NaN", "RuntimeError", "OutOfResources"])
def test_a_kernel_that_fails_its_trial_is_not_used(monkeypatch, fault):
    def kernel(name, rows, weights, term):
        if fault in ("RuntimeError", "OutOfResources"):
            raise type(fault, (Exception,), {})
        result = blocked.statistics(rows, weights, [term])
        result.sums[0].second.mul_({"wrong": 1.002, "NaN": torch.nan}.get(fault, 1))
        return result, torch.tensor(True)

    monkeypatch.setattr(choice, "supports_triton", lambda device: True)
    monkeypatch.setattr(launch, "statistics", kernel)
    quiet = fault in (None, "OutOfResources")
    with contextlib.nullcontext() if quiet else pytest.warns(RuntimeWarning, match="small kernel"):
        works = choice.works.__wrapped__(choice.Variant("small", 3, 4, False, True), CPU)
    assert works == (fault is None)


def test_importing_pyromix_does_not_import_triton():
    code = "import sys, pyro; had = 'triton' in sys.modules; import pyromix\n"
    subprocess.run(
        [sys.executable, "-c", code + "assert had == ('triton' in sys.modules)"], check=True
    )


def test_speculation_assumes_the_usual_and_keeps_the_doubt():
    with speculating() as doubts:
        assert not seldom(torch.tensor([False, True]))
    assert doubts == [True]
    assert seldom(torch.tensor([False, True]))


@pytest.mark.parametrize(
    "call",
    [bool, float, torch.Tensor.tolist, lambda x: x[x > 0], lambda x: x[[0]], lambda x: x.to("cpu")],
)
def test_calls_that_need_the_host_are_refused(call):
    x = torch.ones(1)
    with pytest.raises(graphs.NotCapturable), graphs.OnlyCapturable(CPU):
        call(x)


class Recorder:
    """Stands in for CUDA: a replay makes the call again, and overwrites the first result."""

    def __init__(self):
        self.replays, self.refused, self.stale = 0, [], False

    def __call__(self, call, device):
        try:
            with graphs.OnlyCapturable(device):
                step, void = call()
        except graphs.NotCapturable as error:
            self.refused.append(str(error))
            raise

        def replay():
            self.replays += 1
            if not self.stale:
                new_step, new_void = call()
                for old, new in zip(*map(captured._tensors, (step, new_step)), strict=True):
                    old.copy_(new)
                void.copy_(new_void)

        return replay, (step, void)


@pytest.fixture
def recorder(monkeypatch):
    monkeypatch.setattr(kernels, "backend", lambda rows, terms: cuda)
    monkeypatch.setattr(graphs, "record", recorder := Recorder())
    monkeypatch.setattr(captured, "PATIENCE", 2)
    return recorder


def assert_replay_changes_nothing(monkeypatch, family, x, **options):
    eager = px.fit(family, x, **options)
    monkeypatch.setattr(loop, "stepper", captured.CapturedStep)
    replayed = px.fit(family, x, **options)
    assert list(replayed.history) == list(eager.history)
    torch.testing.assert_close(replayed.params, eager.params, rtol=0, atol=0)


def from_truth(name, method="map"):
    entry = BY_NAME[name]
    options = {"init": {"weights": WEIGHTS} | entry.truth, "tol": 0, "max_iter": 7}
    x = mixture(name)[0].sample(200, seed=0)
    return {"family": px.Mixture(entry.family, 2), "x": x, "method": method, **options}


@pytest.mark.parametrize("method", ["map", "mle", "vb"])
@pytest.mark.parametrize("name", [*STRUCTURES, "full_niw", "bernoulli", "categorical", "poisson"])
def test_the_common_steps_can_be_captured(monkeypatch, recorder, name, method):
    assert_replay_changes_nothing(monkeypatch, **from_truth(name, method))
    assert (recorder.refused, recorder.replays) == ([], 6)


@pytest.mark.parametrize("name", ["lasso", "laplace", "product", "student", "mv_laplace"])
def test_other_steps_are_captured_or_refused_once(monkeypatch, recorder, name):
    assert_replay_changes_nothing(monkeypatch, **from_truth(name))
    assert (len(recorder.refused), recorder.replays) in [(1, 0), (0, 6)]


def test_a_graph_that_differs_from_the_eager_step_is_dropped(monkeypatch, recorder):
    recorder.stale = True
    assert_replay_changes_nothing(monkeypatch, **from_truth("full"))
    assert recorder.replays == 1


def test_a_search_on_which_the_size_limit_binds_is_unchanged(monkeypatch, recorder):
    x = torch.cat([torch.randn(150, 2).mul(2).round(), torch.zeros(80, 2)])
    assert_replay_changes_nothing(monkeypatch, px.Mixture(px.Gaussian(), 2), x, starts=3)
    assert recorder.replays
