"""What run and sweep folders share: a manifest, and the rule that one config owns a folder."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic

from fscil_ray.common.files import children, write_json
from fscil_ray.common.locations import Location
from fscil_ray.common.messages import bullets
from fscil_ray.errors import UserError
from fscil_ray.storage.exclusion import sole_writer
from fscil_ray.storage.manifests import MANIFEST, Kind, read_manifest

LOG, CURVES, PLUGINS = "ray.log", "curves", "plugins"
# Release 0.2 stored these for settings that a user had left open.
ONCE_FILLED_IN = {"train.momentum": 0.9, "train.weight_decay": 5e-4}

Identity = dict[str, Any]


def as_stored(values: Identity) -> Identity:
    """Returns the values as a manifest gives them back, without those that are None."""
    loaded = json.loads(json.dumps(values))
    return {key: value for key, value in loaded.items() if value is not None}


class OutFolder(Generic[Kind]):
    """The `--out` of a command, with the manifest that the command would write there."""

    check_claim: Callable[[], None]  # while claimed: raises if another writer took over
    postpones_manifest = False  # whether `claimed` leaves the stored one as it is

    def __init__(
        self,
        path: Location,
        manifest: Kind,
        without_growth: Callable[[Kind], Identity] | None = None,
    ) -> None:
        """`without_growth` gives the identity, less what the command adds to a stored manifest."""
        self.path, self.manifest, self.without_growth = path, manifest, without_growth
        manifest.identity = as_stored(manifest.identity)

    def existing(self) -> Kind | None:
        """The stored manifest, if this config has used the folder. Refuses anyone else's folder."""
        if not (self.path / MANIFEST).exists():
            check_usable(self.path)
            return None
        stored = read_manifest(self.path, type(self.manifest))
        asked = self.without_growth(stored) if self.without_growth else self.manifest.identity
        before, now = ONCE_FILLED_IN | stored.identity, ONCE_FILLED_IN | as_stored(asked)
        changes = [
            "the images or their labels have changed"
            if key == "data_fingerprint"
            else f"{key} was {before.get(key, 'unset')}, and is now {now.get(key, 'unset')}"
            for key in before | now
            if before.get(key) != now.get(key)
        ]
        if changes:
            raise UserError(
                f"{self.path} holds a {stored.kind} with other settings or data:"
                f"{bullets(changes, 8)}\nChoose another --out. Whatever the two share is reused "
                "from the cache."
            )
        return stored

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Makes this command the folder's only writer, and writes the manifest."""
        with sole_writer(self.path) as self.check_claim:
            self.existing()
            if not self.postpones_manifest:
                self.write_manifest()
            yield

    def write_manifest(self) -> None:
        self.check_claim()
        write_json(self.path / MANIFEST, self.manifest.model_dump())

    def finish(self) -> None:
        self.manifest.finished = True
        self.write_manifest()

    def release(self, *written: str) -> None:
        """Frees the folder for corrected settings, after a failure that left no result."""
        for name in (*written, MANIFEST):
            (self.path / name).unlink(missing_ok=True)
        for name in (CURVES, PLUGINS):
            if isinstance(self.path, Path):
                shutil.rmtree(self.path / name, ignore_errors=True)


def not_anew(folder: Location, kind: str) -> UserError:
    """Returns the error for `--no-cache` on a folder that already has results."""
    return UserError(
        f"{folder} already holds this {kind}, and --no-cache replaces no results. Choose another "
        "--out."
    )


def check_writable(out: Location) -> None:
    """Refuses an `--out` that could not be created or written to."""
    if isinstance(out, Path):
        nearest = next(path for path in (out, *out.parents) if os.path.lexists(path))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise UserError(f"Cannot write to --out {out}: {nearest} is not a writable folder.")


def _is_released(names: set[str]) -> bool:
    """Whether these are what `release` leaves in a bucket, where it removes no folders."""
    return LOG in names and names <= {LOG, CURVES, PLUGINS}


def check_usable(out: Location) -> None:
    """An `--out` must be ours, empty or creatable."""
    check_writable(out)
    try:
        names = {child.name for child in children(out)}
    except OSError as error:
        raise UserError(f"Cannot read --out {out}: {error}") from error
    if MANIFEST not in names and names - {LOG} and not _is_released(names):
        raise UserError(f"{out} already holds other files. Choose a new or empty folder for --out.")
