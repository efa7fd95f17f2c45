"""Everything on a real card, against the CPU."""

import pyro
import pytest
import torch
from registry import BY_NAME, REGISTRY
from tables import MIXED, ReusedBuffer, make_frame
from test_cuda_paths import STRUCTURES, assert_within_limits, from_truth, gaussians
from test_laws import Case, cases

import pyromix as px
from pyromix import kernels
from pyromix.inference import captured, loop
from pyromix.kernels import blocked
from pyromix.kernels.cuda import float32, graphs, products
from pyromix.kernels.cuda.float32 import choice

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
CARD = torch.device("cuda", 0)


def assert_close(on_card, on_cpu, tolerance=1e-7):
    torch.testing.assert_close(on_card, on_cpu, rtol=tolerance, atol=tolerance, check_device=False)


def assert_same_updates(case, **options):
    x = case.rows()
    on_card = case.steps(torch.tensor(x, device=CARD), 12, **options)
    on_cpu = case.steps(x, 12, **options)
    assert all(value.device == CARD for value in on_card.params.values())
    assert_close(on_card.params, on_cpu.params, 1e-7 if case.entry.has("smooth") else 1e-4)
    assert on_card.log_posterior == pytest.approx(on_cpu.log_posterior, rel=1e-6)


@cases()
def test_map_and_mle_updates(case):
    assert_same_updates(case)


@cases("vb", methods=["vb"])
def test_variational_updates(case):
    assert_same_updates(case)


@pytest.mark.parametrize("name", ["full", "diag", "bernoulli", "product"])
def test_weights_and_labels(rng, name):
    labels = rng.integers(-6, 2, 300).clip(-1)
    case = Case(BY_NAME[name], True, "map", False)
    assert_same_updates(case, weights=rng.random(300), labels=labels)


@pytest.mark.parametrize("entry", [e for e in REGISTRY if e.has("mixture")], ids=lambda e: e.name)
def test_the_search(entry):
    case = Case(entry, True, "map", False)
    on_card, on_cpu = (case.fit(case.rows(), starts=8, device=each) for each in (CARD, "cpu"))
    assert on_card.log_posterior > on_cpu.log_posterior - 0.5


@cases(methods=["map"])
def test_queries(case):
    x = torch.tensor(case.rows())
    on_card, on_cpu = case.steps(x, 0, device=CARD), case.steps(x, 0)
    for query in "log_prob", "responsibilities", "impute":
        assert_close(getattr(on_card, query)(x.to(CARD)), getattr(on_cpu, query)(x))
    assert_close(on_card.mean, on_cpu.mean)
    assert on_card.predict(x.to(CARD)).device == CARD
    assert on_card.log_prob(on_card.sample(50, seed=0)).isfinite().all()
    if case.entry.has("marginals"):
        given = {0: float(x[:, 0].nanmedian())}
        assert_close(on_card.condition(given).mean, on_cpu.condition(given).mean)
        assert_close(on_card.marginal([1]).mean, on_cpu.marginal([1]).mean)


@pytest.mark.parametrize("name", ["full", "diag", "student", "bernoulli"])
def test_a_pyro_pair_trains_as_on_the_cpu(name):
    def losses(device):
        problem = from_truth(name)
        x = problem["x"].to(device)
        model, guide = px.pair(problem["family"], x, init=problem["init"])
        svi = pyro.infer.SVI(model, guide, pyro.optim.Adam({"lr": 0.01}), pyro.infer.Trace_ELBO())
        return [svi.step(x) for _ in range(5)]

    assert losses(CARD) == pytest.approx(losses("cpu"), rel=1e-7)


