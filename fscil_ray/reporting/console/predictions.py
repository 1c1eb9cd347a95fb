"""Predictions as a table, JSON or CSV, each written as they arrive."""

import csv
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from fscil_ray.classifier.checked_rows import fingerprint_of
from fscil_ray.classifier.prediction import Prediction
from fscil_ray.common.files import atomic
from fscil_ray.common.messages import printable
from fscil_ray.reporting.tables.formats import CSV_ENCODING, spreadsheet_text
from fscil_ray.storage.replacing import check_replaceable, note_output

NO_CLASS = "none of the known classes"
# Each with its share of a line, or for a number its width.
TEXT_COLUMNS = {"image": 4, "class": 3, "nearest classes": 5}
NUMBER_COLUMNS = {"score": 6, "probability": 11}
COLUMNS = ("image", "class", "score", "probability", "nearest classes")


def prediction_table(predictions: Iterable[Prediction]) -> Iterator[RenderableType]:
    """Yields a small table for each row, with fixed columns, so that none waits for the next."""
    for number, prediction in enumerate(predictions):
        row = Table(box=None, expand=True, show_header=number == 0, pad_edge=False)
        for name in COLUMNS:
            share, width = TEXT_COLUMNS.get(name), NUMBER_COLUMNS.get(name)
            row.add_column(name, ratio=share, width=width, overflow="fold")
        row.add_row(*_terminal_cells(prediction))
        yield row


def _terminal_cells(prediction: Prediction) -> list[Text]:
    if prediction.label:
        label, others = Text(prediction.label), prediction.nearest[1:]
    else:
        label = Text("unreadable" if prediction.error else NO_CLASS, "yellow")
        others = prediction.nearest
    has_probability = prediction.label and prediction.probability is not None
    return [
        Text(printable(prediction.path)),
        label,
        Text("" if prediction.score is None else f"{prediction.score:.2f}"),
        Text(
            f"{prediction.probability:.0%}" if has_probability else "",
            "yellow" if prediction.doubtful else "",
        ),
        Text(", ".join(f"{name} {score:.2f}" for name, score in others)),
    ]


def print_json(predictions: Iterable[Prediction]) -> None:
    """Prints predictions as a JSON list, each as it arrives."""
    separator = "["
    for prediction in predictions:
        entry = {
            "path": prediction.path,
            "label": prediction.label,
            "score": prediction.score,
            "probability": prediction.probability,
            "doubtful": prediction.doubtful,
            "learned_as": prediction.learned_as,
            "nearest": [{"label": label, "score": score} for label, score in prediction.nearest],
            "error": prediction.error,
        }
        sys.stdout.write(f"{separator}\n {json.dumps(entry)}")
        separator = ","
    print("\n]")


@contextmanager
def csv_writer(file: Path, top: int, force: bool) -> Iterator[Callable[[Prediction], None]]:
    """Gives a function that writes a row. The file appears when the block has ended well."""
    header = ["path", "label", "confirmed", "score", "probability", "error"]
    header += ["predicted", "learned_as", "fingerprint"]
    header += [f"{name}_{rank}" for rank in range(1, top + 1) for name in ("nearest", "score")]
    with atomic(file) as draft:
        with draft.open("w", encoding=CSV_ENCODING, errors="replace", newline="") as out:
            writer = csv.DictWriter(out, header)
            writer.writeheader()
            yield lambda prediction: writer.writerow(_csv_cells(prediction))
        # Someone may have edited the earlier file while we were predicting.
        check_replaceable(file, kind="predictions", force=force)
        note_output(draft.read_bytes(), "predictions")


def _csv_cells(prediction: Prediction) -> dict[str, object]:
    cells: dict[str, object] = {
        "path": prediction.path,
        "label": prediction.label,
        "score": prediction.score,
        "probability": prediction.probability,
        "error": prediction.error,
        "predicted": prediction.label,  # by which `add --from` tells that a label was corrected
        "learned_as": prediction.learned_as,
        "fingerprint": prediction.digest and fingerprint_of(prediction.digest),
    }
    for rank, (name, score) in enumerate(prediction.nearest, 1):
        cells |= {f"nearest_{rank}": name, f"score_{rank}": score}
    return {
        column: spreadsheet_text(cell) if isinstance(cell, str) else cell
        for column, cell in cells.items()
    }
