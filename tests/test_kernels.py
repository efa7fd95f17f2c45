"""The fused pass agrees with the float64 torch pass, term by term."""

import itertools

import pytest
import torch

from pyromix import kernels
from pyromix.data.hashing import hash_rows
from pyromix.data.rows import Rows
from pyromix.kernels import blocked, fused
from pyromix.kernels.terms import Linear, Lookup, Quadratic
from pyromix.kernels.terms.radial import GAUSSIAN, LaplaceRadial, StudentRadial

RUNS = 2


@pytest.fixture(autouse=True)
def tied_kernel_on_few_rows(monkeypatch):
    monkeypatch.setattr(fused.tied, "LEAST_WORK", 0)


def rand(*shape):
    return torch.rand(*shape, dtype=torch.float64)


def quadratic(n, d, k, structure, radial):
    loc = 4 * rand(RUNS, k, d)
    x = loc[0, torch.randint(k, (n,))] + torch.randn(n, d)
    root = torch.randn(RUNS, 1 if structure == "tied" else k, d, 2 * d + 3).double()
    covariance = root @ root.mT / (2 * d + 3)
    diagonal = structure in ("diag", "spherical")
    if diagonal:
        covariance = 0.5 + rand(RUNS, k, d if structure == "diag" else 1)
    radials = {
        "gaussian": GAUSSIAN,
        "student": StudentRadial(2 + 20 * rand(RUNS, k, 1)),
        "laplace": LaplaceRadial(),
    }
    return x, Quadratic(loc, covariance, diagonal, radials[radial])


def assert_passes_agree(x, terms, k, gaps, tolerance=1e-10, labelled=True):
    if gaps:
        x = x.masked_fill(torch.rand(x.shape) < 0.25, torch.nan)
    weights = rand(RUNS, k).add(0.1).softmax(-1)
    labels = torch.randint(-3 * k, k, (RUNS, len(x))).clamp(min=-1).int() if labelled else None
    rows = Rows(x, gaps, 0.1 + rand(len(x)), labels)
    assert kernels.backend(rows, terms) is fused
    got, want = (backend.statistics(rows, weights, terms) for backend in (fused, blocked))
    if isinstance(terms[0], Quadratic) and terms[0].covariance.shape[1] < k:
        for each in got, want:
            each.sums[0] = each.sums[0]._replace(second=each.sums[0].second.sum(1))
    for a, b in zip(*(itertools.chain(each[:3], *each.sums) for each in (got, want)), strict=True):
        torch.testing.assert_close(a, b, rtol=tolerance, atol=tolerance * len(x) / k)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("structure", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("n, d, k", [(1, 1, 1), (300, 3, 2), (1025, 6, 11), (700, 21, 5)])
def test_gaussian(n, d, k, structure, gaps):
    x, term = quadratic(n, d, k, structure, "gaussian")
    assert_passes_agree(x, [term], k, gaps)


@pytest.mark.parametrize("structure", ["full", "diag"])
@pytest.mark.parametrize(
    "radial, gaps", [("student", False), ("student", True), ("laplace", False)]
)
def test_other_radials(structure, radial, gaps):
    x, term = quadratic(900, 5, 3, structure, radial)
    assert_passes_agree(x, [term], 3, gaps)


@pytest.mark.parametrize("offset", [0, 1e4])
@pytest.mark.parametrize(
    "structure, radial, d, gaps",
    [
        ("full", "gaussian", 40, False),
        ("full", "gaussian", 7, True),
        ("full", "student", 7, False),
        ("tied", "gaussian", 37, False),
        ("tied", "student", 9, False),
        ("diag", "gaussian", 7, True),
    ],
)
def test_float32(structure, radial, d, gaps, offset):
    x, term = quadratic(5000, d, 4, structure, radial)
    term.loc += offset
    assert_passes_agree((x + offset).float(), [term], 4, gaps, 2e-5, labelled=False)


@pytest.mark.parametrize("apart", [1, 30, 3e3, 3e5])
def test_tied_components_may_be_far_apart(apart):
    _, term = quadratic(1, 10, 3, "tied", "gaussian")
    term.loc = (apart * term.loc[:1]).expand(RUNS, -1, -1)
    x = term.loc[0, torch.randint(3, (3000,))] + torch.randn(3000, 10)
    assert_passes_agree(x.float(), [term], 3, False, 5e-5, labelled=False)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("n, d, k, size", [(5, 3, 1, 2), (999, 130, 10, 2), (600, 7, 3, 40)])
def test_lookup(n, d, k, size, gaps):
    x = torch.randint(size, (n, d))
    term = Lookup(rand(RUNS, k, d, size).log_softmax(-1))
    assert_passes_agree(x.float() if gaps else x, [term], k, gaps)


@pytest.mark.parametrize("gaps", [False, True])
def test_linear(gaps):
    rate = (9 * rand(RUNS, 3, 1).div(100).add(rand(5))).exp()
    x = torch.poisson(rate[0, torch.randint(3, (500,))])
    assert_passes_agree(x, [Linear(rate.log(), -rate, factorial=True)], 3, gaps, 1e-8)


@pytest.mark.parametrize(
    "d, dtype, tolerance", [(13, torch.float32, 2e-5), (21, torch.float64, 1e-10)]
)
def test_rows_that_do_not_matter_are_skipped(d, dtype, tolerance):
    _, term = quadratic(1, d, 6, "full", "gaussian")
    term.loc = (5 * term.loc[:1]).expand(RUNS, -1, -1)
    x = term.loc[0, torch.randint(6, (3001,))] + torch.randn(3001, d)
    assert_passes_agree(x.to(dtype), [term], 6, False, tolerance, labelled=False)


def test_several_terms_share_a_pass():
    numbers, first = quadratic(800, 3, 4, "full", "gaussian")
    second = Lookup(rand(RUNS, 4, 2, 3).log_softmax(-1), columns=(0, 4))
    first.columns = (1, 2, 3)
    codes = torch.randint(3, (800, 2))
    x = torch.cat([codes[:, :1], numbers, codes[:, 1:]], 1)
    assert_passes_agree(x, [first, second], 4, gaps=True)


def test_sums_do_not_depend_on_the_thread_count():
    x, term = quadratic(100_000, 4, 6, "full", "gaussian")
    arguments = Rows(x), rand(RUNS, 6).softmax(-1), [term]
    threads, results = torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            results.append(kernels.statistics(*arguments).sums[0].second)
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*results)


