"""The manual's examples run, and its links lead somewhere.

A `python` block runs with its page. A `py` block needs more set-up, and has a test of its own.
"""

import os
import pathlib
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
import registry
import test_laws
import torch
from numpy.testing import assert_allclose

import pyromix as px

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read_blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    for target in re.findall(r"\]\(([\w/.-]+\.(?:md|png))", text):
        assert (page.parent / target).exists(), target
    monkeypatch.chdir(tmp_path)
    exec("\n".join(read_blocks(page, "python")), {"__name__": "example"})


def test_every_py_block_has_a_test():
    pages = [page.name for page in PAGES for _ in read_blocks(page, "py")]
    assert pages == ["add-a-family.md", "cuda.md", "scale.md"]


def test_the_registry_line_matches_the_example_family(monkeypatch):
    example = {"__name__": "example"}
    exec(read_blocks("add-a-family.md", "python")[0], example)
    monkeypatch.setattr(registry.pkgutil, "resolve_name", lambda name: example["Geometric"])
    namespace = dict(vars(registry))
    exec(read_blocks("add-a-family.md", "py")[0], namespace)
    case = test_laws.Case(namespace["REGISTRY"][0], mixed=True, method="map", gaps=True)
    test_laws.test_1_scores_match_the_independent_density(case)
    test_laws.test_5_a_fit_to_its_own_samples_recovers_the_model(case)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_cuda_example():
    namespace = {"px": px, "x": torch.randn(2000, 2)}
    exec(read_blocks("cuda.md", "py")[0], namespace)
    assert namespace["fit"].params["loc"].is_cuda


def test_the_torchrun_script(tmp_path, rng):
    (tmp_path / "train.py").write_text(read_blocks("scale.md", "py")[0].replace("k=32", "k=2"))
    for rank in range(2):
        np.save(tmp_path / f"part{rank}.npy", rng.normal(10 * rank, 1, (300 - 200 * rank, 2)))
    command = re.search(r"torchrun (--standalone.*)", read_blocks("scale.md", "sh")[0])[1]
    options = ["--local-addr=127.0.0.1", *shlex.split(command.replace("node=4", "node=2"))]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *options],
        cwd=tmp_path,
        env=os.environ | loopback,
        timeout=200,
        check=True,
    )
    assert_allclose(px.load(tmp_path / "fit.pt").params["weights"].sort().values, [0.25, 0.75])
