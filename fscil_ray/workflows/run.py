"""`run`: methods x seeds x draws on one protocol."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fscil_ray.config.schema import SPEED_ONLY, Config
from fscil_ray.config.sources import (
    flatten,
    override,
    read_yaml,
    settings_from,
    write_config,
)
from fscil_ray.data.protocol import resolve_protocol
from fscil_ray.distributed.pipeline import run_jobs
from fscil_ray.errors import Failure, JobError, UserError
from fscil_ray.experiment.job import Job
from fscil_ray.experiment.results import write_model, write_tables
from fscil_ray.experiment.sessions import Outcome, Result
from fscil_ray.locations import AnyPath, Location, locate
from fscil_ray.messages import bullets, first_few
from fscil_ray.methods import checked_config, unused_keys
from fscil_ray.outputs.folder import OutFolder
from fscil_ray.outputs.run_folder import SCHEMAS, Run, open_run
from fscil_ray.workflows.workspace import open_workspace

CONFIG, MODEL = "config.yaml", "model"

log = logging.getLogger(__name__)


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
    config: AnyPath | Location | None = None,
    settings: Mapping[str, Any] | None = None,
    address: str | None = None,
    wait: float | str | None = None,
    quiet: bool = False,
) -> Run:
    """Trains each method on the base classes, runs the sessions, and writes the tables to `out`.

    `settings` holds dotted keys, as `--set` does. It and the named arguments override `config`.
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
    asked = _merge(config, settings or {}, {k: v for k, v in named.items() if v is not None})

    place = locate(out)
    with open_workspace(data, place, address, wait, quiet) as workspace:
        planner = workspace.planner
        plan, division = resolve_protocol(asked.protocol, planner.catalog)
        resolved = override(asked, plan.as_settings())
        jobs = planner.jobs(resolved, plan, division)
        _announce(resolved, jobs)
        identity = flatten(resolved.model_dump(exclude={"pretrained", *SPEED_ONLY})) | {
            "method.name": resolved.method.names,
            "weights": jobs[0].backbone.weights_digest,
            "data_fingerprint": planner.catalog.fingerprint,
        }
        folder = OutFolder(place, "run", identity)
        if _is_complete(folder):
            log.info(f"{folder.path} already holds this run.")
            return open_run(folder.path)

        with workspace.cluster() as cluster:
            placements = [cluster.require([job], len(jobs)) for job in jobs[:: resolved.seeds]]
            placement = min(placements, key=cluster.capacity.groups)
            log.info(f"Running with {placement.describe()}.")
            facts = {
                "methods": {job.method.name: _method_facts(job) for job in jobs},
                "notes": [*planner.catalog.notes, *division.notes],
            }
            with workspace.writing_to(folder, placement, **facts):
                write_config(folder.path / CONFIG, resolved)
                _save(folder, jobs, run_jobs(jobs, "test", cluster, keep_head=True))
    return open_run(folder.path)


def _merge(
    config: AnyPath | Location | None, settings: Mapping[str, Any], named: dict[str, Any]
) -> Config:
    given = settings_from(settings)
    for key in given.keys() & named.keys():
        if named[key] not in (given[key], [given[key]]):
            raise UserError(f"{key} is given as both {named[key]} and {given[key]}. Keep one.")
    from_file = {}
    if config is not None:
        path = locate(config) if "://" in str(config) else Path(str(config)).expanduser()
        folder = path.parent if isinstance(path, Path) else Path()
        from_file = settings_from(read_yaml(path), folder)
    return checked_config(from_file | given | named)


def _announce(config: Config, jobs: list[Job]) -> None:
    split = jobs[0].split
    log.info(
        f"Protocol {config.protocol.name or '(custom)'}: "
        f"{split.protocol.describe()}; {len(split.queries('test').labels)} test images; "
        f"{split.protocol.resize} to {config.image_size} pixels."
    )
    if left_out := [label for label in split.division.train if label not in split.protocol.classes]:
        log.info(f"Classes that the protocol leaves out: {first_few(left_out)}.")
    for note in split.division.notes:
        log.info(note)
    for job in jobs[:: config.seeds]:
        recipe, details = job.recipe, job.method.describe()
        training = "no training"
        if recipe:
            training = f"{recipe.epochs} epochs, batch {recipe.batch_size}, lr {recipe.lr:g}"
        log.info(
            f"{job.method.name} on {job.backbone.name}: {training}{'; ' * bool(details)}{details}."
        )
    if unused := unused_keys(config.method):
        log.info(f"No chosen method uses {', '.join(unused)}.")


def _method_facts(job: Job) -> dict[str, Any]:
    return {"settings": job.method.model_dump(), "train": job.recipe and asdict(job.recipe)}


def _is_complete(folder: OutFolder) -> bool:
    manifest = folder.existing()
    names = [CONFIG, MODEL, *(f"{table}.parquet" for table in SCHEMAS)]
    return bool(manifest and manifest["finished"]) and all(
        (folder.path / n).exists() for n in names
    )


def _save(folder: OutFolder, jobs: list[Job], results: list[Result]) -> None:
    folder.check_claim()
    pairs = list(zip(jobs, results, strict=True))
    finished = [(job, result) for job, result in pairs if isinstance(result, Outcome)]
    if finished:
        write_tables(folder.path, finished)
    elif not (folder.path / "results.parquet").exists():
        folder.release(CONFIG)
    if isinstance(results[0], Outcome):
        write_model(folder.path / MODEL, jobs[0], results[0])
    if failures := [f"{job.label}: {r.reason}" for job, r in pairs if isinstance(r, Failure)]:
        kept = f"\nThe other results are in {folder.path}." if finished else ""
        raise JobError(f"{len(failures)} of {len(jobs)} models failed:{bullets(failures)}{kept}")
    folder.finish()
