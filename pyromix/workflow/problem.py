"""Turning a call's arguments into a checked model and rows, before any fitting."""

import math
import numbers
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor

from pyromix.data.arguments import whole_number
from pyromix.data.memory import require_memory
from pyromix.data.outline import Survey
from pyromix.data.profile import Profile
from pyromix.data.ranks import Ranks
from pyromix.data.rows import Dataset, Rows
from pyromix.data.sources import PART_CELLS, Source
from pyromix.data.stream import Stream, fits_on_card
from pyromix.data.training import encode_batch, informative, normalize_weights, require_values
from pyromix.families.base import Family
from pyromix.families.binding import model_for_table
from pyromix.families.model import Model
from pyromix.inference.explorer import Settings
from pyromix.priors.base import Method

MAX_ITER = 5000
MAX_STARTS = 10_000  # finding the duplicates among them takes quadratic time


@dataclass(frozen=True)
class Problem:
    """A model and the rows to fit it to."""

    model: Model
    profile: Profile
    has_sampling_weights: bool = False  # then a weight is no count of repeated rows

    @classmethod
    def read(
        cls,
        family: Family,
        x: Any,
        device: Any = None,
        *,
        ranks: Ranks | None = None,
        also: Any = None,
        whole: bool = False,
        **per_row: Any,
    ) -> "Problem":
        """From the user's arguments; `per_row` has the weights and labels. The categories include
        those of the table `also`. With `whole`, the rows must be in memory."""
        ranks, sources = ranks or Ranks(), []

        def open_sources() -> None:
            cut = _must_be_cut(x, _device(device)) and not whole
            sources.append(Source(x, cut, **per_row))
            sources.extend([] if also is None else [Source(also)])

        ranks.gather(open_sources)
        source, survey = sources[0], Survey(sources, ranks)
        model = model_for_table(family, survey, survey.find_classes())
        target = _device(device or (x.device if isinstance(x, Tensor) else survey.device_type))
        assert target is not None
        is_sampled = survey.has_sampling_weights
        if source.table is not None and ranks.group is None:
            rows, observed = encode_batch(source.table, model.schema, model.k)
            require_values(model.schema, observed)
            rows = normalize_weights(rows) if is_sampled else rows
            return cls._of(model, rows.to(target), is_sampled)
        if whole:
            raise TypeError(
                "This needs x as one table. Join the batches, or take a sample of them."
            )
        stream = Stream(source, model.schema, model.k, target, ranks, is_sampled)
        return cls._of(model, stream.simplest(), is_sampled)

    @classmethod
    def on(cls, model: Model, rows: Rows) -> "Problem":
        """From encoded rows."""
        rows, observed = informative(rows)
        require_values(model.schema, observed)
        return cls._of(model, rows)

    @classmethod
    def _of(cls, model: Model, rows: Dataset, has_sampling_weights: bool = False) -> "Problem":
        profile = Profile(rows, model.schema, rows.total)
        return cls(model.settled(profile), profile, has_sampling_weights)

    @property
    def in_memory(self) -> Rows:
        """The rows of a problem that was read `whole`."""
        assert isinstance(self.profile.rows, Rows)
        return self.profile.rows

    def check_size(self, starts: int | None = None) -> None:
        """Refuse a model that is too large for the rows, or with its `starts` for memory."""
        model, rows = self.model, self.profile.rows
        if (model.k or 1) > max(len(rows), rows.total):
            raise ValueError(f"k={model.k} is more than the {len(rows)} rows with data. Lower k.")
        run_count = starts if starts and (model.k or 1) > 1 else 1
        job = f"Fitting {model.size:,} parameters" + f" from {starts} starts" * (run_count > 1)
        advice = f"Use fewer {'starts, ' * (run_count > 1)}components or columns"
        if any(slot.is_matrix for slot in model.slots.values()):
            advice += ', or covariance="diag" or "spherical"'
        byte_count = run_count * model.bytes_per_run
        rows.ranks.gather(lambda: require_memory(byte_count, rows.device, job, f"{advice}."))

    def settings(self, starts: Any, max_iter: Any, tol: Any, seed: Any) -> Settings:
        """The user's settings, checked, with the defaults filled in."""
        if tol is None:  # above what float32 can resolve, and far below a standard error
            tol = min(max(1e-5, 1e-7 * self.profile.n), 0.1)
        if not isinstance(tol, numbers.Real) or not 0 <= float(tol) < torch.inf:
            raise ValueError(f"tol must be a number of nats, 0 or more, not {tol!r}.")
        return Settings(
            None if starts is None else whole_number(starts, "starts", 1, MAX_STARTS),
            MAX_ITER if max_iter is None else whole_number(max_iter, "max_iter", 0),
            float(tol),
            whole_number(seed, "seed", 0, 2**63 - 1),
        )


def check_method(method: Any) -> Method:
    """The user's `method`, checked."""
    if method not in get_args(Method):
        raise ValueError(f"method must be one of {list(get_args(Method))}, not {method!r}.")
    return method


def _must_be_cut(x: Any, device: torch.device | None) -> bool:
    """Whether a table is a large memory map, or too large for the card that it must go to."""
    if isinstance(x, np.memmap) and x.size > PART_CELLS:
        return True
    if device is None or device.type != "cuda" or getattr(x, "is_cuda", False):
        return False
    return hasattr(x, "shape") and not fits_on_card(8 * math.prod(x.shape), device)


def _device(device: Any) -> torch.device | None:
    if device is None:
        return None
    try:
        chosen = torch.device(device)
    except RuntimeError as error:
        raise ValueError(f'device must be like "cpu" or "cuda:0", not {device!r}.') from error
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f'device={device!r} was asked for, but there is no such CUDA device. Use "cpu".'
        )
    return torch.empty(0, device=chosen).device  # with the card's number
