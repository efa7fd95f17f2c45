"""Threads, forks, autocast, full disks and memory."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from registry import mixture
from test_laws import assert_same_fit, densities, with_gaps

import pyromix as px

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and resource limits")
PRELUDE = """
import resource, numpy as np, pandas as pd, psutil, pytest, torch, pyromix as px
rng = np.random.default_rng(0)
def fit_briefly(family, x, k=5):
    return px.fit(px.Mixture(family, k), x, starts=1, max_iter=2, tol=0)
"""


def run_script(code, **options):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=280, **options)
    assert process.returncode == 0, process.stdout + process.stderr


@densities()
def test_seeded_queries_never_use_the_global_generator(case, monkeypatch):
    density, x = case.source, case.rows(30)
    queries = [lambda: density.sample(5, seed=1), lambda: density.sample(2000, seed=1)]
    if case.entry.has("marginals"):
        queries += [lambda: density.impute(with_gaps(x), draws=2, seed=1), density.relevance]
    monkeypatch.setattr(torch, "set_rng_state", None)  # restoring it would undo others' draws
    for query in [*queries, lambda: density.outliers(x, 0.2)]:
        state, first = torch.get_rng_state(), query()
        assert torch.equal(state, torch.get_rng_state())
        torch.rand(1)
        assert torch.equal(first, query())


def test_threads_do_not_disturb_each_other():
    density = mixture("student")[0]
    expected = density.sample(500, seed=1)

    def draw(_):
        return torch.equal(density.sample(500, seed=1), expected), float(density.sample(1)[0, 0])

    with ThreadPoolExecutor(4) as pool:
        is_same, unseeded = zip(*pool.map(draw, range(200)), strict=True)
    assert all(is_same) and len(set(unseeded)) == 200


def test_autocast_changes_nothing(rng):
    x = torch.tensor(rng.normal(size=(300, 3)).cumsum(1), dtype=torch.float32)

    def compute():
        fit, (loc, cov) = px.fit(px.Mixture(px.Gaussian(), 3), x), px.gaussian.mle(x)
        image = px.gaussian.affine(loc, cov, x[:2], 0.0).covariance
        return fit, [image, px.gaussian.log_prob(x.repeat(30, 1), loc, cov), fit.log_prob(x)]

    with torch.autocast("cpu", torch.bfloat16):
        inside = compute()
    outside = compute()
    assert_same_fit(inside[0], outside[0], 0)
    torch.testing.assert_close(inside[1], outside[1], rtol=0, atol=0)


@linux_only
def test_a_forked_child_can_fit_with_all_its_threads():
    run_script("""
        import multiprocessing
        torch.set_num_threads(2)
        x = rng.normal(size=(50_000, 4))
        def job(k): return fit_briefly(px.Gaussian(), x, k).bic, torch.get_num_threads()
        expected = job(2)
        for _ in range(2):
            torch.ones(10**6).exp()
            with multiprocessing.get_context("fork").Pool(1) as pool:
                assert pool.apply_async(job, [2]).get(60) == expected
    """)


@linux_only
def test_a_full_disk_ends_neither_a_compilation_nor_a_fit(tmp_path):
    code = """
        import os, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, -1))
        x = rng.normal(size=(100, 2))
        with pytest.warns(UserWarning, match="checkpoint was not written"):
            fit = px.fit(px.Gaussian("diag"), x, method="mle", checkpoint="run.pt")
        assert np.allclose(fit.mean, x.mean(0))
        with pytest.raises(OSError, match="fit.pt"):
            fit.save("fit.pt")
        assert os.listdir() == ["cache"]
    """
    run_script(code, cwd=tmp_path, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")})


def test_a_save_needs_a_regular_file_of_any_legal_name(tmp_path):
    density = mixture("full")[0]
    density.save(tmp_path / ("n" * 250))
    assert px.load(tmp_path / ("n" * 250)).columns == [0, 1, 2]
    with pytest.raises(OSError, match="directory or a device"):
        density.save(tmp_path)


@linux_only
def test_queries_work_under_a_memory_cap_and_larger_jobs_are_refused():
    """Each query takes gigabytes if it holds a matrix, or every category, for each row."""
    run_script("""
        x = rng.normal(size=(2000, 120)); x[0, -1] = np.nan
        gaussian, student = fit_briefly(px.Gaussian(), x), fit_briefly(px.StudentT(), x[1:])
        shops = np.c_[rng.integers(2, size=(20_000, 20)), rng.integers(1000, size=20_000)] * 1.0
        joint, shops[::3, 0] = px.fit(px.JointCategorical(), shops), np.nan
        discrete, counts = fit_briefly(px.Categorical(), shops), rng.poisson(3, (4000, 9)) * 1.0
        poisson, counts[:, 1:] = fit_briefly(px.Poisson(), counts, 100), np.nan
        wide = fit_briefly(px.Gaussian("diag"), rng.normal(size=(300, 1000)), 100)
        half = list(range(100))
        queries = [
            lambda n: gaussian.conditional(x[:n], [0]).mean,
            lambda n: gaussian.conditional(x[:n], half).sample(),
            lambda n: gaussian.conditional(x[:n], half).variance,
            lambda n: student.conditional(x[:n], half).log_prob(torch.tensor(x[:n, half])),
            lambda n: discrete.impute(shops[:n]),
            lambda n: joint.impute(shops[:min(n, 600)]),
            lambda n: poisson.impute(counts[:n]),
        ]
        for query in queries:
            query(70)  # compiling takes address space too
        import scipy.sparse
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**29, -1))
        for query in queries:
            query(20_000)
        discrete.rules(), joint.rules(), wide.covariance

        for job in [
            lambda: px.fit(px.Mixture(px.Gaussian(), 2), np.eye(50, 2000)),
            lambda: px.fit(px.Mixture(px.Gaussian(), 2), np.eye(50, 100), starts=9000),
            lambda: px.compare(px.Gaussian(), np.eye(50, 3000)),
            lambda: px.select(px.Gaussian(), np.eye(50, 3000)),
            lambda: px.pair(px.Gaussian(), np.eye(50, 3000)),
            lambda: px.graphical_lasso_path(np.eye(50, 9000)),
            lambda: gaussian.sample(10**7),
            lambda: gaussian.impute(x, draws=1000),
            lambda: px.gaussian.sample([0.0], [[1.0]], 10**9),
        ]:
            with pytest.raises(ValueError, match="GB of memory"):
                job()
    """)


def test_a_container_limit_is_read(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("100000000\n")
    monkeypatch.setattr("pyromix.data.memory.CGROUP_LIMIT", tmp_path / "memory.max")
    with pytest.raises(ValueError, match=r"the limit here is 0\.1 GB"):
        px.fit(px.Gaussian(), np.eye(20, 1000))
