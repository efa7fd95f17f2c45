"""Batches, memory maps and ranks give the answer of the same rows in memory."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from registry import mixture
from test_laws import assert_same_fit, cases
from torch.utils.data import DataLoader, TensorDataset

import pyromix as px
from pyromix.data import sources, stream
from pyromix.workflow import problem

TWO = px.Mixture(px.Gaussian(), 2)


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    for module in sources, stream, problem:
        monkeypatch.setattr(module, "PART_CELLS", 2000)


@pytest.fixture
def x():
    return mixture("full")[0].sample(600, seed=0)


@cases(methods=["map"])
def test_batches_give_the_same_updates(case, rng):
    x, weights = case.rows(900), rng.integers(3, size=900)
    batches = [{"x": x[span], "weights": weights[span]} for span in np.s_[:1, 1:1, 1:700, 700:]]
    assert_same_fit(case.steps(batches), case.steps(x, weights=weights))


@pytest.mark.parametrize("method", ["map", "mle", "vb"])
@pytest.mark.parametrize("n", [500, 10_000, 40_000])
def test_a_search_over_sorted_batches(method, n, rng):
    labels = np.sort(rng.choice(3, n, p=[0.6, 0.38, 0.02]))
    x, family = 7 * np.eye(3)[labels] + rng.normal(size=(n, 3)), px.Mixture(px.Gaussian(), 3)
    fit = px.fit(family, np.array_split(x, 7), method=method)
    assert fit.log_posterior == pytest.approx(
        px.fit(family, x, method=method).log_posterior, abs=0.01
    )
    assert torch.equal(fit.predict(np.array_split(x, 3)), fit.predict(x))


def test_a_shuffled_loader_leaves_the_generator_alone(x):
    labels, state = (x[:, 0] > 2).long(), torch.get_rng_state()
    fit = px.fit(TWO, DataLoader(TensorDataset(x), batch_size=64, shuffle=True))
    assert torch.equal(state, torch.get_rng_state())
    assert fit.log_likelihood == pytest.approx(px.fit(TWO, x).log_likelihood)
    assert_same_fit(px.fit(TWO, x.split(50), labels=labels), px.fit(TWO, x, labels=labels))


def test_frames_whose_batches_lack_categories(rng):
    frame = pd.DataFrame({"size": rng.normal(size=90), "kind": np.repeat(["a", None, "b"], 30)})
    batches = [frame[30:60], frame[:30], frame[60:][["kind", "size"]]]
    fit = px.fit(px.Table(), batches)
    assert fit.categories == {"kind": ["a", "b"]}
    assert_same_fit(fit, px.fit(px.Table(), frame))


def test_a_loader_that_reuses_its_buffer(x):
    class Reusing:
        def __iter__(self):
            buffer = torch.empty(50, 3).double()
            return (buffer.copy_(batch) for batch in x.split(50))

    assert_same_fit(px.fit(px.Gaussian(), Reusing()), px.fit(px.Gaussian(), x))


def test_a_memory_map_is_never_copied_whole(tmp_path, rng):
    x = rng.normal(size=(250_000, 4)).astype(">f8")  # an order that torch cannot share
    np.save(tmp_path / "x.npy", x)
    want = px.fit(px.Gaussian(), x)
    tracemalloc.start()
    fit = px.fit(px.Gaussian(), np.load(tmp_path / "x.npy", mmap_mode="r"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4
    assert_same_fit(fit, want)


def test_bad_batches_are_named(x):
    class Once:
        batches = iter(x.split(100))

        def __iter__(self):
            return self.batches

    refused = {
        "only once": iter(x.split(100)),
        "same rows": Once(),
        "batch 1.*2 columns": [x, x[:, :2]],
        "batch 2.*inf in row 0": [x, x, x + torch.inf],
        "dict": DataLoader(TensorDataset(x, x[:, 0]), batch_size=9),
        r"\[rows, columns\]": TensorDataset(x),
    }
    for message, batches in refused.items():
        with pytest.raises((ValueError, TypeError), match=message):
            px.fit(TWO, batches)


RANK = """
import gc, pathlib, sys, numpy as np, pandas as pd, pytest, torch.distributed as td, pyromix as px
folder, rank = pathlib.Path(sys.argv[1]), int(sys.argv[2])
td.init_process_group("gloo", init_method=(folder / "meet").as_uri(), rank=rank, world_size=3)
frame, family = pd.read_pickle(folder / "x.pkl"), px.Mixture(px.Table(), 2)
shard, world = [frame[:4000], [], frame[4000:]][rank], {"group": td.group.WORLD}
for method in "map", "vb":
    px.fit(family, shard, method=method, **world).save(folder / f"{method}{rank}.pt")

px.data.stream.PART_CELLS = 1000  # or so few rows would be held, and not read again

class Failing:
    reads = 0
    def __iter__(self):
        self.reads += 1
        if rank == 2 and self.reads > 6:
            raise OSError("the disk is gone")
        yield frame[["a", "b"]][rank::3]

reductions, all_reduce = [], td.all_reduce
td.all_reduce = lambda *args, **options: reductions.append(all_reduce(*args, **options))
start, counts = px.load(folder / f"map{rank}.pt"), []
for passes in 1, 6:
    px.fit(family, shard, init=start, max_iter=passes, tol=0, **world)
    counts.append(len(reductions) - sum(counts))
assert counts[1] - counts[0] == 5

for message, x, options in [
    ("rank 2.*inf", frame.assign(a=np.inf) if rank == 2 else shard, {}),
    ("rank 0.*lacks|rank 2.*lacks", frame[["a"]] if rank == 2 else shard, {}),
    ("rank 1.*shape", np.ones((2, 2, 2)) if rank == 1 else shard, {}),
    ("same arguments", shard, {"seed": rank}),
    ("rank 2.*disk", Failing(), {"init": start.marginal(["a", "b"]), "max_iter": 9, "tol": 0}),
]:
    with pytest.raises((ValueError, OSError), match=message):
        px.fit(family, x, **options, **world)
del world  # gloo's threads end with the last reference to the group
gc.collect()
td.destroy_process_group()
"""


def test_ranks_end_with_the_same_bits_or_the_same_error(tmp_path, rng):
    side = np.arange(15_000) >= 4000
    frame = pd.DataFrame(rng.normal(size=(15_000, 2)) + 4 * side[:, None], columns=["a", "b"])
    frame["kind"] = np.where(side, rng.choice(["y", "z"], 15_000), "x")
    frame.to_pickle(tmp_path / "x.pkl")
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    env = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback}
    ranks = [
        subprocess.Popen([sys.executable, "-c", RANK, tmp_path, str(i)], env=env) for i in range(3)
    ]
    try:
        assert [rank.wait(timeout=200) for rank in ranks] == [0, 0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    for method in "map", "vb":
        fits = [px.load(tmp_path / f"{method}{rank}.pt") for rank in range(3)]
        for other in fits[1:]:
            torch.testing.assert_close(other.params, fits[0].params, rtol=0, atol=0)
        alone = px.fit(px.Mixture(px.Table(), 2), frame, method=method)
        assert fits[0].log_posterior == pytest.approx(alone.log_posterior, abs=0.01)


def test_an_unseen_category_is_marked_in_its_own_batch():
    fit = px.fit(px.Categorical(), pd.DataFrame({"c": [*"aab"]}))
    batches = [pd.DataFrame({"c": [*text]}) for text in ("ab", "bza", "a")]
    with pytest.warns(UserWarning, match="Unseen"):
        assert fit.log_prob(batches).exp().tolist() == pytest.approx([0.6, 0.4, 0.4, 0, 0.6, 0.6])
