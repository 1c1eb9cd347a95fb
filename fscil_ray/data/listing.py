"""Lists the labelled image files of a folder of class folders, or of a CSV."""

import csv
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from fscil_ray.data.entries import Entry, Listing, Side, class_name
from fscil_ray.data.standard import list_standard_set
from fscil_ray.errors import UserError
from fscil_ray.messages import bullets, first_few

# Includes formats that we cannot decode, so that they are refused rather than overlooked.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"}
    | {".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".heic", ".heif", ".jxl", ".dng", ".cr2", ".nef"}
)
EMDS7_NAME = re.compile(r"EMDS[67]-(G\d{3})-\d+-\d+\.", re.IGNORECASE)
CLUTTER = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir"})
SIDES: dict[str, Side] = {"train": "train", "test": "test"}
VALIDATION_NAMES = frozenset({"val", "valid", "validation"})
COLUMN_NAMES = {
    "path": ("path", "filepath", "file", "filename", "image_path", "image"),
    "label": ("label", "class", "species", "category"),
    "split": ("split",),
    "group": ("group",),
}


def list_images(data: Path) -> Listing:
    try:
        if data.is_dir():
            return list_standard_set(data) or _list_emds7(data) or _list_folder(data)
        if data.suffix.lower() in (".csv", ".tsv") and data.exists():
            return _list_csv(data)
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error
    problem = "is neither a folder nor a .csv file" if data.exists() else "does not exist"
    raise UserError(f"{data} {problem}. Give a folder of class folders, or a CSV of path,label.")


def image_files(paths: Iterable[Path], others: list[Path] | None = None) -> Iterator[Path]:
    """Each file that is named, and the images below each folder, whose `others` may be noted.

    A folder that cannot be opened comes as itself, and fails when it is read.
    """
    named, found = [], False
    for path in paths:
        named += [str(path)] * (not found)
        for file in _files_below(path, opens=_is_open_folder):
            if file == path or file.suffix.lower() in IMAGE_SUFFIXES or file.is_dir():
                found = True
                yield file
            elif others is not None:
                others.append(file)
    if not found:
        raise UserError(f"There are no images in {first_few(named) or 'an empty list'}.")


def _is_open_folder(path: Path) -> bool:
    return os.access(path, os.R_OK | os.X_OK) and path.is_dir()


def _side_name(text: str) -> str:
    return {"training": "train", "testing": "test"}.get(text.lower(), text.lower())


def _visible(folder: Path) -> list[Path]:
    children = (child for child in folder.iterdir() if not child.name.startswith("."))
    return sorted(child for child in children if child.name.lower() not in CLUTTER)


def _files_below(
    path: Path,
    ancestors: frozenset[Path] = frozenset(),
    opens: Callable[[Path], bool] = Path.is_dir,
) -> Iterator[Path]:
    if not opens(path):
        yield path
    elif (real := path.resolve()) not in ancestors:  # a link may point back up
        for child in _visible(path):
            yield from _files_below(child, ancestors | {real}, opens)


def _list_emds7(root: Path) -> Listing | None:
    """EMDS-7 has each image's class in its name. Folders that a user has sorted it into win."""
    entries = []
    for file in _files_below(root):
        if file.suffix.lower() in IMAGE_SUFFIXES:
            if not (named := EMDS7_NAME.match(file.name)):
                return None
            side = SIDES.get(_side_name(file.parent.name)) if file.parent != root else None
            entries.append(Entry(file.relative_to(root).as_posix(), named[1].upper(), side))
    if {entry.side for entry in entries} == {"train", "test"}:
        return Listing(root, entries)
    is_flat = len({Path(entry.path).parent for entry in entries}) == 1
    return Listing(root, [entry._replace(side=None) for entry in entries]) if is_flat else None


