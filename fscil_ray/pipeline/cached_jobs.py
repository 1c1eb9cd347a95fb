"""Scores jobs that have nothing to train or embed in this process, which spares starting Ray."""

import logging
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass
from io import StringIO

import torch

from fscil_ray.common.temporary import attributes
from fscil_ray.errors import Failure, refuse_breakpoint
from fscil_ray.pipeline.capacity import Capacity
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.order import Order, Task
from fscil_ray.pipeline.placement import Placement
from fscil_ray.pipeline.sessions import Result, missing_products, run_sessions
from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.storage.cache.claims import Claims

START_SECONDS = 10  # of Ray and its store actors

log = logging.getLogger(__name__)


def needs_workers(job: Job) -> bool:
    """Says whether a job has anything to train or embed, or a head that is worth a GPU."""
    return job.scores_on_gpu or bool(missing_products(job, "test"))


@dataclass(frozen=True)
class CachedJobs:
    """Stands in for a cluster on this machine, and gives `on_workers` the tasks that repay one."""

    capacity: Capacity
    cache: Cache
    on_workers: Callable[[Sequence[Task]], None]

    def require(self, alternatives: Sequence[Job], models: int) -> Placement:
        """Refuses what this machine can never run."""
        return self.capacity.place(alternatives[0], models)

    def run(self, tasks: Sequence[Task]) -> None:
        """Gives each task its result."""
        with Claims(self.cache) as claims:
            order = Order(self.capacity, claims)
            order.add(tasks, len(tasks))
            started = time.perf_counter()
            for count, task in enumerate(iter(order.start, None), 1):
                if task.claims:  # an entry has just been evicted, or a retry needs another model
                    task.claims = []
                    break
                order.finish(task, _score(task))
                left = len(order.waiting) * (time.perf_counter() - started) / count
                stores = min(len(order.waiting), self.capacity.groups(task.placement))
                if stores and left - left / stores > START_SECONDS:
                    break
        if unscored := [task for task in tasks if task.result is None]:
            self.on_workers(unscored)


def _score(task: Task) -> Result:
    """Does what a store actor would, and leaves the caller's threads and random state alone."""
    printed = StringIO()
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.enter_context(redirect_stdout(printed))
        stack.enter_context(attributes(sys, breakpointhook=refuse_breakpoint))
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        try:
            return run_sessions(task.job, task.role, task.keep_head)
        except Exception as error:
            return Failure.of(error)
        finally:
            if text := printed.getvalue():
                log.debug(f"{task.name} printed:\n{text}")
