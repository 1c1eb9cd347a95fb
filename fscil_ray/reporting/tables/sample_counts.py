"""How many photos of each class each sample holds."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from enum import Enum
from pathlib import Path

from fscil_ray.classifier.prediction import Prediction
from fscil_ray.common.messages import printable
from fscil_ray.config.schema import DataSettings
from fscil_ray.data.layouts.columns import path_column
from fscil_ray.data.layouts.finding import FileFinder
from fscil_ray.data.layouts.table_files import TABLE_SUFFIXES, read_table
from fscil_ray.errors import UserError
from fscil_ray.reporting.tables.table import Table, table

NO_SAMPLE = "(no sample)"


class Apart(Enum):
    """The photos that count for no class, with their columns' names."""

    DOUBTFUL = "(doubtful)"
    UNKNOWN = "(unknown)"
    UNREADABLE = "(unreadable)"


class SampleCounts:
    """`samples` has the sample of each prediction to come. Without it, that is a photo's folder."""

    def __init__(self, classes: Iterable[str], samples: Iterable[str] | None = None) -> None:
        self.columns: list[str | Apart] = [*sorted(classes, key=str.casefold), *Apart]
        self.samples = None if samples is None else iter(samples)
        self.counts = defaultdict[str, Counter[str | Apart]](Counter)

    def take(self, prediction: Prediction) -> None:
        sample = next(self.samples) if self.samples else Path(prediction.path).parent.as_posix()
        self.counts[sample or NO_SAMPLE][_column_of(prediction)] += 1

    def table(self) -> Table:
        names = [column.value if isinstance(column, Apart) else column for column in self.columns]
        rows = (
            [printable(sample), *(counts[column] for column in self.columns), counts.total()]
            for sample, counts in self.counts.items()
        )
        return table("Photos by sample", ["sample", *names, "(total)"], rows)


def _column_of(prediction: Prediction) -> str | Apart:
    if prediction.error:
        return Apart.UNREADABLE
    if prediction.doubtful:
        return Apart.DOUBTFUL
    return prediction.counted_as or Apart.UNKNOWN


def samples_in(tables: Iterable[Path], column: str, settings: DataSettings) -> list[str]:
    """Reads the sample of each image that the tables list, in the order of the predictions."""
    samples = []
    for file in tables:
        if file.suffix.lower() not in TABLE_SUFFIXES or not file.is_file():
            raise UserError(
                f"--sample names a table's column, and {file} is no table. Without --sample, each "
                "folder is a sample."
            )
        listed = read_table(file, settings)
        if (place := listed.column(column)) is None:
            raise UserError(f"{file} has no column '{column}'. It has {listed.listed_columns}.")
        finder = FileFinder(file.parent.resolve(), settings.images or "", [Path.cwd()])
        paths = path_column(listed, settings, finder).cells
        samples += [cell for cell, path in zip(listed.cells(place), paths, strict=True) if path]
    return samples
