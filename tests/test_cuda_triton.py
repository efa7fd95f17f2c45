"""The Triton kernels without a card: run in the interpreter, and compiled for sm_90.

Triton must be told to interpret before it is imported, so those tests get a process of their own.
"""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from test_cuda_paths import CPU, assert_within_limits, gaussians

from pyromix.kernels import blocked, cuda
from pyromix.kernels.cuda import graphs
from pyromix.kernels.cuda.float32 import choice, launch

triton = pytest.importorskip("triton")
INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"
outer = pytest.mark.skipif(INTERPRETING, reason="needs the compiler")


@outer
def test_in_the_interpreter():
    command = [sys.executable, "-m", "pytest", "-q", f"{__file__}::TestInterpreted"]
    environment = os.environ | {"TRITON_INTERPRET": "1", "PYTEST_ADDOPTS": ""}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
def mended_interpreter(monkeypatch):
    """It lacks bfloat16 arithmetic, and with NumPy 2.4 cannot loop to a run-time bound."""
    import triton.language as tl
    from triton.runtime import interpreter

    builder, handle = interpreter.InterpreterBuilder, interpreter.TensorHandle
    cast, binary, dot = builder.cast_impl, builder.binary_op, builder.create_dot
    patch_tensor = interpreter._patch_lang_tensor

    def widened(value):
        if value.dtype.scalar != tl.bfloat16:
            return value
        return handle((value.data.astype(np.uint32) << 16).view(np.float32), tl.float32)

    def narrowed(value):
        bits = value.data.view(np.uint32)
        return handle(((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16), tl.bfloat16)

    def cast_impl(self, value, to):
        return narrowed(value) if to.scalar == tl.bfloat16 else cast(self, widened(value), to)

    def binary_op(self, a, b, operation):
        result = binary(self, widened(a), widened(b), operation)
        return narrowed(result) if a.dtype.scalar == tl.bfloat16 else result

    def create_dot(self, a, b, *rest):
        return dot(self, widened(a), widened(b), *rest)

    def patch_index(tensor, scope):
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    for method in cast_impl, binary_op, create_dot:
        monkeypatch.setattr(builder, method.__name__, method)
    monkeypatch.setattr(interpreter, "_patch_lang_tensor", patch_index)
    with np.errstate(all="ignore"):
        yield


@pytest.mark.filterwarnings("ignore:All-NaN slice")
@pytest.mark.usefixtures("mended_interpreter")
class TestInterpreted:
    __test__ = INTERPRETING

    @pytest.mark.parametrize(
        "kernel, structure, d, k, options",
        [
            ("small", "full", 1, 1, {}),
            ("small", "full", 3, 3, {"offset": 1e4, "weighted": True}),
            ("small", "tied", 2, 4, {"far": 1e3, "runs": 2}),
            ("wide", "full", 16, 3, {"offset": 1e4}),
            ("wide", "tied", 40, 4, {"far": 1e3, "weighted": True}),
            ("wide", "full", 70, 2, {}),
            ("diagonal", "diag", 70, 3, {"offset": 1e4, "weighted": True}),
            ("diagonal", "diag", 1, 2, {"runs": 2}),
            ("diagonal", "spherical", 20, 130, {"offset": 1e4}),
            ("diagonal", "spherical", 5, 3, {"weighted": True}),
        ],
    )
    def test_kernels_are_within_the_limits(self, kernel, structure, d, k, options):
        rows, weights, term = gaussians(structure, max(601, 12 * k), d, k, **options)
        got, trusted = launch.statistics(kernel, rows, weights, term)
        assert trusted
        assert_within_limits(got, blocked.statistics(rows, weights, [term]), term)

    @pytest.mark.parametrize("kernel", ["small", "wide", "diagonal"])
    def test_strided_rows_in_several_blocks(self, monkeypatch, kernel):
        monkeypatch.setattr(blocked, "CPU_CELLS", 1024)
        structure = "diag" if kernel == "diagonal" else "full"
        rows, weights, term = gaussians(structure, 2100, 2, 2, weighted=True)
        rows = replace(rows, x=rows.x.T.contiguous().T)
        got, _ = launch.statistics(kernel, rows, weights, term)
        assert_within_limits(got, blocked.statistics(rows, weights, [term]), term)

    @pytest.mark.parametrize("kernel", ["small", "wide", "diagonal"])
    @pytest.mark.parametrize("trouble", ["jump", "dead", "flat", "units", "outlier", "failed"])
    def test_the_guards_notice(self, kernel, trouble):
        rows, weights, term = gaussians("diag" if kernel == "diagonal" else "full", 200, 2, 2)
        if trouble == "jump":
            term.loc += 300
        elif trouble == "dead":
            term.loc[:, 0] += 15
        elif trouble == "flat":
            rows.x[:, 1] = 1 + 1e-4 * rows.x[:, 1]
        elif trouble == "units":
            rows.x.mul_(1e-22), term.loc.mul_(1e-22), term.covariance.mul_(1e-44)
        elif trouble == "outlier":
            rows.x[0] = 1e30
        else:
            term.covariance[0, 0] *= -1
        assert not launch.statistics(kernel, rows, weights, term)[1]

    @pytest.mark.parametrize(
        "structure, d, far",
        [("full", 2, 0), ("full", 9, 0), ("diag", 9, 0), ("diag", 9, 1e3), ("spherical", 9, 1e3)],
    )
    def test_the_whole_route_with_its_trial(self, monkeypatch, structure, d, far):
        monkeypatch.setattr(choice, "supports_triton", lambda device: True)
        monkeypatch.setattr(choice, "FEWEST_ROWS", 0)
        monkeypatch.setattr(choice, "LEAST_WORK", 0)
        rows, weights, term = gaussians(structure, 300, d, 4, far=far)
        got, want = (path.statistics(rows, weights, [term]) for path in (cuda, blocked))
        assert choice.works(choice.variant_for(rows, term), CPU)
        assert_within_limits(got, want, term)
        assert torch.allclose(got.count, want.count, rtol=1e-9) == bool(far)  # float64 if far


class StubDriver:
    def get_current_device(self):
        return "stub"

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return triton.backends.compiler.GPUTarget("cuda", 90, 32)


@outer
@pytest.mark.parametrize(
    "kernel, structure, d, k, weighted",
    [
        ("small", "full", 3, 8, False),
        ("small", "full", 2, 1, True),
        ("wide", "full", 16, 32, True),
        ("wide", "full", 128, 2, False),
        ("diagonal", "diag", 64, 256, True),
        ("diagonal", "spherical", 128, 256, False),
    ],
)
def test_kernels_compile_for_sm_90_and_can_be_captured(
    monkeypatch, kernel, structure, d, k, weighted
):
    compiled, run = [], triton.JITFunction.run

    def compile_only(self, *args, warmup, **options):
        compiled.append(run(self, *args, warmup=True, **options))

    monkeypatch.setattr(triton.runtime.driver, "_active", StubDriver())
    monkeypatch.setattr(triton.JITFunction, "run", compile_only)
    problem = gaussians(structure, 300, d, k, weighted=weighted)
    launch.statistics(kernel, *problem)
    with graphs.OnlyCapturable(CPU):
        launch.statistics(kernel, *problem)
    assert compiled
    assert all(each.asm["cubin"] and each.metadata.shared <= 227 * 1024 for each in compiled)
