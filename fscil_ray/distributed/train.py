"""Base training on Ray Train. A `fit()` takes long to start, so one serves model after model."""

from typing import Any

import ray
from ray import ObjectRef

from fscil_ray.distributed.context import Assignment, WorkerContext
from fscil_ray.distributed.ray_internals import ON_HEAD
from fscil_ray.distributed.trainer import RESTARTS, Sealed, TrainerActor
from fscil_ray.pipeline.placement import Placement

CLOSING_SECONDS = 20


def start_trainer(workers: int) -> Any:
    """Starts the actor for a group of this size. It loads Train at once, and holds no resources."""
    calls = 2 + workers * (1 + RESTARTS)  # each worker, alive or dead, may wait in one
    on_head = ray.remote(
        num_cpus=0, resources=ON_HEAD, scheduling_strategy="DEFAULT", max_concurrency=calls
    )
    return on_head(TrainerActor).remote()


class TrainGroup:
    """Starts a group of Train workers, which trains each assignment that it is given."""

    def __init__(self, context: WorkerContext, placement: Placement, trainer: Any = None) -> None:
        self.actor = trainer or start_trainer(placement.workers)
        scaling = {
            "num_workers": placement.workers,
            "use_gpu": bool(placement.gpus),
            "resources_per_worker": placement.worker_resources,
            "label_selector": placement.label_selector,
        }
        self.actor.launch.remote(Sealed(ray.put(context)), scaling, context.has_dashboard)

    def start(self, assignment: Assignment) -> list[ObjectRef]:
        """Queues the call, which gives None once the base model is trained, or else a failure."""
        return [self.actor.train.remote(Sealed(ray.put(assignment)))]

    def close(self) -> None:
        ray.wait([self.actor.close.remote()], timeout=CLOSING_SECONDS)
        ray.kill(self.actor)
