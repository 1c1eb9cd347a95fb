"""A table and its cells. A measure keeps its numbers, so that each format can set them its way."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import rich.table
from rich import box
from rich.console import Group
from rich.text import Text

from fscil_ray.messages import printable


@dataclass(frozen=True)
class Measure:
    value: float | None
    deviation: float | None = None
    style: str = ".1f"
    bold: bool = False

    def __str__(self) -> str:
        if self.value is None:
            return "-"
        deviation = "" if self.deviation is None else f" ± {self.deviation:.1f}"
        return format(self.value, self.style) + deviation


@dataclass(frozen=True)
class Table:
    title: str
    headers: list[str]  # a newline marks where a terminal may fold one
    rows: list[list[object]]
    note: str = ""

    def holds_words(self, column: int) -> bool:
        cells = (row[column] for row in self.rows)
        return any(isinstance(cell, str) and any(map(str.isalpha, cell)) for cell in cells)

    def __rich__(self) -> Group:
        built = rich.table.Table(
            title=Text(self.title, "bold"),
            title_justify="left",
            box=box.SIMPLE_HEAD,
            pad_edge=False,
            collapse_padding=True,
            min_width=min(len(self.title), 80),
        )
        for column, header in enumerate(self.headers):
            is_left = self.holds_words(column)
            built.add_column(Text(header), justify="left" if is_left else "right", overflow="fold")
        for row in self.rows:
            built.add_row(*(Text(printable(str(cell)), "bold" * is_bold(cell)) for cell in row))
        return Group(built, *[Text(self.note + "\n")] * bool(self.note))


def table(
    title: str, headers: Iterable[str], rows: Iterable[Sequence[object]], *notes: str
) -> Table:
    return Table(title, list(headers), list(map(list, rows)), " ".join(filter(None, notes)))


def is_bold(cell: object) -> bool:
    return isinstance(cell, Measure) and cell.bold


def spread(values: Iterable[float | None]) -> Measure:
    """Mean ± sample deviation. One value has no deviation, rather than one of zero."""
    known = [float(value) for value in values if value is not None]
    if len(known) < 2:
        return Measure(known[0] if known else None)
    return Measure(statistics.fmean(known), statistics.stdev(known))


def setting(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
