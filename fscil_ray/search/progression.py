"""The life of a sweep's trials, from proposal to record. It knows nothing of where they run."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from fscil_ray.errors import Failure, UserError
from fscil_ray.experiment.job import Job
from fscil_ray.experiment.sessions import Outcome, Result
from fscil_ray.outputs.trial import Scores, Trial
from fscil_ray.search.pruning import weakness
from fscil_ray.search.sampler import Sampler
from fscil_ray.search.scores import costs, means_and_spreads
from fscil_ray.search.trials import TrialPlanner


@dataclass
class OpenTrial:
    trial: Trial
    jobs: list[Job] = field(default_factory=list)  # by seed
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    failure: Failure | None = None  # the first, which ends the other seeds too

    def add(self, job: Job, result: Result) -> None:
        if isinstance(result, Outcome):
            self.outcomes[job.seed] = result
        elif self.failure is None:
            self.failure = result


class Progression:
    """Failed trials of an earlier command come first, as their cause may be gone."""

    def __init__(
        self,
        planner: TrialPlanner,
        earlier: list[Trial],
        total: int,
        record: Callable[[Trial], None],
    ) -> None:
        self.planner, self.space, self.record = planner, planner.space, record
        self.sampler = Sampler(self.space, earlier)
        self.ended = {trial.number: trial for trial in earlier}
        self.open: dict[int, OpenTrial] = {}
        failed = [trial.number for trial in earlier if trial.status == "failed"]
        self.numbers = deque(failed + [n for n in range(total) if n not in self.ended])
        self._origin = time.monotonic() - searched_seconds(earlier)

    @property
    def may_begin(self) -> bool:
        """A time budget stops new trials, but not running ones, the retries or the very first."""
        budget = self.space.file.time_budget
        overtime = (
            budget and time.monotonic() - self._origin >= budget and (self.ended or self.open)
        )
        return bool(self.numbers) and (self.numbers[0] in self.ended or not overtime)

    def begin(self) -> OpenTrial | None:
        number, dimensions = self.numbers.popleft(), self.space.dimensions
        retried = self.ended.get(number)
        values = self.sampler.values_of(retried) if retried else self.sampler.propose(number)
        if values is None:
            self.numbers.clear()
            return None
        opened = OpenTrial(Trial(number, dimensions.point(values), tied=dimensions.tied(values)))
        try:
            opened.jobs = self.planner.jobs(opened.trial.point)
        except UserError as error:  # a combination that the first checks did not reach
            opened.failure = Failure.of(error)
        self.open[number] = opened
        return opened

    def judge(self, number: int, readings: dict[str, Scores]) -> str | None:
        """Called from other threads while the trial trains. Returns a reason to stop it."""
        opened, pruning = self.open.get(number), self.space.file.pruning
        if opened is None or pruning is None:
            return None
        opened.trial.readings.update(readings)
        others, objectives = list(self.ended.values()), self.space.objectives
        for share in readings:
            if reason := weakness(opened.trial, share, others, objectives, pruning.rivals):
                opened.failure = opened.failure or Failure(reason, "pruned")
        return opened.failure.reason if opened.failure else None

    def end(self, opened: OpenTrial) -> None:
        trial = replace(self._concluded(opened), ended_at=time.monotonic() - self._origin)
        self.record(trial)
        self.sampler.learn(trial)
        self.ended[trial.number] = trial
        del self.open[trial.number]

    def _concluded(self, opened: OpenTrial) -> Trial:
        trial, objective = opened.trial, self.space.objectives[0]
        if failure := opened.failure:
            return replace(trial, error=failure.reason, pruned=failure.kind == "pruned")
        outcomes = [opened.outcomes[job.seed] for job in opened.jobs]
        job, always_new = opened.jobs[0], self.planner.always_new("validation")
        means, spreads = means_and_spreads(job, outcomes, "validation", always_new)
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


def searched_seconds(trials: list[Trial]) -> float:
    return max((trial.ended_at or 0 for trial in trials), default=0)
