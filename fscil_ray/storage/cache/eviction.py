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
from urllib.parse import unquote

from pydantic import ByteSize, TypeAdapter, ValidationError

from fscil_ray.common.files import DRAFTS
from fscil_ray.common.locks import try_to_lock
from fscil_ray.errors import UserError
from fscil_ray.storage.cache.cache_folder import ALIVE, BOOKS, UPKEEP, Cache, cache_root
from fscil_ray.storage.cache.keys import KEY_LENGTH

DEFAULT_LIMIT = "50GB"
KINDS = {
    "packs": "decoded images",
    "duplicates": "lists of copied images",
    "weights": "pretrained weights",
    "choices": "chosen sizes, depths and views",
    "checks": "checks of backbones and memory",
    "models": "base models",
    "graphs": "8-bit networks",
    "checkpoints": "checkpoints",
    "embeddings": "embeddings",
    "sessions": "trained sessions",
    "probes": "maps and plots of reports",
    "compiled": "compiled code",
    "copies": "copies from a driver",
}
MARKERS = ("used", "locks")
DRAFT_SECONDS = 600  # a draft untouched for this long has lost its writer


@dataclass(frozen=True)
class Entry:
    """Something that the cache can show it wrote. Nothing else is ever deleted."""

    kind: str
    key: str
    path: Path
    size: int
    touched: float
    receipt: Path | None = None


def size_limit() -> int:
    """Returns the cache's limit in bytes, from FSCIL_CACHE_LIMIT."""
    text = os.environ.get("FSCIL_CACHE_LIMIT") or DEFAULT_LIMIT
    try:
        return TypeAdapter(ByteSize).validate_python(re.sub(r"(?i)([kmgt])$", r"\1b", text))
    except ValidationError as error:
        raise UserError(f"FSCIL_CACHE_LIMIT={text}: write a size such as 20GB.") from error


def entries(cache: Cache) -> Iterator[Entry]:
    """The entries that have a receipt, the drafts of entries, and the cache's own markers."""
    for kind, key, path, receipt in _own_paths(cache):
        try:
            files = [file.lstat() for file in (path.rglob("*") if path.is_dir() else [path])]
            size, touched = (
                sum(f.st_size for f in files if S_ISREG(f.st_mode)),
                path.lstat().st_mtime,
            )
        except FileNotFoundError:  # a draft that has just been renamed, or an entry about to appear
            size, touched = 0, time.time()
        yield Entry(kind, key, path, size, touched, receipt)


def _own_paths(cache: Cache) -> Iterator[tuple[str, str, Path, Path | None]]:
    for receipt in (cache.root / BOOKS / "receipts").glob("*"):
        kind, _, rest = unquote(receipt.name).partition("/")
        if kind in KINDS and ".." not in rest:
            yield kind, rest[:KEY_LENGTH], cache.root / kind / rest, receipt
    for kind in KINDS:
        folder = cache.root / kind
        for draft in folder.glob(f"*/{DRAFTS}" if kind == "embeddings" else DRAFTS):
            yield kind, draft.name, draft, None
    for kind in MARKERS:
        for marker in (cache.root / BOOKS / kind).glob("?" * KEY_LENGTH):
            yield kind, marker.name, marker, None


def survey(clear: bool = False) -> dict[str, Any]:
    """The cache's content in bytes. Clearing needs no free space."""
    cache, limit = Cache(cache_root()), size_limit()
    freed = trim(cache, 0) if clear and cache.root.exists() else 0
    sizes: dict[str, list[int]] = {kind: [] for kind in KINDS}
    for entry in entries(cache):
        if entry.size:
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
                _delete(entry)
                freed += entry.size
    return freed


def _kept_keys(cache: Cache) -> set[str]:
    """Also clears away the scratch folders of killed commands."""
    kept: set[str] = set()
    for scratch in cache.books("scratch").iterdir():
        with suppress(FileNotFoundError):  # its command has just ended
            if abandoned := try_to_lock(scratch / ALIVE):
                abandoned.release()
                shutil.rmtree(scratch, ignore_errors=True)
            else:
                kept.update(k for file in scratch.glob("*.keep") for k in file.read_text().split())
    return kept


def _delete(entry: Entry) -> None:
    if entry.kind == "compiled":  # the one entry that is a folder, which the compiler fills
        shutil.rmtree(entry.path, ignore_errors=True)
    else:
        entry.path.unlink(missing_ok=True)
    if entry.kind == "embeddings":
        with suppress(OSError):  # it still holds other shards
            entry.path.parent.rmdir()
    if entry.receipt:
        shutil.rmtree(entry.receipt, ignore_errors=True)
