"""Divides each class into training, validation and test images.

Every order here is a sort by a hash of the seed and the image's content. Unlike a random
generator's stream, that depends on no library version, file name or directory order.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from fscil_ray.common.messages import first_few
from fscil_ray.data.catalog import Catalog, Sample
from fscil_ray.data.disjoint_sets import DisjointSets

ByClass = dict[str, list[Sample]]


@dataclass(frozen=True)
class Holdout:
    train: ByClass
    test: ByClass
    validation: ByClass = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    listed: frozenset[Sample] = frozenset()  # the shots of draw 0, where session files fix them
    leaked: int = 0  # images of a given test side that are left out, as copies of training images


def shuffle_key(*parts: object) -> bytes:
    """A sort key that acts as a seeded shuffle."""
    return hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=8).digest()


def shuffle_keys(purpose: str, names: Iterable[str]) -> list[bytes]:
    """Returns `shuffle_key(purpose, name)` for many names, with the shared start hashed once."""
    start, keys = hashlib.blake2b(f"{purpose}\0".encode(), digest_size=8), []
    for name in names:
        hasher = start.copy()
        hasher.update(name.encode())
        keys.append(hasher.digest())
    return keys


def divide(catalog: Catalog, test_fraction: float, seed: int) -> Holdout:
    """Divides each class into training and test images, unless the data already does."""
    if any(sample.side for sample in catalog.samples):
        return keep_given_sides(catalog.samples, catalog.labels)
    counts = Counter(sample.label for sample in catalog.samples)
    wanted = {label: max(1, int(count * test_fraction + 0.5)) for label, count in counts.items()}
    train, test = _hold_out(catalog.samples, wanted, f"test {seed}")
    notes = []
    if copies := altered_copies(catalog.samples):
        notes.append(f"Mirrored, turned or re-saved copies stay with their originals: {copies}.")
    labels = catalog.labels
    return Holdout(_by_class(train, labels), _by_class(test, labels), notes=tuple(notes))


def with_fewer_tests(holdout: Holdout, most: int, seed: int) -> Holdout:
    """Keeps at most `most` test images of each class, chosen by the seed."""

    def chosen(samples: list[Sample]) -> list[Sample]:
        kept = set(
            sorted(samples, key=lambda sample: shuffle_key("tested", seed, sample.digest))[:most]
        )
        return [sample for sample in samples if sample in kept]

    return replace(holdout, test={label: chosen(held) for label, held in holdout.test.items()})


def reserve_validation(holdout: Holdout, wanted: Mapping[str, int], seed: int) -> Holdout:
    """Moves about `wanted[label]` images of each class from training to validation."""
    samples = [sample for members in holdout.train.values() for sample in members]
    train, validation = _hold_out(samples, wanted, f"validation {seed}", holdout.listed)
    labels = list(holdout.train)
    return replace(
        holdout, train=_by_class(train, labels), validation=_by_class(validation, labels)
    )


def keep_given_sides(samples: list[Sample], labels: list[str]) -> Holdout:
    """Test images that are copies of training images, or share their group, are left out."""
    leaked = {
        sample
        for unit in units(samples)
        if any(member.side == "train" for member in unit)
        for sample in unit
        if sample.side == "test"
    }
    train = (sample for sample in samples if sample.side == "train")
    test = (sample for sample in samples if sample.side == "test" and sample not in leaked)
    note = (
        "Left out of the test set, as copies of training images or members of their group: "
        f"{first_few(sorted(sample.path for sample in leaked))}."
    )
    notes = (note,) if leaked else ()
    return Holdout(_by_class(train, labels), _by_class(test, labels), {}, notes, leaked=len(leaked))


def _hold_out(
    samples: list[Sample],
    wanted: Mapping[str, int],
    purpose: str,
    spared: frozenset[Sample] = frozenset(),
) -> tuple[list[Sample], list[Sample]]:
    """Holds out whole units, up to `wanted` images a class. Returns (kept, held out)."""
    free = filter(spared.isdisjoint, units(samples))
    shuffled = sorted(free, key=lambda unit: shuffle_key(purpose, min(s.digest for s in unit)))
    totals = Counter(sample.label for sample in samples)
    taken: Counter[str] = Counter()
    held: set[Sample] = set()
    for unit in shuffled:
        sizes = _sizes(unit)
        if all(taken[label] + size <= wanted.get(label, 0) for label, size in sizes.items()):
            taken.update(sizes)
            held.update(unit)
    # A class whose every group is larger than its share gives up its smallest group.
    lacking = {label for label, count in wanted.items() if count and not taken[label]}
    for unit in sorted(shuffled, key=len) if lacking else ():
        sizes = _sizes(unit)
        needed = any(label in lacking and not taken[label] for label in sizes)
        if needed and all(taken[label] + size < totals[label] for label, size in sizes.items()):
            taken.update(sizes)
            held.update(unit)
    return [s for s in samples if s not in held], [s for s in samples if s in held]


def _sizes(unit: list[Sample]) -> Mapping[str, int]:
    """How many images of each class. Most units have one, for which a Counter is slow to make."""
    return Counter(sample.label for sample in unit) if len(unit) > 1 else {unit[0].label: 1}


def units(samples: list[Sample]) -> list[list[Sample]]:
    """The sets of images that must stay together: copies, and the members of a group."""
    sets = DisjointSets[str]()
    for sample in samples:
        if sample.group is not None:
            sets.link(sample.picture, f"group {sample.group}")
    by_root = defaultdict(list)
    for sample in samples:
        by_root[sets.root(sample.picture)].append(sample)
    return list(by_root.values())


def altered_copies(samples: Iterable[Sample]) -> str:
    """Names the files that are mirrored, turned or re-saved copies of others, if there are any."""
    return first_few([sample.path for sample in samples if sample.original])


def _by_class(samples: Iterable[Sample], labels: list[str]) -> ByClass:
    by_class: ByClass = {label: [] for label in labels}
    for sample in samples:
        by_class[sample.label].append(sample)
    return by_class
