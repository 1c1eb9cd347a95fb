"""Guards the files that a command would replace: only our own, unchanged, go without asking.

The cache keeps the digests of what we have written, so that no output needs a file beside it.
"""

import logging
from contextlib import suppress
from itertools import count

from fscil_ray.common.files import write_bytes
from fscil_ray.common.locations import Location
from fscil_ray.common.messages import first_few
from fscil_ray.errors import UserError
from fscil_ray.storage.cache.cache_folder import BOOKS, Cache, cache_root
from fscil_ray.storage.cache.keys import bytes_digest, key_of

RECORDS = "outputs"

log = logging.getLogger(__name__)


def check_replaceable(*files: Location, kind: str, force: bool) -> None:
    """Refuses if any of the files holds something else than an earlier output of this kind."""
    if not force and (theirs := [str(file) for file in files if is_a_users(file, kind)]):
        raise UserError(
            f"Not replacing {first_few(theirs)}, which someone has made or changed. Choose another "
            "place, or add --force."
        )


def is_a_users(file: Location, kind: str) -> bool:
    """Says whether a file holds something other than an output of this kind, as we wrote it."""
    if not file.exists():
        return False
    content = file.read_bytes()
    return bool(content) and not (cache_root() / BOOKS / RECORDS / _record(content, kind)).exists()


def write_output(file: Location, content: bytes, kind: str) -> None:
    """Writes an output, and notes it as ours, so that a later one may replace it."""
    note_output(content, kind)
    write_bytes(file, content)


def note_output(content: bytes, kind: str) -> None:
    """Notes in the cache that we wrote this content as an output of this kind."""
    with suppress(OSError):  # without a cache, the next command only asks for --force
        (Cache(cache_root()).books(RECORDS) / _record(content, kind)).touch()


def write_beside_edits(file: Location, content: bytes, kind: str) -> None:
    """Rewrites a file that a command keeps current. A user's version moves aside."""
    if is_a_users(file, kind) and (edited := file.read_bytes()) != content:
        stem, _, suffix = file.name.rpartition(".")
        names = (f"{stem}.edited-{number}.{suffix}" for number in count(1))
        aside = next(other for name in names if not (other := file.with_name(name)).exists())
        write_bytes(aside, edited)
        log.info(f"{file} had been changed. That version is now {aside.name}.")
    write_output(file, content, kind)


def _record(content: bytes, kind: str) -> str:
    return key_of(kind, bytes_digest(content))
