"""Saving a long fit's runs as it goes, and resuming from them."""

import math
import os
import time
import warnings
from typing import Any, Self

import torch
from torch import Tensor

from pyromix.data.hashing import hash_rows
from pyromix.data.rows import Rows, blocks
from pyromix.inference.explorer import Settings
from pyromix.inference.loop import Run
from pyromix.inference.objective import Objective
from pyromix.inference.race import merit
from pyromix.inference.search import SEARCH_TOL
from pyromix.results import files, records
from pyromix.results.fit import Fit

WORK_PER_WRITE = 20  # so writing takes at most a twentieth of the time


class Checkpoint:
    """A file that `px.load` opens too: as the leading run's `Density`, then as the whole `Fit`.

    It holds the runs of the last race, on all rows. Only the first rank reads and writes it.
    """

    def __init__(
        self, path: files.Path, objective: Objective, settings: Settings, start: Tensor | None
    ) -> None:
        """`start` has the parameters from `init`, if there is no search."""
        self.path, self.objective, self.tol = path, objective, settings.tol
        has_search = start is None and settings.starts != 1 and not objective.assigned
        self.search = (settings.max_iter, settings.loosened(SEARCH_TOL).tol) if has_search else None
        rows = objective.profile.rows
        self.ranks, self.data = rows.ranks, float(rows.added(_fingerprint)[0])
        self.task = records.digest(
            [files.FORMAT, objective.model, objective.method, settings.starts, settings.seed, start]
        )
        saved, self.finished = self.ranks.gather(self._read)[0]
        self.runs = [Run(theta.to(rows.device), history=past) for theta, past in saved]
        self._latest: list[Run] = []
        self._due = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, *_: Any) -> None:
        if kind is not None and self._latest:  # such as Ctrl-C, or a batch that could not be read
            self._write_leader()

    def watch(self, runs: list[Run]) -> None:
        """Take note of the runs after a pass."""
        self._latest = [run for run in runs if not run.failed] or self._latest
        if self._latest and (start := time.monotonic()) >= self._due:
            self._write_leader()
            self._due = start + WORK_PER_WRITE * (time.monotonic() - start)

    def complete(self, fit: Fit, run: Run) -> None:
        """Leave the finished fit in the file."""
        self._write(fit._record(), [run])

    def _write_leader(self) -> None:
        model, leader = self.objective.model, max(self._latest, key=merit)
        single = self.objective.unpack(leader.theta[None])
        params = model.unstack({name: value[0] for name, value in single.items()})
        self._write({"model": model, "params": params}, self._latest)

    def _write(self, record: dict[str, Any], runs: list[Run]) -> None:
        if self.ranks.rank == 0:
            state = [
                (run.theta, torch.tensor(run.again().history, dtype=torch.float64, device="cpu"))
                for run in runs
            ]
            identity = {"task": self.task, "data": self.data, "search": self.search}
            try:
                files.write(record | identity | {"tol": self.tol, "runs": state}, self.path)
            except OSError as error:  # a full disk should not end the fit, or strand other ranks
                warnings.warn(f"The checkpoint was not written: {error}", stacklevel=1)

    def _read(self) -> tuple[list[tuple[Tensor, list[float]]], bool]:
        """Each saved run's `theta` and history, and whether the fit has already converged."""
        name = os.fspath(self.path)
        if self.ranks.rank > 0:
            return [], False
        if not os.path.exists(name):
            if not os.access(os.path.dirname(os.path.abspath(name)), os.W_OK):
                raise ValueError(
                    f"The checkpoint {name} needs a directory that exists and is writable."
                )
            return [], False
        record = files.read(name, "cpu")
        if record.get("task") != self.task or not math.isclose(
            record["data"], self.data, rel_tol=1e-12
        ):
            raise ValueError(
                f"{name} is not a checkpoint of this family, method, init, search and data. "
                "Delete it, or choose another path."
            )
        if self.search is not None:
            max_iter, tol = record["search"]
            if self.search[0] > max_iter or self.search[1] != tol:
                return [], False  # its runs came from a search that was cut shorter than this one
        finished = "fit" in record and record["fit"]["converged"] and record["tol"] <= self.tol
        return [(theta, history.tolist()) for theta, history in record["runs"]], finished


def _fingerprint(rows: Rows) -> list[Tensor]:
    """A sum that the rows, weights and labels all change, but not their order."""
    total = rows.counts(slice(0)).sum()
    for span in blocks(*rows.x.shape):
        hashes = hash_rows(rows.x[span]).double()
        labels = torch.full_like(hashes, -1) if rows.labels is None else rows.labels[0, span]
        total += rows.counts(span) @ (hash_rows(torch.stack([hashes, labels], 1)) % 2**16).double()
    return [total]
