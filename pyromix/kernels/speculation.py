"""Branches on the value of a tensor that a CUDA graph can still capture.

A graph cannot ask the host which way to go. So it takes the usual way, and keeps the conditions
under which that is wrong; whoever replays it must read them before using its results.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from torch import Tensor

_doubts: ContextVar[list[Tensor] | None] = ContextVar("doubts", default=None)


def seldom(condition: Tensor) -> bool:
    """Whether any of `condition` is true. While `speculating`, it is assumed that none is."""
    doubts = _doubts.get()
    if doubts is None:
        return bool(condition.any())
    doubts.append(condition.any())
    return False


@contextlib.contextmanager
def speculating() -> Iterator[list[Tensor]]:
    """Collects the conditions that `seldom` assumed to be false."""
    doubts: list[Tensor] = []
    token = _doubts.set(doubts)
    try:
        yield doubts
    finally:
        _doubts.reset(token)
