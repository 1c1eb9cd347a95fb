"""Writes finished jobs as a run's tables and its saved model."""

from collections.abc import Iterator
from typing import Any

import torch
from safetensors.numpy import save

from fscil_ray.backbones.backbone import weights_as_bytes
from fscil_ray.data.images import READER_VERSION
from fscil_ray.evaluation.metrics import overall_metrics
from fscil_ray.experiment.base_model import load_base_model, training_history
from fscil_ray.experiment.job import Job
from fscil_ray.experiment.sessions import Outcome
from fscil_ray.files import atomic, write_json
from fscil_ray.locations import Location
from fscil_ray.outputs.folder import FORMAT_VERSIONS
from fscil_ray.outputs.run_folder import SCHEMAS
from fscil_ray.outputs.tables import write_rows

Rows = Iterator[dict[str, Any]]


def write_tables(folder: Location, finished: list[tuple[Job, Outcome]]) -> None:
    tables = {
        "results": _session_rows,
        "summary": _summary_rows,
        "predictions": _prediction_rows,
        "training": _training_rows,
    }
    for name, rows_of in tables.items():
        rows = (row for job, outcome in finished for row in rows_of(job, outcome))
        write_rows(folder / f"{name}.parquet", rows, SCHEMAS[name])
    write_split(folder, [job for job, _ in finished])


def write_split(folder: Location, jobs: list[Job]) -> None:
    by_seed = {job.seed: job for job in jobs}  # methods share their splits
    rows = (row for job in by_seed.values() for row in job.split.rows(job.draws))
    write_rows(folder / "split.parquet", rows, SCHEMAS["split"])


def write_model(folder: Location, job: Job, outcome: Outcome) -> None:
    """The backbone, draw 0's head, and the facts needed to use them elsewhere."""
    backbone = job.backbone
    with atomic(folder) as draft, torch.random.fork_rng(devices=[]):
        write_json(
            draft / "model.json",
            {
                "format_version": FORMAT_VERSIONS["model"],
                "classes": job.split.protocol.classes,
                "base_classes": job.split.protocol.base_classes,
                "method": {"name": job.method.name, "version": job.method.version}
                | job.method.model_dump(),
                "backbone": {"name": backbone.name, "options": backbone.options},
                "images": {
                    "reader_version": READER_VERSION,
                    "size": job.pack.size,
                    "resize": job.pack.resize,
                    "mean": backbone.mean,
                    "std": backbone.std,
                },
            },
        )
        network = load_base_model(job, torch.device("cpu")).network
        (draft / "backbone.safetensors").write_bytes(weights_as_bytes(network))
        (draft / "head.safetensors").write_bytes(save(outcome.first_head))


def _draw(job: Job, draw: int) -> dict[str, Any]:
    return {
        "method": job.method.name,
        "backbone": job.backbone.name,
        "seed": job.seed,
        "draw": draw,
    }


def _session_rows(job: Job, outcome: Outcome) -> Rows:
    for draw, sessions in enumerate(outcome.metrics):
        for session, numbers in enumerate(job.split.protocol.sessions):
            yield (
                _draw(job, draw) | {"session": session, "classes": numbers.stop} | sessions[session]
            )


def _summary_rows(job: Job, outcome: Outcome) -> Rows:
    for draw, sessions in enumerate(outcome.metrics):
        yield _draw(job, draw) | overall_metrics(sessions) | {"seconds": outcome.seconds}


def _prediction_rows(job: Job, outcome: Outcome) -> Rows:
    classes, samples = job.split.protocol.classes, job.split.queries("test").samples
    for draw, predicted in enumerate(outcome.predicted.tolist()):
        shared = _draw(job, draw)
        for sample, number in zip(samples, predicted, strict=True):
            yield shared | {
                "path": sample.path,
                "label": sample.label,
                "predicted": classes[number],
            }


def _training_rows(job: Job, outcome: Outcome) -> Rows:
    for epoch, terms in enumerate(training_history(job)):
        for term, value in terms.items():
            yield _draw(job, 0) | {"epoch": epoch, "term": term, "value": value}
