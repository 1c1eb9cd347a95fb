"""The files below a folder, without the clutter that systems and archives leave there."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from fscil_ray.data.layouts.entries import class_name
from fscil_ray.errors import UserError

MOST_FILES = 2_000_000
# Includes formats that we cannot decode, so that they are refused rather than overlooked.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"}
    | {".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".heic", ".heif", ".jxl", ".dng", ".cr2", ".nef"}
)
CLUTTER = frozenset(
    {"__macosx", "icon\r", "thumbs.db", "desktop.ini", "@eadir", "#recycle", "$recycle.bin"}
    | {"system volume information", "lost+found"}
)


def is_image_name(path: str) -> bool:
    """A hidden file is no image, whatever its extension."""
    name = path.rpartition("/")[2]
    return not name.startswith(".") and name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def visible(folder: Path | str) -> list[os.DirEntry[str]]:
    """Returns a folder's entries by name, without the clutter."""
    with os.scandir(folder) as children:
        kept = [child for child in children if not _is_clutter(child.name)]
    return sorted(kept, key=lambda child: child.name)


def _is_clutter(name: str) -> bool:
    """A hidden picture is someone's own, and so is mentioned. macOS makes those that start '._'."""
    if name.startswith("."):
        return name.startswith("._") or not is_image_name(name.lstrip("."))
    return name.lower() in CLUTTER


def files_below(root: Path, lenient: bool = False) -> list[str]:
    """Returns all the files below a folder. Refuses more than the limit."""
    files = list(islice(walk(root, lenient), MOST_FILES + 1))
    if len(files) > MOST_FILES:
        raise too_many_files(root)
    return files


def images_beside(root: Path, paths: Iterable[str]) -> list[str]:
    """The other images in the folders of these files."""
    names = defaultdict(set)
    for path in paths:
        folder, slash, name = path.rpartition("/")
        names[folder + slash].add(class_name(name).casefold())
    return [
        folder + child.name
        for folder, known in sorted(names.items())
        if can_open(root / folder)
        for child in visible(root / folder)
        if is_image_name(child.name) and class_name(child.name).casefold() not in known
    ]


def too_many_files(data: Path) -> UserError:
    """Returns the error for a data set that is over the limit."""
    return UserError(f"{data} has over {MOST_FILES:,} files, which is the limit. Use a part of it.")


def walk(
    folder: Path, lenient: bool = False, prefix: str = "", above: frozenset[Path] = frozenset()
) -> Iterator[str]:
    """Relative paths with forward slashes. If `lenient`, a folder that won't open is one too."""
    if (real := folder.resolve()) in above:  # a link may point back up
        return
    for child in visible(folder):
        if child.is_dir() and (not lenient or can_open(Path(child))):
            yield from walk(Path(child), lenient, f"{prefix}{child.name}/", above | {real})
        else:
            yield prefix + child.name


def can_open(folder: Path) -> bool:
    """Says whether this is a folder that the user may read."""
    with suppress(ValueError):  # a table's cell may hold what no path can
        return os.access(folder, os.R_OK | os.X_OK) and folder.is_dir()
    return False
