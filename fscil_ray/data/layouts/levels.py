"""Whether the folders inside the class folders could be the classes instead."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from fscil_ray.common.messages import bullets, first_few
from fscil_ray.errors import UserError

PART_WORD = re.compile(  # of a folder with a share of some class's images
    r"(slide|specimen|individual|sample|batch|part|set|day|week|session|video|run|well|plate|field"
    r"|stack|site|station|scan|rep|replicate|image|img|photo|picture|crop|original|raw|more|extra"
    r"|new|old|jpg|png|tif|tiff)(e?s)?"
)
CLASS_WORDS = {"class", "species", "sp", "spp", "taxon", "category", "label", "type", "morph"}

Folder = tuple[str, ...]  # the names on the way to it


def check_level(root: Path, counts: Counter[Folder], depth: int) -> None:
    """Refuses if it is unclear that the classes are the names at this depth of the folders.

    Folders inside them that are only numbered, or named as slides and batches are, raise no doubt.
    """
    classes = {folder[depth] for folder in counts}
    inner = {name for folder in counts for name in folder[depth + 1 :]}
    harmless = set(filter(is_part, inner))
    if not all(map(is_part, classes - _numbered(classes))):  # else they are numbered too
        harmless |= _numbered(inner)

    totals: Counter[str] = Counter()
    rivals: dict[str, Counter[str]] = defaultdict(Counter)  # by class
    for folder, count in counts.items():
        totals[folder[depth]] += count
        if named := [name for name in folder[depth + 1 :] if name not in harmless]:
            rivals[folder[depth]][named[-1]] += count
    is_general = 2 * sum(own.total() for own in rivals.values()) >= totals.total()
    holds_classes = (len(own) > 1 and 2 * own.total() > totals[c] for c, own in rivals.items())
    if rivals and (is_general or any(holds_classes)):
        raise _unclear(root, counts, range(depth + 1, max(map(len, counts)) + 1))


def is_part(name: str) -> bool:
    """Whether a folder is named as a share of something is, such as 'slide B' or 'images_2'."""
    words = [word for word in _words(name) if len(word) > 1]
    return bool(words) and all(map(PART_WORD.fullmatch, words))


def _words(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W\d_]+", name.lower()))


def _numbered(names: set[str]) -> set[str]:
    """Dates, numbers, and names that differ from another only in their number."""
    words = {name: _words(name) for name in names if re.search(r"\d", name)}
    uses = Counter(words.values())
    return {
        name
        for name, own in words.items()
        if (not own or uses[own] > 1) and CLASS_WORDS.isdisjoint(own)
    }


def _unclear(root: Path, folders: Iterable[Folder], levels: range) -> UserError:
    def choice(level: int) -> str:
        names = sorted({folder[level - 1] for folder in folders if len(folder) >= level})
        return f"{first_few(names)}: --set data.level={level}"

    return UserError(
        f"Several levels of folders in {root} could be the classes. Choose one, or join their "
        f"names with data.level={levels[-2]},{levels[-1]}:{bullets([choice(n) for n in levels])}"
    )
