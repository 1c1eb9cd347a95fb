"""The life of a sweep's trials, from proposal to record. It knows nothing of where they run."""

import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from fscil_ray.common.messages import counted
from fscil_ray.errors import Failure, UserError
from fscil_ray.pipeline.order import Order, Task
from fscil_ray.pipeline.readings import Reader, Reading
from fscil_ray.pipeline.sessions import Outcome
from fscil_ray.pipeline.trial_scores import costs, means_and_spreads
from fscil_ray.search.pruning import weakness
from fscil_ray.search.study import Study
from fscil_ray.search.trials import TrialPlanner
from fscil_ray.storage.trial import Trial, searched_seconds

GRID_LOOKAHEAD = 64

log = logging.getLogger(__name__)


@dataclass
class OpenTrial:
    trial: Trial
    tasks: list[Task] = field(default_factory=list)  # by seed
    failure: Failure | None = None  # the first, which ends the other seeds too


class TrialLifecycle:
    """Feeds the order with trials. Those that failed before come first: the cause may be gone."""

    def __init__(
        self,
        planner: TrialPlanner,
        study: Study,
        order: Order,
        total: int,
        record: Callable[[Trial], None],
        follow: Callable[[Task, str], None] = lambda task, title: None,
    ) -> None:
        """`follow` is given each new task, with a title for its curves."""
        self.follow = follow
        self.planner, self.space, self.record = planner, planner.space, record
        self.study, self.order = study, order
        self.ended = {trial.number: trial for trial in study.earlier}
        self.open: list[OpenTrial] = []
        failed = [trial.number for trial in study.earlier if trial.status == "failed"]
        self.numbers = deque(failed + [n for n in range(total) if n not in self.ended])
        pruning = self.space.file.pruning
        self.reader = Reader(pruning.at if pruning else [], planner.always_new("validation"))
        self._trials_to_run = len(self.numbers)
        self._origin = time.monotonic() - searched_seconds(study.earlier)

    @property
    def done(self) -> bool:
        return not (self.open or self._may_begin())

    def start(self) -> Task | None:
        """The next task that may start now. It begins new trials while the nodes have room."""
        while (task := self.order.start()) is None and self.order.has_spare_room:
            # What waits now waits for a model that is being computed. A sampler should not run far
            # ahead of its results, but a grid may look on for work that fills the nodes.
            running, is_grid = len(self.order.running), self.space.file.sampler == "grid"
            ahead = GRID_LOOKAHEAD if is_grid and running else running
            if not self._may_begin() or len(self.order.waiting) > ahead:
                break
            self._begin()
        return task

    def trial_of(self, task: Task) -> Trial:
        return self._opened(task).trial

    def judge(self, task: Task, reading: Reading) -> str | None:
        """Takes in a reading from mid-training, and returns any reason to stop the task."""
        opened, pruning = self._opened(task), self.space.file.pruning
        if pruning and "validation" in reading:
            others = [other.trial for other in self.open if other is not opened]
            others += self.ended.values()
            for share in map("{:g}".format, self.reader.shares_due(task.job, reading["epoch"])):
                opened.trial.readings[share] = reading["validation"]
                if reason := weakness(opened.trial, share, others, self.space.objectives, pruning):
                    opened.failure = opened.failure or Failure(reason, "pruned")
        return opened.failure.reason if opened.failure else None

    def _opened(self, task: Task) -> OpenTrial:
        return next(opened for opened in self.open if task in opened.tasks)

    def _may_begin(self) -> bool:
        """A time budget stops new trials, but not running ones, the retries or the very first."""
        budget = self.space.file.time_budget
        is_spent = budget and time.monotonic() - self._origin >= budget
        is_overtime = is_spent and (self.ended or self.open)
        return bool(self.numbers) and (self.numbers[0] in self.ended or not is_overtime)

    def _begin(self) -> None:
        number = self.numbers.popleft()
        if (trial := self.study.ask(number, self.ended.get(number))) is None:
            self.numbers.clear()
            return
        self.open.append(opened := OpenTrial(trial))
        try:
            jobs = self.planner.jobs(trial.point)
            for job in jobs:
                name = f"Trial {number}.{job.seed}" if len(jobs) > 1 else f"Trial {number}"
                opened.tasks.append(Task(job, "validation", name, on_end=self._task_ended))
                self.follow(opened.tasks[-1], f"trial {number}, seed {job.seed}")
            self.order.add(opened.tasks, models=self._trials_to_run * len(jobs))
        except UserError as error:  # too large for any node, or missed by the first checks
            opened.failure = Failure.of(error)
            self._end(opened)
            return
        if reused := sum(bool(job.recipe) and not job.needs_training for job in jobs):
            log.info(f"Trial {number} reuses {counted(reused, 'trained model')} from the cache.")

    def _task_ended(self, task: Task) -> None:
        opened = self._opened(task)
        if isinstance(task.result, Failure):
            opened.failure = opened.failure or task.result
            self.order.withdraw(opened.tasks)
        if not any(other in opened.tasks for other in self.order.tasks):
            self._end(opened)

    def _end(self, opened: OpenTrial) -> None:
        trial = replace(self._concluded(opened), ended_at=time.monotonic() - self._origin)
        self.study.tell(trial)
        self.record(trial)
        self.ended[trial.number] = trial
        self.open.remove(opened)
        for task in opened.tasks:  # its models may now be evicted, unless it leads
            task.job.cache.keep(task.ticket, ())

    def _concluded(self, opened: OpenTrial) -> Trial:
        trial, objective = opened.trial, self.space.objectives[0]
        if failure := opened.failure:
            return replace(trial, error=failure.reason, pruned=failure.kind == "pruned")
        outcomes = [task.result for task in opened.tasks if isinstance(task.result, Outcome)]
        job = opened.tasks[0].job
        means, spreads = means_and_spreads(job, outcomes, "validation", self.reader.always_new)
        for name in self.space.objectives:
            if means.get(name, 0) is None:
                return replace(trial, error=f"no validation image gives {name}")
        return replace(
            trial,
            objective=means[objective],
            validation=means,
            validation_spread=spreads,
            repeats=len(outcomes) * job.draws,
            **costs(outcomes),  # type: ignore[arg-type]
        )
