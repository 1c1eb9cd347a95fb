"""Decides which job starts when, so that the nodes are full and nothing is computed twice."""

import logging
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from fscil_ray.data.split import Role
from fscil_ray.errors import Failure, disk_full, users_frames
from fscil_ray.pipeline.capacity import Capacity
from fscil_ray.pipeline.fallback import plainer
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.placement import Placement, most_demanding
from fscil_ray.pipeline.sessions import Result, missing_products, product_keys
from fscil_ray.storage.cache.claims import Claims
from fscil_ray.storage.cache.eviction import size_limit, trim

MOST_LOSSES = 3
DIED = f"its process died {MOST_LOSSES} times, which most often means too little memory"
ROUNDING = 1e-9

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Task:
    """A job on its way to a result."""

    job: Job
    role: Role  # the images that it is scored on
    name: str  # in progress bars and messages
    keep_head: bool = False
    on_end: Callable[["Task"], None] = lambda task: None
    ticket: str = field(default_factory=lambda: uuid.uuid4().hex)
    placement: Placement = field(init=False)
    result: Result | None = None
    claims: list[str] = field(default_factory=list)  # the products that it is computing
    losses: int = 0
    announced: bool = False


class Order:
    """The queue of a command's tasks. It knows nothing of where they run."""

    def __init__(self, capacity: Capacity, claims: Claims) -> None:
        self.capacity, self.claims = capacity, claims
        self.waiting: list[Task] = []
        self.running: list[Task] = []
        self.has_spare_room = True  # that no waiting task could use, at the last `start`

    @property
    def tasks(self) -> list[Task]:
        return [*self.waiting, *self.running]

    def add(self, tasks: Sequence[Task], models: int) -> None:
        """Queues tasks under one placement, so that the same workers can take any of them.

        `models` is how many the command has in all. Raises Lacking if no node could run them.
        """
        for task in tasks:
            self.claims.cache.keep(task.ticket, product_keys(task.job, task.role))
        placements = [self.capacity.place(task.job, models) for task in tasks]
        common = most_demanding(placements, self.capacity.nodes)
        for task in tasks:  # compiled code serves only the models of one method
            share = sum(other.job.method == task.job.method for other in tasks) / len(tasks)
            task.placement = replace(common, models=max(1, int(common.models * share)))
        self.waiting += tasks

    def start(self) -> Task | None:
        """The first waiting task that may start now, with the claims on what it will compute."""
        for task in self.running:  # others can use a base model as soon as it is trained
            if task.job.model_key in task.claims and not task.job.needs_training:
                self._release(task, [task.job.model_key])
        ready = next(filter(self._claim, self.waiting), None) if self._has_room() else None
        self.has_spare_room = ready is None and self._has_room()
        if ready and self.running and not self._has_room(ready):
            self._release(ready, ready.claims)  # it keeps its turn, or it could starve
            return None
        if ready:
            self.waiting.remove(ready)
            self.running.append(ready)
        return ready

    def finish(self, task: Task, result: Result | None) -> None:
        """Ends a running task, or queues it again. None means that it has further steps."""
        self.running.remove(task)
        if task.claims:  # it has added to the cache
            self._release(task, task.claims)
            trim(self.claims.cache, size_limit())
        if result is None:
            self.waiting.append(task)
        elif isinstance(result, Failure) and self._prepare_retry(task, result):
            self.waiting.insert(0, task)
        else:
            task.result = Failure(DIED, "lost") if task.losses == MOST_LOSSES else result
            if isinstance(result, Failure) and (frames := users_frames(result.details)):
                log.info(f"{task.name} failed in your code, with {result.reason}{frames}")
            task.on_end(task)

    def withdraw(self, tasks: Sequence[Task]) -> None:
        self.waiting = [task for task in self.waiting if task not in tasks]

    def _claim(self, task: Task) -> bool:
        """False if another task or command is computing something that this one needs."""
        job = task.job
        if self.claims.held.keys() & product_keys(job, task.role):
            return False
        for key in missing_products(job, task.role):
            if not self.claims.take(key):
                self._release(task, task.claims)
                if not task.announced:
                    log.info(f"{task.name} waits for another command, which is computing the same.")
                task.announced = True
                return False
            task.claims.append(key)
        trains = job.model_key in task.claims  # only a base model takes several workers
        memory = task.placement.memory if trains or job.method.learns_in_sessions else 0
        task.placement = replace(
            task.placement, workers=job.workers if trains else 1, memory=memory
        )
        return True

    def _release(self, task: Task, keys: list[str]) -> None:
        for key in keys:
            self.claims.release(key)
        task.claims = [key for key in task.claims if key not in keys]

    def _has_room(self, further: Task | None = None) -> bool:
        """A cluster that can grow gets one task too many, which is what its autoscaler sees."""
        used = sum(self.capacity.share(task.placement) for task in self.running)
        if self.capacity.elastic:
            return used <= 1 + ROUNDING
        if further:
            return used + self.capacity.share(further.placement) <= 1 + ROUNDING
        return used < 1 - ROUNDING

    def _prepare_retry(self, task: Task, failure: Failure) -> bool:
        """Whether the task runs again: in a plainer form, or because its process died."""
        log.debug(f"{task.name}: {failure.details or failure.reason}")
        if failure.kind == "disk":  # no fault of the job, and the next would fail too
            raise disk_full(failure.reason)
        if other := plainer(task.job, failure, self.capacity.first_nodes):
            self.claims.cache.keep(task.ticket, product_keys(other, task.role))
            task.job, task.placement = other, self.capacity.place(other)
            return True
        task.losses += failure.kind == "lost"
        return failure.kind == "lost" and task.losses < MOST_LOSSES
