"""The driver's cache as a node without that folder sees it.

Everything is written to the driver, so losing a node loses nothing. What a node reads is copied to
its own cache, once.
"""

import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, TypeVar

from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.storage.cache.eviction import size_limit, trim
from fscil_ray.storage.cache.keys import key_of

PART_BYTES = 8 * 2**20
IN_USE_SECONDS = 600  # a copy that a worker was given this recently may not be open yet

Value = TypeVar("Value")
Stamp = tuple[int, int]  # size and time: a model that is trained again has another


@dataclass(frozen=True)
class Origin(Cache):
    """The driver's cache, with what a mirror needs to copy files in parts."""

    def stamp(self, name: str) -> Stamp:
        facts = (self.root / name).stat()
        return facts.st_size, facts.st_mtime_ns

    def read_part(self, name: str, stamp: Stamp, offset: int) -> bytes:
        with (self.root / name).open("rb") as file:
            if self.stamp(name) != stamp:
                raise FileNotFoundError(f"{name} was replaced while it was being copied")
            file.seek(offset)
            return file.read(PART_BYTES)

    def write_part(self, draft: str, offset: int, part: bytes) -> None:
        path = self.scratch(self.tenant) / draft
        path.touch()
        try:
            with path.open("r+b") as file:
                file.seek(offset)
                file.write(part)
        except OSError as error:
            path.unlink()
            raise OSError(error.errno, error.strerror, str(self.root)) from error

    def commit(self, draft: str, name: str) -> None:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            self.receipt(name).issue(path := self.scratch(self.tenant) / draft)
            path.replace(self.root / name)


class AtOrigin(Protocol):
    """Carries out a request in the driver."""

    def __call__(self, request: Callable[[Origin], Value]) -> Value: ...


@dataclass(frozen=True)
class Mirror(Cache):
    """Sends each request to the driver, and keeps a copy of each file that it fetches."""

    at_origin: AtOrigin = field(kw_only=True)

    def has(self, name: str) -> bool:
        return self.at_origin(lambda origin: origin.has(name))

    def names(self, folder: str) -> list[str]:
        return self.at_origin(lambda origin: origin.names(folder))

    def facts(self, name: str) -> dict[str, str]:
        return self.at_origin(lambda origin: origin.facts(name))

    def fetch(self, name: str) -> Path:
        stamp = size, _ = self.at_origin(lambda origin: origin.stamp(name))
        key = key_of(name, stamp)
        own, copy = Cache(self.root), f"copies/{key}{Path(name).suffix}"
        (own.books("used") / key).touch()
        with own.lock(key):
            if not own.has(copy):
                trim(own, max(1, size_limit() - size), IN_USE_SECONDS)
                with own.writing(copy) as draft, draft.open("wb") as file:
                    for offset in range(0, size, PART_BYTES):
                        file.write(self._read_part(name, stamp, offset))
        return own.fetch(copy)

    def write(self, name: str, content: bytes) -> None:
        draft = uuid.uuid4().hex
        for offset in range(0, len(content), PART_BYTES):
            self._write_part(draft, offset, content[offset : offset + PART_BYTES])
        self.at_origin(lambda origin: origin.commit(draft, name))

    def remove(self, name: str) -> None:
        self.at_origin(lambda origin: origin.remove(name))

    def _read_part(self, name: str, stamp: Stamp, offset: int) -> bytes:
        return self.at_origin(lambda origin: origin.read_part(name, stamp, offset))

    def _write_part(self, draft: str, offset: int, part: bytes) -> None:
        self.at_origin(lambda origin: origin.write_part(draft, offset, part))
