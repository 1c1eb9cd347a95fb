"""Lists the labelled images of a folder of class folders."""

import re
from collections import Counter
from pathlib import Path

from fscil_ray.data.layouts.entries import Entry, Listing, Side, class_name, side_of
from fscil_ray.data.layouts.levels import Folder, check_level
from fscil_ray.data.layouts.walking import is_image_name, visible
from fscil_ray.errors import UserError

OUTPUT_FOLDERS = ("runs", "wandb", "mlruns", "lightning_logs")  # of training tools

Place = tuple[str, Side | None]  # a folder's label and side


def list_class_folders(root: Path, files: list[str], levels: tuple[int, ...] | None) -> Listing:
    """Lists the images of a folder, each labelled by the folder that it is in.

    `levels` are those of the class folders, counted from 1. There may be no entries.
    """
    counts = Counter(_folder_of(path) for path in files if is_image_name(path))
    counts.pop((), None)
    if levels:
        places, empty = _at_levels(list(counts), levels), list[str]()
    else:
        places, empty = _by_layout(root, counts)
    entries, unused = [], []
    for path in files:
        if is_image_name(path) and (place := places.get(_folder_of(path))):
            entries.append(Entry(path, *place))
        else:
            unused.append(path)
    return Listing(root, entries, empty + unused)


def _folder_of(path: str) -> Folder:
    return tuple(path.split("/")[:-1])


def _at_levels(folders: list[Folder], levels: tuple[int, ...]) -> dict[Folder, Place]:
    """Where folders above the classes name sides, only what lies in those is used."""
    places: dict[Folder, Place] = {}
    for folder in (folder for folder in folders if len(folder) >= max(levels)):
        label = class_name(" ".join(folder[level - 1] for level in levels))
        places[folder] = label, next(filter(None, map(side_of, folder[: min(levels) - 1])), None)
    if any(side == "train" for _, side in places.values()):
        return {folder: place for folder, place in places.items() if place[1]}
    return {folder: (label, None) for folder, (label, _) in places.items()}


def _by_layout(root: Path, counts: Counter[Folder]) -> tuple[dict[Folder, Place], list[str]]:
    """With the class folders that hold no image."""
    holders = _holders(root, list(counts), ())
    depth = len(first := next(iter(holders)))
    inside: Counter[Folder] = Counter()
    for folder, count in counts.items():
        if folder[:depth] in holders and len(folder) > depth:
            is_output = folder[depth] in OUTPUT_FOLDERS and folder[: depth + 1] not in counts
            if not is_output:
                inside[folder] = count
    check_level(root, inside, depth)
    places = {folder: (class_name(folder[depth]), holders[folder[:depth]]) for folder in inside}
    filled = {folder[depth] for folder in counts if folder[:depth] == first and folder[depth:]}
    children = (child.name for child in visible(root.joinpath(*first)) if child.is_dir())
    return places, [f"{name}/" for name in children if name not in filled]


def _holders(root: Path, folders: list[Folder], start: Folder) -> dict[Folder, Side | None]:
    """The folders that hold the class folders. `folders` are those with images, below `start`."""
    depth = len(start)
    names = sorted({folder[depth] for folder in folders})
    nested = [folder for folder in folders if folder[depth + 1 :]]
    sides = {name: side for name in names if (side := side_of(name))}
    # A lone 'train' is a class if it, or a folder beside it, holds images directly.
    if "train" in sides.values() and (len(sides) > 1 or nested == folders):
        return {(*start, name): side for name, side in sides.items()}
    if misnamed := _misnamed_sides(names, {folder[depth] for folder in nested}):
        raise UserError(
            f"{' and '.join(misnamed)} in {root.joinpath(*start)} look like sides of a split, not "
            "classes. Rename them to train and test, or give the table of their labels. If they "
            f"are classes, add --set data.level={depth + 1}"
        )
    # Unpacking an archive often puts its one folder inside another.
    if len(names) == 1 and nested:
        return _holders(root, nested, (*start, names[0]))
    return {start: None}


def _misnamed_sides(names: list[str], nested: set[str]) -> list[str]:
    """Folders such as train_set and test_set, which would otherwise become two classes."""
    found = [name for name in names if any(map(side_of, re.split(r"[^a-z]", name.lower())))]
    if found != names:  # beside other classes, 'bullet train' is one too
        found = [name for name in found if name in nested]
    return found if len(found) > 1 else []
