"""The field's `index_list` folders: `session_1.txt` is the base session, with an image a line."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fscil_ray.common.files import write_bytes
from fscil_ray.common.locations import Location
from fscil_ray.common.messages import bullets, first_few
from fscil_ray.data.catalog import Catalog, Sample
from fscil_ray.data.holdout import Holdout, keep_given_sides
from fscil_ray.data.layouts.entries import Side, class_name
from fscil_ray.errors import UserError


@dataclass(frozen=True)
class IndexList:
    settings: dict[str, Any]  # the protocol that its files amount to
    holdout: Holdout


def read_index_list(folder: Path, catalog: Catalog) -> IndexList:
    """Reads a folder of session files, and matches their lines to the catalog's images."""
    files = _numbered(folder, "session")
    if not files or list(files) != list(range(1, len(files) + 1)):
        raise UserError(
            f"{folder} must hold session_1.txt, session_2.txt and so on, without a gap."
        )
    finder = _Finder(catalog)
    sessions = [finder.samples(file, "train") for file in files.values()]
    tests = lists_of_tests(folder)
    tested = {sample for file in tests for sample in finder.samples(file, "test")}
    listed = {sample for session in sessions for sample in session}
    if both := sorted(sample.path for sample in listed & tested):
        raise UserError(f"{folder} lists these images to train and to test on: {first_few(both)}.")

    def side(sample: Sample) -> Side:
        is_test = sample in tested if tests else sample.side != "train"
        return "test" if is_test and sample not in listed else "train"

    base = {sample.label for sample in sessions[0]}
    placed = {s: s._replace(side=side(s)) for s in catalog.samples}
    # Unlisted training images serve further draws, but never the base session.
    kept = [
        now
        for then, now in placed.items()
        if then in listed or now.side == "test" or not (then.label in base or then.side == "test")
    ]
    holdout = keep_given_sides(kept, catalog.labels)
    shots = frozenset(placed[sample] for session in sessions[1:] for sample in session)
    return IndexList(_protocol(folder, sessions), replace(holdout, listed=shots))


def write_index_list(
    folder: Location, catalog: Catalog, sessions: list[list[Sample]], tests: list[Sample]
) -> None:
    """Writes each session's images and the test images as session files."""
    files = {f"session_{number}.txt": samples for number, samples in enumerate(sessions, 1)}
    for name, samples in (files | {"test.txt": tests}).items():
        lines = (catalog.publication.lines.get(sample.path, sample.path) for sample in samples)
        write_bytes(folder / name, "".join(f"{line}\n" for line in lines).encode())


def lists_of_tests(folder: Path) -> list[Path]:
    """Returns the files of a folder that list test images."""
    return [*_numbered(folder, "test").values(), *folder.glob("test.txt")]


def _numbered(folder: Path, kind: str) -> dict[int, Path]:
    matches = (re.fullmatch(rf"{kind}_(\d+)\.txt", file.name) for file in folder.glob("*.txt"))
    return dict(sorted((int(match[1]), folder / match[0]) for match in matches if match))


def _protocol(folder: Path, sessions: list[list[Sample]]) -> dict[str, Any]:
    base, *later = counts = [Counter(sample.label for sample in session) for session in sessions]
    classes = [label for session in counts for label in session]
    if repeated := [label for label, count in Counter(classes).items() if count > 1]:
        raise UserError(f"{folder} has these classes in two sessions: {first_few(repeated)}.")
    ways = [len(session) for session in later] or [1]
    if len(base) < 2 or set(ways[:-1]) - {ways[0]} or not 0 < ways[-1] <= ways[0]:
        raise UserError(
            f"The sessions in {folder} have {', '.join(str(len(c)) for c in counts)} classes. The "
            "first needs 2 or more, and the others equally many, but for a shorter last one."
        )
    return {
        "classes": classes,
        "base_classes": len(base),
        "base_samples": max(base.values()),
        "ways": ways[0],
        "shots": max((count for session in later for count in session.values()), default=1),
    }


class _Finder:
    """Others keep a set under other folders, so a line is matched by its path's longest ending."""

    def __init__(self, catalog: Catalog) -> None:
        self.by_ending = defaultdict(list)
        for sample in catalog.samples:
            for ending in _endings(sample.path):
                self.by_ending[ending].append(sample)

    def samples(self, file: Path, side: Side) -> list[Sample]:
        try:
            lines = file.read_text("utf-8-sig").splitlines()
        except UnicodeDecodeError as error:
            raise UserError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
        found, problems = [], []
        for number, line in enumerate(map(str.strip, lines), 1):
            if not line:
                continue
            matches = next(filter(None, map(self.by_ending.get, _endings(line))), [])
            if len(matches) > 1:  # CIFAR-100 counts each side from 0
                matches = [sample for sample in matches if sample.side == side] or matches
            if len(matches) == 1:
                found += matches
            else:
                problems.append(f"line {number}: {line} matches {len(matches) or 'no'} images")
        if problems:
            raise UserError(f"{file} does not fit the data:{bullets(problems, 10)}")
        return list(dict.fromkeys(found))


def _endings(path: str) -> list[str]:
    parts = class_name(path).replace("\\", "/").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
