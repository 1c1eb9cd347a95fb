"""All that can be said about a data set before any training: `fscil check`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from fscil_ray.common.messages import counted
from fscil_ray.common.progress import ProgressBoard
from fscil_ray.config.schema import ProtocolSettings
from fscil_ray.data.catalog import Catalog
from fscil_ray.data.copies.originals import SKETCHES_AT_ONCE, CopyFinder
from fscil_ray.data.images.decoding import Decoded
from fscil_ray.data.images.squares import without_margin
from fscil_ray.data.protocol import NAMED, has_published_split, resolve_protocol
from fscil_ray.data.reading import decoded_chunks
from fscil_ray.errors import UserError

DERIVED = "derived"


@dataclass(frozen=True)
class Duplicates:
    paths: list[str]
    classes: list[str]
    same_bytes: bool  # if not, some are mirrored, turned or saved again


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
    notes: list[str]  # how the layout was read


class _Seen(NamedTuple):
    size: str
    kind: str


def survey(catalog: Catalog, board: ProgressBoard, cores: int) -> tuple[Survey, Catalog]:
    """Reads every image, and returns the findings with the catalog of the readable ones."""
    finder, reasons = CopyFinder(catalog), dict[str, str]()

    def look(digest: str, decoded: Decoded) -> tuple[str, _Seen]:
        is_cut = without_margin(decoded, catalog.settings).picture.size != decoded.picture.size
        kind = f"{decoded.kind}, less a margin" if is_cut else decoded.kind
        finder.see(digest, decoded)
        return digest, _Seen("{} x {}".format(*decoded.size), kind)

    chunks = decoded_chunks(catalog, look, 0, SKETCHES_AT_ONCE, board, cores, reasons)
    seen = dict(pair for chunk in chunks for pair in chunk)
    unreadable = {s.path: reasons[s.digest] for s in catalog.samples if s.digest in reasons}
    readable = replace(catalog, samples=[s for s in catalog.samples if s.digest in seen])
    marked = readable
    if catalog.settings.find_copies is not False:
        marked = readable.with_originals(finder.originals(board, cores))
    counts = Counter(sample.label for sample in readable.samples)
    notes = list(catalog.listing_notes)
    if validation := sum(sample.side == "validation" for sample in readable.samples):
        notes.append(
            f"Only 'fit' learns from the validation side's {counted(validation, 'image')}."
        )
    found = Survey(
        {label: counts[label] for label in catalog.labels},
        dict(sorted({**catalog.unopened, **unreadable}.items())),
        catalog.unused,
        dict(Counter(seen[sample.digest].size for sample in readable.samples).most_common()),
        dict(Counter(seen[sample.digest].kind for sample in readable.samples).most_common()),
        list(_duplicates(marked)),
        _fits(readable, marked),
        notes,
    )
    return found, readable


def _duplicates(catalog: Catalog) -> Iterator[Duplicates]:
    alike = defaultdict(list)
    for sample in catalog.samples:
        alike[sample.picture].append(sample)
    for samples in (group for group in alike.values() if group[1:]):
        classes, contents = sorted({s.label for s in samples}), {s.digest for s in samples}
        yield Duplicates([sample.path for sample in samples], classes, len(contents) == 1)


def _fits(readable: Catalog, with_copies: Catalog) -> dict[str, Fit]:
    """Which protocols fit the images that a run would use."""
    plain, marked = (
        replace(catalog, samples=[s for s in catalog.samples if s.side != "validation"])
        for catalog in (readable, with_copies)
    )
    return {name or DERIVED: _fit(name, plain, marked) for name in (None, *NAMED) if plain.samples}


def _fit(name: str | None, plain: Catalog, with_copies: Catalog) -> Fit:
    settings = ProtocolSettings(name=name)
    catalog = plain if has_published_split(settings, plain) else with_copies
    try:
        return Fit(True, resolve_protocol(settings, catalog)[0].describe())
    except UserError as error:
        return Fit(False, str(error))
