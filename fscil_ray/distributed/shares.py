"""A process works through its share of the jobs, and one that fails, fails alone."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch

from fscil_ray.distributed.link import Link
from fscil_ray.errors import Failure, JobError
from fscil_ray.experiment.job import Job
from fscil_ray.experiment.placement import Placement
from fscil_ray.progress import ProgressBoard

Value = TypeVar("Value")
Work = Callable[[Job, torch.device, ProgressBoard], Any]


def work_on_a_device(work: Work, placement: Placement, link: Link, jobs: list[Job]) -> list[Any]:
    """For a process that holds the placement's resources."""
    device = placement.take_device()
    return work_through(jobs, lambda job: work(link.adopt(job), device, link.board), placement)


def work_through(
    jobs: Iterable[Job], work: Callable[[Job], Value], placement: Placement
) -> list[Value | Failure]:
    """Each job's value or failure, up to the first failure that may have broken the GPU.

    After a CUDA error, all else in the process would fail too. The caller gives the jobs that are
    left to a new one.
    """
    results: list[Value | Failure] = []
    for job in jobs:
        try:
            results.append(work(job))
        except JobError as error:  # raised on every worker of a group at once
            results.append(Failure.of(error))
        except Exception as error:
            if placement.workers > 1:  # its peers would wait for ever
                raise
            results.append(failure := Failure.of(error))
            if placement.gpus or failure.kind == "disk":
                break
    return results
