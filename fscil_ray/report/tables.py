"""Table cells and printing. Names from users' files stay text, never markup."""

import statistics
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

PIPED_WIDTH = 200


def spread(values: Iterable[float | None]) -> str:
    """Mean ± sample deviation. One value has no deviation, rather than one of zero."""
    known = [value for value in values if value is not None]
    if len(known) < 2:
        return number(known[0] if known else None)
    return number(statistics.fmean(known), statistics.stdev(known))


def number(value: float | None, deviation: float | None = None) -> str:
    if value is None:
        return "-"
    return f"{value:.1f}" + ("" if deviation is None else f" ± {deviation:.1f}")


def setting(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def spreadsheet_text(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + text if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def table(title: str, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    built = Table(
        title=Text(title, "bold"),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        collapse_padding=True,
        min_width=min(len(title), 80),
    )
    for header in headers:
        built.add_column(Text(header), justify="right", overflow="fold")
    for row in rows:
        built.add_row(*(Text(str(cell)) for cell in row))
    return built


def show(parts: Iterable[RenderableType]) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = PIPED_WIDTH
    for part in parts:
        console.print(part, soft_wrap=isinstance(part, str))
