"""Draws from the compiled route and from torch's have the right law."""

import numpy as np
import pytest
import torch
from scipy import stats

import pyromix as px
from pyromix.kernels import draws


@pytest.fixture(params=[0, 2**62], ids=["compiled", "torch"], autouse=True)
def route(request, monkeypatch):
    monkeypatch.setattr(draws, "FUSED_CELLS", request.param)


def test_choices_follow_their_lines():
    probs = torch.tensor([[0.2, 0, 0.5, 0.3, 0], [0, 0, 0, 0, 1], [0.1, 0.6, 0.1, 0.1, 0.1]])
    which = torch.randint(3, (90_001,))
    chosen = draws.choose(probs.double(), which)
    for line, p in enumerate(probs.double().numpy()):
        counts = chosen[which == line].bincount(minlength=5).numpy()
        assert (counts[p == 0] == 0).all()
        np.testing.assert_allclose(counts / counts.sum(), p, atol=0.012)


@pytest.mark.parametrize("d, diagonal", [(1, False), (3, False), (3, True), (37, False)])
def test_rows_are_independent_gaussians(d, diagonal):
    loc, n = torch.randn(3, d).double(), 300_001 // d
    root = (torch.randn(3, d, d).double() / d).tril(-1) + torch.diag_embed(1 + loc.abs())
    if diagonal:
        root = torch.diag_embed(root.diagonal(0, 1, 2))
    which, scales = torch.randint(3, (n,)), 0.5 + torch.rand(n).double()
    rows = draws.normal_rows(loc, root.diagonal(0, 1, 2) if diagonal else root, which, scales)
    white = torch.cat(
        [((rows - loc[c]) / scales[:, None])[which == c] @ root[c].inverse().T for c in range(3)]
    )
    assert stats.kstest(white.flatten().numpy(), "norm").pvalue > 1e-3
    assert len(white.unique()) == white.numel()
    torch.testing.assert_close(white.T @ white / n, torch.eye(d).double(), atol=6 / n**0.5, rtol=0)


def test_a_seed_gives_the_same_rows_on_any_number_of_threads():
    density = px.Density(px.Gaussian(), {"loc": [0, 1], "covariance": [[2, 1], [1, 2]]})
    before, results = torch.get_num_threads(), []
    try:
        for threads in 1, 3:
            torch.set_num_threads(threads)
            results.append(density.sample(100_000, seed=4))
    finally:
        torch.set_num_threads(before)
    assert torch.equal(*results)
    assert not torch.equal(results[0], density.sample(100_000, seed=5))
