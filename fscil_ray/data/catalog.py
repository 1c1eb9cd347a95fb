"""The catalog: every image with its label and a digest of its content."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

from fscil_ray.common.messages import bullets, did_you_mean, first_few
from fscil_ray.config.schema import DATA_DEFAULTS, DataSettings
from fscil_ray.data.layouts.entries import Columns, Entry, Listing, Publication, Side
from fscil_ray.data.layouts.listing import list_images
from fscil_ray.errors import UserError
from fscil_ray.storage.cache.keys import bytes_digest, file_digest, key_of

ITEMS_A_TASK, TASKS_AT_ONCE = 8, 128

Item = TypeVar("Item")
Result = TypeVar("Result")


class Sample(NamedTuple):
    path: str
    label: str
    side: Side | None
    group: str | None
    digest: str
    original: str | None = None  # the digest of the file of which this is an altered copy

    @property
    def picture(self) -> str:
        """The same for all copies of one picture."""
        return self.original or self.digest


@dataclass(frozen=True)
class Catalog:
    root: Path
    samples: list[Sample]
    unused: list[str]  # files that are not class images
    columns: Columns = field(default_factory=dict)
    publication: Publication = field(default_factory=Publication)
    unopened: Mapping[str, str] = field(default_factory=dict)  # the reasons, by path
    settings: DataSettings = DATA_DEFAULTS
    listing_notes: Sequence[str] = ()  # how its layout was read

    def source(self, sample: Sample) -> Path | BinaryIO:
        content = self.publication.contents.get(sample.path)
        return self.root / sample.path if content is None else BytesIO(content)

    def content(self, sample: Sample) -> BinaryIO:
        """The very bytes that the sample's digest stands for."""
        source = self.source(sample)
        content = source.read_bytes() if isinstance(source, Path) else source.read()
        if bytes_digest(content) != sample.digest:
            raise ValueError("it changed while this command was reading it; run the command again")
        return BytesIO(content)

    @cached_property
    def labels(self) -> list[str]:
        return sorted({sample.label for sample in self.samples})

    @cached_property
    def by_digest(self) -> dict[str, Sample]:
        """One sample for each content."""
        return {sample.digest: sample for sample in self.samples}

    @cached_property
    def digests(self) -> list[str]:
        return sorted(self.by_digest)

    def with_originals(self, originals: Mapping[str, str]) -> "Catalog":
        """The catalog whose samples know of which file they are altered copies."""
        samples = [
            sample._replace(original=originals[sample.digest])
            if sample.digest in originals
            else sample
            for sample in self.samples
        ]
        return replace(self, samples=samples)

    @cached_property
    def fingerprint(self) -> str:
        return key_of(as_listed(self.samples))

    @cached_property
    def notes(self) -> list[str]:
        copies = Counter(sample.digest for sample in self.samples)
        labels = Counter(digest for digest, _ in {(s.digest, s.label) for s in self.samples})
        findings = {
            "Not used, as they are not class images": self.unused,
            "Copies of one image stay on one side of the split": self._repeated(copies),
            "The same image stands in several classes": self._repeated(labels),
        }
        found = (f"{finding}: {first_few(paths)}." for finding, paths in findings.items() if paths)
        return [*self.listing_notes, *found]

    def _repeated(self, counts: Counter[str]) -> list[str]:
        return [sample.path for sample in self.samples if counts[sample.digest] > 1]


def as_listed(samples: Iterable[Sample]) -> list[tuple]:
    """What is known of the samples before any is decoded, for keys."""
    return [(s.path, s.label, s.side, s.group, s.digest) for s in samples]


def read_catalog(
    data: Path,
    cores: int = 1,
    settings: DataSettings = DATA_DEFAULTS,
    with_validation: bool = False,
) -> Catalog:
    """Lists a data set's images with their digests. Refuses it if any cannot be opened."""
    catalog = open_catalog(data, cores, settings, with_validation)
    if problems := [f"{path}: {reason}" for path, reason in catalog.unopened.items()]:
        raise unreadable_images(catalog.root, problems)
    return catalog


def open_catalog(data: Path, cores: int, settings: DataSettings, with_validation: bool) -> Catalog:
    """Files that cannot be opened are noted, and left out."""
    listing = list_images(data.expanduser().resolve(), settings)
    if not with_validation:
        listing = _without_validation(listing)
    contents, unopened = listing.publication.contents, {}
    _check_test_labels(listing.entries)

    def identify(entry: Entry) -> Sample | None:
        if entry.path in contents:
            return Sample(*entry, bytes_digest(contents[entry.path]))
        try:
            return Sample(*entry, file_digest(listing.root / entry.path))
        except OSError as error:
            unopened[entry.path] = str(error.strerror)
            return None

    entries = sorted(listing.entries, key=lambda entry: entry.path)
    samples = [sample for sample in in_threads(identify, entries, cores) if sample]
    return Catalog(
        listing.root,
        samples,
        listing.unused,
        listing.columns,
        listing.publication,
        unopened,
        settings,
        listing.notes,
    )


def _without_validation(listing: Listing) -> Listing:
    if not (paths := [entry.path for entry in listing.entries if entry.side == "validation"]):
        return listing
    entries = [entry for entry in listing.entries if entry.side != "validation"]
    if not entries:
        raise UserError(f"{listing.root} has validation images, but no training images in classes.")
    note = f"Not used, as only 'fit' learns from a validation side: {first_few(paths)}."
    return replace(listing, entries=entries, notes=[*listing.notes, note])


def in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], cores: int
) -> Iterator[Result]:
    """Maps `work` over the items in threads.

    In order. Handing over all at once would cost a kilobyte an item, and hold up Ctrl-C.
    """
    chunks = [items[start : start + ITEMS_A_TASK] for start in range(0, len(items), ITEMS_A_TASK)]
    with ThreadPoolExecutor(cores) as threads:
        for start in range(0, len(chunks), TASKS_AT_ONCE):
            some = chunks[start : start + TASKS_AT_ONCE]
            for results in threads.map(lambda chunk: list(map(work, chunk)), some):
                yield from results


def unreadable_images(root: Path, problems: list[str]) -> UserError:
    """Returns the error that names every image that cannot be read."""
    return UserError(
        f"{len(problems)} of the images in {root} cannot be read. Repair them or move them out:"
        + bullets(sorted(problems), limit=1000)
    )


def _check_test_labels(entries: list[Entry]) -> None:
    trainable = {entry.label for entry in entries if entry.side != "test"}
    if strangers := sorted({entry.label for entry in entries} - trainable):
        lines = [f"'{label}'.{did_you_mean(label, trainable)}" for label in strangers]
        raise UserError(f"These classes have test images but no training images:{bullets(lines)}")
