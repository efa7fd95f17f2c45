"""Keeping pyromix's float32 arithmetic out of a caller's `torch.autocast`."""

import contextlib
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def disable_autocast() -> Iterator[None]:
    """A context, or decorator, in which matrix products keep their inputs' dtype."""
    with contextlib.ExitStack() as stack:
        for device_type in "cpu", "cuda":
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        yield
