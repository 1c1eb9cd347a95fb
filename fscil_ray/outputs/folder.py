"""What run and sweep folders share: a manifest, and the rule that one config owns a folder."""

import json
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fscil_ray.errors import UserError
from fscil_ray.files import children, read_json, write_json
from fscil_ray.locations import Location
from fscil_ray.messages import bullets
from fscil_ray.outputs.exclusion import sole_writer
from fscil_ray.version import VERSION

FORMAT_VERSIONS = {"run": 1, "model": 2, "sweep": 2}
MANIFEST, LOG = "manifest.json", "ray.log"
# Release 0.2 stored these for settings that a user had left open.
ONCE_FILLED_IN = {"train.momentum": 0.9, "train.weight_decay": 5e-4}
PACKAGES = ("torch", "timm", "ray", "optuna", "pyarrow", "pillow")


def read_manifest(folder: Location, *kinds: str) -> dict[str, Any]:
    kind = " or ".join(kinds)
    try:
        manifest = read_json(folder / MANIFEST)
        found, format_version = manifest["kind"], manifest["format_version"]
    except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError) as error:
        problem = f"has no readable {MANIFEST}" if folder.exists() else "does not exist"
        raise UserError(f"{folder} is not a {kind}'s folder: it {problem}.") from error
    except OSError as error:
        raise UserError(f"Cannot read {folder}: {error}") from error
    if found not in kinds:
        raise UserError(f"{folder} holds a {found}, not a {kind}.")
    if format_version > FORMAT_VERSIONS[found]:
        raise UserError(f"{folder} was written by a later release. Upgrade fscil-ray to open it.")
    return manifest


@dataclass
class OutFolder:
    """`identity` is all that the results depend on, as a flat dictionary."""

    path: Location
    kind: str
    identity: dict[str, Any]
    check_claim: Callable[[], None] = field(init=False)  # raises if another writer took over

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
        before, now = ONCE_FILLED_IN | manifest["identity"], ONCE_FILLED_IN | self.identity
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
        with sole_writer(self.path) as self.check_claim:
            self.existing()
            header = {"kind": self.kind, "format_version": FORMAT_VERSIONS[self.kind]}
            versions = {"python": platform.python_version(), "fscil-ray": VERSION}
            versions |= {package: version(package) for package in PACKAGES}
            manifest = header | {"finished": False, "identity": self.identity, "versions": versions}
            write_json(self.path / MANIFEST, manifest | facts)
            yield

    def finish(self, **facts: Any) -> None:
        self.check_claim()
        manifest = read_json(self.path / MANIFEST)
        write_json(self.path / MANIFEST, manifest | facts | {"finished": True})

    def release(self, *written: str) -> None:
        """After a failure that left no result, frees the folder for corrected settings."""
        for name in (*written, MANIFEST):
            (self.path / name).unlink(missing_ok=True)


def not_anew(folder: Location, kind: str) -> UserError:
    return UserError(
        f"{folder} already holds this {kind}, and --no-cache replaces no results. Choose another "
        "--out."
    )


def check_writable(out: Location) -> None:
    if isinstance(out, Path):
        nearest = next(path for path in (out, *out.parents) if os.path.lexists(path))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise UserError(f"Cannot write to --out {out}: {nearest} is not a writable folder.")


def check_usable(out: Location) -> None:
    """An `--out` must be ours, empty or creatable."""
    check_writable(out)
    try:
        names = {child.name for child in children(out)}
    except OSError as error:
        raise UserError(f"Cannot read --out {out}: {error}") from error
    if MANIFEST not in names and names - {LOG}:
        raise UserError(f"{out} already holds other files. Choose a new or empty folder for --out.")
