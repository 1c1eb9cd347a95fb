"""`run`: methods x seeds x draws on one protocol."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fscil_ray.api.announcing import (
    announce_gpu_problems,
    announce_methods,
    announce_protocol,
    announce_reuse,
    announce_time,
)
from fscil_ray.api.growing import check_method_unchanged, inherit, without_growth
from fscil_ray.api.stored_defaults import kept_size
from fscil_ray.api.workspace import open_workspace
from fscil_ray.classifier.building import save_runs_model
from fscil_ray.classifier.model_facts import FACTS
from fscil_ray.common.locations import AnyPath, Location, locate
from fscil_ray.common.messages import bullets, counted
from fscil_ray.config.schema import SPEED_ONLY, Config
from fscil_ray.config.sources import as_yaml, flatten, merged_settings, override
from fscil_ray.data.catalog import Catalog
from fscil_ray.data.layouts.index_lists import write_index_list
from fscil_ray.errors import Failure, JobError, UserError
from fscil_ray.methods.presets import preset_settings
from fscil_ray.methods.registry import checked_config
from fscil_ray.pipeline.defaults import with_defaults
from fscil_ray.pipeline.departures import published_facts
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.order import Task
from fscil_ray.pipeline.placement import most_demanding
from fscil_ray.pipeline.planner import Planner
from fscil_ray.pipeline.results import write_tables
from fscil_ray.pipeline.sessions import Outcome
from fscil_ray.reporting.console.trackers import trackers_named
from fscil_ray.search.validation import protocol_of_run
from fscil_ray.storage.manifests import MethodFacts, RunManifest, read_manifest
from fscil_ray.storage.out_folder import Identity, OutFolder, not_anew
from fscil_ray.storage.replacing import write_beside_edits
from fscil_ray.storage.run_folder import (
    CONFIG,
    MODEL,
    SCHEMAS,
    Run,
    StoredDraws,
    open_run,
    stored_draws,
)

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
    More seeds, draws or methods than `out` holds extend it.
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
    asked = checked_config(merged_settings(config, preset_settings(preset), settings, named))

    if debug and address:
        raise UserError("--debug runs in this process, on no cluster. Leave out --address.")
    place, trackers = locate(out), trackers_named(log)
    asked = override(asked, kept_size(asked, place, RunManifest))
    with open_workspace(
        data, asked.data, place, address, wait, quiet, cache, debug=debug
    ) as workspace:
        planner = workspace.planner
        resolved, jobs, manifest = plan_run(planner, asked)
        announce_protocol(resolved, jobs[0])
        announce_methods(resolved, jobs)
        folder = _out_folder(place, planner, asked, jobs, manifest)
        stored = folder.existing()
        done = stored_draws(place) if stored else {}
        if done and not cache:
            raise not_anew(place, "run")
        if stored and stored.finished and _is_complete(place, jobs, done):
            logger.info(f"{place} already holds this run.")
            return open_run(place)

        to_do = _left_to_do(place, jobs, stored, done)
        announce_time(to_do, on_this_cpu=not jobs[0].on_gpu and address is None)
        with workspace.this_process() if debug else workspace.cluster_if_needed(to_do) as cluster:
            one_of_each = {job.method.name: job for job in to_do}.values()
            placements = [cluster.require([job], len(to_do)) for job in one_of_each]
            placement = most_demanding(placements, planner.nodes())
            to_do = [job.suited_to(planner.nodes()) for job in to_do]
            announce_gpu_problems(to_do[0], planner.nodes())
            announce_reuse(to_do, "test")
            logger.info(f"Running with {placement.describe()}, in {to_do[0].number_format}.")
            manifest.methods |= _methods_facts(resolved, to_do)
            # An extension that stops or fails leaves the folder as the earlier command's.
            folder.postpones_manifest = bool(done)
            with workspace.writing_to(folder, placement, trackers) as curves:
                if not done:
                    write_beside_edits(place / CONFIG, as_yaml(resolved), "config")
                tasks = [
                    Task(job, "test", f"Model {number} of {len(to_do)}")
                    for number, job in enumerate(to_do, 1)
                ]
                tasks[0].keep_head = to_do[0].label == jobs[0].label
                for task in tasks:
                    curves.follow(task, task.job.label)
                try:
                    cluster.run(tasks)
                except BaseException:
                    if debug:  # the next attempt has edited code, which must not be refused
                        _release_if_empty(folder)
                    raise
                _save(folder, planner.catalog, resolved, jobs, tasks)
    return open_run(place)


def plan_run(planner: Planner, asked: Config) -> tuple[Config, list[Job], RunManifest]:
    """The config with its defaults filled in, its jobs, and the manifest that describes them."""
    protocol, holdout = protocol_of_run(planner, asked)
    resolved = with_defaults(override(asked, protocol.as_settings()))
    jobs, weights = planner.jobs(resolved, protocol, holdout), planner.weights_digests
    identity = flatten(resolved.model_dump(exclude={"pretrained", *SPEED_ONLY})) | {
        "method.name": resolved.method.names,
        "weights": weights if len(weights) > 1 else next(iter(weights), None),
        **planner.fingerprints(holdout, resolved.method.names),
    }
    notes, methods = [*planner.catalog.notes, *holdout.notes], _methods_facts(resolved, jobs)
    return resolved, jobs, RunManifest(identity=identity, methods=methods, notes=notes)


def _methods_facts(config: Config, jobs: list[Job]) -> dict[str, MethodFacts]:
    return {
        job.method.name: MethodFacts(
            title=job.method.full_name,
            version=job.method.version,
            backbone=job.backbone.name,
            pretrained=bool(job.backbone.weights),
            image_size=job.pack.size,
            precision=job.number_format,
            trains_in_sessions=job.method.learns_in_sessions,
            settings=job.method.model_dump(),
            train=job.recipe.as_facts() if job.recipe else None,
            published=published_facts(config, job),
        )
        for job in jobs
        if job.seed == 0
    }


def _out_folder(
    place: Location, planner: Planner, asked: Config, jobs: list[Job], manifest: RunManifest
) -> OutFolder[RunManifest]:
    def identity_with(methods: list[str]) -> Identity:
        if methods == asked.method.names:
            return manifest.identity
        return plan_run(planner.afresh(), override(asked, {"method.name": methods}))[2].identity

    def narrowed(stored: RunManifest) -> Identity:
        return without_growth(stored, stored_draws(place), asked, jobs, identity_with)

    return OutFolder(place, manifest, narrowed)


def _is_stored(job: Job, done: StoredDraws) -> bool:
    return done.get((job.method.name, job.seed), 0) >= job.draws


def _is_complete(place: Location, jobs: list[Job], done: StoredDraws) -> bool:
    names = [CONFIG, f"{MODEL}/{FACTS}", *(f"{table}.parquet" for table in SCHEMAS)]
    return all(_is_stored(job, done) for job in jobs) and all((place / n).exists() for n in names)


def _left_to_do(
    place: Location, jobs: list[Job], stored: RunManifest | None, done: StoredDraws
) -> list[Job]:
    """Returns the jobs that lack results. The first job is also what restores any other file."""
    to_do = [job for job in jobs[1:] if not _is_stored(job, done)]
    if not (to_do and _is_stored(jobs[0], done) and (place / MODEL / FACTS).exists()):
        to_do.insert(0, jobs[0])
    if stored and done:
        logger.info(f"{place} keeps its results, and gets those of {counted(len(to_do), 'model')}.")
        with_results = {method for method, _ in done}
        advice = "New results would not be comparable with its stored ones. Choose another --out."
        for job in to_do:
            if job.method.name in with_results:
                check_method_unchanged(stored.methods[job.method.name], job, advice)
        to_do = [
            _as_exact_as(stored, job) if job.method.name in with_results else job for job in to_do
        ]
    return to_do


def _as_exact_as(stored: RunManifest, job: Job) -> Job:
    """Results in fp32 are not joined by ones that took shortcuts."""
    was_exact = stored.methods[job.method.name].precision in ("fp32", None)
    return (
        replace(job, precision="fp32", number_format="fp32")
        if job.takes_shortcuts and was_exact
        else job
    )


def _release_if_empty(folder: OutFolder) -> None:
    if not (folder.path / "results.parquet").exists():
        folder.release(CONFIG)


def _save(
    folder: OutFolder[RunManifest],
    catalog: Catalog,
    config: Config,
    jobs: list[Job],
    tasks: list[Task],
) -> None:
    """Writes the tables and the first job's model. Raises JobError if any task failed."""
    folder.check_claim()
    outcomes = {task.job.label: task.result for task in tasks if isinstance(task.result, Outcome)}
    if outcomes:
        done = stored_draws(folder.path)
        # A job may have run again in another precision.
        folder.manifest.methods |= _methods_facts(config, [task.job for task in tasks])
        inherit(folder.manifest, read_manifest(folder.path, RunManifest), done)
        folder.write_manifest()
        if folder.postpones_manifest:
            write_beside_edits(folder.path / CONFIG, as_yaml(config), "config")
        as_run = {task.job.label: task.job for task in tasks}  # in the nodes' own precision
        having = [j for j in jobs if j.label in outcomes or (j.method.name, j.seed) in done]
        having = [as_run.get(job.label, job) for job in having]
        write_tables(folder.path, [(job, outcomes.get(job.label)) for job in having])
        split = jobs[0].split
        sessions = [split.support(n).samples for n in range(len(split.protocol.sessions))]
        write_index_list(
            folder.path / "index_list", catalog, sessions, split.queries("test").samples
        )
    else:
        _release_if_empty(folder)
    # A model that is already there may have been taught further classes.
    if jobs[0].label in outcomes and not (folder.path / MODEL / FACTS).exists():
        save_runs_model(folder.path / MODEL, tasks[0].job, outcomes[jobs[0].label])
    failures = [f"{t.job.label}: {t.result.reason}" for t in tasks if isinstance(t.result, Failure)]
    if failures:
        has_others = outcomes or folder.postpones_manifest
        kept = f"\nThe other results are in {folder.path}." if has_others else ""
        raise JobError(f"{len(failures)} of {len(tasks)} models failed:{bullets(failures)}{kept}")
    folder.finish()
