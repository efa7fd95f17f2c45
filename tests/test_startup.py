"""What a new process imports and compiles."""

import subprocess
import sys

import torch
from numba.core import caching

import pyromix as px
from pyromix import jit
from pyromix.kernels.fused.sweep import sweep


def test_a_fit_imports_no_extra_and_nothing_slow():
    program = """
import sys, torch, pyromix as px
px.fit(px.Mixture(px.Gaussian(), 2), torch.randn(50, 2))
loaded = {"matplotlib", "sklearn", "pandas", "polars", "sympy", "scipy.optimize"} & set(sys.modules)
assert not loaded, loaded
assert px.plot.density and px.estimators.GaussianMixture
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=300)


def test_a_new_column_count_compiles_nothing():
    counts = []
    for covariance, d in ("full", 2), ("full", 13), ("tied", 9), ("full", 70):
        family = px.Mixture(px.Gaussian(covariance), 2)
        px.fit(family, torch.randn(300, d), starts=1, max_iter=2, tol=0)
        counts.append(len(sweep.signatures))
    assert len(set(counts)) == 1


def test_kernels_run_where_no_cache_can_be_written(monkeypatch):
    def refuse(self):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    assert jit.cached(lambda a, b: a * b)(6, 7) == 42
