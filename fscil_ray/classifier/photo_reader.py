"""Reads image files as a saved model needs them, a batch at a time."""

import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from io import BytesIO
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fscil_ray.classifier.embedder import Embedder, Judge
from fscil_ray.classifier.model_facts import Images
from fscil_ray.classifier.thumbnails import THUMBNAIL_SIZE, as_jpeg
from fscil_ray.common.locations import AnyPath
from fscil_ray.common.messages import bullets, counted
from fscil_ray.common.progress import ProgressBoard
from fscil_ray.config.schema import DataSettings
from fscil_ray.data.images.squares import decode_for, reason_for, square, without_margin
from fscil_ray.data.layouts.path_lists import Leftovers, image_files
from fscil_ray.errors import UserError
from fscil_ray.storage.cache.keys import bytes_digest

ImagePaths = AnyPath | Iterable[AnyPath]  # files, folders and lists of files


@dataclass(frozen=True)
class Photo:
    file: Path
    digest: str  # of the file's content
    thumbnail: bytes  # a JPEG file, or empty if the reader makes none
    embedding: Tensor  # (transforms, width)


@dataclass(frozen=True)
class Unreadable:
    file: Path
    reason: str


@dataclass(frozen=True)
class _Pixels:
    file: Path
    digest: str
    thumbnail: bytes
    square: np.ndarray  # (size, size, 3) uint8


@dataclass(frozen=True)
class PhotoReader:
    embedder: Embedder
    preparation: Images
    settings: DataSettings
    thumbnails: bool = False
    is_clear: Judge | None = None  # without one, each image gets all its views
    # Images that lie inside a table, and so are no files of their own.
    contents: Mapping[Path, bytes] = field(default_factory=dict)

    def files(self, images: ImagePaths, leftovers: Leftovers) -> Iterator[Path]:
        """Finds the image files that are named, listed, or below a folder."""
        return image_files(as_paths(images), self.settings, leftovers)

    def batches(
        self, files: Iterable[Path], leftovers: Leftovers
    ) -> Iterator[list[Photo | Unreadable]]:
        """Reads and embeds the files in their order, in constant memory."""
        remaining, readers = iter(files), torch.get_num_threads()
        with ThreadPoolExecutor(readers) as threads:

            def start_reading() -> list[Future[_Pixels | Unreadable]]:
                batch = islice(remaining, max(self.embedder.batch_size, readers))
                return [threads.submit(self._read, file, leftovers) for file in batch]

            coming = start_reading()
            while results := [reading.result() for reading in coming]:
                coming = start_reading()  # these are decoded while the network runs
                yield self._embedded(results)

    def read_all(
        self, files: list[Path], leftovers: Leftovers, board: ProgressBoard
    ) -> list[Photo]:
        """Reads photos to learn from. One may be a third of a class, so none may be unreadable."""
        results: list[Photo | Unreadable] = []
        with board.task("Reading", len(files)) as advance:
            for batch in replace(self, thumbnails=True).batches(files, leftovers):
                results += batch
                advance(len(batch))
        if problems := [f"{r.file}: {r.reason}" for r in results if isinstance(r, Unreadable)]:
            count = counted(len(problems), "file")
            raise UserError(f"Nothing was added, as {count} cannot be read:{bullets(problems)}")
        return [result for result in results if isinstance(result, Photo)]

    def _embedded(self, results: list[_Pixels | Unreadable]) -> list[Photo | Unreadable]:
        squares = [result.square for result in results if isinstance(result, _Pixels)]
        embeddings = iter(self.embedder(np.stack(squares), self.is_clear) if squares else ())
        return [
            Photo(result.file, result.digest, result.thumbnail, next(embeddings))
            if isinstance(result, _Pixels)
            else result
            for result in results
        ]

    def _read(self, file: Path, leftovers: Leftovers) -> _Pixels | Unreadable:
        """Takes the digest and the pixels from one reading, as the file may be changing."""
        size, resize = self.preparation.size, self.preparation.resize
        try:
            content = self.contents.get(file) or file.read_bytes()
            decoded = decode_for(BytesIO(content), size, self.settings)
            picture = without_margin(decoded, self.settings)
            thumbnail = as_jpeg(square(picture, THUMBNAIL_SIZE, "pad")) if self.thumbnails else b""
            return _Pixels(file, bytes_digest(content), thumbnail, square(picture, size, resize))
        except Exception as error:  # decoders raise errors of many kinds
            return Unreadable(file, leftovers.bad_lists.get(file, reason_for(error)))


def as_paths(images: ImagePaths) -> Iterator[Path]:
    """Takes one path or several, as text or as paths."""
    paths = [images] if isinstance(images, str | os.PathLike) else images
    return (Path(path).expanduser() for path in paths)


def embeddings_of(photos: Iterable[Photo]) -> Tensor:
    """Stacks the photos' embeddings as (photos, transforms, width)."""
    return torch.stack([photo.embedding for photo in photos])
