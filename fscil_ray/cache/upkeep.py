"""The cache's size: measuring it, and evicting what was used longest ago."""

import os
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISREG
from typing import Any

from pydantic import ByteSize, TypeAdapter, ValidationError

from fscil_ray.cache.folder import ALIVE, UPKEEP, Cache, cache_root
from fscil_ray.cache.keys import KEY_LENGTH
from fscil_ray.errors import UserError
from fscil_ray.locks import try_to_lock

DEFAULT_LIMIT = "50GB"
KINDS = {
    "packs": "decoded images",
    "weights": "pretrained weights",
    "models": "base models",
    "checkpoints": "checkpoints",
    "embeddings": "embeddings",
    "sessions": "trained sessions",
    "probes": "maps and plots of reports",
    "compiled": "compiled code",
    "copies": "copies from a driver",
}
MARKERS = ("used", "locks")
# Nothing else is ever deleted, as FSCIL_CACHE may name a folder that holds a user's files too.
OURS = re.compile(rf"\.?[0-9a-f]{{{KEY_LENGTH}}}(-[0-9a-f]+)?(\.(arrow|safetensors|pt|draft))?")
DRAFT_SECONDS = 600  # a draft untouched for this long has lost its writer


@dataclass(frozen=True)
class Entry:
    path: Path
    size: int
    touched: float

    @property
    def kind(self) -> str:
        return self.path.parent.name

    @property
    def key(self) -> str:
        return self.path.name.lstrip(".")[:KEY_LENGTH]


def size_limit() -> int:
    text = os.environ.get("FSCIL_CACHE_LIMIT") or DEFAULT_LIMIT
    try:
        return TypeAdapter(ByteSize).validate_python(re.sub(r"(?i)([kmgt])$", r"\1b", text))
    except ValidationError as error:
        raise UserError(f"FSCIL_CACHE_LIMIT={text}: write a size such as 20GB.") from error


def entries(cache: Cache) -> Iterator[Entry]:
    for kind in (*KINDS, *MARKERS):
        for path in (cache.root / kind).glob("*"):
            if OURS.fullmatch(path.name):
                with suppress(FileNotFoundError):  # a draft that has just been renamed
                    files = [f.stat() for f in (path.rglob("*") if path.is_dir() else [path])]
                    yield Entry(
                        path,
                        sum(f.st_size for f in files if S_ISREG(f.st_mode)),
                        path.stat().st_mtime,
                    )


def survey(clear: bool = False) -> dict[str, Any]:
    """The cache's content in bytes. Clearing needs no free space."""
    cache, limit = Cache(cache_root()), size_limit()
    freed = trim(cache, 0) if clear and cache.root.exists() else 0
    sizes: dict[str, list[int]] = {kind: [] for kind in KINDS}
    for entry in entries(cache):
        sizes.get(entry.kind, []).append(entry.size)
    kinds = {kind: {"entries": len(found), "bytes": sum(found)} for kind, found in sizes.items()}
    total = sum(map(sum, sizes.values()))
    usage = {"folder": str(cache.root), "bytes": total, "limit": limit, "kinds": kinds}
    return usage | ({"freed": freed} if clear else {})


def trim(cache: Cache, limit: int, spare_seconds: float = 0) -> int:
    """Evicts down to `limit`, but nothing that a running command keeps. Returns the bytes freed.

    A base model goes together with its checkpoint and embeddings, which share its key.
    """
    with cache.lock(UPKEEP):
        kept, now = _kept_keys(cache), time.time()
        by_key = defaultdict(list)
        for entry in entries(cache):
            by_key[entry.key].append(entry)
        total = sum(entry.size for group in by_key.values() for entry in group)
        last_use = {key: max(entry.touched for entry in group) for key, group in by_key.items()}
        freed = 0
        for key in sorted(by_key.keys() - kept, key=last_use.__getitem__):
            group, idle = by_key[key], now - last_use[key]
            if group[0].path.suffix == ".draft":
                evict = idle > DRAFT_SECONDS or not (limit or kept)
            else:
                evict = (total - freed > limit or not limit) and idle >= spare_seconds
            for entry in group if evict else ():
                _delete(entry.path)
                freed += entry.size
    return freed


def _kept_keys(cache: Cache) -> set[str]:
    """Also clears away the scratch folders of killed commands."""
    kept: set[str] = set()
    for scratch in (cache.root / "scratch").glob("*"):
        if not OURS.fullmatch(scratch.name):
            continue
        with suppress(FileNotFoundError):  # its command has just ended
            if abandoned := try_to_lock(scratch / ALIVE):
                abandoned.release()
                shutil.rmtree(scratch, ignore_errors=True)
            else:
                kept.update(k for file in scratch.glob("*.keep") for k in file.read_text().split())
    return kept


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
