"""One thread pool for the serial, GIL-free Numba kernels.

Numba's own `parallel=True` would load a second OpenMP runtime beside torch's, and is not safe
after a fork.
"""

import contextlib
import ctypes
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

OMP_PAUSE_SOFT = 1
_lent = threading.local()
_torch = ctypes.CDLL(torch._C.__file__)  # through which the libraries that it links are reached


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="pyromix")


def _stop_openmp_threads() -> None:
    """Torch starts them again when it next needs them."""
    if hasattr(_torch, "omp_pause_resource_all"):
        _torch.omp_pause_resource_all(OMP_PAUSE_SOFT)


# A forked child has none of its parent's threads, and would wait for them for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_stop_openmp_threads, after_in_child=_pool.cache_clear)


def thread_count() -> int:
    """How many threads the user allows."""
    return getattr(_lent, "threads", 0) or torch.get_num_threads()


@contextlib.contextmanager
def lent_by_torch(wanted: bool = True) -> Iterator[None]:
    """Run this thread's torch operations serially for a while, and leave the cores to the pool.

    After even a tiny parallel operation, torch's workers spin for milliseconds. Between short
    passes that would halve the pool's speed. `torch.set_num_threads` cannot serve here: it also
    switches MKL, for good, to a mode in which a batched `torch.linalg.solve` can hang.
    """
    threads = torch.get_num_threads()
    if threads == 1 or not wanted or not hasattr(_torch, "omp_set_num_threads"):
        yield
        return
    limit_mkl = getattr(_torch, "MKL_Set_Num_Threads_Local", int)  # not every build has MKL
    _lent.threads, before = threads, limit_mkl(1)
    try:
        _torch.omp_set_num_threads(1)
        yield
    finally:
        _lent.threads = 0
        _torch.omp_set_num_threads(threads)
        limit_mkl(before)


def thread_map[Job, Result](work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """`work` applied to each job, in order, on at most `thread_count()` threads."""
    threads = thread_count()
    if threads == 1 or len(jobs) <= 1:
        return [work(job) for job in jobs]
    # Waking a thread costs as much as a short job, so each is woken once and the caller works too.
    queue, results = deque(enumerate(jobs)), {}

    def drain() -> None:
        try:
            while True:
                try:
                    index, job = queue.popleft()
                except IndexError:
                    return
                results[index] = work(job)
        finally:
            queue.clear()  # after an error or Ctrl-C, the others stop too

    helpers = [_pool(threads - 1).submit(drain) for _ in range(min(threads, len(jobs)) - 1)]
    drain()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return [results[index] for index in range(len(jobs))]
