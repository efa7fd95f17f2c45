"""How the fused kernels are compiled and cached."""

import functools
from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import overload_method, register_jitable

from pyromix import jit

# Kernels allocate nothing, so reference counting (`_nrt`) would only cost time.
OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
# A real call would copy every array in a kernel's tuple.
INLINED = OPTIONS | {"forceinline": True}


def entry_point[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Let Python call a compiled function."""
    return jit.cached(function, **OPTIONS, **options)


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Let compiled code call a function."""
    return register_jitable(**INLINED)(function)


def compiled_apart[Function: Callable[..., Any]](function: Function) -> Function:
    """The same, for a long function of a few arrays: one copy of it serves all callers."""
    return register_jitable(**OPTIONS)(function)


_methods: set[str] = set()


def compiled_method[Function: Callable[..., Any]](method: Function) -> Function:
    """Let compiled code call a method of a named tuple; the call is resolved when compiling."""
    name = method.__name__

    @functools.wraps(method)
    def choose(self: Any, *args: Any) -> Any:
        return getattr(self.instance_class, name, None)

    if name not in _methods:
        _methods.add(name)
        overload_method(types.BaseNamedTuple, name, jit_options=INLINED, strict=False)(choose)
    return method
