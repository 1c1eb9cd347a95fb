"""The pack: every image decoded once into a memory-mapped Arrow file, addressed by digest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fscil_ray.cache.folder import Cache
from fscil_ray.cache.keys import key_of
from fscil_ray.config.schema import Resize
from fscil_ray.data.catalog import Catalog, in_threads, unreadable_images
from fscil_ray.data.images import READER_VERSION, decode_for, reason_for, square
from fscil_ray.progress import SILENT, ProgressBoard

CHUNK_BYTES = 32 * 2**20
COLUMNS = ("digest", "aspect", "pixels")


@dataclass(frozen=True)
class Pack:
    key: str
    size: int
    resize: Resize

    @property
    def name(self) -> str:
        return f"packs/{self.key}.arrow"

    @property
    def recipe(self) -> tuple[int, int, str]:
        """With an image's digest, this determines its pixels."""
        return READER_VERSION, self.size, self.resize

    def open(self, cache: Cache) -> Callable[[Sequence[str]], np.ndarray]:
        """A function from digests to their (images, size, size, 3) uint8 pixels."""
        pixels, shape = self._mapped(cache).pixels, (-1, self.size, self.size, 3)
        return lambda digests: np.stack([pixels[digest] for digest in digests]).reshape(shape)

    def aspects(self, cache: Cache, digests: Sequence[str]) -> list[float]:
        """Each picture's width over its height, before it was made square."""
        aspects = self._mapped(cache).aspects
        return [aspects[digest] for digest in digests]

    def _mapped(self, cache: Cache) -> "_Mapped":
        path = cache.fetch(self.name)
        return _map(path, path.stat().st_mtime_ns)  # a damaged pack is made again in its place


class _Mapped(NamedTuple):
    pixels: dict[str, np.ndarray]
    aspects: dict[str, float]


@lru_cache(maxsize=4)
def _map(path: Path, written: int) -> _Mapped:
    mapped = _Mapped({}, {})
    for chunk in pa.ipc.open_file(pa.memory_map(str(path))).read_all().to_batches():
        digests = chunk["digest"].to_pylist()
        rows = chunk["pixels"].values.to_numpy().reshape(len(chunk), -1)  # views, not copies
        mapped.pixels.update(zip(digests, rows, strict=True))
        mapped.aspects.update(zip(digests, chunk["aspect"].to_pylist(), strict=True))
    return mapped


def build_pack(
    catalog: Catalog,
    size: int,
    resize: Resize,
    cache: Cache,
    board: ProgressBoard = SILENT,
    cores: int = 1,
) -> Pack:
    digests = sorted({sample.digest for sample in catalog.samples})
    key = key_of(digests, READER_VERSION, size, resize, COLUMNS)
    pack = Pack(key, size, resize)
    cache.keep(key, [key])
    with cache.lock(key):
        if cache.has(pack.name):
            board.say(f"Reusing {len(digests):,} decoded images from the cache.")
            return pack
        with cache.writing(pack.name) as draft:
            _decode_into(draft, pack, catalog, digests, board, cores)
        cache.has(pack.name)  # checks it while it is still in memory, to spare the next command
    return pack


def _decode_into(
    path: Path, pack: Pack, catalog: Catalog, digests: list[str], board: ProgressBoard, cores: int
) -> None:
    samples = {sample.digest: sample for sample in catalog.samples}
    reasons: dict[str, str] = {}
    image_bytes = pack.size * pack.size * 3

    def decode(digest: str) -> tuple[float, np.ndarray]:
        try:
            decoded = decode_for(catalog.content(samples[digest]), pack.size)
            width, height = decoded.picture.size
            return width / height, square(decoded, pack.size, pack.resize).ravel()
        except Exception as error:
            reasons[digest] = reason_for(error)
            return 1.0, np.zeros(image_bytes, np.uint8)

    types = pa.string(), pa.float32(), pa.list_(pa.uint8(), image_bytes)
    schema = pa.schema(zip(COLUMNS, types, strict=True))
    chunk_rows = max(1, min(1024, CHUNK_BYTES // image_bytes))
    with (
        pa.ipc.new_file(str(path), schema) as writer,
        board.task("Decoding images", len(digests)) as advance,
    ):
        for start in range(0, len(digests), chunk_rows):
            chunk = digests[start : start + chunk_rows]
            aspects, rows = zip(*in_threads(decode, chunk, cores), strict=True)
            pixels = pa.FixedSizeListArray.from_arrays(np.concatenate(rows), image_bytes)
            writer.write_batch(pa.record_batch([chunk, aspects, pixels], schema=schema))
            advance(len(chunk))
        if reasons:
            failed = (sample for sample in catalog.samples if sample.digest in reasons)
            problems = [f"{sample.path}: {reasons[sample.digest]}" for sample in failed]
            raise unreadable_images(catalog.root, problems)
