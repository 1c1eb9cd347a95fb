"""The pack: every image decoded once into a memory-mapped Arrow file, addressed by digest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from fscil_ray.cache.folder import Cache
from fscil_ray.cache.keys import key_of
from fscil_ray.config.schema import Resize
from fscil_ray.data.catalog import Catalog, in_threads, unreadable_images
from fscil_ray.data.images import READER_VERSION, read_or_explain
from fscil_ray.files import atomic
from fscil_ray.progress import SILENT, ProgressBoard

CHUNK_BYTES = 32 * 2**20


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
        pixels, shape = _map_pixels(cache.fetch(self.name)), (-1, self.size, self.size, 3)
        return lambda digests: np.stack([pixels[digest] for digest in digests]).reshape(shape)


@lru_cache(maxsize=4)
def _map_pixels(path: Path) -> dict[str, np.ndarray]:
    pixels: dict[str, np.ndarray] = {}
    for chunk in pa.ipc.open_file(pa.memory_map(str(path))).read_all().to_batches():
        rows = chunk["pixels"].values.to_numpy().reshape(len(chunk), -1)  # views, not copies
        pixels.update(zip(chunk["digest"].to_pylist(), rows, strict=True))
    return pixels


def build_pack(
    catalog: Catalog,
    size: int,
    resize: Resize,
    cache: Cache,
    board: ProgressBoard = SILENT,
    cores: int = 1,
) -> Pack:
    digests = sorted({sample.digest for sample in catalog.samples})
    key = key_of(digests, READER_VERSION, size, resize)
    pack = Pack(key, size, resize)
    cache.keep(key, [key])
    with cache.lock(key):
        if not cache.has(pack.name):
            with atomic(cache.root / pack.name) as draft:
                _decode_into(draft, pack, catalog, digests, board, cores)
    return pack


def _decode_into(
    path: Path, pack: Pack, catalog: Catalog, digests: list[str], board: ProgressBoard, cores: int
) -> None:
    samples = {sample.digest: sample for sample in catalog.samples}
    reasons: dict[str, str] = {}
    image_bytes = pack.size * pack.size * 3

    def decode(digest: str) -> np.ndarray:
        picture = read_or_explain(catalog.source(samples[digest]), pack.size, pack.resize)
        if not isinstance(picture, str):
            return picture.ravel()
        reasons[digest] = picture
        return np.zeros(image_bytes, np.uint8)

    schema = pa.schema({"digest": pa.string(), "pixels": pa.list_(pa.uint8(), image_bytes)})
    chunk_rows = max(1, min(1024, CHUNK_BYTES // image_bytes))
    with (
        pa.ipc.new_file(str(path), schema) as writer,
        board.task("Decoding images", len(digests)) as advance,
    ):
        for start in range(0, len(digests), chunk_rows):
            chunk = digests[start : start + chunk_rows]
            values = np.concatenate(list(in_threads(decode, chunk, cores)))
            pixels = pa.FixedSizeListArray.from_arrays(values, image_bytes)
            writer.write_batch(pa.record_batch([chunk, pixels], schema=schema))
            advance(len(chunk))
        if reasons:
            failed = (sample for sample in catalog.samples if sample.digest in reasons)
            problems = [f"{sample.path}: {reasons[sample.digest]}" for sample in failed]
            raise unreadable_images(catalog.root, problems)
