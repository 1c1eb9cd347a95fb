"""Runs a search on Ray Tune. Each job of a trial becomes a Tune trial with its real settings."""

import shutil
import tempfile
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ray
from ray import cloudpickle, tune

from fscil_ray.common.files import atomic
from fscil_ray.common.locations import Location
from fscil_ray.distributed.callbacks import NeverPickled, OwnResources, StepsAndResults
from fscil_ray.distributed.context import Assignment
from fscil_ray.distributed.ray_internals import ON_HEAD
from fscil_ray.distributed.schedule import Schedule
from fscil_ray.distributed.trainable import TrialActor
from fscil_ray.errors import Failure
from fscil_ray.pipeline.order import Task
from fscil_ray.pipeline.readings import Reading
from fscil_ray.search.lifecycle import TrialLifecycle


def search(
    lifecycle: TrialLifecycle, schedule: Schedule, callbacks: Sequence[Any], logs: Location
) -> None:
    """Runs all of the search's trials. What the `callbacks` write is kept under `logs`."""
    if lifecycle.done:
        return
    searcher, name = TrialSearcher(lifecycle, schedule), uuid.uuid4().hex
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as storage:
        tune.Tuner(
            tune.with_parameters(TrialActor, context=schedule.context, on_train=searcher.on_train),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=OwnResources(searcher.resources),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: f"{trial.config['trial']}-{trial.trial_id}",
            ),
            run_config=tune.RunConfig(
                name=name,
                storage_path=storage,
                callbacks=[StepsAndResults(searcher.collect, searcher.judge), *callbacks],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        ).fit()
        if callbacks:
            with atomic(logs / name) as draft:
                shutil.copytree(Path(storage, name), draft)
    if not lifecycle.done:  # Tune returns quietly on SIGUSR1, a scheduler's usual last warning
        raise KeyboardInterrupt


class TrialSearcher(NeverPickled, tune.search.Searcher):
    """Suggests a trial only when the order lets one of its jobs start."""

    def __init__(self, lifecycle: TrialLifecycle, schedule: Schedule) -> None:
        super().__init__()
        self.lifecycle, self.schedule = lifecycle, schedule
        self.exchange, self.on_train = schedule.context.exchange, lifecycle.planner.uses_groups
        self.running: dict[str, Task] = {}  # by Tune's id
        self.ended: list[str] = []

    def suggest(self, trial_id: str) -> Any:
        if (task := self.lifecycle.start()) is None:
            return self.FINISHED if self.lifecycle.done else None
        self.running[trial_id] = task
        assignment = Assignment.of(task, self.lifecycle.reader)
        ray.get(self.exchange.leave.remote(trial_id, cloudpickle.dumps(assignment)))
        trial = self.lifecycle.trial_of(task)
        return trial.values | {"trial": trial.number, "seed": task.job.seed}

    def resources(self, trial_id: str) -> tune.PlacementGroupFactory:
        if self.on_train:  # it holds no CPU, or its own workers could starve
            return tune.PlacementGroupFactory([ON_HEAD])
        placement = self.running[trial_id].placement
        selectors = [placement.label_selector] if placement.label_selector else None
        bundles = [placement.worker_resources]
        return tune.PlacementGroupFactory(bundles, bundle_label_selector=selectors)

    def judge(self, trial_id: str, reading: Reading) -> None:
        if not reading.get("done"):
            task = self.running[trial_id]
            if (reason := self.lifecycle.judge(task, reading)) or "validation" in reading:
                ray.get(self.exchange.judge.remote(task.ticket, reason))

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self.ended.append(trial_id)  # Tune would bury an error raised here in one of its own

    def collect(self) -> None:
        """Gives the schedule the results of the Tune trials that have ended."""
        self.schedule.watch()
        while self.ended:
            task = self.running.pop(self.ended.pop(0))
            parcel = ray.get(self.exchange.take.remote(task.ticket))
            lost = Failure("its process or node died", "lost")
            self.schedule.finish(task, cloudpickle.loads(parcel) if parcel else lost)
