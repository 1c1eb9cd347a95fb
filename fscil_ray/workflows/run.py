"""`run`: methods x seeds x draws on one protocol."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from fscil_ray.classifier.building import save_runs_model
from fscil_ray.classifier.folder import FACTS
from fscil_ray.config.schema import SPEED_ONLY, Config
from fscil_ray.config.sources import as_yaml, flatten, merged_settings, override
from fscil_ray.console.trackers import trackers_named
from fscil_ray.data.catalog import Catalog
from fscil_ray.data.index_lists import write_index_list
from fscil_ray.errors import Failure, JobError, UserError
from fscil_ray.experiment.defaults import with_defaults
from fscil_ray.experiment.departures import published_facts
from fscil_ray.experiment.job import Job
from fscil_ray.experiment.order import Task
from fscil_ray.experiment.placement import most_demanding
from fscil_ray.experiment.planner import Planner
from fscil_ray.experiment.results import write_tables
from fscil_ray.experiment.sessions import Outcome
from fscil_ray.locations import AnyPath, Location, locate
from fscil_ray.messages import bullets
from fscil_ray.methods.registry import checked_config
from fscil_ray.outputs.folder import OutFolder, not_anew
from fscil_ray.outputs.manifests import MethodFacts, RunManifest
from fscil_ray.outputs.replacing import write_beside_edits
from fscil_ray.outputs.run_folder import CONFIG, MODEL, SCHEMAS, Run, open_run
from fscil_ray.search.validation import protocol_of_run
from fscil_ray.workflows.announcing import (
    announce_gpu_problems,
    announce_methods,
    announce_protocol,
    announce_reuse,
    announce_time,
)
from fscil_ray.workflows.workspace import open_workspace

logger = logging.getLogger(__name__)


def run(
    data: AnyPath,
    out: AnyPath | Location,
    *,
    method: str | Sequence[str] | None = None,
    protocol: str | None = None,
    backbone: str | None = None,
    seeds: int | None = None,
    draws: int | None = None,
    workers: int | None = None,
    preset: str | None = None,
    config: AnyPath | Location | None = None,
    settings: Mapping[str, Any] | None = None,
    address: str | None = None,
    wait: float | str | None = None,
    cache: bool = True,
    quiet: bool = False,
    debug: bool = False,
    log: str | Sequence[str] = (),
) -> Run:
    """Trains each method on the base classes, runs the sessions, and writes the tables to `out`.

    `settings` holds dotted keys, as `--set` does. It and the named arguments override `config`.
    Without `cache`, nothing that an earlier command computed is reused.
    `debug` runs all in this process, without Ray. `log` names `mlflow`, `wandb` or both.
    Raises UserError for bad input, before any training, and JobError if a model failed.
    """
    named = {
        "method.name": method if isinstance(method, str | None) else list(method),
        "protocol.name": protocol,
        "backbone": backbone,
        "seeds": seeds,
        "draws": draws,
        "workers": workers,
    }
    asked = checked_config(merged_settings(config, preset, settings, named))

    if debug and address:
        raise UserError("--debug runs in this process, on no cluster. Leave out --address.")
    place, trackers = locate(out), trackers_named(log)
    with open_workspace(
        data, asked.data, place, address, wait, quiet, cache, debug=debug
    ) as workspace:
        planner = workspace.planner
        resolved, jobs, manifest = plan_run(planner, asked)
        announce_protocol(resolved, jobs[0])
        announce_methods(resolved, jobs)
        folder = OutFolder(place, manifest)
        if _is_complete(folder):
            if not cache:
                raise not_anew(folder.path, "run")
            logger.info(f"{folder.path} already holds this run.")
            return open_run(folder.path)

        announce_time(jobs, on_this_cpu=not jobs[0].on_gpu and address is None)
        with workspace.this_process() if debug else workspace.cluster() as cluster:
            placements = [cluster.require([job], len(jobs)) for job in jobs[:: resolved.seeds]]
            placement = most_demanding(placements, planner.nodes())
            jobs = [job.suited_to(planner.nodes()) for job in jobs]
            announce_gpu_problems(jobs[0], planner.nodes())
            announce_reuse(jobs, "test")
            logger.info(f"Running with {placement.describe()}, in {jobs[0].number_format}.")
            manifest.methods = _methods_facts(resolved, jobs)
            with workspace.writing_to(folder, placement, trackers) as curves:
                write_beside_edits(folder.path / CONFIG, as_yaml(resolved), "config")
                tasks = [
                    Task(job, "test", f"Model {number} of {len(jobs)}", keep_head=number == 1)
                    for number, job in enumerate(jobs, 1)
                ]
                for task in tasks:
                    curves.follow(task, task.job.label)
                try:
                    cluster.run(tasks)
                except BaseException:
                    if debug:  # the next attempt has edited code, which must not be refused
                        _release_if_empty(folder)
                    raise
                _save(folder, planner.catalog, tasks)
                # A job may have run again in another precision.
                manifest.methods = _methods_facts(resolved, [task.job for task in tasks])
                folder.finish()
    return open_run(folder.path)


def plan_run(planner: Planner, asked: Config) -> tuple[Config, list[Job], RunManifest]:
    """The config with its defaults filled in, its jobs, and the manifest that describes them."""
    protocol, division = protocol_of_run(planner, asked)
    resolved = with_defaults(override(asked, protocol.as_settings()))
    jobs, weights = planner.jobs(resolved, protocol, division), planner.weights_digests
    identity = flatten(resolved.model_dump(exclude={"pretrained", *SPEED_ONLY})) | {
        "method.name": resolved.method.names,
        "weights": weights if len(weights) > 1 else next(iter(weights), None),
        **planner.fingerprints(division, resolved.method.names),
    }
    notes, methods = [*planner.catalog.notes, *division.notes], _methods_facts(resolved, jobs)
    return resolved, jobs, RunManifest(identity=identity, methods=methods, notes=notes)


def _methods_facts(config: Config, jobs: list[Job]) -> dict[str, MethodFacts]:
    return {
        job.method.name: MethodFacts(
            title=job.method.full_name,
            backbone=job.backbone.name,
            pretrained=bool(job.backbone.weights),
            precision=job.number_format,
            trains_in_sessions=job.method.learns_in_sessions,
            settings=job.method.model_dump(),
            train=job.recipe.as_facts() if job.recipe else None,
            published=published_facts(config, job),
        )
        for job in jobs
        if job.seed == 0
    }


def _is_complete(folder: OutFolder) -> bool:
    manifest = folder.existing()
    names = [CONFIG, f"{MODEL}/{FACTS}", *(f"{table}.parquet" for table in SCHEMAS)]
    return bool(manifest and manifest.finished) and all((folder.path / n).exists() for n in names)


def _release_if_empty(folder: OutFolder) -> None:
    if not (folder.path / "results.parquet").exists():
        folder.release(CONFIG)


def _save(folder: OutFolder, catalog: Catalog, tasks: list[Task]) -> None:
    """Writes the tables and the first job's model. Raises JobError if any job failed."""
    folder.check_claim()
    pairs = [(task.job, task.result) for task in tasks]
    jobs, first_result = [job for job, _ in pairs], pairs[0][1]
    finished = [(job, result) for job, result in pairs if isinstance(result, Outcome)]
    if finished:
        write_tables(folder.path, finished)
        split = jobs[0].split
        sessions = [split.support(n).samples for n in range(len(split.protocol.sessions))]
        write_index_list(
            folder.path / "index_list", catalog, sessions, split.queries("test").samples
        )
    else:
        _release_if_empty(folder)
    # A model that is already there may have been taught further classes.
    if isinstance(first_result, Outcome) and not (folder.path / MODEL / FACTS).exists():
        save_runs_model(folder.path / MODEL, jobs[0], first_result)
    if failures := [f"{job.label}: {r.reason}" for job, r in pairs if isinstance(r, Failure)]:
        kept = f"\nThe other results are in {folder.path}." if finished else ""
        raise JobError(f"{len(failures)} of {len(jobs)} models failed:{bullets(failures)}{kept}")
