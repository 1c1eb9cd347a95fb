"""What a worker is given: its assignment, and its way to the driver's cache and progress bars."""

from dataclasses import dataclass, replace
from functools import partial

import ray
from ray.actor import ActorProxy

from fscil_ray.common.progress import Epochs, ProgressBoard, RunningTasks, TaskState
from fscil_ray.data.split import Role
from fscil_ray.distributed.exchange import Exchange
from fscil_ray.distributed.relay import ask_driver
from fscil_ray.errors import Pruned
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.order import Task
from fscil_ray.pipeline.placement import Placement
from fscil_ray.pipeline.readings import Reader
from fscil_ray.plugins.carrying import CarriedCode
from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.storage.cache.mirror import Mirror
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.checkpoints import History


class _PostedTasks(RunningTasks):
    """Passes a worker's progress on to the driver."""

    def __init__(self, exchange: ActorProxy[Exchange]) -> None:
        self.exchange = exchange

    def say(self, message: str) -> None:
        ray.get(self.exchange.say.remote(message))

    def post(self, label: str, state: TaskState | None) -> None:
        ray.get(self.exchange.post.remote(label, state))

    def record(self, epochs: Epochs) -> None:
        self.exchange.record.remote(epochs)


@dataclass(frozen=True)
class Assignment:
    """The part of a task that travels to a worker."""

    job: Job
    role: Role
    name: str
    ticket: str
    placement: Placement
    keep_head: bool
    computes: bool  # whether it has something to train or embed
    reader: Reader | None  # in a trial of a sweep

    @classmethod
    def of(cls, task: Task, reader: Reader | None = None) -> "Assignment":
        known = task.job, task.role, task.name, task.ticket, task.placement, task.keep_head
        return cls(*known, bool(task.claims), reader)


@dataclass(frozen=True)
class WorkerContext:
    """The same for all of a command's workers."""

    cache: Cache  # the driver's
    exchange: ActorProxy[Exchange]
    driver_node: str | None  # None on a cluster that someone else started
    users_code: CarriedCode
    has_dashboard: bool

    def local_job(self, assignment: Assignment) -> Job:
        """The assignment's job, with the cache as this process can reach it."""
        self.users_code.install()
        if ray.get_runtime_context().get_node_id() == self.driver_node:
            return assignment.job
        own = Cache.open()
        if own.scratch(self.cache.tenant).exists():  # the driver's, on a shared disk
            return replace(assignment.job, cache=replace(own, since_ns=self.cache.since_ns))
        mirror = Mirror(own.root, at_origin=partial(ask_driver, self.exchange))
        return replace(assignment.job, cache=mirror)

    def board(self, assignment: Assignment) -> ProgressBoard:
        return ProgressBoard(_PostedTasks(self.exchange)).within(assignment.name)

    def review(self, assignment: Assignment, job: Job, model: Backbone, history: History) -> None:
        """Reports a trial's epoch to Tune, and raises Pruned if the trial is to stop."""
        if assignment.reader:
            reading = assignment.reader.between_epochs(job, model, history)
            if reason := ray.get(self.exchange.report.remote(assignment.ticket, reading)):
                raise Pruned(reason)

    def note_placement_group(self, ticket: str) -> None:
        ray.get(self.exchange.reserve.remote(ticket, ray.util.get_current_placement_group()))
