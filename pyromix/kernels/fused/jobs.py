"""Cutting a pass into jobs for the threads."""

import functools
import math

from pyromix.kernels.fused.sweep import BLOCK

SHARD_CELLS = 2**20  # bounds the copy that a job makes of rows in another dtype or layout
FEWEST_ROWS = 1536  # a job has its own sums, and clearing and adding them must not outweigh it
Job = tuple[slice, slice]  # runs and rows


@functools.lru_cache(256)
def cut(runs: int, k: int, n: int, d: int, nanoseconds: float) -> list[Job]:
    """The cuts depend on the problem alone, so the sums do not depend on the thread count."""
    # Longer passes get more jobs, to share out evenly, and longer ones, to hide their set-up.
    pieces = 2 ** int(math.log2(1 + runs * k * n * nanoseconds / 80_000) / 2)
    group = -(-runs // pieces) if k * d < 2048 else 1  # runs share a job if they fit in cache
    shards = min(-(-pieces // -(-runs // group)), 2 ** int(math.log2(2 + n / FEWEST_ROWS)))
    shards = max(shards, n * min(d, 64) // SHARD_CELLS)
    size = BLOCK * max(1, -(-n // (shards * BLOCK)))
    return [
        (slice(run, run + group), slice(start, min(n, start + size)))
        for run in range(0, runs, group)
        for start in range(0, n, size)
    ]
