"""What every reader of a data layout returns."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

Side = Literal["train", "test", "validation"]

SIDES: dict[str, Side] = {
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
}

Columns = Mapping[str, Mapping[str, set[str]]]  # for each column, some values of each class


class Entry(NamedTuple):
    path: str  # relative to the listing's root, with forward slashes
    label: str
    side: Side | None = None  # set where the user has put it in training or in test
    group: str | None = None


@dataclass(frozen=True)
class Publication:
    """What a standard set adds to its list of images."""

    classes: list[str] = field(default_factory=list)  # in its own order
    lines: Mapping[str, str] = field(default_factory=dict)  # how session files name each path
    contents: Mapping[str, bytes] = field(default_factory=dict)  # of images that are not files


@dataclass(frozen=True)
class Listing:
    root: Path
    entries: list[Entry]
    unused: list[str] = field(default_factory=list)  # files that are not class images
    columns: Columns = field(default_factory=dict)
    publication: Publication = Publication()
    notes: list[str] = field(default_factory=list)  # how it was read

    @cached_property
    def labels(self) -> set[str]:
        return {entry.label for entry in self.entries}


def side_of(name: str) -> Side | None:
    """Returns the side that a folder's or a cell's name stands for, if any."""
    return SIDES.get(name.lower())


def class_name(text: str) -> str:
    """Returns a class's name in the one form that all its spellings share."""
    # macOS stores accents decomposed; one name must be one class on every machine.
    return unicodedata.normalize("NFC", text.strip())
