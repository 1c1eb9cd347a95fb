"""What run and sweep folders share: a manifest, and the rule that one config owns a folder."""

import json
import os
import platform
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from filelock import FileLock, Timeout
from pyarrow import parquet

from fscil_ray.errors import UserError
from fscil_ray.files import atomic, read_json, write_json
from fscil_ray.messages import bullets

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
ROWS_AT_ONCE = 100_000
PACKAGES = ("fscil-ray", "torch", "timm", "ray", "optuna", "pyarrow", "pillow")


def read_manifest(folder: Path, kind: str) -> dict[str, Any]:
    try:
        manifest = read_json(folder / MANIFEST)
        found, format_version = manifest["kind"], manifest["format_version"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        problem = f"has no readable {MANIFEST}" if folder.exists() else "does not exist"
        raise UserError(f"{folder} is not a {kind}'s folder: it {problem}.") from error
    if found != kind:
        raise UserError(f"{folder} holds a {found}, not a {kind}.")
    if format_version > FORMAT_VERSION:
        raise UserError(f"{folder} was written by a later release. Upgrade fscil-ray to open it.")
    return manifest


@dataclass
class OutFolder:
    """`identity` is all that the results depend on, as a flat dictionary."""

    path: Path
    kind: str
    identity: dict[str, Any]

    def __post_init__(self) -> None:
        self.identity = {
            k: v for k, v in json.loads(json.dumps(self.identity)).items() if v is not None
        }

    def existing(self) -> dict[str, Any] | None:
        """The manifest, if this config has used the folder. Refuses anyone else's folder."""
        if not (self.path / MANIFEST).exists():
            check_usable(self.path)
            return None
        manifest = read_manifest(self.path, self.kind)
        before, now = manifest["identity"], self.identity
        changes = [
            "the images or their labels have changed"
            if key == "data_fingerprint"
            else f"{key} was {before.get(key, 'unset')}, and is now {now.get(key, 'unset')}"
            for key in before | now
            if before.get(key) != now.get(key)
        ]
        if changes:
            raise UserError(
                f"{self.path} holds a {self.kind} with other settings or data:{bullets(changes, 8)}"
                "\nChoose another --out. Whatever the two share is reused from the cache."
            )
        return manifest

    @contextmanager
    def claimed(self, **facts: Any) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout as error:
            raise UserError(
                f"Another command is writing to {self.path}. Wait for it, or choose another --out."
            ) from error
        with lock:
            self.existing()
            header = {"kind": self.kind, "format_version": FORMAT_VERSION, "finished": False}
            versions = {"python": platform.python_version()} | {p: version(p) for p in PACKAGES}
            manifest = header | {"identity": self.identity, "versions": versions} | facts
            write_json(self.path / MANIFEST, manifest)
            yield

    def finish(self) -> None:
        write_json(self.path / MANIFEST, read_json(self.path / MANIFEST) | {"finished": True})

    def release(self, *written: str) -> None:
        """After a failure that left no result, frees the folder for corrected settings."""
        for name in (*written, MANIFEST):
            (self.path / name).unlink(missing_ok=True)


def check_usable(out: Path) -> None:
    """An `--out` must be ours, empty or creatable."""
    nearest = next(path for path in (out, *out.parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise UserError(f"Cannot write to --out {out}: {nearest} is not a writable folder.")
    foreign = nearest == out and not (out / MANIFEST).exists()
    if foreign and any(not child.name.startswith(".") for child in out.iterdir()):
        raise UserError(f"{out} already holds other files. Choose a new or empty folder for --out.")


def write_rows(path: Path, rows: Iterable[dict[str, Any]], schema: pa.Schema) -> None:
    remaining = iter(rows)
    with atomic(path) as draft, parquet.ParquetWriter(draft, schema) as writer:
        while chunk := list(islice(remaining, ROWS_AT_ONCE)):
            writer.write_table(pa.Table.from_pylist(chunk, schema))


def read_table(path: Path) -> pa.Table:
    try:
        return parquet.ParquetFile(path).read()
    except (OSError, pa.ArrowInvalid) as error:
        raise UserError(f"Cannot read {path}: {error}") from error
