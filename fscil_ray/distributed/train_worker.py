"""What each Train worker does: it trains one assignment after another."""

import math
from typing import Any

import ray
import ray.train
from ray.train.collective import barrier

from fscil_ray.distributed.context import Assignment, WorkerContext
from fscil_ray.errors import Failure, JobError
from fscil_ray.pipeline.base_model import train_base_model, training_history
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.sessions import use_device
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.checkpoints import History
from fscil_ray.training.worker import Worker

REPORTS_PER_TRAINING = 10  # each may wait for Train's controller, which short epochs would feel


def serve_assignments(trainer: Any, context: WorkerContext) -> None:
    """Trains what the trainer actor hands out, until that is None."""
    group = ray.train.get_context()
    while sealed := ray.get(trainer.assignment.remote()):
        assignment: Assignment = sealed.open()
        placement, failure = assignment.placement, None
        device = placement.take_device(_own_card() if placement.gpus else None)
        worker = Worker(device, group.get_world_rank(), group.get_world_size())
        try:
            _train(assignment, context, worker)
        except Exception as error:
            # A JobError is raised on all workers at once. After any other, peers wait for ever.
            if worker.count > 1 and not isinstance(error, JobError):
                raise
            failure = Failure.of(error)
        barrier()  # all have this assignment
        if worker.leads:
            ray.get(trainer.hand_in.remote(failure))
        barrier()  # and none will take it again


def _own_card() -> int:
    """Train shows each worker all the GPUs of its group on that node."""
    from ray.train.torch import get_device  # a quarter of a second

    return get_device().index


def _train(assignment: Assignment, context: WorkerContext, worker: Worker) -> None:
    job, board = context.local_job(assignment), context.board(assignment)
    context.note_placement_group(assignment.ticket)

    def report(history: History) -> None:
        ray.train.report({"model": job.label, "epoch": len(history), **history[-1]})

    def review(job: Job, backbone: Backbone, history: History) -> None:
        assert job.recipe is not None
        if len(history) % math.ceil(job.recipe.epochs / REPORTS_PER_TRAINING) == 0:
            report(history)
        if worker.leads:
            context.review(assignment, job, backbone, history)

    train_base_model(job, worker, board, review, assignment.placement.models)
    worker.follow_leader(None)  # who writes the model
    report(training_history(job))
    if worker.count == 1:  # it has the model's images at hand, and no other worker has to wait
        use_device(job, worker.device, board, role=assignment.role)
