"""How much memory a job may use."""

import contextlib
import pathlib

import psutil
import torch

UNCHECKED_BYTES = 2**26  # asking the system takes longer than a job this small
CGROUP_LIMIT = pathlib.Path("/sys/fs/cgroup/memory.max")  # a container's, which psutil ignores


def get_memory_limit(device: torch.device) -> int:
    """Return the most bytes that this process could allocate on `device`.

    On the CPU that is the physical memory, or less under a container's or a process's limit.
    """
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[1]
    limits = [psutil.virtual_memory().total]
    with contextlib.suppress(OSError, ValueError):  # there is no such file, or it holds "max"
        limits.append(int(CGROUP_LIMIT.read_text()))
    if psutil.LINUX:  # other systems do not enforce these
        process = psutil.Process()
        used = process.memory_info()
        for resource, size in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
            if (cap := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                limits.append(max(0, cap - size))
    return min(limits)


def require_memory(byte_count: float, device: torch.device, job: str, advice: str) -> None:
    """Refuse a `job`, before it begins, that needs more memory than `device` has."""
    if byte_count > UNCHECKED_BYTES and byte_count > (limit := get_memory_limit(device)):
        raise ValueError(
            f"{job} would take about {byte_count / 1e9:,.1f} GB of memory; the limit here is "
            f"{limit / 1e9:,.1f} GB. {advice}"
        )
