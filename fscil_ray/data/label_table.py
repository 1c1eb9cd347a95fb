"""Lists the labelled images of a CSV, as spreadsheets save one."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from itertools import islice, product
from pathlib import Path

from fscil_ray.data.entries import VALIDATION_NAMES, Entry, Listing, Side, class_name, side_name
from fscil_ray.data.walking import MOST_FILES, too_many_files
from fscil_ray.errors import UserError
from fscil_ray.messages import bullets

MOST_BYTES, TITLE_LINES = 10**9, 20
COLUMN_NAMES = {  # without spaces, hyphens and underscores
    "path": ("path", "filepath", "file", "filename", "imagepath", "image"),
    "label": ("label", "class", "species", "category", "classname", "taxon"),
    "split": ("split",),
    "group": ("group",),
}

Row = tuple[int, list[str]]  # with its line's number


def list_table(file: Path) -> Listing:
    delimiter, [(_, first), *rows] = _rows(file)
    header, columns = [name.strip().lower() for name in first], _columns(first)
    for name in (header[index] for index in columns.values() if header.count(header[index]) > 1):
        raise UserError(f"{file} has two columns named '{name}'. Keep one.")

    entries: dict[str, Entry] = {}
    unused, problems, further = [], [], {name: dict[str, str]() for name in header}
    for line, row in (numbered for numbered in rows if numbered[1] != first):  # from joined files
        cells = {name: "".join(row[index : index + 1]).strip() for name, index in columns.items()}
        written = Path(cells["path"].replace("\\", "/")).as_posix()
        path = (found := _on_disk(file.parent, written)) or written
        for index, name in enumerate(header):
            further[name][path] = class_name("".join(row[index : index + 1]))
        split = side_name(cells.get("split", ""))
        side: Side | None = "test" if split == "test" else "train" if split else None
        entry = Entry(path, class_name(cells["label"]), side, cells.get("group") or None)
        if "".join(row[len(header) :]).strip():
            problems.append(f"line {line}: more cells than columns; quote text with '{delimiter}'")
        elif empty := [name for name in cells if not cells[name] and name != "group"]:
            problems.append(f"line {line}: the {empty[0]} is empty")
        elif min(entry.label) < " ":
            problems.append(f"line {line}: the label {entry.label!r} holds a control character")
        elif split in VALIDATION_NAMES:
            unused.append(path)
        elif split not in ("", "train", "test"):
            problems.append(f"line {line}: the split is '{split}'; write train or test")
        elif not found:
            problems.append(f"line {line}: no file {file.parent / path}")
        elif entries.setdefault(path, entry) != entry:
            problems.append(f"line {line}: {path} is listed earlier with other values")
    if problems := problems or _spellings({entry.label for entry in entries.values()}):
        raise UserError(f"{file} has rows that cannot be used:{bullets(problems)}")
    if not entries:
        raise UserError(f"{file} has a header, but no row with a training or test image.")
    if not any(entry.side == "test" for entry in entries.values()):
        entries = {path: entry._replace(side=None) for path, entry in entries.items()}
    return Listing(file.parent, list(entries.values()), unused, further)


def _rows(file: Path) -> tuple[str, list[Row]]:
    """From the header on. A title, or Excel's 'sep=;', may stand above it."""
    if file.stat().st_size > MOST_BYTES:
        raise UserError(f"{file} is larger than the limit of {MOST_BYTES // 10**9} GB for a CSV.")
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    lines = io.StringIO(text)
    if sum(1 for line in lines if line.strip(",;\t\n ")) > MOST_FILES + TITLE_LINES:
        raise too_many_files(file)
    lines.seek(0)
    top = list(islice(lines, TITLE_LINES))
    for (skipped, line), delimiter in product(enumerate(top), ",;\t|"):
        if {"path", "label"} <= _columns(line.split(delimiter)).keys():
            lines.seek(0)
            body = islice(lines, skipped, None)
            reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
            try:
                rows = [(skipped + reader.line_num, row) for row in reader if "".join(row).strip()]
            except csv.Error as error:
                raise UserError(f"{file}, line {skipped + reader.line_num}: {error}.") from error
            if {"path", "label"} <= _columns(rows[0][1]).keys():
                return delimiter, rows
    raise UserError(
        f"{file} needs a header with the columns 'path' and 'label', then a row for each image. "
        f"It starts with: {text.strip()[:80].partition(chr(10))[0] or 'nothing'}"
    )


def _columns(header: list[str]) -> dict[str, int]:
    plain = [re.sub(r'[\s_"-]', "", name).lower() for name in header]
    return {
        column: plain.index(found[0])
        for column, names in COLUMN_NAMES.items()
        if (found := [name for name in names if name in plain])
    }


def _on_disk(folder: Path, path: str) -> str | None:
    """An accent may be composed in the table and decomposed in the name, or the reverse."""
    spellings = (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))
    return next((each for each in spellings if (folder / each).is_file()), None)


def _spellings(labels: set[str]) -> list[str]:
    """A slip of the keyboard would split a class in two. Letters, as 'a' and 'A', may differ."""
    alike = defaultdict(list)
    for label in sorted(label for label in labels if len(label) > 2):
        alike[" ".join(label.casefold().split())].append(repr(label))
    return [
        f"{' and '.join(names)} differ only in capitals or spaces; spell one class one way"
        for names in alike.values()
        if names[1:]
    ]
