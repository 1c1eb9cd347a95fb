"""`sweep`: a search ranked on validation images, whose top trials are then tested."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from fscil_ray.config.sources import flatten, settings_from, write_config
from fscil_ray.distributed.pipeline import run_jobs
from fscil_ray.distributed.placement import Placement, place
from fscil_ray.distributed.runtime import ray_runtime
from fscil_ray.distributed.stores import store_actors
from fscil_ray.distributed.tune import search
from fscil_ray.errors import JobError
from fscil_ray.experiment.results import write_split
from fscil_ray.experiment.sessions import Outcome
from fscil_ray.messages import bullets
from fscil_ray.outputs.folder import OutFolder
from fscil_ray.outputs.sweep_folder import TRIALS, WINNER, Sweep, Trial, open_sweep, write_trials
from fscil_ray.report.sweep_tables import describe_trial
from fscil_ray.search.space import Range, read_space
from fscil_ray.search.trials import TrialPlanner
from fscil_ray.workflows.workspace import AnyPath, open_workspace

TESTED_TRIALS = 3

log = logging.getLogger(__name__)


def sweep(
    space: AnyPath | Mapping[str, Any],
    data: AnyPath,
    out: AnyPath,
    *,
    trials: int | None = None,
    settings: Mapping[str, Any] | None = None,
    address: str | None = None,
    quiet: bool = False,
) -> Sweep:
    """Searches `space`, a YAML file or its content, and writes the trials and winner to `out`.

    Calling it again resumes the sweep, and a larger `trials` extends it. Raises UserError for bad
    input, before any training, and JobError if no trial finished.
    """
    source = space if isinstance(space, Mapping) else Path(space).expanduser()
    parsed = read_space(source, settings_from(settings or {}), trials)
    with open_workspace(data, out, quiet) as workspace:
        planner = TrialPlanner(parsed, workspace.planner)
        folder = OutFolder(workspace.out, "sweep", _identity(planner))
        earlier = open_sweep(folder.path) if folder.existing() else None
        total = max(parsed.trials, earlier.manifest["trials"] if earlier else 0)
        ended = earlier and earlier.best_config and earlier.best_config.exists()
        if earlier and ended and len(earlier.ranked) == total:
            log.info(f"{folder.path} already holds this sweep.")
            return earlier
        _announce(planner, total)

        with ray_runtime(address):
            point = planner.first_point
            placement = place(planner.config(point), planner.jobs(point), workspace.scratch)
            log.info(f"Running with {placement.describe()}, {placement.groups} trial(s) at once.")
            notes = list(planner.division.notes)
            with (
                folder.claimed(**workspace.facts(placement), trials=total, notes=notes),
                store_actors(min(total, placement.groups)) as stores,
            ):
                _search(folder, planner, total, placement, stores)
                _conclude(folder, planner, placement, stores)
    return open_sweep(folder.path)


def _identity(planner: TrialPlanner) -> dict[str, Any]:
    space = planner.space
    return (
        flatten(planner.config(planner.first_point).model_dump())
        | {key: asdict(d) if isinstance(d, Range) else d for key, d in space.dimensions.items()}
        | {"objective": space.objective, "search seed": space.seed}
        | {"weights": planner.job_planner.weights_digests}
        | {"data_fingerprint": planner.job_planner.catalog.fingerprint}
    )


def _announce(planner: TrialPlanner, trials: int) -> None:
    validation = sum(len(planner.division.validation[c]) for c in planner.protocol.classes)
    log.info(
        f"Searching {', '.join(planner.space.dimensions)} in {trials} trials, ranked on "
        f"{validation} validation images of {len(planner.protocol.classes)} classes."
    )
    for note in planner.division.notes:
        log.info(note)


def _search(
    folder: OutFolder, planner: TrialPlanner, total: int, placement: Placement, stores: list[Any]
) -> None:
    trials = {trial.number: replace(trial, test={}) for trial in open_sweep(folder.path).trials}
    done = sum(trial.status == "finished" for trial in trials.values())
    with planner.job_planner.board.task("Trials", total, done) as advance:

        def record(trial: Trial) -> None:
            trials[trial.number] = trial
            write_trials(folder.path, list(trials.values()))
            log.info(describe_trial(trial))
            advance()

        search(planner, list(trials.values()), total, placement, stores, record)


def _conclude(
    folder: OutFolder, planner: TrialPlanner, placement: Placement, stores: list[Any]
) -> None:
    """The first and only use of test images, after the ranking is final."""
    result = open_sweep(folder.path)
    if not result.ranked:
        folder.release(TRIALS)
        raise JobError(f"No trial finished:{bullets([describe_trial(t) for t in result.trials])}")
    winner = result.ranked[0]
    write_config(folder.path / WINNER, planner.config(winner.point))
    write_split(folder.path, planner.jobs(winner.point))

    trials = {trial.number: trial for trial in result.trials}
    for trial in result.ranked[:TESTED_TRIALS]:
        jobs = planner.jobs(trial.point)
        results = run_jobs(jobs, "test", placement, stores, planner.job_planner.board)
        if reasons := [result for result in results if isinstance(result, str)]:
            raise JobError(f"Trial {trial.number} could not be tested: {reasons[0]}")
        outcomes = [result for result in results if isinstance(result, Outcome)]
        trials[trial.number] = replace(trial, test=planner.scores(jobs, outcomes, "test"))
    write_trials(folder.path, list(trials.values()))
    folder.finish()
