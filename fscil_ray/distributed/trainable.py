"""The actor in which Tune runs one job of a trial. It is reused, and so stays warm."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import ray
from ray import cloudpickle, tune

from fscil_ray.distributed.context import Assignment, WorkerContext
from fscil_ray.distributed.failures import failure_of, result_of
from fscil_ray.distributed.stores import Store
from fscil_ray.distributed.train import TrainGroup
from fscil_ray.errors import Failure
from fscil_ray.pipeline.base_model import train_base_model
from fscil_ray.pipeline.readings import Reading
from fscil_ray.pipeline.sessions import Result, run_sessions, use_device
from fscil_ray.training.worker import Worker


class TrialActor(tune.Trainable):
    """Works in a thread, while each `step` hands Tune the next reading."""

    def setup(self, config: dict[str, Any], context: WorkerContext, on_train: bool) -> None:
        """Readies the actor for all the trials that it will run.

        With `on_train`, this actor holds no device, and starts workers that do.
        """
        self.context, self.on_train = context, on_train
        self.thread = ThreadPoolExecutor(1)  # always the same, as cuDNN's choices are a thread's
        self.store, self.is_spoiled = Store(context), False
        self.assignment: Assignment | None = None
        context.note_placement_group("Tune")

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.assignment = None
        return True

    def step(self) -> Reading:
        exchange = self.context.exchange
        if self.assignment is None:
            self.assignment = cloudpickle.loads(ray.get(exchange.take.remote(self.trial_id)))
            self.thread.submit(self._work, self.assignment)
        reading: Reading = ray.get(exchange.next_reading.remote(self.assignment.ticket))
        if self.is_spoiled and "error" in reading:
            raise RuntimeError(f"This actor retires, as its next trial could fail too: {reading}")
        return reading

    def _work(self, assignment: Assignment) -> None:
        assert assignment.reader is not None
        exchange, job = self.context.exchange, assignment.job
        try:
            job = self.context.local_job(assignment)
            result = self._on_others(assignment) if self.on_train else self._here(assignment)
            last = assignment.reader.at_end(job, result)
        except BaseException as error:  # `step` would otherwise wait for ever
            last = assignment.reader.at_end(job, result := failure_of(error))
        self.is_spoiled = isinstance(result, Failure) and result.spoils(assignment.placement.gpus)
        ray.get(exchange.leave.remote(assignment.ticket, cloudpickle.dumps(result)))
        exchange.report.remote(assignment.ticket, last)

    def _here(self, assignment: Assignment) -> Result:
        job, board = self.context.local_job(assignment), self.context.board(assignment)
        if assignment.computes or job.scores_on_gpu:
            device = assignment.placement.take_device()
            review = partial(self.context.review, assignment)
            train_base_model(job, Worker(device), board, review, assignment.placement.models)
            use_device(job, device, board, role=assignment.role)
            if job.scores_on_gpu:  # no store can have the card while this actor holds it
                return run_sessions(job, assignment.role, device=device)
        return result_of(*self.store.start(assignment))

    def _on_others(self, assignment: Assignment) -> Result:
        job, placement = self.context.local_job(assignment), assignment.placement
        if not (assignment.computes or job.scores_on_gpu):
            return result_of(*self.store.start(assignment))
        if job.needs_training:
            with closing(TrainGroup(self.context, placement)) as group:
                if failure := result_of(*group.start(assignment)):
                    return failure
        with closing(Store(self.context, replace(placement, workers=1))) as store:
            return result_of(*store.start(assignment))
