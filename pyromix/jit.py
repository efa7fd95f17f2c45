"""Compiling a function with Numba, once for all later processes."""

import contextlib
import functools
import hashlib
import pathlib
from collections.abc import Callable
from typing import Any

import numba
from numba.core.caching import FunctionCache


def cached(function: Callable[..., Any], **options: Any) -> Any:
    """A compiled function that runs without the GIL. Numba keeps it beside its source or, if that
    is read-only, in the user's cache."""
    # Numba notices a change to the function's own file, but not to the files that it calls. The
    # name is also that of the cache's file.
    function.__qualname__ += f"_{_digest(pathlib.Path(function.__code__.co_filename).parent)}"
    compiled = numba.njit(nogil=True, **options)(function)
    with contextlib.suppress(RuntimeError):  # neither is writable, so each process compiles its own
        compiled._cache = _OptionalCache(function)
    return compiled


class _OptionalCache(FunctionCache):
    """Numba's cache, except that a full disk does not fail the call that compiled."""

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, result)


@functools.cache
def _digest(folder: pathlib.Path) -> str:
    sources = b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))
    return hashlib.sha256(sources).hexdigest()[:12]
