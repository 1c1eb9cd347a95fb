"""EMDS-7, CUB-200-2011, CIFAR-100 and miniImageNet, as they are published."""

import csv
import pickle
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fscil_ray.data.layouts.entries import Entry, Listing, Publication, Side, side_of
from fscil_ray.data.layouts.walking import images_beside, is_image_name, visible
from fscil_ray.errors import UserError, describe

SIDES: tuple[Side, Side] = ("train", "test")
DAMAGE = (ValueError, LookupError, TypeError, EOFError, pickle.UnpicklingError)
PPM_HEADER = b"P6 32 32 255\n"
EMDS7_NAME = re.compile(r"(?:.*/)?EMDS[67]-(G\d{3})-\d+-\d+\.[^/]*", re.IGNORECASE)
EMDS7_RANGE = re.compile(r"(.*\W)?G\d+(\W+|_|\W*to\W*)G?\d+", re.IGNORECASE)  # a folder's name


def list_emds7(root: Path, files: list[str]) -> Listing | None:
    """EMDS-7 has each image's class in its name. Folders that a user has sorted it into win."""
    images = [file for file in files if is_image_name(file)]
    named = [match for match in map(EMDS7_NAME.fullmatch, images) if match]
    entries, sortings = [], set()
    for match in named:
        folders = match[0].split("/")[:-1]
        side = next(filter(None, map(side_of, folders)), None)
        entries.append(Entry(match[0], match[1].upper(), side))
        sortings.add(tuple(f for f in folders if not (side_of(f) or EMDS7_RANGE.fullmatch(f))))
    if len(sortings) != 1 or 2 * len(named) <= len(images):
        return None
    if any(entry.side == "train" for entry in entries):
        entries = [entry for entry in entries if entry.side]
    else:
        entries = [entry._replace(side=None) for entry in entries]
    used = {entry.path for entry in entries}
    unused = [file for file in files if file not in used]
    return Listing(root, entries, unused, notes=["The classes are the codes in the files' names."])


def list_standard_set(folder: Path) -> Listing | None:
    """Lists a standard set's images, if the folder holds one.

    `folder` is the set's own, or one that holds nothing else than it and its archive.
    """
    inner = [Path(child) for child in visible(folder) if child.is_dir()]
    for root in [folder, *inner[: len(inner) == 1]]:
        for marks, read in (
            (("images", "images.txt", "train_test_split.txt"), _cub),
            (("images", "split/train.csv", "split/test.csv"), _mini_imagenet),
            (("train", "test", "meta"), _cifar_for_python),
            (("train.bin", "test.bin", "fine_label_names.txt"), _cifar_as_binary),
        ):
            if all((root / m).is_dir() if m == "images" else (root / m).is_file() for m in marks):
                try:
                    listing = read(root)
                except DAMAGE as error:
                    problem = f"{root} is laid out as a standard set, but is damaged"
                    raise UserError(f"{problem} ({describe(error)}). Unpack it again.") from error
                return replace(
                    listing, unused=images_beside(root, (e.path for e in listing.entries))
                )
    return None


def _cub(root: Path) -> Listing:
    def numbered(name: str) -> dict[str, str]:
        lines = (root / name).read_text("utf-8-sig").splitlines()
        return dict(line.split(maxsplit=1) for line in lines if line.strip())

    trains = numbered("train_test_split.txt")
    entries = [
        Entry(f"images/{file}", file.partition("/")[0], SIDES[trains[number] == "0"])
        for number, file in numbered("images.txt").items()
    ]
    lines = {entry.path: f"CUB_200_2011/{entry.path}" for entry in entries}
    return Listing(
        root, entries, publication=Publication(sorted({e.label for e in entries}), lines)
    )


def _mini_imagenet(root: Path) -> Listing:
    entries = [
        Entry(f"images/{row['filename']}", row["label"], side)
        for side in SIDES
        for row in csv.DictReader((root / f"split/{side}.csv").read_text("utf-8-sig").splitlines())
    ]
    lines = {e.path: f"MINI-ImageNet/{e.side}/{e.label}/{Path(e.path).name}" for e in entries}
    classes = list(dict.fromkeys(entry.label for entry in entries))
    return Listing(root, entries, publication=Publication(classes, lines))


class _ArraysOnly(pickle.Unpickler):
    """A pickle can call any function. This one gets only what builds a NumPy array."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {"ndarray": np.ndarray, "dtype": np.dtype, "_reconstruct": np.ndarray.__new__}
        if module.partition(".")[0] != "numpy" or name not in allowed:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        return allowed[name]


def _cifar_for_python(root: Path) -> Listing:
    def read(name: str) -> dict[str, Any]:
        with (root / name).open("rb") as file:
            return _ArraysOnly(file, encoding="latin1").load()

    sides = {side: read(side) for side in SIDES}
    images = {side: (part["fine_labels"], part["data"]) for side, part in sides.items()}
    return _cifar(root, read("meta")["fine_label_names"], images)


def _cifar_as_binary(root: Path) -> Listing:
    records = {s: np.fromfile(root / f"{s}.bin", np.uint8).reshape(-1, 2 + 3072) for s in SIDES}
    images = {side: (rows[:, 1], rows[:, 2:]) for side, rows in records.items()}
    return _cifar(root, (root / "fine_label_names.txt").read_text().split(), images)


def _cifar(root: Path, classes: list[str], images: dict[Side, tuple[Any, np.ndarray]]) -> Listing:
    entries, lines, contents = [], {}, {}
    for side, (labels, planes) in images.items():
        pictures = planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        for index, (label, picture) in enumerate(zip(labels, pictures, strict=True)):
            entries.append(Entry(path := f"{side}/{index}", classes[label], side))
            lines[path], contents[path] = str(index), PPM_HEADER + picture.tobytes()
    return Listing(root, entries, publication=Publication(classes, lines, contents))
