"""Decodes a whole catalog, and names at once every image that fails."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from fscil_ray.common.progress import ProgressBoard
from fscil_ray.data.catalog import Catalog, in_threads, unreadable_images
from fscil_ray.data.images.decoding import Decoded
from fscil_ray.data.images.squares import decode_for, reason_for

Result = TypeVar("Result")


def decoded_chunks(
    catalog: Catalog,
    use: Callable[[str, Decoded], Result],
    size: int,
    chunk_length: int,
    board: ProgressBoard,
    cores: int,
    reasons: dict[str, str] | None = None,
) -> Iterator[list[Result]]:
    """What `use` makes of each digest and its picture, decoded for a square of this `size`.

    Images that fail raise a UserError at the end, unless `reasons` is there to take them by digest.
    """
    failed = {} if reasons is None else reasons

    def attempt(digest: str) -> list[Result]:
        try:
            content = catalog.content(catalog.by_digest[digest])
            return [use(digest, decode_for(content, size, catalog.settings))]
        except Exception as error:
            failed[digest] = reason_for(error)
            return []

    with board.task("Decoding images", len(catalog.digests)) as advance:
        for start in range(0, len(catalog.digests), chunk_length):
            chunk = catalog.digests[start : start + chunk_length]
            if results := [one for found in in_threads(attempt, chunk, cores) for one in found]:
                yield results
            advance(len(chunk))
    if failed and reasons is None:
        problems = [f"{s.path}: {failed[s.digest]}" for s in catalog.samples if s.digest in failed]
        raise unreadable_images(catalog.root, problems)
