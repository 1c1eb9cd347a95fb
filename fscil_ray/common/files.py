"""Atomic writes: a reader sees the old file or the whole new one, whenever the writer dies."""

import json
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fscil_ray.common.locations import Location, RemotePath

DRAFTS = ".fscil-*.draft"  # a name that no one else's file has

_guards: dict[Path, Callable[[], None]] = {}


@contextmanager
def guarded(folder: Path, check: Callable[[], None]) -> Iterator[None]:
    """Calls `check` before each write below the folder, within the block. It may refuse."""
    _guards[folder] = check
    try:
        yield
    finally:
        del _guards[folder]


@contextmanager
def atomic(path: Location) -> Iterator[Path]:
    """Yields a local draft to write a file or folder at, which becomes `path` on success."""
    if isinstance(path, RemotePath):
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, "draft")
            path.upload(Path(folder, "draft"))
        return
    checks = [check for folder, check in _guards.copy().items() if path.is_relative_to(folder)]
    for check in checks:
        check()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(DRAFTS.replace("*", uuid.uuid4().hex))
    try:
        yield draft
        if draft.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        draft.replace(path)
    except OSError as error:
        for check in checks:  # which may know the cause
            check()
        if error.errno and not error.filename:  # a failed write() does not say where
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def write_bytes(path: Location, content: bytes) -> None:
    """Writes a file whole or not at all."""
    with atomic(path) as draft:
        draft.write_bytes(content)


def write_json(path: Location, content: Any) -> None:
    """Writes a JSON file whole or not at all."""
    write_bytes(path, f"{json.dumps(content, indent=1)}\n".encode())


def read_json(path: Location) -> Any:
    """Reads a local or remote JSON file."""
    return json.loads(path.read_bytes())


def children(folder: Location) -> list[Location]:
    """Lists a folder without its hidden files, such as drafts. A missing one is empty."""
    try:
        return [child for child in folder.iterdir() if not child.name.startswith(".")]
    except FileNotFoundError:
        return []
