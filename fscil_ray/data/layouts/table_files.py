"""Reads a text table, a workbook or a tool's export as a table."""

import csv
import io
import json
import zipfile
from itertools import islice, product, zip_longest
from pathlib import Path
from typing import Any

from fscil_ray.common.messages import first_few
from fscil_ray.config.schema import DataSettings
from fscil_ray.data.images.libraries import library
from fscil_ray.data.layouts import exports
from fscil_ray.data.layouts.text_table import Table, flag, header_score
from fscil_ray.data.layouts.walking import MOST_FILES, too_many_files
from fscil_ray.errors import UserError, describe

MOST_BYTES, TITLE_LINES = 10**9, 20
TEXTS = (".csv", ".tsv", ".txt", ".tab")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLE_SUFFIXES = (*TEXTS, *WORKBOOKS, ".json", ".jsonl", ".xml", ".parquet")


class NoHeader(UserError):
    """A file whose first rows name no columns."""

    def __init__(self, file: Path, start: str) -> None:
        super().__init__(
            f"{file} needs a header with the columns 'path' and 'label', or those that data.path "
            f"and data.label name, then a row for each image. It starts with: {start or 'nothing'}"
        )


def read_table(file: Path, settings: DataSettings) -> Table:
    """Reads a file of any supported kind as a table of text cells."""
    suffix = file.suffix.lower()
    _check_size(file, file.stat().st_size)
    try:
        if suffix in TEXTS:
            table = _from_text(file, settings)
        elif suffix in WORKBOOKS:
            table = _from_workbook(file, settings)
        elif suffix == ".parquet":
            table = exports.from_parquet(file)
        elif suffix == ".xml":
            table = exports.from_cvat(file)
        else:
            table = exports.from_json(file, text_of(file, settings))
        return exports.without_quirks(table)
    except (UserError, OSError, MemoryError):
        raise
    except Exception as error:  # each format's library has errors of its own
        raise UserError(f"Cannot read {file} as a table ({describe(error)}).") from error


def text_of(file: Path, settings: DataSettings) -> str:
    """The file's text, whose Unicode form its first bytes state."""
    _check_size(file, file.stat().st_size)
    content = file.read_bytes()
    encoding = settings.encoding or json.detect_encoding(content)
    try:
        return content.decode(encoding)
    except UnicodeError as error:
        raise UserError(
            f"{file} is not {encoding.upper()} text. Save it as 'CSV UTF-8', or name its code "
            "page, as in --set data.encoding=cp1252 for a western European Windows."
        ) from error


def _check_size(file: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise UserError(f"{file} is larger than the limit of {MOST_BYTES // 10**9} GB for a table.")


def _from_text(file: Path, settings: DataSettings) -> Table:
    """A title, or Excel's 'sep=;', may stand above the header."""
    lines = io.StringIO(text_of(file, settings), newline=None)
    if sum(1 for line in lines if line.strip(",;\t\n ")) > MOST_FILES + TITLE_LINES:
        raise too_many_files(file)
    lines.seek(0)
    top = list(islice(lines, TITLE_LINES))
    scores = {
        delimiter: _scores(
            [next(csv.reader([line], delimiter=delimiter)) for line in top], settings
        )
        for delimiter in ",;\t|"
    }
    ways = [(skipped, d) for skipped, d in product(range(len(top)), scores) if scores[d][skipped]]
    if not ways:
        raise NoHeader(file, "".join(top).strip()[:80].partition("\n")[0])
    skipped, delimiter = max(ways, key=lambda way: scores[way[1]][way[0]])
    lines.seek(0)
    reader = csv.reader(
        islice(lines, skipped, None),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
        # GBIF quotes nothing, so a quotation mark in its cells is text.
        quoting=csv.QUOTE_NONE if top[skipped].startswith("gbifID\t") else csv.QUOTE_MINIMAL,
    )
    try:
        return _table(file, [(skipped + reader.line_num, row) for row in reader])
    except csv.Error as error:
        raise UserError(f"{file}, line {skipped + reader.line_num}: {error}.") from error


def _from_workbook(file: Path, settings: DataSettings) -> Table:
    """The one sheet that lists images, or the one that `data.sheet` names."""
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            _check_size(file, sum(member.file_size for member in archive.infolist()))
    with file.open("rb") as content:
        book = library("python_calamine", "a workbook").load_workbook(content)
    if settings.sheet not in (None, *book.sheet_names):
        sheets = ", ".join(book.sheet_names)
        raise UserError(f"data.sheet: {file} has no sheet '{settings.sheet}', but {sheets}.")
    names = [settings.sheet] if settings.sheet else book.sheet_names
    merging = file.suffix.lower() != ".ods"  # of which the library knows no merged cells
    grids = {name: _grid(book, name, merging) for name in names}
    scores = {name: _scores(grid[:TITLE_LINES], settings) for name, grid in grids.items()}
    if not (best := max(max(own, default=0) for own in scores.values())):
        raise NoHeader(file, ", ".join(cell for row in grids[names[0]][:1] for cell in row)[:80])
    found = [name for name in names if max(scores[name], default=0) >= min(best, 2)]
    if len(found) > 1:
        raise UserError(
            f"Several sheets of {file} list images: {first_few(found)}. Choose one, as in "
            f"{flag('sheet', found[0])}"
        )
    skipped = scores[found[0]].index(best)
    return _table(file, list(enumerate(grids[found[0]], 1))[skipped:])


def _grid(book: Any, name: str, merging: bool) -> list[list[str]]:
    """A sheet's cells as text. Merged cells each get the value that they show."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=merging)
    rows = sheet.to_python(skip_empty_area=False)
    grid = [[exports.as_text(value) for value in row] for row in rows]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if merging else ():
        for row in grid[top + 1 : bottom + 1]:
            row[left : left + 1] = grid[top][left : left + 1]
    return grid


def _scores(top: list[list[str]], settings: DataSettings) -> list[int]:
    pairs = zip_longest(top, top[1:], fillvalue=list[str]())
    return [header_score(row, below, settings) for row, below in pairs]


def _table(file: Path, numbered: list[tuple[int, list[str]]]) -> Table:
    """Without blank rows, and the further headers of files that were joined."""
    (_, header), *rest = numbered
    kept = [(line, row) for line, row in rest if row != header and "".join(row).strip()]
    names = [name.strip() for name in header]
    return Table(file, names, [row for _, row in kept], [line for line, _ in kept])
