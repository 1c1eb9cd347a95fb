"""Base training on Ray Train. A `fit()` takes long to start, so one serves model after model."""

import math
import tempfile
import uuid
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import ray
from ray import ObjectRef

from fscil_ray.distributed.context import Assignment, WorkerContext
from fscil_ray.distributed.failures import failure_of
from fscil_ray.distributed.ray_internals import ON_HEAD
from fscil_ray.errors import Failure, JobError
from fscil_ray.pipeline.base_model import train_base_model, training_history
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.placement import Placement
from fscil_ray.pipeline.sessions import use_device
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.checkpoints import History
from fscil_ray.training.worker import Worker

RESTARTS = 2
CLOSING_SECONDS = 20
REPORTS_PER_TRAINING = 10  # each may wait for Train's controller, which short epochs would feel


class TrainGroup:
    """Starts a group of Train workers, which trains each assignment that it is given."""

    def __init__(self, context: WorkerContext, placement: Placement) -> None:
        calls = 2 + placement.workers * (
            1 + RESTARTS
        )  # each worker, alive or dead, may wait in one
        on_head = ray.remote(
            num_cpus=0, resources=ON_HEAD, scheduling_strategy="DEFAULT", max_concurrency=calls
        )
        self.actor = on_head(TrainerActor).remote(context, placement)

    def start(self, assignment: Assignment) -> list[ObjectRef]:
        """Queues the call, which gives None once the base model is trained, or else a failure."""
        return [self.actor.train.remote(assignment)]

    def close(self) -> None:
        ray.wait([self.actor.close.remote()], timeout=CLOSING_SECONDS)
        ray.kill(self.actor)


class TrainerActor:
    """Runs `fit()`, and holds the current assignment, so that restarted workers find it again."""

    def __init__(self, context: WorkerContext, placement: Placement) -> None:
        self.context, self.placement = context, placement
        self._current: Future[Assignment | None] = Future()
        self._fitting = ThreadPoolExecutor(1).submit(
            self._fit, ray.get_runtime_context().current_actor
        )

    def train(self, assignment: Assignment) -> Failure | None:
        self._result: Future[Failure | None] = Future()
        self._current.set_result(assignment)
        wait([self._result, self._fitting], return_when=FIRST_COMPLETED)
        return (self._result if self._result.done() else self._fitting).result()

    def assignment(self) -> Assignment | None:
        """Waits for one. None ends the workers."""
        return self._current.result()

    def hand_in(self, failure: Failure | None) -> None:
        self._current = Future()
        self._result.set_result(failure)

    def close(self) -> None:
        if not self._fitting.done():
            self._current.set_result(None)
            self._fitting.result()

    def _fit(self, trainer: Any) -> Failure | None:
        """Returns when the group is closed, or with the failure that brought it down."""
        # These imports take seconds, which only this actor pays.
        from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
        from ray.train.torch import TorchTrainer

        from fscil_ray.distributed.rendezvous import Rendezvous

        placement = self.placement
        scaling = ScalingConfig(
            num_workers=placement.workers,
            use_gpu=bool(placement.gpus),
            resources_per_worker=placement.worker_resources,
            label_selector=placement.label_selector,
        )
        # Train keeps nothing of ours there, and only this node looks: checkpoints go to the cache.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as storage:
            try:
                TorchTrainer(
                    _serve_assignments,
                    train_loop_config={"trainer": trainer, "context": self.context},
                    torch_config=Rendezvous(backend="nccl" if placement.gpus else "gloo"),
                    scaling_config=scaling,
                    run_config=RunConfig(
                        uuid.uuid4().hex, storage, failure_config=FailureConfig(RESTARTS)
                    ),
                ).fit()
            except TrainingFailedError as error:
                return _root_cause(error)
        return None


def _root_cause(error: Exception) -> Failure:
    """The other workers of a group fail too, with nothing to say but that a peer is gone."""
    causes = list(getattr(error, "worker_failures", {}).values()) or [error]
    failures = [failure_of(getattr(cause, "health_check_failure", cause)) for cause in causes]
    return min(failures, key=lambda failure: failure.kind == "error")


def _serve_assignments(config: dict[str, Any]) -> None:
    """The loop of each Train worker."""
    from ray.train.collective import barrier
    from ray.train.torch import get_device

    trainer, group = config["trainer"], ray.train.get_context()
    while assignment := ray.get(trainer.assignment.remote()):
        placement, failure = assignment.placement, None
        # Train shows each worker all the GPUs of its group on that node.
        device = placement.take_device(get_device().index if placement.gpus else None)
        worker = Worker(device, group.get_world_rank(), group.get_world_size())
        try:
            _train(assignment, config["context"], worker)
        except Exception as error:
            # A JobError is raised on all workers at once. After any other, peers wait for ever.
            if worker.count > 1 and not isinstance(error, JobError):
                raise
            failure = Failure.of(error)
        barrier()  # all have this assignment
        if worker.leads:
            ray.get(trainer.hand_in.remote(failure))
        barrier()  # and none will take it again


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