@pytest.mark.parametrize(
    "d, dtype", [(3, torch.float64), (21, torch.float32), (150, torch.float32)]
)
def test_rows_may_be_held_by_column(d, dtype):
    x, term = quadratic(4100, d, 2, "full", "gaussian")
    assert_passes_agree(x.to(dtype).T.contiguous().T, [term], 2, False, 5e-5, labelled=False)


def test_gaps_are_filled_alike():
    x, term = quadratic(700, 7, 11, "full", "gaussian")
    term = Quadratic(term.loc[:1], term.covariance[:1], False)
    arguments = x.masked_fill(rand(700, 7) < 0.3, torch.nan), term, rand(700, 11).softmax(1)
    torch.testing.assert_close(fused.fill_gaps(*arguments), blocked.fill_gaps(*arguments))


@pytest.mark.parametrize("d", [1, 5, 40])
def test_compiled_hashes_are_torchs(d):
    x = torch.randn(99, d).round(decimals=1).masked_fill(rand(99, d) < 0.2, torch.nan)
    for held in x, x.double(), x.T.contiguous().T, x.repeat(1, 2)[:, :d]:
        assert torch.equal(hash_rows(held, many=True), hash_rows(x))


@pytest.mark.parametrize(
    "structure, d, k", [("full", 131, 1), ("full", 16, 8), ("full", 32, 4), ("tied", 130, 2)]
)
def test_far_rows_of_little_weight_are_not_skipped(structure, d, k):
    _, term = quadratic(1, d, k, structure, "student")
    term.loc = term.loc[:1].expand(RUNS, -1, -1)
    noise = torch.randn(4001, d)
    noise[::20] *= 1e3
    x = (term.loc[0, torch.randint(k, (4001,))] + noise).float()
    assert_passes_agree(x, [term], k, False, 2e-4, labelled=False)
