"""Memory on large data, and the speed of two ranks. It needs Linux, and 4 GB of scratch disk."""

import multiprocessing
import os
import pathlib
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import torch
import torch.distributed as distributed
from common import clusters, milliseconds, prepare, seconds

import pyromix as px


def private_megabytes() -> float:
    """Resident memory that is not backed by a file."""
    status = pathlib.Path("/proc/self/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) * 1024 / 1e6


def watched_fit(x: np.ndarray, k: int) -> str:
    before, peak, done = private_megabytes(), [0.0], threading.Event()

    def watch() -> None:
        while not done.wait(0.002):
            peak[0] = max(peak[0], private_megabytes())

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    fit = px.fit(px.Mixture(px.Gaussian(), k), x)
    done.set()
    took = f"{time.perf_counter() - start:.0f} s, {len(fit.history)} passes"
    return f"{peak[0] - before:.0f} MB beyond the data and imports, {peak[0]:.0f} MB in all; {took}"


def in_memory() -> str:
    return watched_fit(clusters(10_000_000, 8, 32)[0], 32)


def mapped(path: pathlib.Path) -> str:
    return watched_fit(np.load(path, mmap_mode="r"), 8)


def write_map(path: pathlib.Path) -> None:
    rng, centres = np.random.default_rng(0), clusters(1, 16, 8)[1]
    x = np.lib.format.open_memmap(path, "w+", np.float32, (2**26, 16))
    for index, block in enumerate(np.split(x, 256)):  # sorted by cluster
        block[:] = rng.standard_normal(block.shape, np.float32) + centres[index // 32]


def rank_pass(folder: pathlib.Path, rank: int, ranks: int) -> float:
    torch.set_num_threads(1)
    meeting = (folder / f"meet{ranks}").as_uri()
    distributed.init_process_group("gloo", init_method=meeting, rank=rank, world_size=ranks)
    x, centres = clusters(4_000_000, 8, 16)
    init = {"weights": np.full(16, 1 / 16), "loc": centres, "covariance": [np.eye(8)] * 16}
    shard, family = np.array_split(x, ranks)[rank], px.Mixture(px.Gaussian(), 16)

    def fit(passes: int) -> float:
        options = {"init": init, "tol": 0, "max_iter": passes, "group": distributed.group.WORLD}
        return seconds(lambda: px.fit(family, shard, **options), 3)

    time_per_pass = (fit(21) - fit(1)) / 20
    distributed.destroy_process_group()
    return time_per_pass


def apart(work: Callable[..., Any], *calls: tuple[Any, ...]) -> Any:
    """Makes the calls at once, each in a new process. Returns the first one's result."""
    with ProcessPoolExecutor(len(calls), multiprocessing.get_context("spawn")) as pool:
        return [pool.submit(work, *arguments) for arguments in calls][0].result()  # noqa: RUF015


def main() -> None:
    prepare()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    print("10,000,000 × 8 float32, k = 32:", apart(in_memory, ()), flush=True)
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        one, two = (apart(rank_pass, *((folder, i, n) for i in range(n))) for n in (1, 2))
        times = f"{milliseconds(one)} on one rank, {milliseconds(two)} on two"
        print(f"A pass at 4,000,000 × 8, k = 16: {times}; {one / two:.2f}×", flush=True)
        write_map(folder / "x.npy")
        print("A 4.3 GB memory map, 67,108,864 × 16, k = 8:", apart(mapped, (folder / "x.npy",)))


if __name__ == "__main__":
    main()
