"""Working with other processes. An error on one raises on all, so none is left waiting."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor


class Ranks:
    """The processes of a `torch.distributed` group or, with None, this one alone."""

    def __init__(self, group: Any = None) -> None:
        if group is not None and not isinstance(group, distributed.ProcessGroup):
            raise TypeError("group must be a process group, such as torch.distributed.group.WORLD.")
        self.group = group
        self.rank = 0 if group is None else distributed.get_rank(group)

    def gather[Value](self, work: Callable[[], Value]) -> list[Value]:
        """Every rank's result, in order. Tensors in it must be on the CPU."""
        if self.group is None:
            return [work()]
        try:
            result = work()
        except Exception as error:
            return self._exchange(None, error)
        return self._exchange(result, None)

    def add_up(
        self, work: Callable[[], Sequence[Tensor]], blank: Callable[[], Sequence[Tensor]]
    ) -> list[Tensor]:
        """The sums over ranks of some float64 tensors, in one all-reduce.

        `blank` gives tensors of the same shapes, for a rank whose `work` fails.
        """
        if self.group is None:
            return list(work())
        failure = None
        try:
            parts = work()
        except Exception as error:
            failure, parts = error, blank()
        with torch.inference_mode(False):  # the reduction writes from another thread
            flag = parts[0].new_full((1,), float(failure is not None))
            buffer = torch.cat([*(part.flatten() for part in parts), flag])
            if distributed.get_backend(self.group) == "nccl":
                buffer = buffer.cuda()
            distributed.all_reduce(buffer, group=self.group)
        *pieces, failed = buffer.to(parts[0].device).split([*(part.numel() for part in parts), 1])
        if failed:
            self._exchange(None, failure)
        return [piece.view(part.shape) for piece, part in zip(pieces, parts, strict=True)]

    def _exchange(self, result: Any, failure: Exception | None) -> list[Any]:
        """Everyone's results. If any rank has failed, each raises the first one's error."""
        kinds = ValueError, TypeError, OSError, Exception
        report = failure and (next(k for k in kinds if isinstance(failure, k)), str(failure))
        received: list[Any] = [None] * distributed.get_world_size(self.group)
        with torch.inference_mode(False):
            distributed.all_gather_object(received, (result, report), self.group)
        for rank, (_, reported) in enumerate(received):
            if reported:
                kind = RuntimeError if reported[0] is Exception else reported[0]
                raise kind(f"On rank {rank}: {reported[1]}") from failure
        return [each for each, _ in received]
