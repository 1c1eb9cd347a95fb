"""Runs a sweep's schedule on Ray Tune: a Tune trial for each task."""

import tempfile
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

import ray
from ray import tune

from fscil_ray.distributed.cluster import Cluster
from fscil_ray.distributed.devices import in_a_store, on_a_device
from fscil_ray.distributed.failures import failure_of, result_of
from fscil_ray.distributed.hub import named_actor
from fscil_ray.distributed.link import Link
from fscil_ray.distributed.ray_internals import ON_HEAD
from fscil_ray.errors import Failure
from fscil_ray.experiment.base_model import Review, train_base_model
from fscil_ray.experiment.job import Job
from fscil_ray.experiment.placement import Placement
from fscil_ray.experiment.sessions import Result, score_on_device, use_device
from fscil_ray.search import pruning
from fscil_ray.search.schedule import Schedule, Task
from fscil_ray.training.worker import Worker

TUNE_ACTORS = "Tune"


def search(schedule: Schedule, cluster: Cluster, on_train: bool) -> None:
    """With `on_train`, each training launches Ray Train. Otherwise it runs in a warm Tune actor."""
    if schedule.done:
        return
    searcher = _Searcher(schedule, cluster, on_train)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as storage:
        tuner = tune.Tuner(
            _Runner,
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=uuid.uuid4().hex,
                storage_path=storage,
                callbacks=[_EachStep(searcher.collect)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        )
        tuner.fit()
    if not schedule.done:  # Tune returns quietly on SIGUSR1, a scheduler's usual last warning
        raise KeyboardInterrupt


@dataclass(frozen=True)
class _Assignment:
    jobs: list[Job]
    placement: Placement
    on_train: bool
    computes: bool
    link: Link
    store: str
    review: Review | None


class _Desk:
    """Jobs and results pass through here, as Tune would keep those of every trial in memory."""

    def __init__(self) -> None:
        self.assignments: dict[str, _Assignment] = {}
        self.results: dict[str, list[Result]] = {}

    def take(self, ticket: str) -> _Assignment:
        return self.assignments[ticket]

    def hand_in(self, ticket: str, results: list[Result]) -> None:
        self.results[ticket] = results


class _Runner(tune.Trainable):
    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        selectors = [dict(config["selector"])] if config["selector"] else None
        bundles = [dict(config["resources"])]
        return tune.PlacementGroupFactory(bundles, bundle_label_selector=selectors)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def setup(self, config: dict[str, Any]) -> None:
        # After Ctrl-C, Tune would leave this actor running on a Ray that outlives the command.
        config["reservations"].note(TUNE_ACTORS, ray.util.get_current_placement_group())

    def step(self) -> dict[str, Any]:
        desk, ticket = self.config["desk"], self.config["ticket"]
        assignment = desk.take(ticket)
        desk.hand_in(ticket, results := [_run(job, assignment) for job in assignment.jobs])
        if assignment.placement.gpus and any(isinstance(r, Failure) and r.details for r in results):
            raise RuntimeError("This actor retires, as a CUDA error would fail its next trial too.")
        return {"done": True}


def _run(job: Job, assignment: _Assignment) -> Result:
    try:
        compute = _compute_on_train if assignment.on_train else _compute_here
        if assignment.computes and (failure := compute(job, assignment)):
            return failure
        return _score(job, assignment)
    except Exception as error:  # reported as a result, so that the warm actor lives on
        return failure_of(error)


def _compute_here(job: Job, assignment: _Assignment) -> None:
    job, board = assignment.link.adopt(job), assignment.link.board
    device = assignment.placement.take_device()
    train_base_model(job, Worker(device), board, assignment.review, assignment.placement.models)
    use_device(job, device, board, role="validation")


def _compute_on_train(job: Job, assignment: _Assignment) -> Failure | None:
    from fscil_ray.distributed.train import Launch, train_group  # seconds that others need not pay

    placement, link = assignment.placement, assignment.link
    launch = Launch([job], placement, link, {}, assignment.review)
    if link.adopt(job).needs_training and (failure := _only(train_group(launch))):
        return failure
    work, single = partial(use_device, role="validation"), replace(placement, workers=1)
    with on_a_device(work, single, link, [job]) as call:
        return _only(result_of(call))


def _score(job: Job, assignment: _Assignment) -> Result:
    placement, link = assignment.placement, assignment.link
    if not job.scores_on_gpu:
        store = named_actor(assignment.store)
        return result_of(store.run_sessions.remote(job, "validation", link))
    work = partial(score_on_device, role="validation")
    if not assignment.on_train:  # this actor holds the card, which would otherwise stand idle
        return work(link.adopt(job), placement.take_device(), link.board)
    with in_a_store(work, replace(placement, workers=1), link, [job]) as call:
        return _only(result_of(call))


def _only(results: list[Any] | Failure) -> Any:
    return results if isinstance(results, Failure) else results[0]


class _Searcher(tune.search.Searcher):
    def __init__(self, schedule: Schedule, cluster: Cluster, on_train: bool) -> None:
        super().__init__()
        self.schedule, self.cluster, self.on_train = schedule, cluster, on_train
        self.desk, self.judge = _Desk(), cluster.hub.serve(schedule.progression).judge
        self.remote_desk = cluster.hub.serve(self.desk)
        self.running: dict[str, tuple[Task, int]] = {}  # with its store's slot
        self.ended: list[str] = []

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher for a restore that we never ask for

    def save(self, checkpoint_path: str) -> None:
        pass

    def suggest(self, trial_id: str) -> Any:
        if (task := self.schedule.start()) is None:
            return self.FINISHED if self.schedule.done else None
        taken = {slot for _, slot in self.running.values()}
        slot = next(slot for slot in count() if slot not in taken)
        self.running[trial_id] = task, slot
        assignment = self.desk.assignments[trial_id] = self._assignment(task, slot)
        # A trial that launches Train holds no CPU, or its own workers could starve.
        resources, selector = ON_HEAD, None
        if not self.on_train:
            resources = assignment.placement.worker_resources
            selector = assignment.placement.label_selector
        return {
            "desk": self.remote_desk,
            "reservations": self.cluster.link.reservations,
            "ticket": trial_id,
            "resources": tuple(resources.items()),
            "selector": tuple((selector or {}).items()),
        }

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self.ended.append(trial_id)  # Tune would bury an error raised here in one of its own

    def collect(self) -> None:
        while self.ended:
            task, slot = self.running.pop(ticket := self.ended.pop(0))
            self.cluster.tidy_after(self.desk.assignments.pop(ticket).link)
            lost: list[Result] = [Failure("its process or node died", "lost")] * len(task.jobs)
            results = self.desk.results.pop(ticket, lost)
            if any(isinstance(result, Failure) and result.kind == "lost" for result in results):
                self.cluster.stores.renew(slot)
            self.schedule.finish(task, results)
        self.schedule.check()

    def _assignment(self, task: Task, slot: int) -> _Assignment:
        assert task.placement is not None
        planner, number = self.schedule.progression.planner, task.opened.trial.number
        review = None
        if settings := planner.space.file.pruning:
            judge = partial(self.judge, number)
            review = pruning.Review(settings.at, planner.always_new("validation"), judge)
        seed = f".{task.jobs[0].seed}" if len(task.opened.jobs) > 1 else ""
        link = self.cluster.link.within(f"Trial {number}{seed}")
        store = self.cluster.stores[slot].name
        return _Assignment(
            task.jobs, task.placement, self.on_train, task.claim is not None, link, store, review
        )


class _EachStep(tune.Callback):
    def __init__(self, action: Callable[[], None]) -> None:
        self.action = action

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def on_step_begin(self, iteration: int, trials: Any, **info: Any) -> None:
        self.action()