@pytest.mark.parametrize("place", [{}, {"offset": 1e4}, {"far": 1e3}, {"weighted": True}], ids=str)
@pytest.mark.parametrize(
    "structure, d, k",
    [
        ("full", 3, 32),
        ("tied", 8, 11),
        ("full", 16, 32),
        ("full", 50, 16),
        ("full", 128, 8),
        ("diag", 64, 256),
        ("spherical", 128, 200),
        ("spherical", 768, 8),
    ],
)
def test_large_passes_are_within_the_limits(structure, d, k, place):
    rows, weights, term = gaussians(structure, 200_003, d, k, device=CARD, **place)
    want, got = (path.statistics(rows, weights, [term]) for path in (blocked, kernels))
    assert_within_limits(got, want, term)
    assert_close(kernels.statistics(rows, weights, [term]), got, 0)
    if (in_float64 := products.statistics(rows, weights, [term])) is not None:
        assert_within_limits(in_float64, want, term)
    if choice.supports_triton(CARD) and torch.cuda.get_device_capability(CARD) == (9, 0):
        declined = float32.statistics(rows, weights, [term]) is None
        assert declined == (term.diagonal and "far" in place)


@pytest.mark.parametrize("method", ["map", "mle", "vb"])
@pytest.mark.parametrize("name", [*STRUCTURES, "bernoulli"])
def test_a_graph_is_replayed_and_changes_nothing(monkeypatch, name, method):
    problem, steppers = from_truth(name, method) | {"max_iter": 30, "device": CARD}, []

    def watched(objective):
        steppers.append(captured.CapturedStep(objective))
        return steppers[-1]

    monkeypatch.setattr(loop, "stepper", watched)
    replayed = px.fit(**problem)
    assert steppers[0].graph is not None
    assert steppers[0].graph.verified
    monkeypatch.setattr(loop, "stepper", lambda objective: objective.step)
    assert_close(replayed.params, px.fit(**problem).params, 1e-10)


def test_a_capture_that_cuda_voids_leaves_the_card_usable():
    def waits_when_captured():
        if torch.cuda.is_current_stream_capturing():
            torch.cuda.current_stream().synchronize()

    with pytest.raises(RuntimeError):
        graphs.record(waits_when_captured, CARD)
    assert torch.cuda.current_stream(CARD) == torch.cuda.default_stream(CARD)
    x = torch.randn(5, device=CARD)
    replay, doubled = graphs.record(lambda: 2 * x, CARD)
    x += 1
    replay()
    assert torch.equal(doubled, 2 * x)


@pytest.mark.parametrize("options", [{"device": CARD}, {"pin_memory": True}], ids=str)
def test_a_reused_buffer_gives_the_right_fit(options):
    batches = ReusedBuffer(torch.empty(2**21, 1, **options))
    fit = px.fit(px.Gaussian(), batches, method="mle", device=CARD)
    assert float(fit.mean) == pytest.approx(10, abs=1e-4)


@cases(methods=["map"], gaps=[False])
def test_seeded_draws_leave_the_global_generator_alone(case):
    fit, state = case.steps(case.rows(), 0, device=CARD), torch.cuda.get_rng_state(CARD)
    assert torch.equal(fit.sample(50, seed=1), fit.sample(50, seed=1))
    assert fit.outliers(case.rows()).float().mean() < 0.05
    assert torch.equal(state, torch.cuda.get_rng_state(CARD))


def test_autocast_changes_nothing():
    x, family = torch.randn(500, 3, device=CARD).cumsum(1), px.Mixture(px.Gaussian(), 2)
    with torch.autocast("cuda"):
        inside = px.fit(family, x, starts=4)
    assert inside.bic == pytest.approx(px.fit(family, x, starts=4).bic, abs=1e-3)


def test_a_table_with_named_arguments_and_its_queries():
    frame, group = make_frame(0)
    frame = frame.assign(w=1 + group, kind=None)
    frame.loc[:40, "kind"] = ["ant" if each else "bee" for each in group[:41]]
    options = {"sampling_weights": "w", "labels": "kind", "method": "mle", "starts": 2}
    on_gpu, on_cpu = (px.fit(MIXED, frame, device=each, **options) for each in (CARD, "cpu"))
    assert_close(on_gpu.params, on_cpu.params, 1e-3)
    assert on_gpu.rules()["lift"] == pytest.approx(on_cpu.rules()["lift"], abs=1e-2)
    assert_close(on_gpu.relevance(), on_cpu.relevance(), 1e-2)
    with pytest.warns(UserWarning, match="Unseen"):
        assert on_gpu.log_prob(frame.assign(soil="sand")).isneginf().all()
    assert on_gpu.impute(frame)["soil"].equals(on_cpu.impute(frame)["soil"])
