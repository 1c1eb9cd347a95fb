"""Reads the rows that a person confirmed or corrected, in `predict`'s or the review page's CSV."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from fscil_ray.classifier.known_classes import KnownClasses, valid_name
from fscil_ray.classifier.photo_reader import Photo
from fscil_ray.common.messages import bullets, first_few
from fscil_ray.config.schema import DataSettings
from fscil_ray.data.layouts.columns import label_column, path_column
from fscil_ray.data.layouts.entries import class_name
from fscil_ray.data.layouts.finding import FileFinder
from fscil_ray.data.layouts.table_files import read_table
from fscil_ray.data.layouts.text_table import Table
from fscil_ray.errors import UserError

# With the words for TRUE and FALSE that Excel writes in German, French and Spanish.
YES = {"x", "y", "yes", "1", "ok", "true", "wahr", "vrai", "verdadero", "✓", "✔"}
NO = {"", "n", "no", "0", "false", "falsch", "faux", "falso"}
LIKE_A_SLIP = 0.85  # difflib's ratio between a new name and a known one
NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")


@dataclass(frozen=True)
class CheckedRow:
    line: int
    file: Path
    label: str  # in the model's spelling, if it knows the class
    fingerprint: str  # of the photo that the person saw, or empty


def fingerprint_of(digest: str) -> str:
    """Shortens an image's digest. The first letter keeps a spreadsheet from reading a number."""
    return f"f{digest[:15]}"


def read_checked_rows(
    file: Path, settings: DataSettings, known: KnownClasses, new_names: Collection[str]
) -> list[CheckedRow]:
    """Returns the checked rows, or refuses the table with all that is wrong in them.

    A name that is nearly a known one must be among `new_names` to become a class.
    """
    if not file.is_file():
        raise UserError(f"There is no file {file}. Give the CSV that you saved or edited.")
    table = read_table(file, settings)
    ticks, fingerprints = _cells(table, "confirmed"), _cells(table, "fingerprint")
    predictions = _cells(table, "predicted") or _cells(table, "nearest_1")
    if table.rows and not (ticks or predictions):
        raise UserError(
            f"{file} does not show which rows a person has checked. Give it a column 'confirmed', "
            "with an x in those rows."
        )
    finder = FileFinder(file.parent.resolve(), settings.images or "", [Path.cwd()])
    paths = path_column(table, settings, finder)
    labels = label_column(table, settings, [paths]).cells
    names, rows, problems = _Names(known, new_names), [], []
    for place, (line, written) in enumerate(zip(table.lines, paths.cells, strict=True)):
        label = class_name(labels[place])
        predicted = class_name(predictions[place]) if predictions else None
        is_corrected = predicted is not None and label.casefold() != predicted.casefold()
        try:
            is_confirmed = _is_ticked(ticks[place]) if ticks else False
            if label and (is_confirmed or is_corrected):
                name = names.resolve(label, is_prediction=label == predicted)
                fingerprint = fingerprints[place] if fingerprints else ""
                rows.append(CheckedRow(line, _file_of(written, finder), name, fingerprint))
        except UserError as error:
            problems.append(f"line {line}: {error}")
    _refuse(file, problems)
    if not rows:
        raise UserError(
            f"{file} has no row that a person has checked. Correct a row's 'label', or put an x "
            "under 'confirmed' where it is right."
        )
    return rows


def photos_by_label(
    file: Path, rows: list[CheckedRow], photos: list[Photo]
) -> dict[str, list[Photo]]:
    """Sorts the rows' photos by class. Each must be the one that was checked, with one label."""
    by_label: dict[str, list[Photo]] = {}
    first_rows: dict[str, CheckedRow] = {}
    problems = []
    for row, photo in zip(rows, photos, strict=True):
        first = first_rows.setdefault(photo.digest, row)
        if row.fingerprint and row.fingerprint != fingerprint_of(photo.digest):
            problems.append(f"line {row.line}: {row.file} is no longer the photo that was checked.")
        elif first.label != row.label:
            problems.append(
                f"line {row.line}: this '{row.label}' is the same photo as the '{first.label}' of "
                f"line {first.line}."
            )
        by_label.setdefault(row.label, []).append(photo)
    _refuse(file, problems)
    return by_label


class _Names:
    """Turns the labels that a person typed into the names of known and new classes."""

    def __init__(self, known: KnownClasses, new_names: Collection[str]) -> None:
        self.by_letters = {name.casefold(): name for name in known.names}
        self.known = known
        self.declared = {class_name(name).casefold() for name in new_names}

    def resolve(self, label: str, is_prediction: bool) -> str:
        label = valid_name(label)
        letters = label.casefold()
        if name := self.known.find(label) or self.by_letters.get(letters):
            return name
        if letters not in self.declared:
            if name := self._same_number(label):
                return name
            self._check_is_meant(label, is_prediction)
        self.by_letters[letters] = label
        return label

    def _same_number(self, label: str) -> str | None:
        """Finds the class 007 for the 7 that a spreadsheet has made of it."""
        if not NUMBER.fullmatch(label):
            return None
        numbers = [name for name in self.known.names if NUMBER.fullmatch(name)]
        same = [name for name in numbers if _value(name) == _value(label)]
        return same[0] if len(same) == 1 else None

    def _check_is_meant(self, label: str, is_prediction: bool) -> None:
        if is_prediction:
            raise UserError(
                f"the model no longer has the class '{label}', or the spreadsheet changed that "
                "name. Give the row the class's present name."
            )
        for close in get_close_matches(label.casefold(), self.by_letters, 1, LIKE_A_SLIP):
            # 'larva 2' after 'larva 1' is no slip of the keyboard.
            if re.findall(r"\d+", close) == re.findall(r"\d+", label):
                raise UserError(
                    f"'{label}' is nearly '{self.by_letters[close]}'. Correct it or, if it is a "
                    "class of its own, give its name with --new."
                )


def _value(number: str) -> float:
    return float(number.replace(",", "."))


def _cells(table: Table, name: str) -> list[str] | None:
    place = table.column(name)
    return None if place is None else table.cells(place)


def _is_ticked(cell: str) -> bool:
    if cell.casefold() not in YES | NO:
        raise UserError(f"'confirmed' holds '{cell}'. Write x or yes, or leave it empty.")
    return cell.casefold() in YES


def _file_of(written: str, finder: FileFinder) -> Path:
    files = finder.find(written)
    if len(files) == 1:
        return finder.root / files[0]
    problem = f"fits several files: {first_few(files)}" if files else "is not found"
    raise UserError(f"'{written}' {problem}. Name its folder with --set data.images=FOLDER")


def _refuse(file: Path, problems: list[str]) -> None:
    if problems:
        raise UserError(
            f"Nothing was added, as {file} has rows that cannot be used:{bullets(problems)}"
        )
