"""The cache's folder. An entry is named `kind/key...`, and is written whole or not at all."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

from filelock import BaseFileLock
from platformdirs import user_cache_path
from safetensors import safe_open

from fscil_ray.common.files import atomic
from fscil_ray.common.locks import lock_at
from fscil_ray.errors import UserError
from fscil_ray.storage.cache.receipts import Receipt

BOOKS = ".fscil-ray"  # all that is not an entry, as FSCIL_CACHE may hold a user's own files too
UPKEEP, ALIVE = "upkeep", "alive"  # the names of two locks


def cache_root() -> Path:
    """Returns the cache's folder: FSCIL_CACHE, or else the user's usual one."""
    root = Path(os.environ.get("FSCIL_CACHE") or user_cache_path("fscil-ray"))
    return root.expanduser().resolve()


@dataclass(frozen=True)
class Cache:
    """Workers use the first six methods, which a node without this folder redirects."""

    root: Path
    tenant: str | None = None  # the running command on whose behalf entries are kept
    since_ns: int = 0  # entries written before this count as missing, and so are computed anew

    def has(self, name: str) -> bool:
        """A damaged entry counts as missing."""
        return self._written_ns(name) >= self.since_ns and self.receipt(name).holds()

    def names(self, folder: str) -> list[str]:
        """The entries in a folder, oldest first."""
        found = (f"{folder}/{path.name}" for path in (self.root / folder).glob("[!.]*"))
        return sorted(filter(self.has, found), key=lambda name: (self._written_ns(name), name))

    def facts(self, name: str) -> dict[str, str]:
        """A safetensors entry's metadata."""
        with safe_open(self.root / name, "np") as entry:
            return entry.metadata()

    def fetch(self, name: str) -> Path:
        """The entry as a file on this machine."""
        return self.root / name

    def write(self, name: str, content: bytes) -> None:
        with self.writing(name) as draft:
            draft.write_bytes(content)

    def remove(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)
        shutil.rmtree(self.receipt(name).folder, ignore_errors=True)

    @classmethod
    def open(cls) -> "Cache":
        root = cache_root()
        try:
            root.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=root).close()
        except OSError as error:
            raise UserError(
                f"Cannot write to the cache {root}: {error.strerror}. "
                "Point FSCIL_CACHE at a folder that you can write to."
            ) from error
        return cls(root)

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yields a draft to write a large entry at."""
        with atomic(self.root / name) as draft:
            yield draft
            self.receipt(name).issue(draft)

    def receipt(self, name: str) -> Receipt:
        return Receipt(self.root / BOOKS / "receipts" / quote(name, safe=""), self.root / name)

    def books(self, kind: str) -> Path:
        """A folder of the cache's own bookkeeping."""
        (self.root / BOOKS / kind).mkdir(parents=True, exist_ok=True)
        return self.root / BOOKS / kind

    def scratch(self, tenant: str | None) -> Path:
        """A running command's own folder."""
        return self.root / BOOKS / "scratch" / str(tenant)

    def lock(self, key: str) -> BaseFileLock:
        """Held while a product is computed, so that a second command waits and reuses it."""
        return lock_at(self.books("locks") / key)

    @contextmanager
    def tenancy(self, reusing: bool = True) -> Iterator["Cache"]:
        """The cache for one command. What it keeps is safe until it ends or is killed."""
        scratch = self.scratch(tenant := uuid.uuid4().hex)
        with self.lock(UPKEEP):
            scratch.mkdir(parents=True)
            alive = lock_at(scratch / ALIVE).acquire()
        try:
            with alive:
                since_ns = 0 if reusing else scratch.stat().st_mtime_ns  # by the disk's own clock
                yield replace(self, tenant=tenant, since_ns=since_ns)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def keep(self, holder: str, keys: Collection[str]) -> None:
        """Shields the keys' entries from eviction, in place of those that `holder` kept before.

        Call it before looking for an entry, or the entry could go between the look and the use.
        """
        if self.tenant is None:
            return
        listing = self.scratch(self.tenant) / f"{holder}.keep"
        with self.lock(UPKEEP):
            if keys:
                listing.write_text(" ".join(keys))
            else:
                listing.unlink(missing_ok=True)
            for key in keys:
                (self.books("used") / key).touch()

    def _written_ns(self, name: str) -> int:
        with suppress(FileNotFoundError):
            return (self.root / name).stat().st_mtime_ns
        return -1
