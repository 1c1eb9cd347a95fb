"""All that can be said about a data set before any training: `fscil check`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from fscil_ray.cache.keys import bytes_digest
from fscil_ray.config.schema import ProtocolSettings
from fscil_ray.data.catalog import Catalog, Sample, in_threads
from fscil_ray.data.decoding import decode
from fscil_ray.data.images import LEAST_DRAFT, reason_for, square
from fscil_ray.data.protocol import NAMED, resolve_protocol
from fscil_ray.errors import UserError
from fscil_ray.progress import ProgressBoard

COMPARED_PIXELS, DERIVED = 64, "derived"


@dataclass(frozen=True)
class Duplicates:
    paths: list[str]
    classes: list[str]
    same_bytes: bool  # if not, they are one picture saved twice, which a split may part


@dataclass(frozen=True)
class Fit:
    fits: bool
    detail: str  # its sessions, or why not and what would


@dataclass(frozen=True)
class Survey:
    classes: dict[str, int]  # of readable images
    unreadable: dict[str, str]  # the reasons, by path
    unused: list[str]
    sizes: dict[str, int]  # commonest first, as are the modes
    modes: dict[str, int]
    duplicates: list[Duplicates]
    protocols: dict[str, Fit]


class _Seen(NamedTuple):
    size: str
    kind: str
    likeness: str


def survey(catalog: Catalog, board: ProgressBoard, cores: int) -> tuple[Survey, Catalog]:
    """With the catalog of the images that can be read."""

    def look(sample: Sample) -> _Seen | str:
        try:
            decoded = decode(catalog.source(sample), LEAST_DRAFT)
            pixels = square(decoded, COMPARED_PIXELS, "stretch").tobytes()
        except Exception as error:
            return reason_for(error)
        size = "{} x {}".format(*decoded.size)
        return _Seen(size, decoded.kind, f"{sorted(decoded.size)} {bytes_digest(pixels)}")

    seen, unreadable = dict[Sample, _Seen](), dict(catalog.unopened)
    with board.task("Decoding images", len(catalog.samples)) as advance:
        results = in_threads(look, catalog.samples, cores)
        for sample, result in zip(catalog.samples, results, strict=True):
            if isinstance(result, str):
                unreadable[sample.path] = result
            else:
                seen[sample] = result
            advance()
    readable, counts = replace(catalog, samples=list(seen)), Counter(s.label for s in seen)
    found = Survey(
        {label: counts[label] for label in catalog.labels},
        dict(sorted(unreadable.items())),
        catalog.unused,
        dict(Counter(each.size for each in seen.values()).most_common()),
        dict(Counter(each.kind for each in seen.values()).most_common()),
        list(_duplicates(seen)),
        {name or DERIVED: _fit(name, readable) for name in (None, *NAMED) if seen},
    )
    return found, readable


def _duplicates(seen: dict[Sample, _Seen]) -> Iterator[Duplicates]:
    alike = defaultdict(list)
    for sample, each in seen.items():
        alike[each.likeness].append(sample)
    for samples in (group for group in alike.values() if group[1:]):
        classes, contents = sorted({s.label for s in samples}), {s.digest for s in samples}
        yield Duplicates([sample.path for sample in samples], classes, len(contents) == 1)


def _fit(name: str | None, catalog: Catalog) -> Fit:
    try:
        return Fit(True, resolve_protocol(ProtocolSettings(name=name), catalog)[0].describe())
    except UserError as error:
        return Fit(False, str(error))
