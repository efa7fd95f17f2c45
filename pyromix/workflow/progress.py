"""The progress bar of a long fit."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

DELAY = 2.0  # seconds before the bar appears unasked


def silent() -> None:
    """What is called after each pass when no one is watching."""


@contextlib.contextmanager
def passes_bar(progress: bool | None, title: str) -> Iterator[Callable[[], Any]]:
    """A function to call after each pass. By default a bar shows on a terminal or in a notebook."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (watched if progress is None else progress):
        yield silent
        return
    from tqdm.auto import tqdm  # in a notebook, importing it loads the widgets

    with tqdm(desc=title, unit=" passes", delay=0 if progress else DELAY, leave=False) as bar:
        yield bar.update