def _list_folder(root: Path) -> Listing:
    top = {_side_name(child.name): child for child in _visible(root) if child.is_dir()}
    sides: dict[Path, Side | None] = {root: None}  # the folders that hold class folders
    if "train" in top and "test" in top:
        sides = {top["train"]: "train", top["test"]: "test"}
    elif "train" in top and not top.keys() - VALIDATION_NAMES - {"train"}:
        sides = {top["train"]: None}
    elif misnamed := _misnamed_sides(top):
        raise UserError(
            f"{' and '.join(misnamed)} in {root} look like sides of a split, not classes. "
            "Rename them to train and test."
        )

    entries, unused = [], []
    for file in _files_below(root):
        path = file.relative_to(root).as_posix()
        holder = next((folder for folder in sides if file.is_relative_to(folder)), None)
        if holder is None or holder == file.parent or file.suffix.lower() not in IMAGE_SUFFIXES:
            unused.append(path)
        elif os.fsencode(path).decode(errors="replace") != path:
            raise UserError(f"The name {path!a} is not valid Unicode. Rename the file.")
        else:
            label = class_name(file.relative_to(holder).parts[0])
            entries.append(Entry(path, label, sides[holder]))
    if not entries:
        raise UserError(
            f"{root} has no class folders with images. Lay it out as {root.name}/CLASS/IMAGE.jpg, "
            "or give a CSV of path,label."
        )
    labels = {entry.label for entry in entries}
    folders = (child for child in _visible(next(iter(sides))) if child.is_dir())
    unused[:0] = [f"{child.name}/" for child in folders if class_name(child.name) not in labels]
    return Listing(root, entries, unused)


def _misnamed_sides(top: dict[str, Path]) -> list[str]:
    """Folders such as train_set and test_set, which would otherwise become two classes."""
    found = [
        folder.name
        for name, folder in top.items()
        if {"train", "test"} & set(map(_side_name, re.split(r"[^a-z]", name)))
        and any(child.is_dir() for child in _visible(folder))
    ]
    return found if len(found) > 1 else []


def _list_csv(file: Path) -> Listing:
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [(reader.line_num, row) for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise UserError(f"{file}, line {reader.line_num}: {error}.") from error
    header = [name.strip().lower() for name in rows[0][1]] if rows else []
    columns = {
        column: header.index(found[0])
        for column, names in COLUMN_NAMES.items()
        if (found := [name for name in names if name in header])
    }
    if not {"path", "label"} <= columns.keys() or len(rows) < 2:
        raise UserError(
            f"{file} needs a header with the columns 'path' and 'label', then a row for each "
            f"image. Its first line has: {', '.join(header) or 'nothing'}."
        )

    entries: dict[str, Entry] = {}
    unused, problems, further = [], [], {name: dict[str, str]() for name in header}
    for line, row in rows[1:]:
        cells = {name: "".join(row[index : index + 1]).strip() for name, index in columns.items()}
        path = Path(cells["path"].replace("\\", "/")).as_posix()
        for index, name in enumerate(header):
            further[name][path] = class_name("".join(row[index : index + 1]))
        split = _side_name(cells.get("split", ""))
        side: Side | None = "test" if split == "test" else "train" if split else None
        entry = Entry(path, class_name(cells["label"]), side, cells.get("group") or None)
        if "".join(row[len(header) :]).strip():
            problems.append(f"line {line}: more cells than columns; quote text with '{delimiter}'")
        elif empty := [name for name in cells if not cells[name] and name != "group"]:
            problems.append(f"line {line}: the {empty[0]} is empty")
        elif split in VALIDATION_NAMES:
            unused.append(path)
        elif split not in ("", "train", "test"):
            problems.append(f"line {line}: the split is '{split}'; write train or test")
        elif not (file.parent / path).is_file():
            problems.append(f"line {line}: no file {file.parent / path}")
        elif entries.setdefault(path, entry) != entry:
            problems.append(f"line {line}: {path} is listed earlier with other values")
    if problems:
        raise UserError(f"{file} has rows that cannot be used:{bullets(problems)}")
    if not any(entry.side == "test" for entry in entries.values()):
        entries = {path: entry._replace(side=None) for path, entry in entries.items()}
    return Listing(file.parent, list(entries.values()), unused, further)
