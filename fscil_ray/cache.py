"""Where computed products live: each under a key made from everything that determines it."""

import hashlib
import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path

from fscil_ray.errors import UserError


def key_of(*inputs: Any) -> str:
    """A digest of JSON-serialisable inputs, the same on every machine."""
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


@dataclass(frozen=True)
class Cache:
    root: Path

    @classmethod
    def open(cls) -> "Cache":
        root = Path(os.environ.get("FSCIL_CACHE") or user_cache_path("fscil-ray"))
        root = root.expanduser().resolve()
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

    def lock(self, key: str) -> FileLock:
        """Held while a product is computed, so that a second process waits and reuses it."""
        return FileLock(self.folder("locks") / key)
