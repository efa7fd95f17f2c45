"""Reading a user's batches in a repeatable order."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, RandomSampler, SequentialSampler

from pyromix.seeding import PrivateGenerator

LOADER_OPTIONS = (
    *("batch_size", "collate_fn", "num_workers", "pin_memory", "timeout", "worker_init_fn"),
    *("multiprocessing_context", "prefetch_factor", "persistent_workers"),
)


def remove_shuffling(batches: Any) -> Any:
    """Return a `DataLoader` with `shuffle=True` as one that follows its data set's order.

    That is the order of `weights` and `labels`, and the one in which per-row results are of use.
    """
    sampler = getattr(batches, "sampler", None)
    if type(batches) is not DataLoader or type(sampler) is not RandomSampler:
        return batches
    if sampler.replacement or len(sampler) != len(batches.dataset):  # type: ignore[arg-type]
        return batches
    return DataLoader(batches.dataset, **{name: getattr(batches, name) for name in LOADER_OPTIONS})


def has_unknown_order(batches: Any) -> bool:
    """Whether `batches` is a `DataLoader` whose sampler may reorder its data set."""
    if not isinstance(batches, DataLoader) or isinstance(batches.dataset, IterableDataset):
        return False
    sampler = batches.batch_sampler or batches.sampler
    sampler = getattr(sampler, "sampler", sampler)
    is_sequential = isinstance(sampler, SequentialSampler | range | list)
    return not is_sequential and getattr(sampler, "shuffle", True)


def iterate_batches(batches: Iterable[Any], seed: int = 0) -> Iterator[Any]:
    """Iterate over `batches`. A loader draws its seeds as it starts, here from `seed`."""
    if isinstance(batches, list | tuple):
        return iter(batches)
    with PrivateGenerator(seed):
        iterator = iter(batches)
        first = list(itertools.islice(iterator, 1))
    return itertools.chain(first, iterator)
