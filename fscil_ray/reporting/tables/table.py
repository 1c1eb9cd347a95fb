"""A table and its cells. A measure keeps its numbers, so that each format can set them its way."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from html import escape

import rich.table
from rich import box
from rich.console import Group
from rich.padding import Padding
from rich.text import Text

from fscil_ray.common.messages import printable


class Standing(StrEnum):
    """Of a mean, against the best in its column."""

    BEST = "best"
    NOT_SEPARATED = "not separated"
    BEHIND = "behind"
    UNTESTED = "not tested"


MARKS: dict[Standing | None, str] = {Standing.NOT_SEPARATED: "≈", Standing.UNTESTED: "?"}


class Cited(str):
    """A name, with the BibTeX key that LaTeX and Markdown cite after it."""

    key: str | None

    def __new__(cls, name: str, key: str | None = None) -> "Cited":
        cited = super().__new__(cls, name)
        cited.key = key
        return cited


@dataclass(frozen=True)
class Measure:
    value: float | None
    deviation: float | None = None
    style: str = ".1f"
    standing: Standing | None = None

    @property
    def bold(self) -> bool:
        return self.standing == Standing.BEST

    @property
    def mark(self) -> str:
        """Returns the sign of its standing, which each format sets after the number."""
        return MARKS.get(self.standing, "")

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
        are_marked = [any(map(mark_of, column)) for column in zip(*self.rows, strict=True)]
        for row in self.rows:
            built.add_row(*map(_in_terminal, row, are_marked))
        return Group(built, Text(self.note + "\n")) if self.note else Group(built)

    def _repr_html_(self) -> str:
        """Lets a notebook show it."""
        head = "".join(f"<th>{_in_html(header)}</th>" for header in self.headers)
        rows = ("".join(f"<td>{_in_html(cell)}</td>" for cell in row) for row in self.rows)
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        return (  # the classes keep MathJax from reading a name's $ as a formula
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<table><caption>{_in_html(self.title)}</caption><thead><tr>{head}</tr></thead>"
            f"<tbody>{body}</tbody></table><p>{_in_html(self.note)}</p></div>"
        )


def table(
    title: str, headers: Iterable[str], rows: Iterable[Sequence[object]], *notes: str
) -> Table:
    """Builds a table whose note joins those of `notes` that are not empty."""
    return Table(title, list(headers), list(map(list, rows)), " ".join(filter(None, notes)))


def is_bold(cell: object) -> bool:
    return isinstance(cell, Measure) and cell.bold


def mark_of(cell: object) -> str:
    return cell.mark if isinstance(cell, Measure) else ""


def _in_terminal(cell: object, column_has_marks: bool) -> Text | Padding:
    text = Text(printable(str(cell)) + mark_of(cell), "bold" if is_bold(cell) else "")
    return Padding(text, (0, 1, 0, 0)) if column_has_marks and not mark_of(cell) else text


def _in_html(cell: object) -> str:
    text = escape(printable(str(cell))) + mark_of(cell)
    return f"<b>{text}</b>" if is_bold(cell) else text


def spread(values: Iterable[float | None]) -> Measure:
    """Returns the mean and sample deviation. One value has no deviation, not one of zero."""
    known = [float(value) for value in values if value is not None]
    if len(known) < 2:
        return Measure(known[0] if known else None)
    return Measure(statistics.fmean(known), statistics.stdev(known))


def setting(value: object) -> str:
    """Writes a setting's value as short text."""
    return f"{value:.3g}" if isinstance(value, float) else str(value)
