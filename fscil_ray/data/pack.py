"""The pack: every image decoded once into a memory-mapped Arrow file, addressed by digest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fscil_ray.common.progress import SILENT, ProgressBoard
from fscil_ray.config.schema import AS_STORED, Reading, Resize
from fscil_ray.data.catalog import Catalog
from fscil_ray.data.images.decoding import Decoded
from fscil_ray.data.images.squares import DEPTH_VERSION, READER_VERSION, square, without_margin
from fscil_ray.data.reading import decoded_chunks
from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.storage.cache.keys import key_of

CHUNK_BYTES = 32 * 2**20
COLUMNS = ("digest", "aspect", "is_deep", "pixels")

Watch = Callable[[str, Decoded], None]  # takes a digest and its picture


@dataclass(frozen=True)
class Pack:
    key: str
    size: int
    resize: Resize
    reading: Reading = AS_STORED
    has_deep_images: bool = False

    @property
    def name(self) -> str:
        return f"packs/{self.key}.arrow"

    @property
    def recipe(self) -> tuple[object, ...]:
        """Returns all that, with an image's digest, determines its pixels."""
        return READER_VERSION, self.size, self.resize, *self.alterations

    @property
    def alterations(self) -> list[tuple[str, object]]:
        """What else shapes the pixels. Ordinary images that are read whole have none."""
        changes = self.reading.changes
        rule = changes.pop("range", "auto")
        if self.has_deep_images:
            changes["range"] = [DEPTH_VERSION, rule]
        return list(changes.items())

    def open(self, cache: Cache) -> Callable[[Sequence[str]], np.ndarray]:
        """A function from digests to their (images, size, size, 3) uint8 pixels."""
        pixels, shape = self._mapped(cache).pixels, (-1, self.size, self.size, 3)
        return lambda digests: np.stack([pixels[digest] for digest in digests]).reshape(shape)

    def aspects(self, cache: Cache, digests: Sequence[str]) -> list[float]:
        """Returns each picture's width over its height, before it was made square."""
        aspects = self._mapped(cache).aspects
        return [aspects[digest] for digest in digests]

    def _mapped(self, cache: Cache) -> "_Mapped":
        path = cache.fetch(self.name)
        return _map(path, path.stat().st_mtime_ns)  # a damaged pack is made again in its place


class _Mapped(NamedTuple):
    pixels: dict[str, np.ndarray]
    aspects: dict[str, float]
    deep: set[str]


@lru_cache(maxsize=4)
def _map(path: Path, written: int) -> _Mapped:
    mapped = _Mapped({}, {}, set())
    for chunk in pa.ipc.open_file(pa.memory_map(str(path))).read_all().to_batches():
        digests = chunk["digest"].to_pylist()
        rows = chunk["pixels"].values.to_numpy().reshape(len(chunk), -1)  # views, not copies
        mapped.pixels.update(zip(digests, rows, strict=True))
        mapped.aspects.update(zip(digests, chunk["aspect"].to_pylist(), strict=True))
        mapped.deep.update(chunk["digest"].filter(chunk["is_deep"]).to_pylist())
    return mapped


def build_pack(
    catalog: Catalog,
    size: int,
    resize: Resize,
    cache: Cache,
    board: ProgressBoard = SILENT,
    cores: int = 1,
    watch: Watch | None = None,
) -> Pack:
    """Decodes the images unless the cache has them. `watch` is shown each that is decoded."""
    reading = catalog.settings.reading
    versions = READER_VERSION, DEPTH_VERSION
    key = key_of(catalog.digests, versions, size, resize, reading.changes, COLUMNS)
    pack = Pack(key, size, resize, reading)
    cache.keep(key, [key])
    with cache.lock(key):
        if cache.has(pack.name):
            board.say(f"Reusing {len(catalog.digests):,} decoded images from the cache.")
        else:
            with cache.writing(pack.name) as draft:
                _decode_into(draft, pack, catalog, board, cores, watch)
            cache.has(pack.name)  # checks it while it is in memory, to spare the next command
    return replace(pack, has_deep_images=bool(pack._mapped(cache).deep))


def _decode_into(
    path: Path, pack: Pack, catalog: Catalog, board: ProgressBoard, cores: int, watch: Watch | None
) -> None:
    def row_of(digest: str, decoded: Decoded) -> tuple[str, float, bool, np.ndarray]:
        if watch:
            watch(digest, decoded)
        inner = without_margin(decoded, pack.reading)
        aspect = inner.picture.width / inner.picture.height
        return digest, aspect, decoded.is_deep, square(inner, pack.size, pack.resize).ravel()

    image_bytes = pack.size * pack.size * 3
    types = pa.string(), pa.float32(), pa.bool_(), pa.list_(pa.uint8(), image_bytes)
    schema = pa.schema(zip(COLUMNS, types, strict=True))
    chunk_rows = max(1, min(1024, CHUNK_BYTES // image_bytes))
    with pa.ipc.new_file(str(path), schema) as writer:
        for rows in decoded_chunks(catalog, row_of, pack.size, chunk_rows, board, cores):
            *facts, pictures = zip(*rows, strict=True)
            pixels = pa.FixedSizeListArray.from_arrays(np.concatenate(pictures), image_bytes)
            writer.write_batch(pa.record_batch([*facts, pixels], schema=schema))
