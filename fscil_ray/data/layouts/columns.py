"""Which of a table's columns hold the paths, the labels, the groups and the sides."""

import re
from dataclasses import dataclass

from fscil_ray.common.messages import bullets, first_few
from fscil_ray.config.schema import DataSettings
from fscil_ray.data.layouts.entries import side_of
from fscil_ray.data.layouts.exports import as_text
from fscil_ray.data.layouts.finding import ADDRESS, FileFinder
from fscil_ray.data.layouts.text_table import LABEL_NAMES, PATH_NAMES, Table, flag
from fscil_ray.errors import UserError

RANKS_BELOW_CLASS = ("order", "family", "genus")
EPITHETS = ("species", "epithet", "specificepithet")
GROUP_NAMES = re.compile(r"(specimen|individual)(id)?|(lesion|seq|sequence|object|gbif)id")
SPLIT_NAMES = ("set", "subset", "dataset", "partition")
TICKS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}
TRIED_ROWS = 20


@dataclass(frozen=True)
class Column:
    """One of a table's, or several that are read as one."""

    headings: tuple[str, ...]
    cells: list[str]
    is_ticked: bool = False  # from a column of ones and zeros for each class

    def __str__(self) -> str:
        return first_few([f"'{heading}'" for heading in self.headings], " + ")

    @property
    def count(self) -> int:
        return len(set(self.cells) - {""})

    def agrees_with(self, other: "Column") -> bool:
        """Whether the two divide the rows in the same way."""
        pairs = set(zip(self.cells, other.cells, strict=True))
        return len(pairs) == len(set(self.cells)) == len(set(other.cells))


def path_column(table: Table, settings: DataSettings, finder: FileFinder) -> Column:
    """The one with a usual name or, failing that, the one whose cells lead to files."""
    if settings.path:
        return _column(table, table.required_column(settings.path, "path"))
    if (place := table.column("path")) is not None:
        return _column(table, place)
    known = [_column(table, n) for n, name in enumerate(table.names) if PATH_NAMES.fullmatch(name)]
    candidates = known
    if all(any(map(ADDRESS.match, column.cells[:TRIED_ROWS])) for column in known):
        columns = (_column(table, place) for place in range(len(table.header)))
        candidates = [c for c in columns if c in known or 2 * c.count > len(table.rows)]
    by_files: dict[tuple[str, ...], Column] = {}
    for column in candidates:
        files = [finder.find(cell) for cell in column.cells[:TRIED_ROWS]]
        if 2 * sum(map(bool, files)) > len(files):
            by_files.setdefault(tuple(each[0] for each in files if each), column)
    if len(by_files) > 1:
        raise _unclear(table, "path", list(by_files.values()))
    if found := [*by_files.values(), *known]:
        return found[0]
    raise _lacking(table, "path")


def label_column(table: Table, settings: DataSettings, taken: list[Column]) -> Column:
    """Finds the column or columns that hold the labels.

    `taken` are the columns that serve another purpose.
    """
    if settings.label:
        names = settings.label
        if len(names) == 1 and table.column(names[0]) is None:  # typed without their brackets
            names = tuple(names[0].split(","))
        return _column(table, *(table.required_column(name, "label") for name in names))
    if (place := table.column("label")) is not None:
        return _column(table, place)
    used = {heading for column in taken for heading in column.headings}
    free = [place for place, name in enumerate(table.header) if name and name not in used]
    if not (candidates := _label_candidates(table, free)):
        return _unnamed_labels(table, free)
    if not all(column.agrees_with(candidates[0]) for column in candidates):
        raise _unclear(table, "label", candidates)
    return min(candidates, key=lambda column: all(map(str.isdigit, filter(None, column.cells))))


