"""The cores and memory that a command may use: in a container or a SLURM job, not all there are."""

import os

from fscil_ray.distributed.ray_internals import cpus_in_container, free_bytes_in_container


def granted_cpus() -> int:
    """Returns the number of cores that this command may use.

    Ray knows a container's quota, but not the cores that SLURM or taskset allow.
    """
    limits = [max(1, cpus_in_container()), _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE")]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    return min(limit for limit in limits if limit)


def granted_bytes() -> int:
    """Returns the memory that is free, and that this command may use."""
    megabytes = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * granted_cpus()
    free = free_bytes_in_container()
    return min(free, megabytes * 2**20 or free)


def _slurm(name: str) -> int:
    return int(os.environ.get(f"SLURM_{name}") or 0)
