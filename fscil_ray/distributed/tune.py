"""The search on Ray Tune, with Optuna proposing the points."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ray import tune
from ray.tune.search.optuna import OptunaSearch

from fscil_ray.distributed.pipeline import run_job_here, run_jobs
from fscil_ray.distributed.placement import Placement
from fscil_ray.errors import describe
from fscil_ray.outputs.sweep_folder import Trial
from fscil_ray.search.sampler import STUDY, TrialSampler, resume
from fscil_ray.search.trials import TrialPlanner


def search(
    planner: TrialPlanner,
    earlier: list[Trial],
    total: int,
    placement: Placement,
    stores: list[Any],
    record: Callable[[Trial], None],
) -> None:
    """Runs what is left of `total` trials, and passes each to `record` as it ends."""
    space = planner.space
    storage, proposer = resume(earlier, total, space.dimensions)
    if not proposer.numbers:
        return
    searcher = OptunaSearch(
        proposer,
        metric="objective",
        mode="max",
        sampler=TrialSampler(space.dimensions, space.seed),
        storage=storage,
        study_name=STUDY,
    )
    # A trial that launches Train must hold no CPU, or its own workers could starve.
    resources = placement.worker_resources if placement.workers == 1 else {"memory": 2**20}
    trainable = tune.with_parameters(
        _run_trial, context=_Context(planner, replace(placement, groups=1), stores)
    )
    tune.Tuner(
        tune.with_resources(trainable, tune.PlacementGroupFactory([resources])),
        tune_config=tune.TuneConfig(
            search_alg=searcher,
            num_samples=len(proposer.numbers),
            max_concurrent_trials=placement.groups,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(
            name=uuid.uuid4().hex,  # a sweep resumes from its own table, never from Tune's state
            storage_path=str(placement.scratch),
            callbacks=[_Recorder(record)],
            failure_config=tune.FailureConfig(max_failures=1),
            verbose=0,
        ),
    ).fit()


@dataclass(frozen=True)
class _Context:
    planner: TrialPlanner
    placement: Placement
    stores: list[Any]


def _run_trial(config: dict[str, Any], context: _Context) -> dict[str, Any]:
    planner, placement = context.planner, context.placement
    number, point = config["proposal"].number, config["proposal"].point
    store = context.stores[number % len(context.stores)]
    board = planner.job_planner.board.within(f"Trial {number}")
    try:
        jobs = planner.jobs(point)
        if placement.workers == 1:
            outcomes = [run_job_here(job, "validation", placement, store, board) for job in jobs]
        else:
            outcomes = run_jobs(jobs, "validation", placement, [store], board)
        trial = planner.conclude(number, point, jobs, outcomes)
    except Exception as error:  # reported as a result, so that the warm actor lives on
        trial = Trial(number, point, error=describe(error))
    objective = float("-inf") if trial.objective is None else trial.objective
    return {"objective": objective, "record": trial}


class _Recorder(tune.Callback):
    def __init__(self, record: Callable[[Trial], None]) -> None:
        self.record = record

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks for a restore that we never ask for

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.record(trial.last_result["record"])

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        reason = "its process died twice, which most often means too little memory"
        proposal = trial.config["proposal"]
        self.record(Trial(proposal.number, proposal.point, error=reason))
