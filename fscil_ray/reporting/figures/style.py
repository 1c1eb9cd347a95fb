"""What all figures share: colours, panels, text that stays text, and saving."""

import io
import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text

from fscil_ray.reporting.figures.fonts import OWN_FONT, fonts_for, lacking

# Okabe and Ito's palette. Markers or dashes repeat what a colour says.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
MARKERS = "o^sDvPX"
DASHES = ["-", "--", "-.", ":"]
BASE, NEW, FAINT = COLOURS[0], COLOURS[1], "#c8c8c8"
DPI, LONGEST_NAME = 150, 48
SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "font.family": OWN_FONT,
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.titley": 1.0,  # spares a search for the titles' places
    "figure.labelsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
}


class ReportFigure(Figure):
    undrawable: set[str]  # signs in its text that no installed font has
    borrows_fonts: bool

    def as_bytes(self, kind: str) -> bytes:
        # Journals ask for TrueType, as which not every borrowed font can be embedded.
        fonts = matplotlib.rc_context({"pdf.fonttype": 3 if self.borrows_fonts else 42})
        options: dict[str, Any] = {"metadata": {"CreationDate": None}} if kind == "pdf" else {}
        with fonts, _without_glyph_warnings():
            self.savefig(content := io.BytesIO(), format=kind, dpi=DPI, **options)
        return content.getvalue()

    def _repr_png_(self) -> bytes:
        """So that a notebook shows it without pyplot."""
        return self.as_bytes("png")


Drawing = Callable[[], ReportFigure]


def drawn(drawing: Drawing) -> ReportFigure:
    """Draws and lays out a figure, in fonts that have its signs."""
    with matplotlib.rc_context(SETTINGS), _without_glyph_warnings():
        figure = drawing()
        foreign = [text for text in figure.findobj(Text) if lacking(text.get_text())]
        families, figure.undrawable = fonts_for(lacking("".join(t.get_text() for t in foreign)))
        figure.borrows_fonts = bool(families)
        for text in foreign:
            text.set_fontfamily([OWN_FONT, *families])
        ConstrainedLayoutEngine().execute(figure)  # once, and not again for each format
    return figure


def panels(
    count: int, width: float, height: float, columns: int = 5, extra_height: float = 0.3
) -> tuple[ReportFigure, list[Axes]]:
    """Makes a figure of `count` panels, each of this size in inches."""
    rows = math.ceil(count / columns)
    columns = math.ceil(count / rows)
    figure = ReportFigure((columns * width, rows * height + extra_height), DPI)
    grid = figure.add_gridspec(rows, columns)
    return figure, [figure.add_subplot(grid[place]) for place in range(count)]


def label_axes(figure: Figure, across: str, up: str) -> None:
    figure.supxlabel(across)
    figure.supylabel(up)


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """Labels the rows, with the first at the top."""
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)


def shortened(name: str, length: int = LONGEST_NAME) -> str:
    """Cuts the middle out of a long name."""
    half = (length - 1) // 2
    return name if len(name) <= length else f"{name[:half]}…{name[-half:]}"


def _without_glyph_warnings() -> AbstractContextManager:
    """The report names the missing signs once."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)
