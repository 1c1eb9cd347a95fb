"""The one scheduler, for runs and sweeps. It hands tasks to workers, and watches them."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import ray
from ray import ObjectRef

from fscil_ray.common.progress import RunningTasks
from fscil_ray.distributed.context import Assignment, WorkerContext
from fscil_ray.distributed.failures import result_of
from fscil_ray.distributed.stores import Store
from fscil_ray.distributed.train import TrainGroup, start_trainer
from fscil_ray.errors import Failure, JobError
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.order import Order, Task
from fscil_ray.pipeline.placement import Placement
from fscil_ray.pipeline.sessions import Result

LOOK_SECONDS = 0.2

Crew = TrainGroup | Store
CrewKind = tuple[type[Crew], Placement]


class Schedule:
    """`run` drives it to the end. In a search, Tune does, through `watch` and `finish`."""

    def __init__(self, order: Order, context: WorkerContext, progress: RunningTasks) -> None:
        self.order, self.context, self.progress = order, context, progress
        self._trainers: dict[int, Any] = {}  # started ahead, by their groups' sizes

    @contextmanager
    def expecting(self, jobs: Sequence[Job]) -> Iterator[None]:
        """Begins the first Train launch, which then overlaps the estimate of the jobs' memory."""
        sizes = {job.workers for job in jobs if job.needs_training}
        self._trainers = {workers: start_trainer(workers) for workers in sizes}
        try:
            yield
        finally:
            while self._trainers:
                ray.kill(self._trainers.popitem()[1])

    def run(self, tasks: Sequence[Task]) -> None:
        """Gives each task its result: base models on Train, and all the rest in store actors."""
        alike = defaultdict(list)
        for task in tasks:
            alike[not task.job.needs_training, task.job.workers, task.job.on_gpu].append(task)
        for _, group in sorted(alike.items()):  # trainings first, so that no group starts twice
            self.order.add(group, len(group))
        busy: dict[ObjectRef, tuple[Task, CrewKind, Crew, list[ObjectRef]]] = {}
        idle: dict[CrewKind, list[Crew]] = defaultdict(list)
        try:
            while self.order.tasks:
                for task in iter(self.order.start, None):
                    kind = _crew_kind(task)
                    crew = idle[kind].pop() if idle[kind] else self._new_crew(*kind)
                    calls = crew.start(Assignment.of(task))
                    busy[calls[-1]] = task, kind, crew, calls
                while idle:  # they hold resources that others may be waiting for
                    for crew in idle.popitem()[1]:
                        crew.close()
                for last_call in self._wait(list(busy)):
                    task, kind, crew, calls = busy.pop(last_call)
                    if isinstance(result := result_of(*calls), Failure) and result.spoils(
                        kind[1].gpus
                    ):
                        crew.close()
                    else:
                        idle[kind].append(crew)
                    self.finish(task, result)
        finally:
            for _, _, crew, _ in busy.values():
                ray.kill(crew.actor)
            for crew in (crew for crews in idle.values() for crew in crews):
                crew.close()

    def watch(self) -> None:
        """Shows the workers' progress. Raises if the nodes that tasks wait for are gone."""
        collected = result_of(self.context.exchange.collect_progress.remote())
        if isinstance(collected, Failure):
            raise JobError(f"The cluster failed ({collected.reason}). The same command resumes.")
        messages, posts, recorded = collected
        for message in messages:
            self.progress.say(message)
        for label, state in posts:
            self.progress.post(label, state)
        for epochs in recorded:
            self.progress.record(epochs)
        self.order.capacity.insist_on([task.placement for task in self.order.running])

    def finish(self, task: Task, result: Result | None) -> None:
        """Clears what the task's workers left behind, and gives its result to the order."""
        self.watch()
        self.progress.forget(f"{task.name}: ")
        for group in ray.get(self.context.exchange.close_ticket.remote(task.ticket)):
            if isinstance(result, Failure) and result.kind == "lost":
                ray.util.remove_placement_group(group)
        self.order.finish(task, result)

    def _new_crew(self, crew_class: type[Crew], placement: Placement) -> Crew:
        if crew_class is Store:
            return Store(self.context, placement)
        return TrainGroup(self.context, placement, self._trainers.pop(placement.workers, None))

    def _wait(self, calls: list[ObjectRef]) -> list[ObjectRef]:
        self.watch()
        if not calls:  # all that is left waits for another command
            time.sleep(LOOK_SECONDS)
        return ray.wait(calls, timeout=LOOK_SECONDS)[0]


def _crew_kind(task: Task) -> CrewKind:
    """Tasks of one kind can follow each other on the same workers."""
    crew_class = TrainGroup if task.job.model_key in task.claims else Store
    return crew_class, replace(task.placement, memory=0, models=1)
