"""A sweep's folder. Its trials table is both the result and the state that it resumes from."""

import json
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from fscil_ray.outputs.folder import read_manifest, read_table, write_rows
from fscil_ray.outputs.run_folder import OVERALL_METRICS, REAL, SESSION_METRICS, TEXT, WHOLE

TRIALS, WINNER = "trials.parquet", "best.yaml"
METRICS = [*SESSION_METRICS, *OVERALL_METRICS, "common_novel_accuracy"]
ROLES = ("validation", "test")
BASE_COUNT = "protocol.base_classes"


@dataclass(frozen=True)
class Trial:
    number: int
    point: dict[str, Any]
    objective: float | None = None  # on validation images; None if the trial failed
    seconds: float | None = None
    validation: dict[str, float | None] = field(default_factory=dict)
    test: dict[str, float | None] = field(default_factory=dict)  # only for the top trials
    error: str | None = None

    @property
    def status(self) -> str:
        return "failed" if self.objective is None else "finished"


@dataclass(frozen=True)
class Sweep:
    folder: Path
    manifest: dict[str, Any]
    trials: list[Trial]

    @property
    def ranked(self) -> list[Trial]:
        """The finished trials, best first. Of two that tie, the earlier wins."""
        finished = (trial for trial in self.trials if trial.status == "finished")
        return sorted(finished, key=lambda trial: (-(trial.objective or 0), trial.number))

    @property
    def best_per_base_count(self) -> list[Trial]:
        """Empty unless the count was searched."""
        best = {t.point[BASE_COUNT]: t for t in reversed(self.ranked) if BASE_COUNT in t.point}
        return [best[count] for count in sorted(best, key=int)]

    @property
    def best_config(self) -> Path | None:
        """The winner as a file for `run`, once the sweep has ended."""
        return self.folder / WINNER if self.manifest["finished"] else None


def open_sweep(folder: str | PathLike[str]) -> Sweep:
    path = Path(folder).expanduser().resolve()
    manifest = read_manifest(path, "sweep")
    rows = read_table(path / TRIALS).to_pylist() if (path / TRIALS).exists() else []
    return Sweep(path, manifest, [_trial(row) for row in rows])


def write_trials(folder: Path, trials: list[Trial]) -> None:
    # Parquet gives a column one type, so `point` also keeps the settings exactly, as JSON.
    types = {key: _column_type([t.point[key] for t in trials]) for key in trials[0].point}
    schema = {"trial": WHOLE, "status": TEXT, "objective": REAL, "seconds": REAL} | types
    schema |= {f"{role}_{metric}": REAL for role in ROLES for metric in METRICS}
    rows = (
        {"trial": t.number, "status": t.status, "objective": t.objective, "seconds": t.seconds}
        | {key: str(value) if types[key] == TEXT else value for key, value in t.point.items()}
        | {f"{role}_{name}": value for role in ROLES for name, value in getattr(t, role).items()}
        | {"error": t.error, "point": json.dumps(t.point)}
        for t in sorted(trials, key=lambda trial: trial.number)
    )
    write_rows(folder / TRIALS, rows, pa.schema(schema | {"error": TEXT, "point": TEXT}))


def _column_type(values: list[Any]) -> pa.DataType:
    kinds = {type(value) for value in values}
    if kinds == {bool}:
        return pa.bool_()
    return WHOLE if kinds == {int} else REAL if kinds <= {int, float} else TEXT


def _trial(row: dict[str, Any]) -> Trial:
    validation, test = (
        {name: row[f"{role}_{name}"] for name in METRICS if row[f"{role}_accuracy"] is not None}
        for role in ROLES
    )
    point = json.loads(row["point"])
    return Trial(
        row["trial"], point, row["objective"], row["seconds"], validation, test, row["error"]
    )
