"""Writes finished jobs as a run's tables."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import pyarrow as pa
from pyarrow import compute

from fscil_ray.common.files import atomic
from fscil_ray.common.locations import Location
from fscil_ray.data.split import LabelledImages, Split
from fscil_ray.pipeline.base_model import training_history
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.metrics import overall_metrics
from fscil_ray.pipeline.sessions import Outcome
from fscil_ray.storage.parquet import TEXT, WHOLE, with_constants, write_parts
from fscil_ray.storage.run_folder import IMAGE, SCHEMAS, read_run_table

Rows = Iterator[dict[str, Any]]


def write_tables(folder: Location, models: Sequence[tuple[Job, Outcome | None]]) -> None:
    """Writes each job's rows: those that the folder has, then its outcome's further draws.

    No table is replaced until all are ready, and the split goes last.
    """
    with ExitStack() as drafts:
        draft = drafts.enter_context(atomic(folder / "split.parquet"))
        write_parts(draft, _split_parts([job for job, _ in models]), SCHEMAS["split"])
        for name in ("results", "summary", "training", "predictions"):
            file = folder / f"{name}.parquet"
            parts = (part for model in models for part in _merged(folder, name, *model))
            write_parts(drafts.enter_context(atomic(file)), parts, SCHEMAS[name])


def _merged(folder: Location, name: str, job: Job, outcome: Outcome | None) -> Iterator[pa.Table]:
    stored = SCHEMAS[name].empty_table()
    if (folder / f"{name}.parquet").exists():
        own = [("method", "=", job.method.name), ("seed", "=", job.seed)]
        stored = read_run_table(folder, name, filters=own)
    if outcome is None or (name == "training" and len(stored)):
        yield stored
    elif not len(stored):
        yield from _new_parts(name, job, outcome)
    else:
        last_draw = compute.max(stored["draw"]).as_py()
        if name == "summary" and last_draw + 1 < job.draws:  # the seconds are those of all draws
            stored = with_constants(stored.drop_columns("seconds"), {"seconds": outcome.seconds})
        yield stored
        for part in _new_parts(name, job, outcome):
            yield part.filter(compute.greater(part["draw"], last_draw))


def _new_parts(name: str, job: Job, outcome: Outcome) -> Iterable[pa.Table]:
    if name == "predictions":
        return _predictions(job, outcome)
    rows_of = {"results": _session_rows, "summary": _summary_rows, "training": _training_rows}
    return [pa.Table.from_pylist(list(rows_of[name](job, outcome)), SCHEMAS[name])]


def write_split(folder: Location, jobs: list[Job]) -> None:
    write_parts(folder / "split.parquet", _split_parts(jobs), SCHEMAS["split"])


def _split_parts(jobs: list[Job]) -> Iterator[pa.Table]:
    """Methods share their splits, but one may have more draws than another, or take all images."""
    by_seed = {job.seed: job for job in sorted(jobs, key=lambda job: job.draws)}
    with_all = any(job.method.takes_all_images for job in jobs)
    for job in by_seed.values():
        yield from split_tables(job.split, job.draws, with_all)


def split_tables(split: Split, draws: int, with_all: bool = False) -> Iterator[pa.Table]:
    """One for each draw. `with_all` adds the training images of the new classes, as `all`."""
    sessions = split.protocol.sessions
    session_of = [session for session, numbers in enumerate(sessions) for _ in numbers]

    def table(*parts: tuple[str, LabelledImages]) -> pa.Table:
        rows = [
            {"path": sample.path, "label": sample.label, "session": session_of[n], "role": role}
            for role, images in parts
            for sample, n in zip(images.samples, images.labels, strict=True)
        ]
        return pa.Table.from_pylist(rows, pa.schema(IMAGE | {"session": WHOLE, "role": TEXT}))

    held_out = (("validation", split.queries("validation")), ("test", split.queries("test")))
    every = (("all", split.all_images(s)) for s in range(1, len(sessions)) if with_all)
    shared = table(("train", split.support(0)), *held_out, *every)
    for draw in range(draws):
        shots = table(*(("train", split.support(s, draw)) for s in range(1, len(sessions))))
        yield with_constants(pa.concat_tables([shared, shots]), {"seed": split.seed, "draw": draw})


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


def _predictions(job: Job, outcome: Outcome) -> Iterator[pa.Table]:
    classes, samples = pa.array(job.split.protocol.classes), job.split.queries("test").samples
    images = pa.table({"path": [s.path for s in samples], "label": [s.label for s in samples]})
    for draw, predicted in enumerate(outcome.predicted):
        answered = images.append_column("predicted", classes.take(predicted))
        yield with_constants(answered, _draw(job, draw))


def _training_rows(job: Job, outcome: Outcome) -> Rows:
    for epoch, terms in enumerate(training_history(job)):
        for term, value in terms.items():
            yield _draw(job, 0) | {"epoch": epoch, "term": term, "value": value}
