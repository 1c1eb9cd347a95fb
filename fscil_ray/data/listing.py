"""Tells a data set's layout, and lists the labelled images of a folder of class folders."""

import re
from pathlib import Path, PurePosixPath

from fscil_ray.data.entries import VALIDATION_NAMES, Entry, Listing, Side, class_name, side_name
from fscil_ray.data.label_table import list_table
from fscil_ray.data.standard import list_standard_set
from fscil_ray.data.walking import files_below, is_image_name, visible
from fscil_ray.errors import UserError

MOST_CLASSES = 25_000
EMDS7_NAME = re.compile(r"EMDS[67]-(G\d{3})-\d+-\d+\.", re.IGNORECASE)
SIDES: dict[str, Side] = {"train": "train", "test": "test"}
ADVICE = {
    (".zip", ".tar", ".gz", ".tgz", ".xz", ".7z", ".rar"): "Unpack it, and give the folder.",
    (".xlsx", ".xls", ".ods", ".numbers"): "Save the sheet as 'CSV UTF-8', and give that.",
}


def list_images(data: Path) -> Listing:
    try:
        listing = _by_layout(data)
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error
    if (count := len({entry.label for entry in listing.entries})) > MOST_CLASSES:
        raise UserError(
            f"{data} has {count:,} classes, and the limit is {MOST_CLASSES:,}. Check that its "
            "labels are classes, and not the images' own names."
        )
    return listing


def _by_layout(data: Path) -> Listing:
    if data.is_dir():
        if standard := list_standard_set(data):
            return standard
        files = files_below(data)
        return _list_emds7(data, files) or _list_folder(data, files)
    usual = "Give a folder of class folders, or a CSV of path,label."
    if not data.exists():
        raise UserError(f"{data} does not exist. {usual}")
    if (suffix := data.suffix.lower()) in (".csv", ".tsv", ".txt"):
        return list_table(data)
    advice = next((text for suffixes, text in ADVICE.items() if suffix in suffixes), usual)
    raise UserError(f"{data} is neither a folder nor a .csv file. {advice}")


def _list_emds7(root: Path, files: list[str]) -> Listing | None:
    """EMDS-7 has each image's class in its name. Folders that a user has sorted it into win."""
    entries = []
    for file in map(PurePosixPath, filter(is_image_name, files)):
        if not (named := EMDS7_NAME.match(file.name)):
            return None
        entries.append(Entry(str(file), named[1].upper(), SIDES.get(side_name(file.parent.name))))
    if {entry.side for entry in entries} == {"train", "test"}:
        return Listing(root, entries)
    is_flat = len({entry.path.rpartition("/")[0] for entry in entries}) == 1
    return Listing(root, [entry._replace(side=None) for entry in entries]) if is_flat else None


def _list_folder(root: Path, files: list[str]) -> Listing:
    holders, entries, unused = _holders(root), [], []
    for path in files:
        holder = next((prefix for prefix in holders if path.startswith(prefix)), None)
        label, is_nested, _ = path.removeprefix(holder or "").partition("/")
        if holder is None or not is_nested or not is_image_name(path):
            unused.append(path)
        elif path.encode(errors="replace").decode() != path:
            raise UserError(f"The name {path!a} is not valid Unicode. Rename the file.")
        else:
            entries.append(Entry(path, class_name(label), holders[holder]))
    if not entries:
        raise UserError(
            f"{root} has no class folders with images. Lay it out as {root.name}/CLASS/IMAGE.jpg, "
            "or give a CSV of path,label."
        )
    labels, folders = {entry.label for entry in entries}, _folders(root / next(iter(holders)))
    return Listing(
        root, entries, [f"{f}/" for f in folders if class_name(f) not in labels] + unused
    )


def _holders(root: Path, prefix: str = "") -> dict[str, Side | None]:
    """The folders that hold the class folders, as the starts of their files' paths."""
    names = _folders(folder := root / prefix)
    top = {side_name(name): f"{prefix}{name}/" for name in names}
    if "train" in top and "test" in top:
        return {top["train"]: "train", top["test"]: "test"}
    if "train" in top and not top.keys() - VALIDATION_NAMES - {"train"}:
        return {top["train"]: None}
    if misnamed := _misnamed_sides(folder, names):
        raise UserError(
            f"{' and '.join(misnamed)} in {folder} look like sides of a split, not classes. "
            "Rename them to train and test."
        )
    # Unpacking an archive often puts its one folder inside another.
    if len(names) == 1 and not prefix and _folders(folder / names[0])[1:]:
        return _holders(root, f"{names[0]}/")
    return {prefix: None}


def _folders(folder: Path) -> list[str]:
    return [child.name for child in visible(folder) if child.is_dir()]


def _misnamed_sides(folder: Path, names: list[str]) -> list[str]:
    """Folders such as train_set and test_set, which would otherwise become two classes."""
    found = [
        name
        for name in names
        if SIDES.keys() & map(side_name, re.split(r"[^a-z]", name.lower()))
        and _folders(folder / name)
    ]
    return found if found[1:] else []
