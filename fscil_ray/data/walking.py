"""The files below a folder, without the clutter that systems and archives leave there."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from fscil_ray.errors import UserError
from fscil_ray.messages import first_few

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


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def visible(folder: Path | str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as children:
        kept = [c for c in children if c.name[0] != "." and c.name.lower() not in CLUTTER]
    return sorted(kept, key=lambda child: child.name)


def files_below(root: Path) -> list[str]:
    """Relative, with forward slashes."""
    files = list(islice(_walk(root), MOST_FILES + 1))
    if len(files) > MOST_FILES:
        raise too_many_files(root)
    return files


def too_many_files(data: Path) -> UserError:
    return UserError(f"{data} has over {MOST_FILES:,} files, which is the limit. Use a part of it.")


def image_files(paths: Iterable[Path], others: list[Path] | None = None) -> Iterator[Path]:
    """Each file that is named, and the images below each folder, whose `others` may be noted.

    A folder that cannot be opened comes as itself, and fails when it is read.
    """
    named, found = [], False
    for path in paths:
        named += [str(path)] * (not found)
        is_open = path.is_dir() and _can_open(path)
        for file in (path / name for name in _walk(path, lenient=True)) if is_open else [path]:
            if file == path or is_image_name(file.name) or file.is_dir():
                found = True
                yield file
            elif others is not None:
                others.append(file)
    if not found:
        raise UserError(f"There are no images in {first_few(named) or 'an empty list'}.")


def _walk(
    folder: Path, prefix: str = "", above: frozenset[Path] = frozenset(), lenient: bool = False
) -> Iterator[str]:
    if (real := folder.resolve()) in above:  # a link may point back up
        return
    for child in visible(folder):
        if child.is_dir() and (not lenient or _can_open(Path(child))):
            yield from _walk(Path(child), f"{prefix}{child.name}/", above | {real}, lenient)
        else:
            yield prefix + child.name


def _can_open(folder: Path) -> bool:
    return os.access(folder, os.R_OK | os.X_OK)
