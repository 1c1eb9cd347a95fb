"""Which jobs start when: the nodes are kept full, and no model is computed twice."""

import logging
from dataclasses import dataclass, replace

from fscil_ray.cache.claims import Claims
from fscil_ray.cache.upkeep import size_limit, trim
from fscil_ray.errors import Failure, disk_full
from fscil_ray.experiment.capacity import Capacity
from fscil_ray.experiment.fallback import plainer
from fscil_ray.experiment.job import Job
from fscil_ray.experiment.placement import Lacking, Placement
from fscil_ray.experiment.sessions import Result, needs_device
from fscil_ray.messages import counted
from fscil_ray.search.progression import OpenTrial, Progression

MOST_LOSSES = 3
GRID_LOOKAHEAD = 64
DIED = f"its process died {MOST_LOSSES} times, which most often means too little memory"

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Task:
    """One seed that needs a device, or all of a trial's seeds that only need a store."""

    opened: OpenTrial
    jobs: list[Job]
    placement: Placement | None = None
    claim: str | None = None
    losses: int = 0
    announced: bool = False


class Schedule:
    def __init__(self, progression: Progression, capacity: Capacity, claims: Claims) -> None:
        self.progression, self.capacity, self.claims = progression, capacity, claims
        self.waiting: list[Task] = []
        self.running: list[Task] = []
        self._last: Placement | None = None

    @property
    def done(self) -> bool:
        return not (self.waiting or self.running or self.progression.may_begin)

    def start(self) -> Task | None:
        """The next task that may start now, with its placement."""
        while self._has_room():
            ready = (task for task in self.waiting if task.opened.failure or self._prepare(task))
            if (task := next(ready, None)) and not task.opened.failure:
                return self._admit(task)
            if task:
                self._release(task)
                self._settle(task.opened)
                continue
            # What waits now waits for a model that is being computed. TPE should not run far
            # ahead of its results, but a grid may look on for work that fills the nodes.
            is_grid = self.progression.space.file.sampler == "grid"
            ahead = GRID_LOOKAHEAD if is_grid and self.running else len(self.running)
            if not self.progression.may_begin or len(self.waiting) > ahead:
                break
            self._begin_trial()
        return None

    def finish(self, task: Task, results: list[Result]) -> None:
        self.running.remove(task)
        if task.claim:  # it has added to the cache
            self._release(task)
            trim(self.claims.cache, size_limit())
        failure = next((result for result in results if isinstance(result, Failure)), None)
        if failure and failure.details:
            log.debug(f"Trial {task.opened.trial.number}: {failure.details}")
        if failure and failure.kind == "disk":  # no fault of the trial, and the next would fail too
            raise disk_full(failure.reason)
        if failure and self._deserves_retry(task, failure):
            self.waiting.insert(0, task)
            return
        for job, result in zip(task.jobs, results, strict=True):
            lost = isinstance(result, Failure) and result.kind == "lost"
            task.opened.add(job, Failure(DIED, "lost") if lost else result)
        self._settle(task.opened)

    def check(self) -> None:
        """Raises if the nodes that running tasks wait for are gone."""
        self.capacity.insist_on([task.placement for task in self.running if task.placement])

    def _begin_trial(self) -> None:
        if (opened := self.progression.begin()) is None:
            return
        keys = {job.model_key for job in opened.jobs}
        self.claims.cache.keep(f"trial-{opened.trial.number}", keys)
        if reused := sum(bool(job.recipe) and not job.needs_training for job in opened.jobs):
            models = counted(reused, "trained model")
            log.info(f"Trial {opened.trial.number} reuses {models} from the cache.")
        busy = [job.scores_on_gpu or needs_device(job, "validation") for job in opened.jobs]
        cached = [job for job, needs in zip(opened.jobs, busy, strict=True) if not needs]
        self.waiting += [Task(opened, [j]) for j, b in zip(opened.jobs, busy, strict=True) if b]
        self.waiting += [Task(opened, cached)] if cached else []
        self._settle(opened)

    def _prepare(self, task: Task) -> bool:
        """Claims the task's model and places it. False if another task or command holds that."""
        job = task.jobs[0]
        if job.model_key in self.claims.held:
            return False
        if len(task.jobs) == 1 and needs_device(job, "validation"):
            if not self.claims.take(job.model_key):
                if not task.announced:
                    task.announced = True
                    log.info(f"Trial {task.opened.trial.number} waits for another command's model.")
                return False
            task.claim = job.model_key
        elif self._last and not job.scores_on_gpu:
            # Any will do, and Tune keeps an actor only for an equal request.
            task.placement = replace(self._last, memory=0)
            return True
        try:
            left = len(self.waiting) + len(self.running) + len(self.progression.numbers)
            self._last = task.placement = self.capacity.place(job, models=left)
        except Lacking as error:
            task.opened.add(job, Failure(str(error), "memory"))
        return True

    def _admit(self, task: Task) -> Task | None:
        if self.running and not self._has_room(task):  # it keeps its turn, or it could starve
            self._release(task)
            return None
        self.waiting.remove(task)
        self.running.append(task)
        return task

    def _has_room(self, further: Task | None = None) -> bool:
        """A cluster that can grow gets one task too many, which is what its autoscaler sees."""
        shares = [self.capacity.share(task.placement) for task in self.running if task.placement]
        if self.capacity.elastic:
            return sum(shares) <= 1 + 1e-9
        if further and further.placement:
            return sum(shares) + self.capacity.share(further.placement) <= 1 + 1e-9
        return sum(shares) < 1 - 1e-9

    def _deserves_retry(self, task: Task, failure: Failure) -> bool:
        nodes = self.capacity.first_nodes
        if len(task.jobs) == 1 and (other := plainer(task.jobs[0], failure, nodes)):
            if other.model_key != task.jobs[0].model_key:
                self.claims.cache.keep(other.model_key, [other.model_key])
            task.jobs = [other]
            return True
        task.losses += failure.kind == "lost"
        return failure.kind == "lost" and task.losses < MOST_LOSSES

    def _release(self, task: Task) -> None:
        if task.claim:
            self.claims.release(task.claim)
            task.claim = None

    def _settle(self, opened: OpenTrial) -> None:
        """Ends the trial once none of its tasks is left."""
        if opened.failure:
            self.waiting = [task for task in self.waiting if task.opened is not opened]
        if all(task.opened is not opened for task in (*self.waiting, *self.running)):
            self.progression.end(opened)
            self.claims.cache.keep(f"trial-{opened.trial.number}", ())
