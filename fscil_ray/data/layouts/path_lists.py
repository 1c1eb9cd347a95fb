"""The image files that `predict` and `add` are given: by name, by folder, or in a list."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from fscil_ray.common.messages import first_few, printable
from fscil_ray.config.schema import DataSettings
from fscil_ray.data.images.squares import reason_for
from fscil_ray.data.layouts.columns import path_column
from fscil_ray.data.layouts.finding import FileFinder
from fscil_ray.data.layouts.table_files import TABLE_SUFFIXES, TEXTS, NoHeader, read_table, text_of
from fscil_ray.data.layouts.walking import can_open, is_image_name, walk
from fscil_ray.errors import UserError

NAMED_FILES = 4


@dataclass
class Leftovers:
    """What was given, but is no image."""

    count: int = 0  # of the other files in folders
    first_names: list[str] = field(default_factory=list)
    bad_lists: dict[Path, str] = field(default_factory=dict)  # the reasons

    def add(self, file: Path) -> None:
        self.count += 1
        if len(self.first_names) < NAMED_FILES:
            self.first_names.append(printable(file.name))

    @property
    def notes(self) -> list[str]:
        if not self.count:
            return []
        rest = self.count - len(self.first_names)
        names = ", ".join(self.first_names) + (f" and {rest} more" if rest else "")
        return [f"Not used, as they are not images: {names}."]


def image_files(
    paths: Iterable[Path], settings: DataSettings, leftovers: Leftovers
) -> Iterator[Path]:
    """Returns each file that is named or listed, and the images below each folder.

    A folder or list that cannot be opened comes as itself, and fails when it is read.
    """
    named, found = [], False
    for path in paths:
        if not found:
            named.append(str(path))
        for file in _files_of(path, settings, leftovers):
            found = True
            yield file
    if not found:
        problem = f"There are no images in {first_few(named) or 'an empty list'}."
        raise UserError(" ".join([problem, *leftovers.notes]))


def _files_of(path: Path, settings: DataSettings, leftovers: Leftovers) -> Iterator[Path]:
    if can_open(path):
        for name in walk(path, lenient=True):
            if is_image_name(name) or (path / name).is_dir():
                yield path / name
            else:
                leftovers.add(path / name)
        return
    listed = []
    if path.suffix.lower() in TABLE_SUFFIXES:
        try:
            listed = _listed_in(path, settings)
        except (UserError, OSError) as error:
            leftovers.bad_lists[path] = reason_for(error)
    yield from listed or [path]


def _listed_in(file: Path, settings: DataSettings) -> list[Path]:
    """The files of a table's column of paths, or of a text with a path a line. Notes have none."""
    finder = FileFinder(file.parent.resolve(), settings.images or "", [Path.cwd()])
    try:
        written = path_column(read_table(file, settings), settings, finder).cells
    except NoHeader:
        if file.suffix.lower() not in TEXTS:
            raise
        # Windows copies a path with quotation marks around it.
        written = [line.strip().strip('"') for line in text_of(file, settings).splitlines()]
    matches = [(path, finder.find(path)) for path in written if path]
    if not any(files or is_image_name(path) for path, files in matches):
        return []
    for path, files in (match for match in matches if match[1][1:]):
        raise UserError(
            f"{path} in {file} fits several files: {first_few(files)}. Say which folder has the "
            "images with --set data.images=FOLDER"
        )
    return [file.parent / (files[0] if files else path) for path, files in matches]
