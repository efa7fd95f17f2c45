"""Recording torch calls as a CUDA graph, without ever attempting one that cannot be recorded."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_this_thread = threading.local()

# The calls that neither wait for the card nor copy from the host. A capture that met any other
# could fail half way, which torch does not clean up after; so what is not listed is refused.
_CAPTURABLE = """
    __get__ __getitem__ __len__ data_ptr dim numel size stride is_contiguous
    arange empty_like eye new_empty new_ones new_zeros ones_like triu_indices zeros_like
    bool double float long to clone contiguous copy fill index_copy masked_fill nan_to_num where
    cat diag diag_embed diagonal expand expand_as flatten narrow pad reshape split squeeze stack
    as_tensor broadcast_tensors take_along_dim transpose unbind unflatten unsqueeze view view_as
    abs add addcmul clamp div mul neg pow reciprocal rsqrt sqrt square sub maximum minimum
    __rdiv__ __rsub__ __rtruediv__ digamma exp lgamma log log1p polygamma xlogy
    __and__ __eq__ __iand__ __invert__ __or__ all any eq ge gt isfinite isnan le lt ne
    amax amin logsumexp mean softmax sum linalg_vector_norm
    addmv matmul linalg_vecdot linalg_cholesky_ex linalg_solve_ex linalg_solve_triangular
"""
CAPTURABLE = frozenset(_CAPTURABLE.split())


class NotCapturable(Exception):
    """A call needs the host."""


class OnlyCapturable(TorchFunctionMode):
    """Refuses, in this thread and before it is made, any torch call that a graph may not hold."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        name = name if name.startswith("__") else name.removesuffix("_")  # in place or not
        if name not in CAPTURABLE or self._needs_host(name, args, kwargs):
            raise NotCapturable(name)
        return func(*args, **kwargs)

    def _needs_host(self, name: str, args: Any, kwargs: Any) -> bool:
        given = [*args, *kwargs.values()]
        if name == "__getitem__":  # a list is copied to the card, and a mask is counted on the host
            given += (index := args[1] if isinstance(args[1], tuple) else args[1:])
            if any(isinstance(each, list) or _is_mask_or_scalar(each) for each in index):
                return True
        if name == "to" and not all(isinstance(each, Tensor | torch.dtype) for each in given):
            return True
        if name == "as_tensor":  # only as the no-op that torch's distributions make of it
            return not isinstance(args[0], Tensor) or {args[0].device, kwargs.get("device")} != {
                self.device
            }
        if name == "where" and len(given) == 1:
            return True
        if name == "masked_fill" and isinstance(given[-1], Tensor):
            return True
        return any(isinstance(each, Tensor) and each.device != self.device for each in given)


def record[T](call: Callable[[], T], device: torch.device) -> tuple[Callable[[], None], T]:
    """A function that repeats the work of `call`, and the result that it overwrites each time.

    Raises `NotCapturable` if `call` needs the host, and `RuntimeError` if CUDA refuses.
    """
    stream, graph = _side_stream(device), torch.cuda.CUDAGraph()

    def checked() -> T:
        with OnlyCapturable(device):
            return call()

    with torch.cuda.device(device), _without_magma():
        stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(stream):
                checked()  # a rehearsal, which also makes the libraries' handles for this stream
                stream.synchronize()
                torch.cuda.empty_cache()  # a capture cannot reclaim what earlier graphs held
                result = _capture(graph, checked)
        finally:
            torch.cuda.current_stream().wait_stream(stream)

    def replay() -> None:
        with torch.cuda.device(device):
            graph.replay()

    return replay, result


def _capture[T](graph: torch.cuda.CUDAGraph, call: Callable[[], T]) -> T:
    pool = torch.cuda.graph_pool_handle()
    _begin(graph, pool)
    try:
        return call()
    finally:
        try:
            graph.capture_end()
        except RuntimeError:
            _recover(pool)
            raise


def _begin(graph: torch.cuda.CUDAGraph, pool: Any) -> None:
    with torch.inference_mode(False):  # it makes generator state that others' graphs will share
        graph.capture_begin(pool, capture_error_mode="thread_local")


def _recover(pool: Any) -> None:
    """After CUDA has voided a capture, torch's allocator and generator think that it goes on."""
    with contextlib.suppress(RuntimeError, AttributeError):
        torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
    with contextlib.suppress(RuntimeError):
        trivial = torch.cuda.CUDAGraph()
        _begin(trivial, None)
        try:
            torch.zeros(1, device="cuda")
        finally:
            trivial.capture_end()


def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot be captured. Each new one costs a workspace, so one is kept."""
    streams = vars(_this_thread)
    if str(device) not in streams:
        streams[str(device)] = torch.cuda.Stream(device)
    return streams[str(device)]


@contextlib.contextmanager
def _without_magma() -> Iterator[None]:
    """For some batches torch solves with MAGMA, which waits for the card."""
    prefer = torch.backends.cuda.preferred_linalg_library
    with warnings.catch_warnings(action="ignore"):  # torch calls the setting experimental
        before = prefer()
        prefer("cusolver")
    try:
        yield
    finally:
        prefer(before)


def _is_mask_or_scalar(index: Any) -> bool:
    return isinstance(index, Tensor) and (index.dtype == torch.bool or index.ndim == 0)