def group_column(table: Table, settings: DataSettings) -> Column | None:
    """Finds the column that says which images show one specimen, if there is one."""
    if settings.group is False:
        return None
    if settings.group:
        return _column(table, table.required_column(settings.group, "group"))
    if (place := table.column("group")) is not None:
        return _column(table, place)
    found = [_column(table, n) for n, name in enumerate(table.names) if GROUP_NAMES.fullmatch(name)]
    if not all(column.agrees_with(found[0]) for column in found):
        raise _unclear(table, "group", found)
    return found[0] if found else None


def split_column(table: Table, settings: DataSettings) -> Column | None:
    """Finds the column that says which images are for training or test, if there is one."""
    if settings.split is False:
        return None
    if settings.split:
        return _column(table, table.required_column(settings.split, "split"))
    if (place := table.column("split")) is not None:
        return _column(table, place)
    found = (_column(table, n) for n, name in enumerate(table.names) if name in SPLIT_NAMES)
    return next((c for c in found if all(map(side_of, c.cells))), None)


def check_group_is_no_taxon(table: Table, groups: Column, labels: Column) -> None:
    """A group that holds whole classes is likelier a higher taxon than a specimen."""
    pairs = {pair for pair in zip(labels.cells, groups.cells, strict=True) if pair[0]}
    if len(pairs) == labels.count > groups.count > 0 and all(group for _, group in pairs):
        raise UserError(
            f"In {table.file}, each {groups} holds whole classes of {labels}, so it may be no "
            "specimen or slide. Leave it aside with --set data.group=false, or confirm it with "
            f"{flag('group', *groups.headings)}"
        )


def _column(table: Table, *places: int) -> Column:
    cells = table.cells(places[0])
    for place in places[1:]:
        cells = [" ".join(pair).strip() for pair in zip(cells, table.cells(place), strict=True)]
    return Column(tuple(table.header[place] for place in places), cells)


def _label_candidates(table: Table, free: list[int]) -> list[Column]:
    """'class' may be a taxonomic rank, so the ranks below it are its rivals."""
    places = [place for place in free if LABEL_NAMES.fullmatch(table.names[place])]
    if not places or "class" in table.names:
        places += [place for place in free if table.names[place] in RANKS_BELOW_CLASS]
    return [column for place in places if (column := _with_genus(table, place)).count]


def _with_genus(table: Table, place: int) -> Column:
    """An epithet names a species only together with its genus."""
    column, genus = _column(table, place), table.column("genus")
    if genus is None or table.names[place] not in EPITHETS:
        return column
    pairs = list(zip(table.cells(genus), column.cells, strict=True))
    if all(name.startswith(own) for own, name in pairs if name):
        return column
    cells = [name if name.startswith(own) else f"{own} {name}".strip() for own, name in pairs]
    return Column((table.header[genus], *column.headings), cells)


def _unnamed_labels(table: Table, free: list[int]) -> Column:
    """The only further column, or a column of ones and zeros for each class."""
    columns = [column for place in free if (column := _column(table, place)).count]
    if len(columns) == 1 and columns[0].count < len(table.rows):
        return columns[0]
    if not columns or any(cell.lower() not in TICKS for c in columns for cell in set(c.cells)):
        raise _lacking(table, "label")
    headings = tuple(column.headings[0] for column in columns)
    rows = zip(*(column.cells for column in columns), strict=True)
    ticked = (
        [h for h, cell in zip(headings, row, strict=True) if TICKS[cell.lower()]] for row in rows
    )
    return Column(headings, [as_text(names) for names in ticked], is_ticked=True)


def _unclear(table: Table, setting: str, candidates: list[Column]) -> UserError:
    choices = [f"{c}, with {c.count:,} values: {flag(setting, *c.headings)}" for c in candidates]
    lines = bullets(choices)
    return UserError(f"Several columns of {table.file} could be the {setting}. Choose one:{lines}")


def _lacking(table: Table, setting: str) -> UserError:
    return UserError(
        f"It is unclear which column of {table.file} is the {setting}. It has "
        f"{table.listed_columns}. Name it with --set data.{setting}=COLUMN"
    )
