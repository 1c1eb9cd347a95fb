"""Copies photos into a folder for each class. It never moves, replaces or deletes a file."""

import re
import shutil
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from itertools import count
from pathlib import Path

from fscil_ray.classifier.prediction import Prediction
from fscil_ray.common.files import atomic
from fscil_ray.common.messages import counted
from fscil_ray.errors import UserError
from fscil_ray.storage.cache.keys import file_digest

DOUBTFUL, UNKNOWN = "_doubtful", "_unknown"
NOT_IN_A_NAME = re.compile(r'[<>:"/\\|?*]|^[. ]|[. ]$')  # on one system or another
WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
MOST_NAME_BYTES = 200


class SortedCopies:
    """A photo that the folder already holds stays where it is, as a person may have moved it."""

    def __init__(self, root: Path, classes: Iterable[str], inputs: Iterable[Path]) -> None:
        if root.exists() and not root.is_dir():
            raise UserError(f"{root} is a file. Give --sort-into a folder.")
        for path in inputs:
            if root.resolve().is_relative_to(path.resolve()):
                raise UserError(
                    f"{root} lies inside {path}, so the copies would be counted as photos next "
                    "time. Give --sort-into a folder outside."
                )
        self.root, self.folders = root, _folder_names(classes)
        self.copied = self.already_there = self.elsewhere = 0
        self._digest = cache(file_digest)
        self._earlier_by_size = defaultdict(list)
        for file in filter(Path.is_file, root.rglob("*")):
            self._earlier_by_size[file.stat().st_size].append(file)

    def take(self, prediction: Prediction) -> None:
        """Copies one photo, unless it is unreadable or already there."""
        if prediction.error:
            return
        source, folder = Path(prediction.path), self._folder_for(prediction)
        same_size = self._earlier_by_size[source.stat().st_size]
        if places := {file.parent for file in same_size if self._digest(file) == prediction.digest}:
            self.already_there += 1
            self.elsewhere += folder not in places
            return
        with atomic(_free_name(folder / source.name)) as draft:
            shutil.copy2(source, draft)
        self.copied += 1

    @property
    def summary(self) -> str:
        text = f"Copied {counted(self.copied, 'photo')} into {self.root}."
        if self.already_there:
            text += f" It already held {self.already_there:,}."
        if self.elsewhere:
            text += (
                f" Of those, {self.elsewhere:,} stay in other folders than they would get now. To "
                "sort them afresh, choose a new folder."
            )
        return text

    def _folder_for(self, prediction: Prediction) -> Path:
        if prediction.counted_as is None:
            return self.root / UNKNOWN
        parent = self.root / DOUBTFUL if prediction.doubtful else self.root
        return parent / self.folders[prediction.counted_as]


def _folder_names(classes: Iterable[str]) -> dict[str, str]:
    """Gives each class a name that every system takes, and that differs in more than its case."""
    folders, taken = {}, {DOUBTFUL, UNKNOWN}
    for name in classes:
        short = name.encode()[:MOST_NAME_BYTES].decode(errors="ignore")
        plain = NOT_IN_A_NAME.sub("_", short)
        if WINDOWS_DEVICE.fullmatch(plain):
            plain = f"_{plain}"
        choices = (f"{plain} ({number})" if number > 1 else plain for number in count(1))
        folders[name] = next(choice for choice in choices if choice.casefold() not in taken)
        taken.add(folders[name].casefold())
    return folders


def _free_name(wanted: Path) -> Path:
    """Numbers a name that is taken, as photos of different samples often share one."""
    file, numbers = wanted, count(2)
    while file.exists() or file.is_symlink():
        file = wanted.with_stem(f"{wanted.stem} ({next(numbers)})")
    return file
