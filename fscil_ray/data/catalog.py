"""The catalog: every image with its label and a digest of its content."""

from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fscil_ray.cache.keys import bytes_digest, file_digest, key_of
from fscil_ray.data.entries import Entry, Publication, Side
from fscil_ray.data.listing import list_images
from fscil_ray.errors import UserError
from fscil_ray.messages import bullets, did_you_mean, first_few


class Sample(NamedTuple):
    path: str
    label: str
    side: Side | None
    group: str | None
    digest: str


@dataclass(frozen=True)
class Catalog:
    root: Path
    samples: list[Sample]
    notes: list[str]
    columns: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # a CSV's, by path
    publication: Publication = field(default_factory=Publication)

    def source(self, sample: Sample) -> Path | BinaryIO:
        content = self.publication.contents.get(sample.path)
        return self.root / sample.path if content is None else BytesIO(content)

    @cached_property
    def labels(self) -> list[str]:
        return sorted({sample.label for sample in self.samples})

    @cached_property
    def fingerprint(self) -> str:
        return key_of(self.samples)


def read_catalog(data: Path, cores: int = 1) -> Catalog:
    listing = list_images(data.expanduser().resolve())
    root, unused, contents = listing.root, listing.unused, listing.publication.contents
    entries = sorted(listing.entries, key=lambda entry: entry.path)
    problems = []

    def identify(entry: Entry) -> Sample:
        if entry.path in contents:
            return Sample(*entry, bytes_digest(contents[entry.path]))
        try:
            return Sample(*entry, file_digest(root / entry.path))
        except OSError as error:
            problems.append(f"{entry.path}: {error.strerror}")
            return Sample(*entry, "")

    with ThreadPoolExecutor(cores) as threads:
        samples = list(threads.map(identify, entries))
    if problems:
        raise unreadable_images(root, problems)
    _check_test_labels(samples)

    notes = []
    if unused:
        notes.append(f"Not used, as they are not class images: {first_few(unused)}.")
    counts = Counter(sample.digest for sample in samples)
    if copies := [sample.path for sample in samples if counts[sample.digest] > 1]:
        notes.append(f"Copies of one image stay on one side of the split: {first_few(copies)}.")
    labels = Counter(digest for digest, _ in {(s.digest, s.label) for s in samples})
    if disputed := [sample.path for sample in samples if labels[sample.digest] > 1]:
        notes.append(f"The same image stands in several classes: {first_few(disputed)}.")
    return Catalog(root, samples, notes, listing.columns, listing.publication)


def unreadable_images(root: Path, problems: list[str]) -> UserError:
    return UserError(
        f"{len(problems)} of the images in {root} cannot be read. Repair them or move them out:"
        + bullets(sorted(problems), limit=1000)
    )


def _check_test_labels(samples: list[Sample]) -> None:
    trainable = {sample.label for sample in samples if sample.side != "test"}
    if strangers := sorted({sample.label for sample in samples} - trainable):
        lines = [f"'{label}'.{did_you_mean(label, trainable)}" for label in strangers]
        raise UserError(f"These classes have test images but no training images:{bullets(lines)}")
