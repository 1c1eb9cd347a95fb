"""The cores and memory that a command may use: in a container or a SLURM job, not all there are."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")
# The limit, the use, the statistics, and the prefix of those: in cgroups v2, and then in v1.
MEMORY_FILES = (
    ("memory.max", "memory.current", "memory.stat", ""),
    (
        "memory/memory.limit_in_bytes",
        "memory/memory.usage_in_bytes",
        "memory/memory.stat",
        "total_",
    ),
)


def granted_cpus() -> int:
    """Returns the number of cores that this command may use."""
    limits = [os.cpu_count() or 1, _cpu_quota(), _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE")]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    return min(limit for limit in limits if limit)


def granted_bytes() -> int:
    """Returns the memory that is free, and that this command may use."""
    megabytes = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * granted_cpus()
    free = _free_bytes()
    return min(free, megabytes * 2**20 or free)


def _cpu_quota() -> int:
    """A container's whole cores, or 0 if it has no quota."""
    words = _words("cpu.max") or _words("cpu/cpu.cfs_quota_us") + _words("cpu/cpu.cfs_period_us")
    if len(words) != 2 or not words[0].isdigit():  # "max" or -1
        return 0
    return max(1, int(words[0]) // int(words[1]))


def _free_bytes() -> int:
    """Of the container, or else of the machine. Cached files count as free."""
    machine = psutil.virtual_memory()
    for *names, prefix in MEMORY_FILES:
        limit, use, statistics = map(_words, names)
        if limit and use and limit[0].isdigit() and int(limit[0]) < machine.total:
            amounts = dict(zip(statistics[::2], map(int, statistics[1::2]), strict=True))
            files = sum(amounts.get(f"{prefix}{kind}_file", 0) for kind in ("active", "inactive"))
            return int(limit[0]) - int(use[0]) + files
    return machine.total - machine.used


def _words(name: str) -> list[str]:
    with suppress(OSError):
        return (CGROUP / name).read_text().split()
    return []


def _slurm(name: str) -> int:
    return int(os.environ.get(f"SLURM_{name}") or 0)
