"""A sweep's trials on storage: both its result and the state that it resumes from.

Rewriting a long table after every trial would take quadratic time, so the latest trials of a long
sweep wait in a journal of small files.
"""

import json
from dataclasses import asdict
from fnmatch import fnmatchcase
from typing import Any

import pyarrow as pa

from fscil_ray.common.files import children, read_json, write_json
from fscil_ray.common.locations import Location
from fscil_ray.errors import UserError
from fscil_ray.storage.parquet import REAL, TEXT, WHOLE, read_table, write_rows
from fscil_ray.storage.run_folder import OVERALL_METRICS, SESSION_METRICS
from fscil_ray.storage.trial import Trial

TRIALS, JOURNAL = "trials.parquet", "trial-"
ROWS_PER_JOURNAL_ENTRY = 100
METRICS = [*SESSION_METRICS, *OVERALL_METRICS, "common_novel_accuracy"]
SCORES = ("validation", "test", "validation_spread", "test_spread")
LEADING = {"trial": WHOLE, "status": TEXT, "objective": REAL, "seconds": REAL}
PLAIN = {"training_seconds": REAL, "inference_ms": REAL, "repeats": WHOLE, "ended_at": REAL}
AS_JSON = ("point", "tied", "readings")  # a Parquet column has one type, and would alter a point
TRAILING = (
    PLAIN
    | {f"{scores}_{metric}": REAL for scores in SCORES for metric in METRICS}
    | dict.fromkeys(("error", *AS_JSON), TEXT)
)


def read_trials(folder: Location) -> list[Trial]:
    """The journal is read first: an entry that vanishes meanwhile is in the table by then."""
    latest = []
    for entry in _journal(folder):
        try:
            latest.append(Trial(**read_json(entry)))
        except FileNotFoundError:
            continue
        except (ValueError, TypeError) as error:
            raise UserError(f"{entry} is damaged. Delete it, and its trial runs again.") from error
    rows = read_table(folder / TRIALS).to_pylist() if (folder / TRIALS).exists() else []
    trials = {trial.number: trial for trial in [*map(_trial, rows), *latest]}
    return [trials[number] for number in sorted(trials)]


class Ledger:
    """For the folder's one writer. A trial is on storage when `record` returns."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self.trials = {trial.number: trial for trial in read_trials(folder)}
        self._journal = {entry.name for entry in _journal(folder)}

    def record(self, trial: Trial) -> None:
        self.trials[trial.number] = trial
        name = f"{JOURNAL}{trial.number}.json"
        waits = (len(self._journal) + 1) * ROWS_PER_JOURNAL_ENTRY < len(self.trials)
        if waits or name in self._journal:  # an older entry must never outlive a newer table
            write_json(self.folder / name, asdict(trial))
            self._journal.add(name)
        if not waits:
            self.flush()

    def flush(self) -> None:
        trials = [self.trials[number] for number in sorted(self.trials)]
        keys = dict.fromkeys(key for trial in trials for key in trial.values)
        types = {key: _column_type([t.values.get(key) for t in trials]) for key in keys}
        rows = (_row(trial, types) for trial in trials)
        write_rows(self.folder / TRIALS, rows, pa.schema(LEADING | types | TRAILING))
        while self._journal:
            (self.folder / self._journal.pop()).unlink(missing_ok=True)


def _journal(folder: Location) -> list[Location]:
    return [child for child in children(folder) if fnmatchcase(child.name, f"{JOURNAL}*.json")]


def _column_type(values: list[Any]) -> pa.DataType:
    kinds = {type(value) for value in values if value is not None}
    if kinds == {bool}:
        return pa.bool_()
    return WHOLE if kinds == {int} else REAL if kinds <= {int, float} else TEXT


def _row(trial: Trial, types: dict[str, pa.DataType]) -> dict[str, Any]:
    values = {key: value for key, value in trial.values.items() if value is not None}
    return (
        {"trial": trial.number}
        | {name: getattr(trial, name) for name in ("status", "objective", "seconds", "error")}
        | {name: getattr(trial, name) for name in PLAIN}
        | {key: str(value) if types[key] == TEXT else value for key, value in values.items()}
        | {f"{s}_{name}": value for s in SCORES for name, value in getattr(trial, s).items()}
        | {name: json.dumps(getattr(trial, name)) for name in AS_JSON}
    )


def _trial(row: dict[str, Any]) -> Trial:
    fields: dict[str, Any] = {name: row[name] for name in ("objective", "seconds", "error")}
    fields |= {name: row[name] for name in PLAIN}
    fields |= {name: json.loads(row[name]) for name in AS_JSON}
    for scores in SCORES:
        if row[f"{scores}_accuracy"] is not None:
            fields[scores] = {metric: row.get(f"{scores}_{metric}") for metric in METRICS}
    return Trial(row["trial"], pruned=row["status"] == "pruned", **fields)
