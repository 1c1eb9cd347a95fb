"""The cache's folder. An entry is named `kind/key...`, and is written whole or not at all."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import BaseFileLock
from platformdirs import user_cache_path
from safetensors import safe_open

from fscil_ray.errors import UserError
from fscil_ray.files import write_bytes
from fscil_ray.locks import lock_at

UPKEEP, ALIVE = "upkeep", "alive"  # the names of two locks


def cache_root() -> Path:
    root = Path(os.environ.get("FSCIL_CACHE") or user_cache_path("fscil-ray"))
    return root.expanduser().resolve()


@dataclass(frozen=True)
class Cache:
    """Workers use the first six methods, which a node without this folder redirects."""

    root: Path
    tenant: str | None = None  # the running command on whose behalf entries are kept

    def has(self, name: str) -> bool:
        return (self.root / name).exists()

    def names(self, folder: str) -> list[str]:
        return sorted(f"{folder}/{path.name}" for path in (self.root / folder).glob("[!.]*"))

    def facts(self, name: str) -> dict[str, str]:
        """A safetensors entry's metadata."""
        with safe_open(self.root / name, "np") as entry:
            return entry.metadata()

    def fetch(self, name: str) -> Path:
        """The entry as a file on this machine."""
        return self.root / name

    def write(self, name: str, content: bytes) -> None:
        write_bytes(self.root / name, content)

    def remove(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)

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

    def folder(self, kind: str) -> Path:
        (self.root / kind).mkdir(parents=True, exist_ok=True)
        return self.root / kind

    def lock(self, key: str) -> BaseFileLock:
        """Held while a product is computed, so that a second command waits and reuses it."""
        return lock_at(self.folder("locks") / key)

    @contextmanager
    def tenancy(self) -> Iterator["Cache"]:
        """The cache for one command. What it keeps is safe until it ends or is killed."""
        tenant = uuid.uuid4().hex
        with self.lock(UPKEEP):
            scratch = self.folder(f"scratch/{tenant}")
            alive = lock_at(scratch / ALIVE).acquire()
        try:
            with alive:
                yield replace(self, tenant=tenant)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def keep(self, holder: str, keys: Collection[str]) -> None:
        """Shields the keys' entries from eviction, in place of those that `holder` kept before.

        Call it before looking for an entry, or the entry could go between the look and the use.
        """
        if self.tenant is None:
            return
        listing = self.root / "scratch" / self.tenant / f"{holder}.keep"
        with self.lock(UPKEEP):
            if keys:
                listing.write_text(" ".join(keys))
            else:
                listing.unlink(missing_ok=True)
            for key in keys:
                (self.folder("used") / key).touch()
