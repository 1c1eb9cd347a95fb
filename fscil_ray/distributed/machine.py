"""What this machine has granted: inside a container or a SLURM job, less than it has."""

import os

import torch
from ray._common.utils import get_system_memory
from ray._private.utils import get_num_cpus, get_used_memory

from fscil_ray.experiment.placement import Node


def granted_cpus() -> int:
    """Ray knows a container's quota, but not the cores that SLURM or taskset allow."""
    limits = [max(1, get_num_cpus()), _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE")]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    return min(limit for limit in limits if limit)


def this_machine() -> Node:
    cpus = granted_cpus()
    megabytes = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * cpus
    free = get_system_memory() - get_used_memory()
    cards = [torch.cuda.get_device_properties(n) for n in range(torch.cuda.device_count())]
    smallest = min((card.total_memory for card in cards), default=0)
    return Node(cpus, min(free, megabytes * 2**20 or free), len(cards), smallest)


def _slurm(name: str) -> int:
    return int(os.environ.get(f"SLURM_{name}") or 0)
