"""`sweep`: a search ranked on validation images, whose top trials are then tested."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from fscil_ray.api.announcing import announce_gpu_problems, announce_reuse
from fscil_ray.api.leaderboard import Leaderboard
from fscil_ray.api.stored_defaults import kept_size
from fscil_ray.api.workspace import open_workspace
from fscil_ray.common.locations import AnyPath, Location, locate
from fscil_ray.common.messages import bullets, counted
from fscil_ray.config.sources import build_config, settings_from
from fscil_ray.distributed.cluster import Cluster
from fscil_ray.distributed.machine import this_machine
from fscil_ray.errors import Failure, JobError
from fscil_ray.methods.registry import METHODS, SWEPT_METHOD
from fscil_ray.pipeline.capacity import Capacity
from fscil_ray.pipeline.order import Task
from fscil_ray.pipeline.placement import Placement
from fscil_ray.pipeline.results import write_split
from fscil_ray.pipeline.sessions import Outcome
from fscil_ray.pipeline.trial_scores import means_and_spreads
from fscil_ray.reporting.console.curves import Curves
from fscil_ray.reporting.console.trackers import trackers_named
from fscil_ray.reporting.tables.run_tables import BREAKS_EMDS7
from fscil_ray.reporting.tables.sweep_tables import describe_trial
from fscil_ray.search.forecast import forecast
from fscil_ray.search.lifecycle import TrialLifecycle
from fscil_ray.search.resuming import has_ended, sweep_identity, total_trials
from fscil_ray.search.space import MOST_TRIALS, SearchSpace, find_space, read_space
from fscil_ray.search.trials import TrialPlanner
from fscil_ray.search.widening import without_new_values
from fscil_ray.storage.ledger import TRIALS
from fscil_ray.storage.manifests import SweepManifest
from fscil_ray.storage.out_folder import OutFolder, not_anew
from fscil_ray.storage.planned_trials import Forecast
from fscil_ray.storage.sweep_folder import STUDY, TUNE_LOGS, Sweep, open_sweep
from fscil_ray.storage.trial import Trial

SIZING = ("backbone", "image_size", "train.batch_size", "method.name")

logger = logging.getLogger(__name__)


def sweep(
    space: AnyPath | Mapping[str, Any],
    data: AnyPath,
    out: AnyPath | Location,
    *,
    trials: int | None = None,
    time_budget: float | str | None = None,
    settings: Mapping[str, Any] | None = None,
    address: str | None = None,
    wait: float | str | None = None,
    cache: bool = True,
    quiet: bool = False,
    callbacks: Sequence[Any] = (),
    log: str | Sequence[str] = (),
) -> Sweep:
    """Searches `space` and writes the trials and winner to `out`.

    `space` is a YAML file, its content, or the name of a shipped one. `callbacks` are Ray Tune's.
    `log` names `mlflow`, `wandb` or both, which then get each trial's curves.
    Calling it again resumes it. More values, `trials` or `time_budget` extend it. Raises
    UserError for bad input, before any training, and JobError if no trial finished.
    """
    parsed, place = _read(space, settings, trials, time_budget), locate(out)
    trackers = trackers_named(log)
    with open_workspace(data, parsed.data, place, address, wait, quiet, cache) as workspace:
        planner = TrialPlanner(_at_stored_size(parsed, place), workspace.planner)
        folder = _out_folder(place, planner)
        earlier = open_sweep(place) if folder.existing() else None
        if earlier and earlier.trials and not cache:
            raise not_anew(place, "sweep")
        total = folder.manifest.trials = total_trials(parsed, earlier)
        if earlier and has_ended(earlier, parsed, total):
            logger.info(f"{place} already holds this sweep.")
            before, now = earlier.manifest.identity, folder.manifest.identity
            if any(before.get(name) != now.get(name) for name in earlier.searched):
                logger.info("To try the new values, give a larger --trials or --time-budget.")
            return earlier
        _announce(planner, total)
        if earlier and earlier.trials:
            logger.info(f"Going on from {counted(len(earlier.trials), 'trial')} in {place}.")

        with workspace.cluster() as cluster:
            placement = _require(planner, cluster, total)
            with workspace.writing_to(folder, placement, trackers) as curves:
                leaderboard = Leaderboard(folder, planner, workspace)
                _search(leaderboard, total, cluster, callbacks, curves)
                _conclude(leaderboard, cluster)
    return open_sweep(place)


def plan_sweep(
    space: AnyPath | Mapping[str, Any],
    data: AnyPath,
    out: AnyPath | Location | None = None,
    *,
    trials: int | None = None,
    time_budget: float | str | None = None,
    settings: Mapping[str, Any] | None = None,
    address: str | None = None,
    cache: bool = True,
    quiet: bool = False,
) -> Forecast:
    """What `sweep` would do. It checks and decodes everything, but trains and writes nothing."""
    parsed, place = _read(space, settings, trials, time_budget), locate(out) if out else None
    with open_workspace(data, parsed.data, place, address, None, quiet, cache) as workspace:
        planner = TrialPlanner(_at_stored_size(parsed, place), workspace.planner)
        resumed = place and _out_folder(place, planner).existing()
        earlier = open_sweep(place) if place and resumed else None
        with workspace.cluster() if address else nullcontext() as cluster:
            capacity = cluster.capacity if cluster else Capacity(lambda: [this_machine()])
            done = earlier.trials if earlier else []
            return forecast(planner, done, total_trials(parsed, earlier), capacity)


def _read(
    space: AnyPath | Mapping[str, Any],
    settings: Mapping[str, Any] | None,
    trials: int | None,
    time_budget: float | str | None,
) -> SearchSpace:
    source = space if isinstance(space, Mapping) else find_space(Path(space).expanduser())
    return read_space(source, settings_from(settings or {}), trials=trials, time_budget=time_budget)


def _at_stored_size(space: SearchSpace, place: Location | None) -> SearchSpace:
    first = space.dimensions.point(next(iter(space.dimensions.corners(()))))
    config = build_config({"method.name": SWEPT_METHOD} | space.fixed | first)
    kept = kept_size(config, place, SweepManifest) if place else {}
    return replace(space, fixed=space.fixed | kept)


def _out_folder(place: Location, planner: TrialPlanner) -> OutFolder[SweepManifest]:
    return OutFolder(place, _manifest(planner), partial(without_new_values, planner))


def _manifest(planner: TrialPlanner) -> SweepManifest:
    space = planner.space
    return SweepManifest(
        identity=sweep_identity(planner),
        notes=[*planner.holdout.notes, *_cautions(planner)],
        searched=space.dimensions.names,
        time_budget=space.file.time_budget,
        pruning=space.file.pruning.model_dump() if space.file.pruning else None,
        tested=space.file.tested,
    )


def _cautions(planner: TrialPlanner) -> list[str]:
    names = [name for name in planner.method_names if METHODS[name].has_session_training]
    return [f"{', '.join(dict.fromkeys(names))} {BREAKS_EMDS7}"] if names else []


def _announce(planner: TrialPlanner, trials: int) -> None:
    classes, budget = planner.ranking_protocol.classes, planner.space.file.time_budget
    validation = sum(len(planner.holdout.validation[label]) for label in classes)
    kind = "base classes" if planner.strict else "classes"
    limits = [f"in {trials} trials"] if trials < MOST_TRIALS or not budget else []
    limits += [f"within {budget:g} s"] if budget else []
    logger.info(
        f"Searching {', '.join(planner.space.dimensions.names)} {' or '.join(limits)}, ranked on "
        f"{validation} validation images of {len(classes)} {kind}."
    )
    for note in planner.holdout.notes:
        logger.info(note)


def _require(planner: TrialPlanner, cluster: Cluster, total: int) -> Placement:
    """Each count of workers must fit. A trial that is merely too large for memory fails alone."""
    by_shape: dict[tuple, list] = {}
    for point in [*planner.corners(("workers", "device")), *planner.corners(SIZING)]:
        job = planner.jobs(point)[0]
        by_shape.setdefault((job.workers, job.device), []).append(job)
    models = total * planner.config(planner.first_point).seeds
    first, *_ = [cluster.require(jobs, models) for jobs in by_shape.values()]
    announce_gpu_problems(planner.jobs(planner.first_point)[0], cluster.capacity.first_nodes)
    logger.info(f"Running with {first.describe()}, {cluster.capacity.groups(first)} at once.")
    return first


def _search(
    leaderboard: Leaderboard, total: int, cluster: Cluster, callbacks: Sequence[Any], curves: Curves
) -> None:
    from fscil_ray.distributed.tuner import search  # a second of imports that a dry run is spared

    planner, study = leaderboard.planner, leaderboard.study
    done = sum(trial.status != "failed" for trial in study.earlier)
    bar = planner.job_planner.board.task("Trials", total, done)
    with bar if total < MOST_TRIALS else nullcontext(lambda: None) as advance:

        def record(trial: Trial) -> None:
            leaderboard.record(trial)
            advance()

        lifecycle = TrialLifecycle(
            planner, study, cluster.schedule.order, total, record, curves.follow
        )
        search(lifecycle, cluster.schedule, callbacks, leaderboard.folder.path / TUNE_LOGS)


def _conclude(leaderboard: Leaderboard, cluster: Cluster) -> None:
    """The first and only use of test images, after the ranking is final."""
    folder, planner, ledger = leaderboard.folder, leaderboard.planner, leaderboard.ledger
    folder.check_claim()
    ledger.flush()
    leaderboard.save_study()
    if not leaderboard.leaders:
        folder.release(TRIALS, STUDY)
        searched = planner.space.dimensions.names
        reasons = [describe_trial(trial, searched) for trial in ledger.trials.values()]
        raise JobError(f"No trial finished:{bullets(reasons)}")
    write_split(folder.path, planner.jobs(leaderboard.leaders[0].point))

    untested = [trial for trial in leaderboard.leaders if not trial.test]
    logger.info(f"Testing the {len(untested)} leading trial(s) that have no test score yet.")
    tasks = {
        trial.number: [
            Task(job, "test", f"Trial {trial.number}.{job.seed}")
            for job in planner.jobs(trial.point, "test")
        ]
        for trial in untested
    }
    announce_reuse([task.job for task in chain(*tasks.values())], "test")
    cluster.run(list(chain(*tasks.values())))
    for trial in untested:
        job, own = tasks[trial.number][0].job, [task.result for task in tasks[trial.number]]
        if failures := [result for result in own if isinstance(result, Failure)]:
            raise JobError(f"Trial {trial.number} could not be tested: {failures[0].reason}")
        outcomes = (result for result in own if isinstance(result, Outcome))
        means, spreads = means_and_spreads(job, outcomes, "test", planner.always_new("test"))
        ledger.trials[trial.number] = replace(trial, test=means, test_spread=spreads)
    # Only the final leaders have test scores, as if one command had run the whole sweep.
    for number in ledger.trials.keys() - {trial.number for trial in leaderboard.leaders}:
        ledger.trials[number] = ledger.trials[number].untested()
    folder.check_claim()
    ledger.flush()
    folder.finish()
