"""Lists the labelled images of a table."""

import re
from collections import defaultdict
from pathlib import Path

from fscil_ray.common.messages import bullets, counted, first_few, printable
from fscil_ray.config.schema import DataSettings
from fscil_ray.data.layouts import columns
from fscil_ray.data.layouts.columns import Column
from fscil_ray.data.layouts.entries import Entry, Listing, Publication, class_name, side_of
from fscil_ray.data.layouts.exports import ECOTAXA, PREDICT
from fscil_ray.data.layouts.finding import ADDRESS, FileFinder
from fscil_ray.data.layouts.table_files import read_table
from fscil_ray.data.layouts.text_table import Table
from fscil_ray.data.layouts.walking import images_beside
from fscil_ray.errors import UserError

CONFIRMED = ("", "v", "validated")  # EcoTaxa's statuses of a label that a person gave
SEVERAL_LABELS = re.compile(r"""\[[{"']|\{\"""")  # the start of a list or of regions, as JSON
ROLES = ("path", "label", "group", "split")


def list_table(file: Path, settings: DataSettings) -> Listing:
    """Lists the labelled images of a table."""
    table = read_table(file, settings)
    if not table.rows:
        raise UserError(f"{file} has a header, but no row with an image.")
    finder = finder_for(table, settings)
    chosen = _chosen_columns(table, settings, finder)
    rows = _Rows(table, chosen, finder)
    labels = {entry.label for entry in rows.entries.values()}
    if problems := rows.problems or _spellings(labels):
        advice = "".join(f"\n{line}" for line in rows.advice)
        raise UserError(f"{file} has rows that cannot be used:{bullets(problems)}{advice}")
    if not rows.entries:
        raise UserError(f"{file} has no row with a confirmed label for a training or test image.")

    entries = list((rows.validation | rows.entries).values())
    left_out = [path for paths in rows.left_out.values() for path in paths]
    unlisted = images_beside(file.parent, [*(entry.path for entry in entries), *left_out])
    used = "; ".join(f"{role}: {column}" for role, column in chosen.items())
    notes = [f"The columns used of {file.name} are {printable(used)}."]
    for reason, paths in rows.left_out.items():
        notes.append(f"Left out {counted(len(paths), 'row')} {reason}: {first_few(paths)}.")
    publication = Publication(contents=table.contents)
    return Listing(file.parent, entries, left_out + unlisted, rows.by_class(), publication, notes)


def finder_for(table: Table, settings: DataSettings) -> FileFinder:
    """Returns what finds the files that a table's paths mean.

    `predict` writes paths as they were typed, from the folder in which it ran.
    """
    folder = table.file.parent
    if settings.images and not (folder / settings.images).is_dir():
        raise UserError(
            f"{folder / settings.images} is no folder. data.images starts from the table's own."
        )
    other_starts = [Path.cwd()] if PREDICT in table.names else []
    return FileFinder(folder, settings.images or "", other_starts, table.contents)


def _chosen_columns(table: Table, settings: DataSettings, finder: FileFinder) -> dict[str, Column]:
    path = columns.path_column(table, settings, finder)
    group, split = columns.group_column(table, settings), columns.split_column(table, settings)
    label = columns.label_column(table, settings, [c for c in (path, group, split) if c])
    if group and not settings.group:
        if group == label:
            group = None
        else:
            columns.check_group_is_no_taxon(table, group, label)
    found = zip(ROLES, (path, label, group, split), strict=True)
    return {role: column for role, column in found if column}


class _Rows:
    """A table's rows, sorted into entries, rows that are left out, and problems."""

    def __init__(self, table: Table, chosen: dict[str, Column], finder: FileFinder) -> None:
        self.table, self.finder, self.labels = table, finder, chosen["label"]
        self.entries: dict[str, Entry] = {}
        self.validation: dict[str, Entry] = {}
        self.left_out: dict[str, list[str]] = defaultdict(list)  # by reason
        self.problems: list[str] = []
        self.advice: dict[str, None] = {}  # an ordered set
        status = table.column(ECOTAXA)
        for number, (line, row) in enumerate(zip(table.lines, table.rows, strict=True)):
            cells = {role: column.cells[number] for role, column in chosen.items()}
            if "".join(row[len(table.header) :]).strip():
                problem = "more cells than columns; quote text that holds the separator"
            elif status is not None and "".join(row[status : status + 1]).lower() not in CONFIRMED:
                problem = self._leave_out(cells["path"], "that nobody has validated")
            elif not cells["label"] and (table.may_lack_labels or self.labels.is_ticked):
                problem = self._leave_out(cells["path"], "without a label")
            else:
                problem = _problem_of(cells) or self._add(cells)
            if problem:
                self.problems.append(f"line {line}: {problem}")

    def by_class(self) -> dict[str, dict[str, set[str]]]:
        """Returns, for each column, up to two of the values that each class has there."""
        found: dict[str, dict[str, set[str]]] = {}
        labels = [class_name(label) for label in self.labels.cells]
        for place, name in enumerate(self.table.header):
            values = found[name.lower()] = defaultdict(set)
            for label, cell in zip(labels, self.table.cells(place), strict=True):
                if cell and len(values[label]) < 2:
                    values[label].add(class_name(cell))
        return found

    def _leave_out(self, written: str, reason: str) -> str:
        files = self.finder.find(written)
        self.left_out[reason].append(files[0] if len(files) == 1 else written)
        return ""

    def _add(self, cells: dict[str, str]) -> str:
        """Returns the row's problem, if it has one."""
        files, side = self.finder.find(cells["path"]), side_of(cells.get("split", ""))
        if len(files) != 1:
            if side == "validation":  # which a run does without
                return self._leave_out(cells["path"], "for validation whose file is not found")
            return self._not_found(cells["path"], files)
        entry = Entry(files[0], class_name(cells["label"]), side, cells.get("group") or None)
        known = self.validation if side == "validation" else self.entries
        if known.setdefault(entry.path, entry) != entry:
            return f"{entry.path} is listed earlier with other values"
        return ""

    def _not_found(self, written: str, files: list[str]) -> str:
        if ADDRESS.match(written) and not files:
            self.advice["No image is fetched from an address. Download them first."] = None
        self.advice["Say which folder has the images with --set data.images=FOLDER"] = None
        if files:
            return f"{written} fits several files: {first_few(files)}"
        return f"no file {written} in {self.finder.root / self.finder.folder}"


def _problem_of(cells: dict[str, str]) -> str:
    label = cells["label"]
    if empty := [role for role, cell in cells.items() if not cell and role != "group"]:
        return f"the {empty[0]} is empty"
    if min(label) < " ":
        return f"the label {label!r} holds a control character"
    if SEVERAL_LABELS.match(label):
        return f"it has several labels or regions, and needs one class: {label[:60]}"
    if "split" in cells and not side_of(cells["split"]):
        return f"the split is '{cells['split']}'; write train or test, or set data.split=false"
    return ""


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
