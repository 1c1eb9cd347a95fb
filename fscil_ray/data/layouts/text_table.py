"""A table of text cells, and the names by which its columns are known."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fscil_ray.common.messages import did_you_mean
from fscil_ray.config.schema import DataSettings
from fscil_ray.config.sources import as_flags
from fscil_ray.data.layouts.entries import class_name
from fscil_ray.data.layouts.walking import is_image_name
from fscil_ray.errors import UserError

# All of these match a name in its `plain` form.
PATH_NAMES = re.compile(
    r"(relative|full)?path|file(path|name)?|(image|img|photo|picture)(file)?(path|name|id|url)?"
)
LABEL_NAMES = re.compile(
    r"(label|class|category|species|taxon)(s|name|id)?|classlabel|taxonlevel\d|scientificname"
    r"|(specific)?epithet|objectannotationcategory|choice|tag|target|diagnosis|dx|breed"
)


@dataclass(frozen=True)
class Table:
    file: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]  # of each row in the file
    may_lack_labels: bool = False  # as an annotation tool's export does
    contents: Mapping[str, bytes] = field(default_factory=dict)  # of images inside it, by path

    @cached_property
    def names(self) -> list[str]:
        return [plain(name) for name in self.header]

    def cells(self, column: int) -> list[str]:
        return [row[column].strip() if column < len(row) else "" for row in self.rows]

    def column(self, name: str) -> int | None:
        """The place of the column with this name, in any spelling."""
        places = [place for place, own in enumerate(self.names) if own == plain(name)]
        if len(places) > 1:
            raise UserError(f"{self.file} has two columns named '{name}'. Keep one.")
        return places[0] if places else None

    def required_column(self, name: str, setting: str) -> int:
        if (place := self.column(name)) is None:
            hint = did_you_mean(name, self.header) or f" It has {self.listed_columns}."
            raise UserError(f"data.{setting}: {self.file} has no column '{name}'.{hint}")
        return place

    @property
    def listed_columns(self) -> str:
        return ", ".join(f"'{name}'" for name in self.header[:40] if name)


def plain(name: str) -> str:
    """A column's name without capitals, spaces and signs."""
    return re.sub(r"[\W_]", "", class_name(name)).casefold()


def flag(setting: str, *names: str) -> str:
    """How to type a data setting that names a user's columns or sheet."""
    text = ",".join(names)
    if re.fullmatch(r"\w+(,\w+)*", text) and text.lower() not in ("null", "false"):
        return f"--set data.{setting}={text}"
    return as_flags({f"data.{setting}": names if len(names) > 1 else names[0]})


def header_score(row: list[str], below: list[str], settings: DataSettings) -> int:
    """How surely a row is a header: from 0, to 3 if it names a path and a label."""
    names = {plain(cell) for cell in row} - {""}
    if any(is_image_name(cell.strip()) for cell in row):
        return 0
    has_path = plain(settings.path or "") in names or any(map(PATH_NAMES.fullmatch, names))
    has_label = any(map(LABEL_NAMES.fullmatch, names)) or any(
        plain(name) in names for name in settings.label or ()
    )
    if has_path and has_label:
        return 3
    if len(names) < 2:
        return int(has_path)
    return 2 if has_path or any(is_image_name(cell.strip()) for cell in below) else int(has_label)
