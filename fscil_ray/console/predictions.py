"""Predictions as a table, JSON or CSV, each written as they arrive."""

import csv
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from fscil_ray.classifier.model import Prediction
from fscil_ray.files import atomic
from fscil_ray.messages import printable
from fscil_ray.outputs.replacing import check_replaceable, note_output
from fscil_ray.tables.formats import CSV_ENCODING, spreadsheet_text

NO_CLASS = "none of the known classes"
COLUMNS = {"image": 4, "class": 3, "score": 1, "nearest classes": 5}  # with their shares of a line


def prediction_table(predictions: Iterable[Prediction]) -> Iterator[RenderableType]:
    """One small table a row, with fixed columns, so that no answer waits for the next."""
    for number, p in enumerate(predictions):
        row = Table(box=None, expand=True, show_header=number == 0, pad_edge=False)
        for name, share in COLUMNS.items():
            row.add_column(name, ratio=share, overflow="fold")
        label = Text(p.label) if p.label else Text("unreadable" if p.error else NO_CLASS, "yellow")
        others = ", ".join(f"{name} {score:.2f}" for name, score in p.nearest[bool(p.label) :])
        row.add_row(
            Text(printable(p.path)),
            label,
            "" if p.score is None else f"{p.score:.2f}",
            Text(others),
        )
        yield row


def print_json(predictions: Iterable[Prediction]) -> None:
    separator = "["
    for p in predictions:
        nearest = [{"label": label, "score": score} for label, score in p.nearest]
        entry = {"path": p.path, "label": p.label, "score": p.score, "nearest": nearest}
        sys.stdout.write(f"{separator}\n {json.dumps(entry | {'error': p.error})}")
        separator = ","
    print("\n]")


def write_csv(predictions: Iterable[Prediction], file: Path, top: int, force: bool) -> None:
    with atomic(file) as draft:
        _write_rows(predictions, draft, top)
        check_replaceable(
            file, kind="predictions", force=force
        )  # it may have been edited meanwhile
        note_output(draft.read_bytes(), "predictions")


def _write_rows(predictions: Iterable[Prediction], file: Path, top: int) -> None:
    ranks = [f"{name}_{rank + 1}" for rank in range(top) for name in ("nearest", "score")]
    with file.open("w", encoding=CSV_ENCODING, errors="replace", newline="") as out:
        writer = csv.writer(out)
        writer.writerow(["path", "label", "score", "error", *ranks])
        for p in predictions:
            cells = [p.path, p.label, p.score, p.error, *(part for n in p.nearest for part in n)]
            writer.writerow(spreadsheet_text(c) if isinstance(c, str) else c for c in cells)
