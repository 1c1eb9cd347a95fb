"""Finds the files that hold one picture, although their bytes differ."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import islice

import numpy as np

from fscil_ray.common.files import read_json
from fscil_ray.common.progress import ProgressBoard
from fscil_ray.data.catalog import Catalog, in_threads, unreadable_images
from fscil_ray.data.copies.likeness import SKETCH_SIDE, are_copies, may_be_copies, sketch_of
from fscil_ray.data.copies.neighbours import near_pairs, outlines_of
from fscil_ray.data.disjoint_sets import DisjointSets
from fscil_ray.data.images.decoding import Decoded, decode
from fscil_ray.data.images.squares import DEPTH_VERSION, LEAST_DRAFT, READER_VERSION, reason_for
from fscil_ray.data.pack import Watch
from fscil_ray.data.reading import decoded_chunks
from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.storage.cache.keys import key_of

COPIES_VERSION = 1  # part of a cache key: raise it when the same files give other copies
COPIES = "the altered copies"  # in a run's identity, if it has any
ATTEMPTS = 6
MOST_MISSES = 3  # of one image's comparisons, which bounds the work on pictures that are all alike
PAIRS_AT_ONCE, SKETCHES_AT_ONCE = 32, 256

Pair = tuple[int, int]


def cached_originals(
    catalog: Catalog,
    cache: Cache,
    board: ProgressBoard,
    cores: int,
    decode_anyway: Callable[[Watch], None],
) -> dict[str, str]:
    """Returns each copy's original, from the cache if it has been found before.

    `CopyFinder.originals`, kept in the cache. `decode_anyway` may show it the pictures.
    """
    if catalog.settings.find_copies is False:
        return {}
    versions = COPIES_VERSION, READER_VERSION, DEPTH_VERSION
    key = key_of(catalog.digests, versions, catalog.settings.changes)
    name = f"duplicates/{key}.json"
    cache.keep(key, [key])
    with cache.lock(key):
        if not cache.has(name):
            finder = CopyFinder(catalog)
            decode_anyway(finder.see)
            finder.see_all(board, cores)
            cache.write(name, json.dumps(finder.originals(board, cores)).encode())
        return read_json(cache.fetch(name))


class CopyFinder:
    """Is shown each picture as it is decoded, and then decodes only the likely copies again."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._numbers = {digest: number for number, digest in enumerate(catalog.digests)}
        self._sketches = np.zeros((len(self._numbers), SKETCH_SIDE, SKETCH_SIDE), np.uint8)
        self._areas = np.zeros(len(self._numbers), np.int64)  # 0 until a picture is seen
        self._sets = DisjointSets[int]()
        self._missed: set[Pair] = set()
        self._misses: Counter[int] = Counter()

    def see(self, digest: str, decoded: Decoded) -> None:
        number = self._numbers[digest]
        self._sketches[number] = sketch_of(decoded.picture)
        self._areas[number] = decoded.size[0] * decoded.size[1]

    def see_all(self, board: ProgressBoard, cores: int) -> None:
        """Decodes the pictures, unless they have been seen."""
        if not self._areas.all():
            for _ in decoded_chunks(self.catalog, self.see, 0, SKETCHES_AT_ONCE, board, cores):
                pass

    def originals(self, board: ProgressBoard, cores: int) -> dict[str, str]:
        """Returns, for each copy's digest, that of the largest file with the same picture."""
        outlines, members = outlines_of(self._sketches), np.flatnonzero(self._areas)
        with board.task("Looking for copies", ATTEMPTS) as advance:
            for attempt in range(ATTEMPTS if len(members) else 0):
                for pairs in near_pairs(outlines, members, attempt):
                    is_likely = may_be_copies(*self._sketches[pairs.T])
                    self._compare(map(tuple, pairs[is_likely].tolist()), cores)
                # One stands for each set, or its members would be each other's only neighbours.
                members = np.setdiff1d(members, list(self._sets.parents))
                advance()
        copies = defaultdict(list)
        for number in list(self._sets.parents):
            copies[self._sets.root(number)].append(number)
        digests, originals = self.catalog.digests, dict[str, str]()
        for root, others in copies.items():
            largest, *rest = sorted([root, *others], key=lambda n: (-self._areas[n], n))
            originals |= {digests[number]: digests[largest] for number in rest}
        return originals

    def _compare(self, pairs: Iterable[Pair], cores: int) -> None:
        """In batches of a fixed size, so that the count of cores changes no result."""
        undecided = filter(self._is_undecided, pairs)
        while batch := list(islice(undecided, PAIRS_AT_ONCE)):
            for pair, is_copy in zip(batch, in_threads(self._match, batch, cores), strict=True):
                if is_copy:
                    self._sets.link(*pair)
                else:
                    self._missed.add(pair)
                    self._misses.update(pair)

    def _is_undecided(self, pair: Pair) -> bool:
        first, second = map(self._sets.root, pair)
        has_given_up = max(self._misses[number] for number in pair) >= MOST_MISSES
        return first != second and pair not in self._missed and not has_given_up

    def _match(self, pair: Pair) -> bool:
        return are_copies(*(self._decoded(self.catalog.digests[number]) for number in pair))

    def _decoded(self, digest: str) -> Decoded:
        sample = self.catalog.by_digest[digest]
        try:
            return decode(self.catalog.content(sample), LEAST_DRAFT, self.catalog.settings)
        except (OSError, ValueError) as error:  # it has changed since it was first decoded
            problem = f"{sample.path}: {reason_for(error)}"
            raise unreadable_images(self.catalog.root, [problem]) from error
